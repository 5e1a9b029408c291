"""Fitting tied and full Gaussians to rows with missing cells, by EM."""

import dataclasses
import warnings
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float

from jgen._data import diagnosis
from jgen._data.dataset import Dataset
from jgen._data.holes import has_missing, in_pattern_order
from jgen._data.rows.base import Rows, kernel
from jgen._data.rows.host import HostRows
from jgen._data.rows.workers import one_blas_thread
from jgen._families.contract import Family, Method
from jgen._generative import missing
from jgen._generative.digits import summarize_traced
from jgen._generative.missing import Progress
from jgen._generative.pipeline import (
    check_summary,
    checked_options,
    merge,
    summarize_data,
    summary_cells,
    traceable_rows,
)
from jgen._generative.summary import Summary, summarize_block
from jgen._numerics.checks import transforming
from jgen._numerics.control import fixed_point, iterate, most_in_batch, surely_false
from jgen._numerics.errors import ConvergenceWarning
from jgen._numerics.platform.float64 import precision_of

_MOST_STEPS = 500
# In standard deviations. Less than this is far inside the sampling error of data on which EM is that slow.
_NOTABLE_MOVEMENT = 1e-3

_first_summary = jax.jit(missing.first_summary, static_argnums=2)
_as_skipping = jax.jit(missing.as_skipping)
_progress = jax.jit(missing.progress, static_argnums=2)
expecting = jax.jit(missing.expecting)


def summarize_incomplete(
    family: Family, one_pass: Callable[[Family], Summary], *, method: Method = "mean", earlier: Summary | None = None
) -> Summary:
    """The expected summary of rows with missing cells, by EM, for rows that `fit` cannot hold.

    `one_pass(stand_in)` must summarize all the rows with the family that it is given, as
    `lambda stand_in: summarize_stream(stand_in, batches(), num_classes=k)` does. It is called once a step.
    `earlier` is the summary of further rows, such as the complete ones, and is merged in at every step.
    """
    checked_options(method, None, 0)
    if not missing.correlated_parts(family):
        return _after(earlier, one_pass(family))
    observed = _after(earlier and _as_skipping(family, earlier), one_pass(missing.skipping(family)))
    with precision_of(observed.dtype):
        start, faults = _first_summary(family, observed, method)
        if not transforming():
            diagnosis.raise_for_estimate(family, diagnosis.FaultPlaces.of(faults).unpacked())
        with one_blas_thread():
            summary, movement = _converge(
                family if transforming() else family.quick(), one_pass, method, start, earlier
            )
            if not transforming() and np.isnan(movement):
                summary, movement = _converge(family, one_pass, method, start, earlier)
        if not transforming() and movement > _NOTABLE_MOVEMENT:
            message = (
                f"EM has not converged after {_MOST_STEPS} steps: an estimate still moves by {movement:.1e} "
                'standard deviations a step. Leave out the columns that are nearly always missing, or use "diag".'
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=4)
        return summary


def _converge(
    family: Family, one_pass: Callable[[Family], Summary], method: Method, start: Summary, earlier: Summary | None
) -> tuple[Summary, Float[Array, ""]]:
    tolerance = float(np.finfo(start.dtype).eps) ** 0.5 / 4

    def expect(last: Progress) -> Summary:
        return _after(earlier, missing.as_summary_of(family, one_pass(expecting(last.rule))))

    def solve(summary: Summary) -> tuple[Summary, Array]:
        end, _ = iterate(
            lambda state: (_progress(family, expect(state[0]), method, state[0].rule), state[1] + 1),
            lambda state: (state[0].movement > tolerance) & (state[1] < _MOST_STEPS),
            (_progress(family, summary, method, None), 0),
        )
        return end.summary, end.movement

    return fixed_point(lambda summary: expect(_progress(family, summary, method, None)), solve, start)


def _after(earlier: Summary | None, summary: Summary) -> Summary:
    return summary if earlier is None else merge(earlier, summary)


def expected_summary(data: Dataset, method: Method, earlier: Summary | None = None) -> Summary:
    """The summary of `earlier` rows and `data`, by EM where that has missing cells that the family cannot skip."""
    family, incomplete = data.reader, has_missing(data)
    assert isinstance(family, Family)
    if surely_false(incomplete):
        return _after(earlier, summarize_data(data))
    if not transforming():
        return summarize_incomplete(family, _passes_over(data), method=method, earlier=earlier)
    return _summarize_traced(family, traceable_rows(data), incomplete, earlier, data.num_classes, method)


def rows_for_em(data: Dataset, incomplete: bool, output_cells: int = 0) -> Rows:
    """Concrete rows, made ready for many passes."""
    rows = data.rows(summary_cells(data)[0], output_cells)
    if incomplete and isinstance(rows, HostRows):
        rows = rows.only(in_pattern_order(data, np.arange(data.num_rows)))
    return rows.reusable()


def _passes_over(data: Dataset) -> Callable[[Family], Summary]:
    rows = rows_for_em(data, incomplete=True)

    def one_pass(family: Family) -> Summary:
        summary = rows.reduce(kernel(summarize_block, family, static=(data.num_classes,)))
        check_summary(summary, dataclasses.replace(data, reader=family))
        return summary

    return one_pass


@partial(jax.jit, static_argnums=(4, 5))
def _summarize_traced(
    family: Family,
    rows: Callable[[], Rows],
    incomplete: Bool[Array, ""],
    earlier: Summary | None,
    num_classes: int,
    method: Method,
) -> Summary:
    def one_pass(family: Family) -> Summary:
        return rows().reduce(kernel(summarize_block, family, static=(num_classes,)))

    by_em = partial(summarize_incomplete, family, one_pass, method=method, earlier=earlier)
    complete = partial(summarize_traced, family, num_classes, rows)
    return lax.cond(most_in_batch(jnp.asarray(incomplete)), by_em, lambda: _after(earlier, complete()))

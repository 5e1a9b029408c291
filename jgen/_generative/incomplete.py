"""Summaries by EM: of rows with missing cells that a family cannot skip, and of a mixture's components."""

import dataclasses
import warnings
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, PyTree

from jgen._data import diagnosis
from jgen._data.dataset import Dataset
from jgen._data.holes import has_missing, in_pattern_order, unskipped_parts
from jgen._data.rows.base import Rows, kernel
from jgen._data.rows.host import HostRows
from jgen._data.rows.workers import one_blas_thread
from jgen._families.contract import Family, Method
from jgen._generative.bayes import BayesRule
from jgen._generative.care import summarize_traced
from jgen._generative.components import refine_components
from jgen._generative.em import Goal, quickly_first, run_em
from jgen._generative.learning import recalled
from jgen._generative.merging import check_same_kind, merge, with_common_classes
from jgen._generative.pipeline import check_summary, checked_options, summarize_data, traceable_rows
from jgen._generative.summary import Summary, summarize_block
from jgen._numerics.checks import poison, transforming
from jgen._numerics.control import most_in_batch, surely_false
from jgen._numerics.errors import ConvergenceWarning
from jgen._numerics.platform.float64 import precision_of
from jgen._programs import program

_MOST_STEPS = 500
# In standard deviations. Less than this is far inside the sampling error of data on which EM is that slow.
_NOTABLE_MOVEMENT = 1e-3


def summarize_incomplete(
    family: Family, one_pass: Callable[[Family], Summary], *, method: Method = "mean", earlier: Summary | None = None
) -> Summary:
    """The expected summary of rows with missing cells, by EM, for rows that `fit` cannot hold.

    Arguments:

    - `family`: the kind of density, with its prior, such as `jgen.Gaussian("tied")`.
    - `one_pass`: a function that summarizes all the rows with the family that it is given, as
      `lambda stand_in: summarize_stream(stand_in, batches(), num_classes=k)` does. It is called once a step.
    - `method`: the method that the summary will be estimated with.
    - `earlier`: the summary of further rows, such as the complete ones. It is merged in at every step.

    >>> import jgen
    >>> x, y = [[0, 1], [1, float("nan")], [2, 2], [4, 6], [5, 5], [6, 8]], [0, 0, 0, 1, 1, 1]
    >>> summarize_incomplete(jgen.Gaussian("diag"), lambda stand_in: jgen.summarize(stand_in, x, y)).counts.tolist()
    [3.0, 3.0]
    """
    checked_options(method, None, 0)
    return refine_components(family, one_pass, fill_in(family, one_pass, method, earlier), method, earlier, True)


def summarize_mixture(
    family: Family, one_pass: Callable[[Family], Summary], *, method: Method = "mean", earlier: Summary | None = None
) -> Summary:
    """The summary that `fit` reaches for a `Mixture`, by EM, for rows that `fit` cannot hold.

    For missing cells under tied or full covariance use `summarize_incomplete`, which fits components too.

    Arguments:

    - `family`: a `Mixture`, or a family that holds one. For an iterator of batches, take it from `learn_stream`.
    - `one_pass`: a function that summarizes all the rows with the family that it is given, as
      `lambda stand_in: summarize_stream(stand_in, batches, num_classes=k)` does. It is called once a step.
    - `method`: the method that the summary will be estimated with.
    - `earlier`: the summary of further rows, which stay in their components. It is merged in at every step.

    >>> import jgen
    >>> family, x, y = jgen.Mixture(jgen.Gaussian("tied"), 2), [[0], [1], [2], [20], [21], [22]], [0] * 6
    >>> summarize_mixture(family, lambda stand_in: jgen.summarize(stand_in, x, y)).counts.tolist()
    [6.0]
    """
    checked_options(method, None, 0)
    family = family if earlier is None else recalled(family, earlier)
    return refine_components(family, one_pass, _after(earlier, one_pass(family)), method, earlier, False)


def fill_in(family: Family, one_pass: Callable[[Family], Summary], method: Method, earlier: Summary | None) -> Summary:
    """EM over the missing cells alone."""
    family = family if earlier is None else recalled(family, earlier)
    if not unskipped_parts(family):
        return _after(earlier, one_pass(family))

    def expect(rule: BayesRule) -> tuple[Summary, None]:
        return _after(earlier, one_pass(expecting(rule))), None

    observed = one_pass(family.skipping())
    family = recalled(family, observed)
    with precision_of(observed.dtype), one_blas_thread():
        if earlier is not None:
            check_same_kind(earlier, observed)
            observed, earlier = with_common_classes(observed, earlier)
        start, faults = _first_guess(family, observed, earlier, method)
        if not transforming():
            diagnosis.raise_for_estimate(family, diagnosis.FaultPlaces.of(faults).unpacked())
        tolerance = jnp.finfo(start.dtype).eps ** 0.5 / 4
        summary, info = quickly_first(
            family, lambda tried: run_em(Goal(tried, tolerance, method, _MOST_STEPS), expect, start)
        )
    if not transforming() and (movement := np.asarray(info.objective)[-1]) > _NOTABLE_MOVEMENT:
        message = (
            f"EM has not converged after {_MOST_STEPS} steps: an estimate still moves by {movement:.1e} "
            'standard deviations a step. Leave out the columns that are nearly always missing, or use "diag".'
        )
        warnings.warn(message, ConvergenceWarning, stacklevel=5)
    return summary


@program
def expecting(rule: BayesRule) -> Family:
    return rule.family.expecting(rule.density)


@partial(program, static_argnums=3)
def _first_guess(family: Family, observed: Summary, earlier: Summary | None, method: Method) -> tuple[Summary, PyTree]:
    counts = observed.class_weights if earlier is None else earlier.class_weights.plus(observed.class_weights)
    statistics, faults = family.first_guess(observed.statistics, earlier and earlier.statistics, counts, method)
    failed = jnp.array([mask.any() for mask in jax.tree.leaves(faults)], bool).any()
    return Summary(poison(counts, failed), statistics, observed.widths, family.kind()), faults


def _after(earlier: Summary | None, summary: Summary) -> Summary:
    return summary if earlier is None else merge(earlier, summary)


def expected_summary(data: Dataset, method: Method, earlier: Summary | None = None) -> Summary:
    """The summary of `earlier` rows and `data`, by EM where there are components, or cells that cannot be skipped."""
    family, incomplete = data.family, has_missing(data)
    if surely_false(incomplete) and not family.component_steps():
        return _after(earlier, summarize_data(data))
    if not transforming() and incomplete:
        return summarize_incomplete(family, _passes_over(data, True), method=method, earlier=earlier)
    if not transforming():
        start = _after(earlier, summarize_data(data))
        return refine_components(family, _passes_over(data, False), start, method, earlier, False)
    doubt = None if surely_false(incomplete) else incomplete
    return _summarize_traced(family, traceable_rows(data), doubt, earlier, data.num_classes, method)


def rows_for_em(data: Dataset, incomplete: bool, output_cells: int = 0) -> Rows:
    """Concrete rows, made ready for many passes."""
    rows = data.rows(data.summary_cells()[0], output_cells)
    if (incomplete or data.family.component_steps()) and isinstance(rows, HostRows):
        every_row = np.arange(data.num_rows)
        rows = rows.only(in_pattern_order(data, every_row) if incomplete else _in_class_order(rows.y, every_row))
    return rows.reusable()


def _in_class_order(y: np.ndarray | None, rows: np.ndarray) -> np.ndarray:
    """The rows of a class are scored together, by its components alone."""
    return rows if y is None or y.ndim == 2 else np.argsort(y, kind="stable")


def _passes_over(data: Dataset, incomplete: bool) -> Callable[[Family], Summary]:
    rows = rows_for_em(data, incomplete)

    def one_pass(family: Family) -> Summary:
        summary = rows.reduce(kernel(summarize_block, family, static=(data.num_classes,)))
        check_summary(summary, dataclasses.replace(data, reader=family))
        return summary

    return one_pass


@partial(program, static_argnums=(4, 5))
def _summarize_traced(
    family: Family,
    rows: Callable[[], Rows],
    incomplete: Bool[Array, ""] | bool | None,
    earlier: Summary | None,
    num_classes: int,
    method: Method,
) -> Summary:
    def one_pass(family: Family) -> Summary:
        return rows().reduce(kernel(summarize_block, family, static=(num_classes,)))

    def complete() -> Summary:
        start = _after(earlier, summarize_traced(family, num_classes, rows))
        return refine_components(family, one_pass, start, method, earlier, False)

    by_em = partial(summarize_incomplete, family, one_pass, method=method, earlier=earlier)
    return complete() if incomplete is None else lax.cond(most_in_batch(jnp.asarray(incomplete)), by_em, complete)

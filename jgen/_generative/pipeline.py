"""The first and last steps of every closed-form fit: model = estimate(merge(summarize(block) for each block))."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import fields
from functools import lru_cache, partial
from typing import Any, get_args

import jax
import numpy as np
from jaxtyping import PyTree
from numpy.typing import ArrayLike

from jgen._data import diagnosis
from jgen._data import padding as rows_padding
from jgen._data.dataset import Dataset, labelled
from jgen._data.rows.base import Rows, kernel
from jgen._data.rows.host import HostRows
from jgen._families.contract import Family, Method, Widths
from jgen._generative import by_class, padding
from jgen._generative.bayes import BayesRule, ClassPrior
from jgen._generative.care import asks_for_care, estimate_once, summarize_traced, with_enough_digits
from jgen._generative.learning import check_family, learned_from, recalled, sized_for
from jgen._generative.model import Classifier
from jgen._generative.summary import Summary
from jgen._numerics.checks import non_negative, require, transforming
from jgen._numerics.errors import DataError, NoEstimateError
from jgen._numerics.growing import at_rounded_sizes, rounded_sizes
from jgen._numerics.platform.float64 import precision_of
from jgen._numerics.platform.sizes import has_room_for
from jgen._numerics.statistics import all_finite
from jgen._numerics.transfer import placed
from jgen._programs import program
from jgen.conjugate import Dirichlet

_all_finite = program(all_finite)


def summarize(
    family: Family, x: PyTree, y: ArrayLike, *, weights: ArrayLike | None = None, num_classes: int | None = None
) -> Summary:
    """The sufficient statistics of each class, in one pass over the rows.

    Arguments:

    - `family`: the kind of density, with its prior, such as `jgen.Gaussian("tied")`.
    - `x`: the rows, [n, d]. Some families also take sparse rows or a list of sequences, and a `Product` a dict.
    - `y`: the class of each row, as integers in [0, k), or soft labels [n, k].
    - `weights`: how many times each row counts, [n]. A row of weight 0 may hold anything.
    - `num_classes`: k. It is read from a concrete `y`, and required under a transformation.

    >>> import jgen
    >>> summarize(jgen.Gaussian("tied"), [[0], [1], [2], [4], [5], [6]], [0, 0, 1, 1, 1, 1]).counts.tolist()
    [2.0, 4.0]
    """
    return summarize_data(training_data(family, x, y, weights, num_classes))


def estimate(
    family: Family, summary: Summary, *, method: Method = "mean", class_prior: ArrayLike | Dirichlet | None = None
) -> Classifier:
    """The classifier for a summary. The prior enters here, and only here.

    Arguments:

    - `family`: the kind of density, with its prior, such as `jgen.Gaussian("tied")`.
    - `summary`: what `summarize` or `merge` gave, for a family of the same kind.
    - `method`: `"ml"`, `"map"`, the posterior `"mean"` or the exact `"predictive"`.
    - `class_prior`: fixed probabilities [k] or a `Dirichlet`. The default is the class frequencies.

    >>> import jgen
    >>> summary = summarize(jgen.Multinomial(), [[2, 0], [0, 6]], [0, 1])
    >>> estimate(jgen.Multinomial(alpha=3), summary).density.probabilities[0].tolist()
    [0.625, 0.375]
    """
    check_family(family)
    if not isinstance(summary, Summary):
        raise TypeError(f"estimate takes what summarize returns, not a {type(summary).__name__}.")
    if summary.kind != family.kind():
        raise ValueError(f"The summary is of a {summary.kind}, but the family is a {family.kind()}.")
    with precision_of(summary.dtype):
        return estimate_checked(family, summary, method, checked_options(method, class_prior, summary.num_classes))


def training_data(
    family: Family, x: PyTree, y: ArrayLike, weights: ArrayLike | None, num_classes: int | None
) -> Dataset:
    """The checked data. Its reader is `family`, with what it learns and its open sizes read from the rows."""
    check_family(family)
    data = labelled(family, x, y, weights, num_classes)
    data.reader = sized_for(learned_from(family, data), data)
    return data


def summarize_data(data: Dataset) -> Summary:
    if transforming():
        return summarize_traced(data.family, data.num_classes, traceable_rows(data))
    summary = with_enough_digits(data.family, data.num_classes, partial(reduce_data, data))
    check_summary(summary, data)
    return placed(summary)


def reduce_data(data: Dataset, summarize: Any) -> Summary:
    """`summarize` is a `summary_kernel`. A summary that was padded comes back in NumPy."""
    return _reduced(data, summarize) if data.on_devices() else at_rounded_sizes(partial(_reduced, data), summarize)


def _reduced(data: Dataset, summarize: Any) -> Summary:
    cells, class_cells = data.summary_cells()
    shape = padding.shape_for(data.family, data.num_classes, data.widths)
    if shape.elastic and rows_padding.may_pad(data):
        larger = shape.rounded_up(rows_padding.cells_of(data, data.num_classes), cells)
        if larger != shape:
            rows = rows_padding.with_shape(data, larger).rows(cells)
            summary = rows.reduce(kernel(summarize.function, *summarize.arguments, static=(larger.classes,)))
            return padding.with_shape(summary, shape)
    rows = data.rows(cells)
    if isinstance(rows, HostRows) and by_class.suits(rows, class_cells, cells, data.num_classes):
        # An accelerator with room for all the rows sorts them itself.
        if has_room_for(data.num_rows * data.row_cells(0)):
            return data.whole(cells).reduce(summarize)
        return by_class.summarize_by_class(summarize, rows, class_cells, data.num_classes)
    return rows.reduce(summarize)


def traceable_rows(data: Dataset, output_cells: int = 0) -> Callable[[], Rows]:
    """The rows as an argument of a compiled function, so that a bare `vmap` or `grad` compiles its loops once."""
    rows: PyTree = data.rows(data.summary_cells()[0], output_cells)
    # The first field holds the arrays.
    arrays, *settings = (getattr(rows, field.name) for field in fields(rows))
    return kernel(_rows, arrays, static=(type(rows), tuple(settings)))


def _rows(kind: type, settings: tuple[Any, ...], arrays: PyTree) -> Rows:
    return kind(arrays, *settings)


def check_summary(summary: Summary, data: Dataset | None) -> None:
    if not _all_finite(rounded_sizes(padding.padded(summary))):
        if data is not None:
            diagnosis.raise_for_entries(data, fitting=True)
        elif np.isnan(summary.class_weights.high).any():
            raise DataError("The summary is NaN: under a transformation, summarize met an invalid row.")
        raise diagnosis.overflow(summary.dtype)


def estimate_checked(
    family: Family, summary: Summary, method: Method, class_prior: ClassPrior, data: Dataset | None = None
) -> Classifier:
    """Concrete values try the quick estimate first. If the summary is NaN, `data` is searched for the cause."""
    family = recalled(family, summary)
    rule, faults = estimate_once(family, summary, method, class_prior, quick=not transforming())
    if faults is not None and asks_for_care(family, summary, faults):
        rule, faults = estimate_once(family, summary, method, class_prior, quick=False)
    return classifier_of(rule, faults, summary, method, class_prior, data)


def classifier_of(
    rule: BayesRule, faults: PyTree, summary: Summary, method: Method, class_prior: ClassPrior, data: Dataset | None
) -> Classifier:
    """Raises for any `faults`."""
    if faults is not None:
        check_summary(summary, data)
        if not np.any(summary.class_weights.high):
            raise diagnosis.no_weight()
        diagnosis.raise_for_estimate(rule.family, faults)
        raise NoEstimateError(f"A hyperparameter is not finite in {summary.dtype}, or class_prior has no mode.")
    kept = placed(summary) if rule.family.keeps_summary(summary.statistics) else None
    return _blank_classifier(method, summary.widths).unflatten([rule, kept, class_prior])


@lru_cache(64)
def _blank_classifier(method: Method, widths: Widths) -> Any:
    """Filling in a pytree skips Equinox's constructor, which is a fifth of a small fit."""
    leaf: Any = 0
    return jax.tree.structure(Classifier(leaf, leaf, leaf, method, widths))


def checked_options(method: Method, class_prior: Any, num_classes: int) -> ClassPrior:
    if method not in get_args(Method):
        raise ValueError(f"method must be one of {get_args(Method)}, not {method!r}.")
    if class_prior is None:
        return None
    fixed = not isinstance(class_prior, Dirichlet)
    values = non_negative(class_prior, "class_prior") if fixed else class_prior.concentration
    if values.shape != (num_classes,):
        raise ValueError(f"class_prior must have one entry for each of {num_classes} classes, not {values.shape}.")
    if not fixed:
        return class_prior
    total = require(values.sum(), abs(values.sum() - 1) <= 1e-3, "The sum of class_prior", "1")
    return values / total

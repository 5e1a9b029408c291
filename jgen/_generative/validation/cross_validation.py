"""`cross_validate`: one summary of each fold serves every candidate prior."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import accumulate
from typing import Any, NamedTuple, NoReturn

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree
from numpy.typing import ArrayLike

from jgen._data import diagnosis
from jgen._data.block import Block
from jgen._data.dataset import Dataset
from jgen._data.holes import has_missing
from jgen._data.rows.base import fold, kernel, merge_totals, run_block
from jgen._families.contract import Family, Method
from jgen._generative.bayes import BayesRule, ClassPrior, estimate_rule
from jgen._generative.incomplete import expected_summary
from jgen._generative.pipeline import check_summary, checked_options, estimate_checked, training_data
from jgen._generative.summary import Summary, summarize_block
from jgen._generative.validation.folds import FoldDealer
from jgen._generative.validation.held_out import score_block
from jgen._generative.validation.subsets import Subsets
from jgen._numerics.checks import first_index, is_traced, transforming
from jgen._numerics.errors import DataError
from jgen._numerics.wide import Wide, widen
from jgen._programs import program
from jgen.conjugate import Dirichlet

# How many numbers the models of one batch of candidates may hold.
_GRID_CELLS = 2**24


class CrossValidation(eqx.Module):
    """Held-out scores, with a first axis over the candidates if there are several.

    Arguments:

    - `accuracy`, `log_loss`: weighted means over all rows.
    - `fold_accuracy`, `fold_log_loss`: the same for each fold.
    - `summary`: that of all rows, ready for `estimate`.

    >>> import jgen
    >>> x, y = [[3, 0], [2, 1], [4, 1], [0, 2], [1, 3], [1, 4]], [0, 0, 0, 1, 1, 1]
    >>> cross_validate([jgen.Multinomial(alpha) for alpha in (100, 1)], x, y, folds=3).fold_accuracy.shape
    (2, 3)
    """

    accuracy: Float[Array, "*candidates"]
    log_loss: Float[Array, "*candidates"]
    fold_accuracy: Float[Array, "*candidates folds"]
    fold_log_loss: Float[Array, "*candidates folds"]
    summary: Summary


class _Grid(NamedTuple):
    """A family in two halves: the hyperparameters that differ among the candidates, stacked, and the rest."""

    varying: PyTree
    shared: PyTree


def cross_validate(
    families: Family | Sequence[Family],
    x: PyTree,
    y: ArrayLike,
    *,
    folds: int | ArrayLike = 5,
    weights: ArrayLike | None = None,
    num_classes: int | None = None,
    method: Method = "mean",
    class_prior: ArrayLike | Dirichlet | None = None,
) -> CrossValidation:
    """Score one family, or several that differ only in their priors, on each fold after fitting on the others.

    Arguments:

    - `families`: one family, or a list of candidates.
    - `x`: the rows, [n, d]. Some families also take sparse rows or a list of sequences, and a `Product` a dict.
    - `y`: the class of each row, as integers in [0, k), or soft labels [n, k].
    - `folds`: a number of stratified folds, shuffled the same way every time, or the fold of each row.
    - `weights`: how many times each row counts, [n]. A row of weight 0 may hold anything.
    - `num_classes`: k. It is read from a concrete `y`, and required under a transformation.
    - `method`: `"ml"`, `"map"`, the posterior `"mean"` or the exact `"predictive"`.
    - `class_prior`: fixed probabilities [k] or a `Dirichlet`. The default is the class frequencies.

    >>> import jgen
    >>> x, y = [[3, 0], [2, 1], [4, 1], [0, 2], [1, 3], [1, 4]], [0, 0, 0, 1, 1, 1]
    >>> scores = cross_validate([jgen.Multinomial(alpha) for alpha in (100, 1)], x, y, folds=3)
    >>> int(scores.log_loss.argmin()), scores.accuracy.tolist()
    (1, [1.0, 1.0])
    """
    candidates = list(families) if isinstance(families, Sequence) else [families]
    if not candidates:
        raise ValueError("cross_validate needs at least one family.")
    data = training_data(candidates[0], x, y, weights, num_classes)
    class_prior = checked_options(method, class_prior, data.num_classes)
    grid, (names, members) = _stack(candidates, data.reader), _read_folds(folds, data)
    subsets = Subsets(data, x, max(map(len, members)), copies=2 * len(members))
    if not transforming() and has_missing(data):
        return _by_refitting(candidates, subsets, members, method, class_prior, not isinstance(families, Sequence))
    parts = [subsets.summarize(rows) for rows in members]
    if len(candidates) > 1:
        _check_one_summary_serves(grid, subsets.block(members[0][:1]), data.num_classes)
    whole = fold(parts)
    if not transforming():
        check_summary(whole, data)
        if not np.any(whole.class_weights.high):
            raise diagnosis.no_weight()

    def score_fold(name: object, rows: np.ndarray, others: Summary) -> Iterator[Array]:
        at_once = max(1, _GRID_CELLS // subsets.cells)
        for start in range(0, len(candidates), at_once):
            some = grid._replace(varying=jax.tree.map(operator.itemgetter(slice(start, start + at_once)), grid.varying))
            estimate = partial(
                _estimate_grid, some, others, class_prior, method, len(candidates[start : start + at_once])
            )
            rules = estimate(not transforming())
            if not transforming() and np.isnan(rules.log_prior).any():
                rules = estimate(False)
                if (failed := np.isnan(rules.log_prior)).any():
                    _explain(grid, start + first_index(failed)[0], name, others, method, class_prior)
            yield reduce(jnp.add, subsets.map(kernel(score_block, rules), rows))

    totals = [list(score_fold(*each)) for each in zip(names, members, _complements(parts), strict=True)]
    scores = _averages(totals, [part.class_weights for part in parts], not isinstance(families, Sequence))
    return CrossValidation(*scores, whole)  # type: ignore[call-arg]


def _by_refitting(
    candidates: list[Family],
    subsets: Subsets,
    folds: list[np.ndarray],
    method: Method,
    class_prior: ClassPrior,
    single: bool,
) -> CrossValidation:
    """What EM makes of missing cells depends on the other rows and on the prior, so no summary can be shared."""
    data, weights = subsets.data, np.ones(subsets.data.num_rows) if subsets.weights is None else subsets.weights

    def summary(family: Family, row_weights: np.ndarray) -> Summary:
        sized = family if (largest := data.largest_codes(family)) is None else family.sized(largest)
        return expected_summary(replace(data, reader=sized, weights=row_weights), method)

    def score(family: Family, rows: np.ndarray) -> Array:
        others = summary(family, np.where(np.isin(np.arange(data.num_rows), rows), 0, weights))
        rule = estimate_checked(family, others, method, class_prior).rule.marginal()
        return reduce(jnp.add, subsets.map(kernel(score_block, jax.tree.map(lambda leaf: leaf[None], rule)), rows))

    totals = [[score(family, rows) for family in candidates] for rows in folds]
    scores = _averages(totals, [widen(jnp.asarray(weights[rows].sum(), data.dtype)) for rows in folds], single)
    best = candidates[int(np.argmin(scores[1]))]
    return CrossValidation(*scores, summary(best, weights))  # type: ignore[call-arg]


def _complements(parts: list[Summary]) -> Iterator[Summary]:
    """For each part, the merger of the others. Subtracting it from the whole would cancel."""
    after, before = list(accumulate(parts[:0:-1], merge_totals)), parts[0]
    yield after.pop()
    for part in parts[1:-1]:
        yield merge_totals(before, after.pop())
        before = merge_totals(before, part)
    yield before


@partial(program, static_argnums=(3, 4, 5))
def _estimate_grid(
    grid: _Grid, summary: Summary, class_prior: ClassPrior, method: Method, size: int, quick: bool
) -> BayesRule:
    def estimate(varied: PyTree) -> BayesRule:
        return estimate_rule(eqx.combine(varied, grid.shared), summary, method, class_prior, quick)[0]

    return jax.vmap(estimate, axis_size=size)(grid.varying)


@partial(program, static_argnums=2)
def _averages(totals: list[list[Array]], class_weights: list[Wide], single: bool) -> tuple[Array, ...]:
    sums = jnp.stack([jnp.concatenate(batches).T for batches in totals], -1)
    sums, weights = sums[:, 0] if single else sums, jnp.stack([total.value.sum() for total in class_weights])
    return *(sums.sum(-1) / weights.sum()), *(sums / jnp.broadcast_to(weights, sums.shape))


def _stack(candidates: list[Family], sized: Any) -> _Grid:
    def form(family: Any) -> Any:
        return jax.tree.structure(family), [np.shape(leaf) for leaf in jax.tree.leaves(family)]

    def stacked(values: tuple[Any, ...]) -> Any:
        if any(map(is_traced, values)):
            return None if all(value is values[0] for value in values) else jnp.stack(values)
        return None if all(np.array_equal(value, values[0]) for value in values) else np.stack(values)

    for number, other in enumerate(candidates):
        if form(other) != form(candidates[0]):
            raise ValueError(
                f"Candidates must be one kind of family with the same options set, in the same shapes, but candidate "
                f"{number} differs from candidate 0. Cross-validate each kind in a call of its own."
            )
    values = list(zip(*map(jax.tree.leaves, candidates), strict=True))
    varying = [stacked(leaves) for leaves in values]
    shared = [leaves[0] if stack is None else None for leaves, stack in zip(values, varying, strict=True)]
    return _Grid(*(jax.tree.unflatten(jax.tree.structure(sized), leaves) for leaves in (varying, shared)))


def _check_one_summary_serves(grid: _Grid, block: Block, num_classes: int) -> None:
    try:
        _summarize_for_all.eval_shape(grid, block, num_classes)
    except ValueError as error:
        raise ValueError(
            "The candidates differ in how they read rows, such as a Bernoulli threshold, so one summary cannot "
            "serve them all. Cross-validate each such value in a call of its own."
        ) from error


@partial(program, static_argnums=2)
def _summarize_for_all(grid: _Grid, block: Block, num_classes: int) -> Summary:
    """Tracing this fails if the summary depends on a varying hyperparameter."""

    def summarize(varied: PyTree) -> Summary:
        return run_block(kernel(summarize_block, eqx.combine(varied, grid.shared), static=(num_classes,)), block)

    return jax.vmap(summarize, out_axes=None, axis_size=None if jax.tree.leaves(grid.varying) else 1)(grid.varying)


def _explain(
    grid: _Grid, number: int, name: object, others: Summary, method: Method, class_prior: ClassPrior
) -> NoReturn:
    family = eqx.combine(jax.tree.map(operator.itemgetter(number), grid.varying), grid.shared)
    context, place = "Candidate {candidate} cannot be fitted without fold {fold}.", {"candidate": number, "fold": name}
    try:
        estimate_checked(family, others, method, class_prior)
    except DataError as error:
        raise type(error)(f"{context} {error.template}", error.place | place) from None
    raise DataError(f"{context} Its estimate is at the limit of {others.dtype}; use a stronger prior.", place)


def _read_folds(folds: Any, data: Dataset) -> tuple[list[Any], list[np.ndarray]]:
    """The name and the rows of each fold."""
    if is_traced(folds) or (np.ndim(folds) == 0 and is_traced(data.y)):
        raise ValueError("Folds must be known before a transformation: pass a NumPy array of each row's fold.")
    folds = np.asarray(folds)
    if folds.ndim == 0:
        if folds.dtype.kind not in "iu" or not 2 <= folds <= data.num_rows:
            raise ValueError(f"folds must be a whole number from 2 to the {data.num_rows} rows, not {folds}.")
        y = np.asarray(data.y)
        # A row of weight 0 may have the label −1.
        labels = 1 + (y.astype(np.intp) if y.ndim == 1 else y.argmax(1))
        folds = FoldDealer(int(folds)).deal(labels, range(data.num_classes + 1))
    if folds.shape != (data.num_rows,):
        raise DataError(f"folds must name a fold for each of the {data.num_rows} rows, but has shape {folds.shape}.")
    names, numbers, sizes = np.unique(folds, return_inverse=True, return_counts=True)
    if len(names) < 2:
        raise DataError("folds puts every row in the same fold, which leaves nothing to fit on.")
    order = np.argsort(numbers.astype(np.min_scalar_type(len(names))), kind="stable")
    return names.tolist(), np.split(order, np.cumsum(sizes)[:-1])

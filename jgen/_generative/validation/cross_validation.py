"""`cross_validate`: one summary of each fold serves every candidate prior."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any, NamedTuple, NoReturn

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree
from numpy.typing import ArrayLike

from jgen._data.block import Block
from jgen._data.dataset import Dataset
from jgen._data.rows.base import kernel, run_block
from jgen._families.contract import Family, Method
from jgen._generative.bayes import BayesRule, ClassPrior, estimate_rule
from jgen._generative.learning import learned_from
from jgen._generative.pipeline import checked_options, estimate_checked, training_data
from jgen._generative.summary import Summary, summarize_block
from jgen._generative.validation.folded import Folded, Folds, needs_em, read_folds
from jgen._generative.validation.held_out import score_block
from jgen._generative.validation.subsets import with_whole_cells
from jgen._numerics.checks import first_index, is_traced, transforming
from jgen._numerics.errors import DataError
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

    def candidate(self, number: int) -> Family:
        return eqx.combine(jax.tree.map(operator.itemgetter(number), self.varying), self.shared)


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
    data = with_whole_cells(training_data(candidates[0], x, y, weights, num_classes), x)
    class_prior = checked_options(method, class_prior, data.num_classes)
    candidates = [learned_from(each, data) for each in candidates]
    grid, members, single = _stack(candidates, data.reader), read_folds(folds, data), not isinstance(families, Sequence)
    if needs_em(data):
        return _by_refitting(grid, len(candidates), data, members, method, class_prior, single)
    folded = Folded(data, members, method)
    subsets = folded.subsets
    if len(candidates) > 1:
        _check_one_summary_serves(grid, subsets.block(np.zeros(1, int)), data.num_classes)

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

    totals = [list(score_fold(name, rows, folded.others[name])) for name, rows in members.items()]
    return CrossValidation(*_averages(totals, _fold_weights(data, members), single), folded.whole)  # type: ignore[call-arg, arg-type]


def _by_refitting(
    grid: _Grid, size: int, data: Dataset, members: Folds, method: Method, class_prior: ClassPrior, single: bool
) -> CrossValidation:
    """What EM makes of the rows depends on the prior, so each candidate has its own summaries."""
    totals: list[list[Array]] = [[] for _ in members]
    wholes = []
    for family in map(grid.candidate, range(size)):
        folded = Folded(replace(data, reader=family), members, method)
        wholes.append(folded.whole)
        for of_fold, (name, rows) in zip(totals, members.items(), strict=True):
            rules = jax.tree.map(lambda leaf: leaf[None], folded.rule(family, name, class_prior))
            of_fold.append(reduce(jnp.add, folded.subsets.map(kernel(score_block, rules), rows)))
    scores = _averages(totals, _fold_weights(data, members), single)
    return CrossValidation(*scores, wholes[int(np.argmin(scores[1]))])  # type: ignore[call-arg, arg-type]


def _fold_weights(data: Dataset, members: Folds) -> list[Any]:
    if data.weights is None:
        return [data.dtype.type(len(rows)) for rows in members.values()]
    if is_traced(data.weights):
        return [data.weights[rows].astype(data.dtype).sum() for rows in members.values()]
    weights = np.asarray(data.weights)
    return [data.dtype.type(weights[rows].sum(dtype=np.float64)) for rows in members.values()]


@partial(program, static_argnums=(3, 4, 5))
def _estimate_grid(
    grid: _Grid, summary: Summary, class_prior: ClassPrior, method: Method, size: int, quick: bool
) -> BayesRule:
    def estimate(varied: PyTree) -> BayesRule:
        return estimate_rule(eqx.combine(varied, grid.shared), summary, method, class_prior, quick)[0]

    return jax.vmap(estimate, axis_size=size)(grid.varying)


@partial(program, static_argnums=2)
def _averages(totals: list[list[Array]], fold_weights: list[Array], single: bool) -> tuple[Array, ...]:
    sums = jnp.stack([jnp.concatenate(batches).T for batches in totals], -1)
    sums, weights = sums[:, 0] if single else sums, jnp.stack(fold_weights)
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
        jax.eval_shape(partial(_summarize_for_all, num_classes=num_classes), grid, block)
    except ValueError as error:
        raise ValueError(
            "The candidates differ in how they read rows, such as a Bernoulli threshold, so one summary cannot "
            "serve them all. Cross-validate each such value in a call of its own."
        ) from error


def _summarize_for_all(grid: _Grid, block: Block, num_classes: int) -> Summary:
    """Tracing this fails if the summary depends on a varying hyperparameter."""

    def summarize(varied: PyTree) -> Summary:
        return run_block(kernel(summarize_block, eqx.combine(varied, grid.shared), static=(num_classes,)), block)

    return jax.vmap(summarize, out_axes=None, axis_size=None if jax.tree.leaves(grid.varying) else 1)(grid.varying)


def _explain(
    grid: _Grid, number: int, name: object, others: Summary, method: Method, class_prior: ClassPrior
) -> NoReturn:
    context, place = "Candidate {candidate} cannot be fitted without fold {fold}.", {"candidate": number, "fold": name}
    try:
        estimate_checked(grid.candidate(number), others, method, class_prior)
    except DataError as error:
        raise type(error)(f"{context} {error.template}", error.place | place) from None
    raise DataError(f"{context} Its estimate is at the limit of {others.dtype}; use a stronger prior.", place)

"""Sums over a block as Newton's method sees it: far rows are drawn in, and escaping ones may be left out.

A score that is a small difference of huge terms is mostly rounding. Scaling down all the scores of such a row
keeps it on its side of every boundary, with a margin that rounding cannot cross.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from jgen._data.block import Block
from jgen._logistic.steps import objective
from jgen._logistic.steps.columns import column_squares, deviations, score_magnitudes
from jgen._logistic.steps.objective import ScoredRows
from jgen._logistic.steps.precision import epsilon
from jgen._logistic.steps.problem import Parameters, Scalar
from jgen._logistic.steps.scaled import Scaled
from jgen._numerics.entries import row_sums, values_of
from jgen._numerics.statistics import as_totals
from jgen._numerics.wide import Wide

# In logits.
_MOST_ROUNDING, _ESCAPE, _APPROACH, _UNDERFLOW = 2.0, 0.8, 0.1, 80.0


class Position(NamedTuple):
    """The classes that a row escapes from along `escape` count as impossible for it. A zero `escape` has none."""

    point: Parameters
    escape: Parameters

    @staticmethod
    def at(point: Parameters) -> "Position":
        return Position(point, jnp.zeros_like(point))


class SoftenedRows(NamedTuple):
    """`rows` has the scores of `exact` times `factors`, and `rounding` bounds their error."""

    rows: ScoredRows
    exact: ScoredRows
    factors: Float[Array, "n 1"]
    rounding: Float[Array, "n k"]


def open_rows(scaled: Scaled, point: Parameters, block: Block) -> SoftenedRows:
    exact = objective.open_rows(scaled.problem, point, scaled.rescaled(block))
    weights, offsets = scaled.problem.expand(point)
    rounding = epsilon(point) * (score_magnitudes(exact.x, scaled.problem.centre, weights) + abs(offsets)[None])
    # Two huge cells in a row can cancel, even if the weights are not yet large enough to show it.
    sizes, huge = abs(values_of(deviations(exact.x, scaled.problem.centre))), 0.25 / epsilon(point)
    cancels = row_sums(exact.x, (sizes > huge).astype(sizes.dtype)) > 1
    lengths = row_sums(exact.x, sizes)
    factors = 1 / jnp.maximum(jnp.where(cancels, lengths / huge, 1), rounding.max(1) / _MOST_ROUNDING)[:, None]

    def pull_back(residuals: Float[Array, "n k"]) -> tuple[Parameters]:
        # In one running sum, the long rows would round the others away.
        long = (lengths > huge**0.5)[:, None]
        first, second = (exact.pull_back(jnp.where(part, residuals * factors, 0))[0] for part in (long, ~long))
        return (first + second,)

    rows = exact._replace(
        scores=exact.scores * factors, score=lambda direction: exact.score(direction) * factors, pull_back=pull_back
    )
    return SoftenedRows(rows, exact, factors, rounding * factors)


def open_at(scaled: Scaled, position: Position, block: Block) -> SoftenedRows:
    opened = open_rows(scaled, position.point, block)
    scores = jnp.where(escaping(opened.rows, position.escape), -jnp.inf, opened.rows.scores)
    return opened._replace(rows=opened.rows._replace(scores=scores))


def escaping(rows: ScoredRows, step: Parameters) -> Bool[Array, "n k"]:
    """The wrong classes whose probability a linear model of `step` takes to about zero, or below.

    If a Newton step has none, its probabilities are feasible for the dual problem. Then an optimum exists, and
    the Newton decrement bounds the distance to it. Otherwise the loss is an exponential tail there, not a bowl.
    """
    falls = objective.log_probability_change(rows, step) < -_ESCAPE * _leeway(rows)
    return falls & (rows.targets == 0) & (rows.shares > 0)[:, None]


def _leeway(rows: ScoredRows) -> Float[Array, "n k"]:
    """For a class whose probability has underflowed, only a change in proportion to its margin counts."""
    return jnp.maximum(1, (rows.scores.max(1, keepdims=True) - rows.scores) / _UNDERFLOW)


def bends(rows: ScoredRows) -> Float[Array, "n k"]:
    """Each row's share of p(1 − p). A row far on the wrong side has none, but is given a little: it still pulls."""
    probabilities, residuals = jax.nn.softmax(rows.scores), objective.loss_and_residuals(rows)[1]
    likeliest = jax.nn.one_hot(rows.scores.argmax(1), rows.scores.shape[1], dtype=bool)
    others = jnp.where(likeliest, jnp.where(likeliest, 0, probabilities).sum(1, keepdims=True), 1 - probabilities)
    return jnp.maximum(probabilities * others * rows.shares[:, None], 1e-3 * abs(residuals))


class NewtonSums(NamedTuple):
    """`loss` is of the softened rows and `exact_loss` of the real ones. Neither leaves out an escaping class.

    `escaped` is the loss that those classes hold, and `softened` that of the rows that were drawn in. `noise` is a
    generous bound on what rounding the scores adds to the Newton decrement, `chance` about what sampling adds to it
    for each parameter, and `diagonal` the Hessian's.
    """

    loss: Scalar
    exact_loss: Scalar
    escaped: Scalar
    softened: Scalar
    noise: Scalar
    chance: Scalar
    misplaced: Scalar
    gradient: Parameters
    diagonal: Parameters


def evaluate(scaled: Scaled, position: Position, block: Block) -> NewtonSums:
    rows, exact, factors, rounding = open_at(scaled, position, block)
    whole = rows._replace(scores=exact.scores * factors)
    escaped = jnp.where(rows.scores == -jnp.inf, jax.nn.softmax(whole.scores), 0) * rows.shares[:, None]
    curved, residuals = bends(rows), objective.loss_and_residuals(rows)[1]
    weights = (curved * factors * factors)[:, -len(position.point) :]
    sums = NewtonSums(
        loss=objective.loss_and_residuals(whole)[0],
        exact_loss=objective.loss_and_residuals(exact)[0],
        escaped=escaped.sum(),
        softened=objective.loss_and_residuals(whole._replace(shares=jnp.where(factors[:, 0] < 1, rows.shares, 0)))[0],
        noise=(curved * rounding**2).sum(),
        chance=(abs(residuals) * rows.shares[:, None]).sum(),
        misplaced=objective.count_misplaced(exact),
        gradient=rows.pull_back(residuals)[0],
        diagonal=column_squares(rows.x, scaled.problem.centre, weights),
    )
    return as_totals(sums)


def hessian_products(
    scaled: Scaled, position: Position, directions: Float[Array, "p rows d_plus_1"], block: Block
) -> Wide:
    """The Hessian of the loss times each of `directions`."""
    rows = open_at(scaled, position, block).rows

    def product(direction: Parameters) -> Parameters:
        change = jax.nn.softmax(rows.scores) * objective.log_probability_change(rows, direction)
        return rows.pull_back(change * rows.shares[:, None])[0]

    return as_totals(lax.map(product, directions))


class LineSums(NamedTuple):
    """The loss's `slopes` along a step, and how many classes the rows are `escaping` from, or `nearing`."""

    slopes: Wide
    escaping: Wide
    nearing: Wide


def along(scaled: Scaled, point: Parameters, step: Parameters, lengths: Float[Array, " t"], block: Block) -> LineSums:
    rows = open_rows(scaled, point, block).rows
    change = objective.log_probability_change(rows, step)

    def slope(length: Scalar) -> Scalar:
        return (objective.loss_and_residuals(rows._replace(scores=rows.scores + length * change))[1] * change).sum()

    gain = change - (rows.targets * change).sum(1, keepdims=True)
    nearing = (gain > _APPROACH * _leeway(rows)) & (rows.shares > 0)[:, None]
    counts = (mask.astype(change.dtype).sum() for mask in (escaping(rows, step), nearing))
    return LineSums(*as_totals((lax.map(slope, lengths), *counts)))

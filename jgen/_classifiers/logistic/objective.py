"""Sums over a block of rows: the loss and its derivatives, for each unit of the data's total weight."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jgen._classifiers.block import Block, open_block
from jgen._classifiers.logistic.problem import Parameters, Problem
from jgen._classifiers.logistic.rule import Features, linear_scores
from jgen._core.rowwise import row_max, row_sum
from jgen._core.statistics import as_totals


class ScoredRows(NamedTuple):
    x: Any
    scores: Float[Array, "n k"]
    targets: Float[Array, "n k"]
    shares: Float[Array, " n"]
    score: Callable[[Parameters], Array]
    pull_back: Callable[[Array], tuple[Parameters]]


def open_rows(problem: Problem, parameters: Parameters, block: Block) -> ScoredRows:
    x, members, _ = open_block(Features(), block, len(problem.shares))

    def score(point: Parameters) -> Array:
        weights, offsets = problem.expand(point)
        # With two classes the first row is zero.
        rows = len(point)
        scores = linear_scores(x, problem.centre, weights[-rows:]) + offsets[None, -rows:]
        return jnp.pad(scores, ((0, 0), (len(weights) - rows, 0)))

    scores, pull_back = jax.vjp(score, parameters)
    scores = jnp.where(problem.shares[None] == 0, -jnp.inf, scores)
    return ScoredRows(x, scores, members.targets(), members.weights / problem.total_weight, score, pull_back)


def loss_and_gradient(problem: Problem, parameters: Parameters, block: Block) -> Any:
    rows = open_rows(problem, parameters, block)
    shifted = rows.scores - lax.stop_gradient(row_max(rows.scores))
    odds, certain = jnp.exp(shifted), rows.targets == 1
    # Summing the other classes apart keeps the loss and residual of a well fitted row accurate.
    rest = row_sum(jnp.where(certain, 0, odds))
    own = row_sum(jnp.where(certain, odds, 0))
    residuals = jnp.where(certain, -rest, odds) / (rest + own) - jnp.where(certain, 0, rows.targets)
    residuals += lax.stop_gradient(rows.targets) * certain.astype(odds.dtype) - jnp.where(certain, rows.targets, 0)
    possible = jnp.where((rows.targets > 0) | (shifted > -jnp.inf), shifted, 0)
    losses = (jnp.log1p(rest + (own - 1)) - row_sum(rows.targets * possible))[:, 0]
    loss = (rows.shares * jnp.where((rows.shares != 0) | jnp.isfinite(losses), losses, 0)).sum()
    return as_totals((loss, *rows.pull_back(residuals * rows.shares[:, None])))


def curvature(
    problem: Problem, parameters: Parameters, directions: Float[Array, "m rows d_plus_1"], block: Block
) -> Any:
    """The Hessian of the loss times each of `directions`."""
    rows = open_rows(problem, parameters, block)
    probabilities = jax.nn.softmax(rows.scores)
    likeliest = rows.scores.argmax(1, keepdims=True)

    def along(direction: Parameters) -> Parameters:
        change = rows.score(direction)
        # Measured from the likeliest class, so that a saturated row's tiny curvature is not rounding.
        change -= jnp.take_along_axis(change, likeliest, 1)
        change -= (probabilities * change).sum(1, keepdims=True)
        return rows.pull_back(probabilities * change * rows.shares[:, None])[0]

    return as_totals(lax.map(along, directions))


def margins(problem: Problem, parameters: Parameters, step: Parameters, block: Block) -> Any:
    """How many rows are not strictly on their own side, and how many `step` moves by half a logit."""
    rows = open_rows(problem, parameters, block)
    own = jnp.where(rows.targets == 1, rows.scores, -jnp.inf).max(1)
    misplaced = own <= jnp.where(rows.targets == 1, -jnp.inf, rows.scores).max(1)
    change, present = rows.score(step), problem.shares[None] > 0
    moved = jnp.where(present, change, -jnp.inf).max(1) - jnp.where(present, change, jnp.inf).min(1) > 0.5
    counted = jnp.stack([misplaced, moved]) & (rows.shares > 0)[None]
    return as_totals(counted.astype(own.dtype).sum(1))


def penalised(problem: Problem, parameters: Parameters, loss: Array, gradient: Parameters) -> tuple[Array, Parameters]:
    """The objective, and its least subgradient: the plain gradient unless there is an L1 penalty."""
    ridge, pull = jax.value_and_grad(problem.ridge)(parameters)
    value, gradient, thresholds = loss + ridge, gradient + pull, problem.thresholds()
    if thresholds is None:
        return value, gradient
    at_zero = jnp.sign(gradient) * jnp.maximum(abs(gradient) - thresholds, 0)
    gradient = jnp.where(parameters == 0, at_zero, gradient + thresholds * jnp.sign(parameters))
    return value + (thresholds * abs(parameters)).sum(), gradient


def within_orthant(problem: Problem, start: Parameters, gradient: Parameters, end: Parameters) -> Parameters:
    """Stop at zero each L1-penalised parameter that would cross it, or leave it uphill (OWL-QN)."""
    thresholds = problem.thresholds()
    if thresholds is None:
        return end
    side = jnp.where(start == 0, -jnp.sign(gradient), jnp.sign(start))
    return jnp.where((thresholds > 0) & (end * side <= 0), 0, end)

"""Sums over a block of rows: the loss and its derivatives, for each unit of the data's total weight."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jgen._data.block import Block, open_block
from jgen._logistic.steps.problem import Parameters, Problem
from jgen._logistic.steps.rule import Features, linear_scores
from jgen._numerics.entries import Tiles
from jgen._numerics.platform.rowwise import row_max, row_sum
from jgen._numerics.statistics import as_totals
from jgen._numerics.wide import Real, Wide

Tree = TypeVar("Tree")


def select(condition: Bool[Array, ""], a: Tree, b: Tree) -> Tree:
    """`jnp.where` for whole states."""
    return jax.tree.map(partial(jnp.where, condition), a, b)


class Result(NamedTuple):
    """Where a solver stopped. `loss` and `value` are for each unit of weight."""

    point: Parameters
    loss: Float[Array, ""]
    value: Float[Array, ""]
    error: Float[Array, ""]
    steps: Int[Array, ""]
    converged: Bool[Array, ""]
    separable: Bool[Array, ""]
    imprecise: Bool[Array, ""]


class ScoredRows(NamedTuple):
    x: Real | Tiles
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


def loss_and_gradient(problem: Problem, parameters: Parameters, block: Block) -> tuple[Wide, Wide]:
    rows = open_rows(problem, parameters, block)
    loss, residuals = loss_and_residuals(rows)
    return as_totals((loss, *rows.pull_back(residuals)))


def loss_and_residuals(rows: ScoredRows) -> tuple[Float[Array, ""], Float[Array, "n k"]]:
    """The loss, and its gradient with respect to the scores."""
    shifted = rows.scores - lax.stop_gradient(row_max(rows.scores))
    odds, certain = jnp.exp(shifted), rows.targets == 1
    # Summing the other classes apart keeps the loss and residual of a well fitted row accurate.
    rest = row_sum(jnp.where(certain, 0, odds))
    labelled = row_sum(jnp.where(certain, odds, 0))
    residuals = jnp.where(certain, -rest, odds) / (rest + labelled) - jnp.where(certain, 0, rows.targets)
    residuals += lax.stop_gradient(rows.targets) * certain.astype(odds.dtype) - jnp.where(certain, rows.targets, 0)
    possible = jnp.where((rows.targets > 0) | (shifted > -jnp.inf), shifted, 0)
    losses = (jnp.log1p(rest + (labelled - 1)) - row_sum(rows.targets * possible))[:, 0]
    loss = (rows.shares * jnp.where((rows.shares != 0) | jnp.isfinite(losses), losses, 0)).sum()
    return loss, residuals * rows.shares[:, None]


def log_probability_change(rows: ScoredRows, step: Parameters) -> Float[Array, "n k"]:
    """To first order."""
    change = rows.score(step)
    # Measured from the likeliest class, so that a saturated row's tiny change is not rounding.
    change -= jnp.take_along_axis(change, rows.scores.argmax(1, keepdims=True), 1)
    return change - (jax.nn.softmax(rows.scores) * change).sum(1, keepdims=True)


def count_misplaced(rows: ScoredRows) -> Float[Array, ""]:
    """How many rows are not strictly on their own side."""
    labelled = jnp.where(rows.targets == 1, rows.scores, -jnp.inf).max(1)
    placed = labelled > jnp.where(rows.targets == 1, -jnp.inf, rows.scores).max(1)
    return (~placed & (rows.shares > 0)).astype(labelled.dtype).sum()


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

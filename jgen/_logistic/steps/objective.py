"""The objective and its gradient, summed over a block of rows, for each unit of the data's total weight.

    scores    = W x + b
    p         = softmax(scores)
    loss      = −Σ_k y_k log p_k
    objective = Σ weight × loss + l2/2 ‖W‖² + l1 ‖W‖₁
    gradient  = Σ weight × (p − y) xᵀ + l2 W + l1 sign(W)

y is a row's `targets`, one-hot or soft, and p − y its residuals. `pull_back` multiplies them by the rows.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from jgen._data.block import Block, open_block
from jgen._logistic.steps.problem import Flag, Parameters, Problem, Scalar, StepCount
from jgen._logistic.steps.rule import Features, linear_scores
from jgen._numerics.entries import Tiles
from jgen._numerics.platform.rowwise import row_max, row_sum
from jgen._numerics.statistics import as_totals
from jgen._numerics.wide import Real, Wide

Tree = TypeVar("Tree")
LossAndGradient = tuple[Wide, Wide]


def select(condition: Flag, a: Tree, b: Tree) -> Tree:
    """`jnp.where` for whole states."""
    return jax.tree.map(partial(jnp.where, condition), a, b)


class SolverResult(NamedTuple):
    """Where a solver stopped. `loss` and `value` are for each unit of weight."""

    point: Parameters
    loss: Scalar
    value: Scalar
    error: Scalar
    steps: StepCount
    converged: Flag
    separable: Flag | np.bool_ = np.False_
    imprecise: Flag | np.bool_ = np.False_


class ScoredRows(NamedTuple):
    x: Real | Tiles
    scores: Float[Array, "n k"]
    targets: Float[Array, "n k"]
    shares: Float[Array, " n"]
    score: Callable[[Parameters], Array]
    pull_back: Callable[[Array], tuple[Parameters]]


def _free_scores(problem: Problem, x: Real | Tiles, point: Parameters) -> Float[Array, "n rows"]:
    """With two classes the first one's scores are zero, and are left out."""
    weights, offsets = problem.expand(point)
    return linear_scores(x, problem.centre, weights[-len(point) :]) + offsets[None, -len(point) :]


def open_rows(problem: Problem, parameters: Parameters, block: Block) -> ScoredRows:
    x, members, _ = open_block(Features(), block, len(problem.shares))

    def score(point: Parameters) -> Array:
        return jnp.pad(_free_scores(problem, x, point), ((0, 0), (len(problem.shares) - len(point), 0)))

    scores, pull_back = jax.vjp(score, parameters)
    scores = jnp.where(problem.shares[None] == 0, -jnp.inf, scores)
    return ScoredRows(x, scores, members.targets(), members.weights / problem.total_weight, score, pull_back)


def loss_and_gradient(problem: Problem, parameters: Parameters, block: Block) -> LossAndGradient:
    assert block.y is not None
    if len(problem.shares) == 2 and block.y.ndim == 1:
        return as_totals(_of_two_classes(problem, parameters, block))
    rows = open_rows(problem, parameters, block)
    loss, residuals = loss_and_residuals(rows)
    return as_totals((loss, *rows.pull_back(residuals)))


def _of_two_classes(problem: Problem, parameters: Parameters, block: Block) -> tuple[Scalar, Parameters]:
    """The loss is softplus(m), where m is the log-odds against a row's label. A CPU vectorises this form."""
    x, members, _ = open_block(Features(), block, 2)
    scores, pull_back = jax.vjp(lambda point: _free_scores(problem, x, point)[:, 0], parameters)
    signs, shares = 1 - 2 * jnp.asarray(block.y == 1, scores.dtype), members.weights / problem.total_weight
    against = jnp.where((problem.shares == 0).any(), -jnp.inf, signs * scores)
    losses = jax.nn.softplus(against)
    loss = (shares * jnp.where((shares != 0) | jnp.isfinite(losses), losses, 0)).sum()
    return loss, pull_back(signs * jax.nn.sigmoid(against) * shares)[0]


def loss_and_residuals(rows: ScoredRows) -> tuple[Scalar, Float[Array, "n k"]]:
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


def count_misplaced(rows: ScoredRows) -> Scalar:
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
    if (thresholds := problem.thresholds()) is None:
        return end
    side = jnp.where(start == 0, -jnp.sign(gradient), jnp.sign(start))
    return jnp.where((thresholds > 0) & (end * side <= 0), 0, end)

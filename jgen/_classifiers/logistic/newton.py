"""Second-order questions about a fit: conjugate-gradient solves and standard errors."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jgen._classifiers.logistic.problem import Parameters, Problem
from jgen._core.lapack import cholesky, eigh, invert_lower
from jgen._core.products import matmul
from jgen._core.special import divide

_MOST_STEPS = 500


class Solve(NamedTuple):
    """Conjugate gradients, asking for the Hessian times `direction` at each step."""

    solution: Parameters
    residual: Parameters
    direction: Parameters
    goal: Float[Array, ""]
    steps: Int[Array, ""]
    running: Bool[Array, ""]


class StandardErrors(NamedTuple):
    """Shaped like the model's `weights` and `bias`. NaN marks a coefficient that was not estimated."""

    weights: Float[Array, "k d"]
    bias: Float[Array, " k"]


def begin(target: Parameters, tolerance: float) -> Solve:
    size = (target**2).sum()
    return Solve(jnp.zeros_like(target), target, target, tolerance**2 * size, jnp.zeros((), jnp.int32), size > 0)


def advance(solve: Solve, product: Parameters) -> Solve:
    size = (solve.residual**2).sum()
    length = divide(size, (solve.direction * product).sum())
    residual = solve.residual - length * product
    left = (residual**2).sum()
    running = (left > solve.goal) & (solve.steps < _MOST_STEPS)
    direction = residual + left / size * solve.direction
    return Solve(solve.solution + length * solve.direction, residual, direction, solve.goal, solve.steps + 1, running)


def damping(like: Array) -> float:
    """The curvature below which a direction counts as flat."""
    return float(jnp.finfo(like.dtype).eps) if like.dtype == jnp.float32 else 1e-12


def free_parameters(problem: Problem, point: Parameters) -> Bool[Array, "rows d_plus_1"]:
    """All but those that an L1 penalty holds at zero."""
    thresholds = problem.thresholds()
    return (problem.scale > 0) & (True if thresholds is None else (thresholds == 0) | (point != 0))


def hessian_product(problem: Problem, point: Parameters, direction: Parameters, of_loss: Parameters) -> Parameters:
    """The objective's damped Hessian times `direction`, given the loss's."""
    product = of_loss + jax.grad(problem.ridge)(direction)
    return jnp.where(free_parameters(problem, point), product, 0) + damping(point) * direction


def standard_errors(
    problem: Problem, point: Parameters, of_loss: Float[Array, "p rows d_plus_1"], differentiable: bool
) -> StandardErrors:
    """From the inverse Hessian of the penalised objective, given the loss's along every parameter."""
    units = jnp.eye(point.size, dtype=point.dtype).reshape(of_loss.shape)
    hessian = (of_loss + jax.vmap(jax.grad(problem.ridge))(units)).reshape(point.size, point.size)
    eigenvalues, directions = eigh(hessian)
    curved = eigenvalues > 16 * damping(point) * eigenvalues.max()
    deviations = jnp.where(curved, divide(1, jnp.sqrt(abs(eigenvalues) * problem.total_weight)), 0)
    spread = (directions * deviations[None]).T
    if differentiable:
        # The eigenvectors have no derivative. This factor is the identity, and carries it instead.
        change = matmul(matmul(spread, hessian - lax.stop_gradient(hessian)), spread.T) * problem.total_weight
        spread = matmul(invert_lower(cholesky(units.reshape(hessian.shape) + change)), spread)
    weights, offsets = jax.vmap(problem.expand)(spread.reshape(of_loss.shape))
    bias = offsets - matmul(weights, problem.centre.value)
    variances = ((part**2).sum(0) for part in (weights, bias))
    return StandardErrors(*(jnp.sqrt(jnp.where(variance > 0, variance, jnp.nan)) for variance in variances))

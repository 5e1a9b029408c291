"""Conjugate gradients as a state machine that asks for one product at a time."""

from typing import NamedTuple

import jax.numpy as jnp

from jgen._logistic.steps.problem import Flag, Parameters, Scalar, StepCount
from jgen._numerics.special import divide

_MOST_STEPS = 500


class CGState(NamedTuple):
    """The caller supplies the matrix times `direction` at each step. `damping` is added to its diagonal.

    Products with much rounding can lead the iteration astray, so `solution` is the estimate of least residual.
    """

    solution: Parameters
    least_residual: Scalar
    estimate: Parameters
    residual: Parameters
    direction: Parameters
    damping: Scalar
    goal: Scalar
    steps: StepCount
    running: Flag


def begin(target: Parameters, damping: Scalar, tolerance: Scalar) -> CGState:
    size, zeros, count = (target**2).sum(), jnp.zeros_like(target), jnp.zeros((), jnp.int32)
    return CGState(zeros, size + jnp.inf, zeros, target, target, damping, size * tolerance**2, count, size > 0)


def advance(solve: CGState, product: Parameters) -> CGState:
    product += solve.damping * solve.direction
    size, curvature = (solve.residual**2).sum(), (solve.direction * product).sum()
    # Curvature that is not positive is rounding.
    length = divide(size, jnp.maximum(curvature, 0))
    residual = solve.residual - length * product
    left = (residual**2).sum()
    estimate = solve.estimate + length * solve.direction
    return solve._replace(
        solution=jnp.where(left < solve.least_residual, estimate, solve.solution),
        least_residual=jnp.minimum(left, solve.least_residual),
        estimate=estimate,
        residual=residual,
        direction=residual + left / size * solve.direction,
        steps=solve.steps + 1,
        running=(left > solve.goal) & (curvature > 0) & (solve.steps < _MOST_STEPS),
    )

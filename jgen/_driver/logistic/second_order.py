"""Questions about a logistic fit that need its Hessian: separation, standard errors and derivatives."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from jgen._classifiers.logistic import newton, objective
from jgen._classifiers.logistic.problem import Parameters, Problem
from jgen._core.checks import transforming
from jgen._core.statistics import as_values
from jgen._driver.logistic.solvers import Result, loss_over, while_running
from jgen._driver.rows.base import Rows, kernel


def is_separable(rows: Rows, problem: Problem, result: Result) -> Any:
    """Whether an unpenalised optimum lies at infinity.

    It does if every row is on its own side. It also does if the gradient has vanished and yet a Newton
    step still moves some row by half a logit: the loss is then an exponential tail, not a bowl.
    """
    unpenalised = sum(jax.tree.leaves(problem.penalty if transforming() else jax.device_get(problem.penalty))) == 0
    if not transforming() and not unpenalised:
        return np.False_
    # The outward push exposes a tail that has already sunk below rounding.
    outward = newton.damping(result.point) * result.point - result.gradient
    step = _solve(rows, problem, result.point, jnp.where(unpenalised & result.converged, outward, 0), 1e-3)
    misplaced, moved = rows.reduce(kernel(objective.margins, problem, result.point, step)).value
    return unpenalised & ((problem.shares > 0).sum() > 1) & ((misplaced == 0) | (moved > 0))


def _hessian_product(rows: Rows, problem: Problem, point: Parameters, direction: Parameters) -> Parameters:
    of_loss = rows.reduce(kernel(objective.curvature, problem, point, direction[None]))
    return _with_penalty(problem, point, direction, of_loss)


@jax.jit
def _with_penalty(problem: Problem, point: Parameters, direction: Parameters, of_loss: Any) -> Parameters:
    return newton.hessian_product(problem, point, direction, of_loss.value[0])


_begin_solve, _advance_solve = jax.jit(newton.begin), jax.jit(newton.advance)


def _solve(rows: Rows, problem: Problem, point: Parameters, target: Parameters, tolerance: float) -> Parameters:
    def step(solve: newton.Solve) -> newton.Solve:
        return _advance_solve(solve, _hessian_product(rows, problem, point, solve.direction))

    return while_running(step, _begin_solve(target, tolerance)).solution


def standard_errors(rows: Rows, problem: Problem, point: Parameters) -> newton.StandardErrors:
    units = jnp.eye(point.size, dtype=point.dtype).reshape(point.size, *point.shape)
    of_loss = rows.reduce(kernel(objective.curvature, problem, point, units)).value
    return _standard_errors(problem, point, of_loss, transforming())


_standard_errors = jax.jit(newton.standard_errors, static_argnums=3)


def with_implicit_gradient(constant: Rows, live: Rows, problem: Problem, result: Result) -> Result:
    """`result`, with the derivatives that keep the gradient at zero as `live` rows or `problem`'s penalty change."""
    fixed, optimum = lax.stop_gradient(problem), result.point
    free, tolerance = newton.free_parameters(fixed, optimum), float(jnp.finfo(optimum.dtype).eps) ** 0.7

    def measure(point: Parameters) -> tuple[Array, Array, Parameters]:
        loss, gradient = as_values(loss_over(live, problem, point))
        return loss, *objective.penalised(problem, point, loss, gradient)

    def residual(point: Parameters) -> Parameters:
        return jnp.where(free, measure(jnp.where(free, point, optimum))[2], point - optimum)

    def solve(_: Any, target: Parameters) -> Parameters:
        return _solve(constant, fixed, optimum, jnp.where(free, target, 0), tolerance)

    def solve_tangent(hessian: Callable[[Parameters], Parameters], target: Parameters) -> Parameters:
        return lax.custom_linear_solve(hessian, target, solve, symmetric=True)

    point = lax.custom_root(residual, optimum, lambda _, start: start, solve_tangent)
    loss, value, _ = measure(point)
    return result._replace(point=point, loss=loss, value=value)

"""Questions about a finished fit that need its Hessian: standard errors and derivatives."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from jgen._data.block import Block
from jgen._data.rows.base import Rows, kernel
from jgen._logistic import curvature
from jgen._logistic.steps import conjugate_gradients, objective, penalty, softened, standard_errors
from jgen._logistic.steps.objective import Result
from jgen._logistic.steps.precision import epsilon
from jgen._logistic.steps.problem import Parameters
from jgen._logistic.steps.scaled import Scaled
from jgen._logistic.steps.softened import Position
from jgen._logistic.steps.standard_errors import StandardErrors
from jgen._logistic.steps.whitening import Whitening
from jgen._numerics.checks import transforming
from jgen._numerics.statistics import as_values
from jgen._numerics.wide import Wide

_directions = jax.jit(standard_errors.directions)
_from_products = jax.jit(standard_errors.from_products, static_argnums=0)
_stiffness = jax.jit(lambda scaled: scaled.problem.stiffness())


def _whiten(rows: Rows, scaled: Scaled, point: Parameters) -> Whitening:
    scaled, position = lax.stop_gradient((scaled, Position.at(point)))
    of_loss = curvature.evaluate(rows, scaled, position).diagonal
    return curvature.whiten(rows, scaled, position, of_loss, _stiffness(scaled))


def errors_of(constant: Rows, live: Rows, scaled: Scaled, point: Parameters) -> StandardErrors:
    """`live` are the `constant` rows that gradients flow to."""
    # L1 has no curvature.
    ridge_only = dataclasses.replace(scaled.problem, penalty=scaled.problem.penalty._replace(l1=None), balanced=True)
    scaled = dataclasses.replace(scaled, problem=ridge_only)
    steps = _directions(_whiten(constant, scaled, point), point)
    products = live.reduce(kernel(softened.hessian_products, scaled, Position.at(point), steps))
    return _from_products(transforming(), scaled, steps, products)


def _loss_and_gradient(scaled: Scaled, point: Parameters, block: Block) -> tuple[Wide, Wide]:
    return objective.loss_and_gradient(scaled.problem, point, scaled.rescaled(block))


def with_implicit_gradient(constant: Rows, live: Rows, scaled: Scaled, result: Result) -> Result:
    """`result`, with the derivatives that keep the gradient at zero as `live` rows or `scaled`'s penalty change."""
    fixed, optimum = lax.stop_gradient(scaled), result.point
    if (thresholds := fixed.problem.thresholds()) is not None:
        held = (thresholds > 0) & (optimum == 0)
    else:
        held = jnp.zeros_like(fixed.free)
    fixed = fixed.without(held)

    def measure(point: Parameters) -> tuple[Array, Array, Parameters]:
        loss, gradient = as_values(live.reduce(kernel(_loss_and_gradient, scaled, point)))
        return loss, *objective.penalised(scaled.problem, point, loss, gradient)

    def residual(point: Parameters) -> Parameters:
        return jnp.where(fixed.free, measure(jnp.where(fixed.free, point, optimum))[2], point - optimum)

    def solve(_: Callable[[Parameters], Parameters], target: Parameters) -> Parameters:
        quadratic = penalty.quadratic(fixed.problem, jnp.zeros_like(optimum), fixed.problem.stiffness())
        if thresholds is not None:
            # The weights that the classes share are then parameters like any other.
            quadratic = quadratic._replace(shares=quadratic.shares.at[:, :-1].set(0))
        basis = _whiten(constant, fixed, optimum)
        tolerance = jnp.maximum(basis.error, epsilon(optimum) ** 0.7)
        start = conjugate_gradients.begin(basis.of_gradient(quadratic.reduced(target)), basis.error, tolerance)
        solved = curvature.solve(constant, fixed, Position.at(optimum), quadratic, basis, start)
        return quadratic.completed(basis.to_step(solved.solution))

    def solve_tangent(hessian: Callable[[Parameters], Parameters], target: Parameters) -> Parameters:
        return lax.custom_linear_solve(hessian, target, solve, symmetric=True)

    point = lax.custom_root(residual, optimum, lambda _, start: start, solve_tangent)
    loss, value, _ = measure(point)
    return result._replace(point=point, loss=loss, value=value)

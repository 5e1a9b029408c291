"""Passes over the rows that measure the Hessian or solve with it, and the standard errors and derivatives they give."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from jgen._data.block import Block
from jgen._data.rows.base import Rows, kernel
from jgen._logistic.solvers import while_running
from jgen._logistic.steps import conjugate_gradients, newton, objective, penalty, softened, standard_errors, whitening
from jgen._logistic.steps.conjugate_gradients import CGState
from jgen._logistic.steps.objective import SolverResult
from jgen._logistic.steps.penalty import PenaltyModel
from jgen._logistic.steps.precision import epsilon
from jgen._logistic.steps.problem import Parameters
from jgen._logistic.steps.scaled import Scaled
from jgen._logistic.steps.softened import NewtonSums, Position
from jgen._logistic.steps.standard_errors import StandardErrors
from jgen._logistic.steps.whitening import HessianBasis
from jgen._numerics.checks import transforming
from jgen._numerics.statistics import as_values
from jgen._programs import program

_values = program(as_values)
_begin_whitening, _refine = program(whitening.begin), program(whitening.refine)
_advance_solve = program(newton.advance_solve)
_direction = program(lambda basis, direction: basis.to_step(direction)[None])
_directions = program(standard_errors.directions)
_from_products = program(standard_errors.from_products, static_argnums=0)
_stiffness = program(lambda scaled: scaled.problem.stiffness())


def evaluate(rows: Rows, scaled: Scaled, position: Position) -> NewtonSums:
    return _values(rows.reduce(kernel(softened.evaluate, scaled, position)))


def whiten(rows: Rows, scaled: Scaled, position: Position, of_loss: Array, of_penalty: Array) -> HessianBasis:
    """Given the diagonals of the Hessian's two parts."""

    def refine(state: HessianBasis) -> HessianBasis:
        measured = rows.reduce(kernel(whitening.measure, scaled, position, state.blocks))
        return _refine(state, measured, of_loss, of_penalty)

    return while_running(refine, _begin_whitening(scaled, of_loss, of_penalty))


def solve(
    rows: Rows, scaled: Scaled, position: Position, penalty: PenaltyModel, basis: HessianBasis, start: CGState
) -> CGState:
    """Conjugate gradients on the whitened Hessian."""

    def advance(state: CGState) -> CGState:
        direction = _direction(basis, state.direction)
        product = rows.reduce(kernel(softened.hessian_products, scaled, position, direction))
        return _advance_solve(penalty, basis, state, product)

    return while_running(advance, start)


def _basis_at(rows: Rows, scaled: Scaled, point: Parameters) -> HessianBasis:
    scaled, position = lax.stop_gradient((scaled, Position.at(point)))
    of_loss = evaluate(rows, scaled, position).diagonal
    return whiten(rows, scaled, position, of_loss, _stiffness(scaled))


def errors_of(constant: Rows, live: Rows, scaled: Scaled, point: Parameters) -> StandardErrors:
    """`live` are the `constant` rows that gradients flow to."""
    scaled = scaled.ridge_only()
    steps = _directions(_basis_at(constant, scaled, point), point)
    products = live.reduce(kernel(softened.hessian_products, scaled, Position.at(point), steps))
    return _from_products(transforming(), scaled, steps, products)


def _loss_and_gradient(scaled: Scaled, point: Parameters, block: Block) -> objective.LossAndGradient:
    return objective.loss_and_gradient(scaled.problem, point, scaled.rescaled(block))


def with_implicit_gradient(constant: Rows, live: Rows, scaled: Scaled, result: SolverResult) -> SolverResult:
    """`result`, with the derivatives that keep the gradient at zero as `live` rows or `scaled`'s penalty change."""
    fixed, optimum = lax.stop_gradient(scaled), result.point
    if (thresholds := fixed.problem.thresholds()) is not None:
        fixed = fixed.without((thresholds > 0) & (optimum == 0))

    def measure(point: Parameters) -> tuple[Array, Array, Parameters]:
        loss, gradient = as_values(live.reduce(kernel(_loss_and_gradient, scaled, point)))
        return loss, *objective.penalised(scaled.problem, point, loss, gradient)

    def residual(point: Parameters) -> Parameters:
        return jnp.where(fixed.free, measure(jnp.where(fixed.free, point, optimum))[2], point - optimum)

    def inverse(_: Callable[[Parameters], Parameters], target: Parameters) -> Parameters:
        quadratic = penalty.quadratic(fixed.problem, jnp.zeros_like(optimum), fixed.problem.stiffness())
        if thresholds is not None:
            # The weights that the classes share are then parameters like any other.
            quadratic = quadratic._replace(shares=quadratic.shares.at[:, :-1].set(0))
        basis = _basis_at(constant, fixed, optimum)
        tolerance = jnp.maximum(basis.error, epsilon(optimum) ** 0.7)
        start = conjugate_gradients.begin(basis.of_gradient(quadratic.reduced(target)), basis.error, tolerance)
        solved = solve(constant, fixed, Position.at(optimum), quadratic, basis, start)
        return quadratic.completed(basis.to_step(solved.solution))

    def solve_tangent(hessian: Callable[[Parameters], Parameters], target: Parameters) -> Parameters:
        return lax.custom_linear_solve(hessian, target, inverse, symmetric=True)

    point = lax.custom_root(residual, optimum, lambda _, start: start, solve_tangent)
    loss, value, _ = measure(point)
    return result._replace(point=point, loss=loss, value=value)

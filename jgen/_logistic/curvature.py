"""Passes over the rows that measure the loss's curvature at a point, and solve with it."""

import jax

from jgen._data.rows.base import Rows, kernel
from jgen._logistic.solvers import while_running
from jgen._logistic.steps import newton, softened, whitening
from jgen._logistic.steps.conjugate_gradients import Solve
from jgen._logistic.steps.penalty import Quadratic
from jgen._logistic.steps.problem import Parameters
from jgen._logistic.steps.scaled import Scaled
from jgen._logistic.steps.softened import Evaluation, Position
from jgen._logistic.steps.whitening import Whitening
from jgen._numerics.statistics import as_values

_values = jax.jit(as_values)
_begin_whitening, _refine = jax.jit(whitening.begin), jax.jit(whitening.refine)
_advance_solve = jax.jit(newton.advance_solve)
_direction = jax.jit(lambda basis, direction: basis.to_step(direction)[None])


def evaluate(rows: Rows, scaled: Scaled, position: Position) -> Evaluation:
    return _values(rows.reduce(kernel(softened.evaluate, scaled, position)))


def whiten(rows: Rows, scaled: Scaled, position: Position, of_loss: Parameters, of_penalty: Parameters) -> Whitening:
    """Given the diagonals of the Hessian's two parts."""

    def refine(state: Whitening) -> Whitening:
        measured = rows.reduce(kernel(whitening.measure, scaled, position, state.blocks))
        return _refine(state, measured, of_loss, of_penalty)

    return while_running(refine, _begin_whitening(scaled, of_loss, of_penalty))


def solve(rows: Rows, scaled: Scaled, position: Position, penalty: Quadratic, basis: Whitening, start: Solve) -> Solve:
    """Conjugate gradients on the whitened Hessian."""

    def advance(state: Solve) -> Solve:
        direction = _direction(basis, state.direction)
        product = rows.reduce(kernel(softened.hessian_products, scaled, position, direction))
        return _advance_solve(penalty, basis, state, product)

    return while_running(advance, start)

"""Runs Newton's method over `Rows`, on a fit that no cheap bound has shown to be at its optimum."""

from collections.abc import Callable
from functools import partial
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from jgen._data.rows.base import Rows, kernel
from jgen._logistic import curvature
from jgen._logistic.solvers import while_running
from jgen._logistic.steps import line_search, newton, scaled, softened, verdict, whitening
from jgen._logistic.steps.line_search import Bracket
from jgen._logistic.steps.newton import Flag, Iterate
from jgen._logistic.steps.objective import Result, Tree, select
from jgen._logistic.steps.problem import Parameters, Problem
from jgen._logistic.steps.scaled import Scaled
from jgen._logistic.steps.softened import Position
from jgen._logistic.steps.whitening import Mask, Whitening
from jgen._numerics.checks import transforming
from jgen._numerics.control import most_in_batch

_largest_columns = jax.jit(scaled.largest_columns, static_argnums=0)
_begin, _model_of, _begin_solve = jax.jit(newton.begin), jax.jit(newton.model_of), jax.jit(newton.begin_solve)
_advance_search, _judge, _moved = jax.jit(newton.advance_search), jax.jit(verdict.judge), jax.jit(newton.moved)


def _if(wanted: Flag, compute: Callable[[], Tree], otherwise: Tree) -> Tree:
    """`compute()` where it is `wanted`. Called directly, it is compiled only then."""
    if not transforming():
        return compute() if np.asarray(wanted) else otherwise
    computed = lax.cond(most_in_batch(wanted), compute, lambda: otherwise)
    return select(wanted, computed, otherwise)


def rescale(rows: Rows, problem: Problem, result: Result, intercept: bool, joint: int) -> tuple[Scaled, Result, Flag]:
    """The problem on scaled columns, of which `joint` are whitened together, and `result` in its parameters.

    The flag says that there is no penalty, and that some columns may be combinations of others.
    """
    found = rows.reduce(kernel(scaled.magnitudes, problem))
    columns = _largest_columns(joint, found)
    return _rescaled(intercept, problem, result, found, columns, rows.reduce(kernel(scaled.origin, problem, columns)))


@partial(jax.jit, static_argnums=0)
def _rescaled(
    intercept: bool, problem: Problem, result: Result, found: scaled.Magnitudes, joint: Array, origin: scaled.Origin
) -> tuple[Scaled, Result, Flag]:
    new = scaled.scale(intercept, problem, found, joint, origin)
    unidentified = problem.penalty.is_zero() & ~problem.is_identified()
    return new, result._replace(point=new.parameters(problem.rule(result.point))), unidentified


def finish(
    rows: Rows, problem: Scaled, result: Result, needed: Flag, unidentified: Flag | None, tolerance: Array, limit: int
) -> tuple[Scaled, Result]:
    """An `unidentified` problem comes back with its dependent columns fixed. None means that it surely is not."""
    # A NumPy array, since JAX would compile a program to make one.
    flat = none = cast(Mask, np.zeros(result.point.shape, bool))
    if unidentified is not None:
        problem, flat = _if(unidentified, partial(_identify, rows, problem, result), (problem, none))

    def step(iterate: Iterate) -> Iterate:
        position = iterate.position
        found = curvature.evaluate(rows, problem, position)
        model = _model_of(problem, iterate, found, tolerance)
        basis = curvature.whiten(rows, problem, position, found.diagonal, model.penalty.curvature)
        solve = _begin_solve(problem, iterate, model, basis)
        solve = curvature.solve(rows, problem, position, model.penalty, basis, solve)
        direction, error, bracket, any_faint = _proposal(problem, model, basis, solve)
        lost = _if(
            any_faint, lambda: _lost(problem, basis, _examine(rows, problem, position, basis), flat), (none, none)
        )

        def along(bracket: Bracket) -> softened.Line:
            return rows.reduce(kernel(softened.along, problem, position.point, direction.for_loss, bracket.lengths))

        def search(bracket: Bracket) -> Bracket:
            return _advance_search(problem, iterate, direction.whole, bracket, along(bracket).slopes)

        def move() -> Iterate:
            first = _advance_search(problem, iterate, direction.whole, bracket, line.slopes)
            return _moved(following, direction.whole, while_running(search, first))

        line = along(bracket)
        findings = verdict.Findings(found, model, direction, error, line, *lost)
        following, moving = _judge(problem, iterate, findings, tolerance, np.int32(limit))
        return _if(moving, move, following)

    return problem, while_running(step, _begin(problem, result, needed)).result


@jax.jit
def _proposal(
    problem: Scaled, model: newton.Model, basis: Whitening, solve: newton.Solve
) -> tuple[newton.Step, Array, Bracket, Flag]:
    any_faint = whitening.faint(problem, basis).any()
    return newton.step_of(model, basis, solve), basis.error, line_search.begin(model.value), any_faint


@jax.jit
def _lost(problem: Scaled, basis: Whitening, found: whitening.Residuals, flat: Mask) -> tuple[Mask, Mask]:
    return whitening.vanished(problem, basis, found) & ~flat, whitening.hidden(problem, basis, found)


def _examine(rows: Rows, problem: Scaled, position: Position, basis: Whitening) -> whitening.Residuals:
    return rows.reduce(kernel(whitening.examine, problem, position, basis.residuals))


def _identify(rows: Rows, problem: Scaled, result: Result) -> tuple[Scaled, Mask]:
    """The problem without its dependent columns, and the parameters that are flat before any row is fitted."""
    null, fitted = _null_and_fitted(problem, result)
    diagonal = curvature.evaluate(rows, problem, null).diagonal
    basis = curvature.whiten(rows, problem, null, diagonal, null.escape)
    return _without_dependent(problem, basis, diagonal, _examine(rows, problem, fitted, basis))


@jax.jit
def _null_and_fitted(problem: Scaled, result: Result) -> tuple[Position, Position]:
    return Position.at(problem.problem.null_point()), newton.begin(problem, result, jnp.array(True)).position


@jax.jit
def _without_dependent(
    problem: Scaled, basis: Whitening, diagonal: Parameters, found: whitening.Residuals
) -> tuple[Scaled, Mask]:
    return problem.without(whitening.dependent(problem, basis, diagonal, found)), whitening.faint(problem, basis)

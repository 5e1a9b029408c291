"""Runs Newton's method over `Rows`, on a fit that no cheap bound has shown to be at its optimum."""

from collections.abc import Callable
from functools import partial
from typing import cast

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from jgen._data.rows.base import Rows, kernel
from jgen._logistic import curvature
from jgen._logistic.options import LogisticOptions
from jgen._logistic.solvers import while_running
from jgen._logistic.steps import line_search, newton, scaled, softened, verdict, whitening
from jgen._logistic.steps.line_search import Bracket
from jgen._logistic.steps.newton import NewtonState
from jgen._logistic.steps.objective import SolverResult, Tree, select
from jgen._logistic.steps.problem import Flag, Parameters, Problem
from jgen._logistic.steps.scaled import ColumnOrigins, ColumnSizes, Scaled
from jgen._logistic.steps.softened import Position
from jgen._logistic.steps.whitening import ColumnResiduals, HessianBasis, ParameterMask
from jgen._numerics.checks import transforming
from jgen._numerics.control import most_in_batch
from jgen._programs import program

_largest_columns = program(scaled.largest_columns, static_argnums=0)
_begin, _model_of, _begin_solve = program(newton.begin), program(newton.model_of), program(newton.begin_solve)
_advance_search, _judge, _moved = program(newton.advance_search), program(verdict.judge), program(newton.moved)


def _if(wanted: Flag, compute: Callable[[], Tree], otherwise: Tree) -> Tree:
    """`compute()` where it is `wanted`. Called directly, it is compiled only then."""
    if not transforming():
        return compute() if np.asarray(wanted) else otherwise
    computed = lax.cond(most_in_batch(wanted), compute, lambda: otherwise)
    return select(wanted, computed, otherwise)


def rescale(
    rows: Rows, problem: Problem, result: SolverResult, intercept: bool, joint: int
) -> tuple[Scaled, SolverResult, Flag]:
    """The problem on scaled columns, of which `joint` are whitened together, and `result` in its parameters.

    The flag says that there is no penalty, and that some columns may be combinations of others.
    """
    sizes = rows.reduce(kernel(scaled.magnitudes, problem))
    columns = _largest_columns(joint, sizes)
    return _rescaled(intercept, problem, result, sizes, columns, rows.reduce(kernel(scaled.origin, problem, columns)))


@partial(program, static_argnums=0)
def _rescaled(
    intercept: bool, problem: Problem, result: SolverResult, sizes: ColumnSizes, joint: Array, origin: ColumnOrigins
) -> tuple[Scaled, SolverResult, Flag]:
    new = scaled.rescale(intercept, problem, sizes, joint, origin)
    unidentified = problem.penalty.is_zero() & ~problem.is_identified()
    return new, result._replace(point=new.parameters(problem.rule(result.point))), unidentified


def finish(
    rows: Rows, problem: Scaled, result: SolverResult, needed: Flag, unidentified: Flag, options: LogisticOptions
) -> tuple[Scaled, SolverResult]:
    """An `unidentified` problem comes back with its dependent columns fixed."""
    tolerance, limit = options.tolerance_in(result.point.dtype), np.int32(options.step_limit)
    # A NumPy array, since JAX would compile a program to make one.
    flat = none = cast(ParameterMask, np.zeros(result.point.shape, bool))
    if options.may_be_unpenalised:
        problem, flat = _if(unidentified, partial(_identify, rows, problem, result), (problem, none))

    def step(iterate: NewtonState) -> NewtonState:
        position = iterate.position
        sums = curvature.evaluate(rows, problem, position)
        model = _model_of(problem, iterate, sums, tolerance)
        basis = curvature.whiten(rows, problem, position, sums.diagonal, model.penalty.curvature)
        solve = _begin_solve(problem, iterate, model, basis)
        solve = curvature.solve(rows, problem, position, model.penalty, basis, solve)
        direction, error, bracket, any_faint = _proposal(problem, model, basis, solve)

        def lost() -> tuple[ParameterMask, ParameterMask]:
            return _lost(problem, basis, _examine(rows, problem, position, basis), flat)

        def along(bracket: Bracket) -> softened.LineSums:
            return rows.reduce(kernel(softened.along, problem, position.point, direction.for_loss, bracket.lengths))

        def search(bracket: Bracket) -> Bracket:
            return _advance_search(problem, iterate, direction.whole, bracket, along(bracket).slopes)

        def move() -> NewtonState:
            first = _advance_search(problem, iterate, direction.whole, bracket, line.slopes)
            return _moved(following, direction.whole, while_running(search, first))

        vanished, hidden = _if(any_faint, lost, (none, none))
        line = along(bracket)
        findings = verdict.NewtonFindings(sums, model, direction, error, line, vanished, hidden)
        following, moving = _judge(problem, iterate, findings, tolerance, limit)
        return _if(moving, move, following)

    return problem, while_running(step, _begin(problem, result, needed)).result


@program
def _proposal(
    problem: Scaled, model: newton.NewtonModel, basis: HessianBasis, solve: newton.CGState
) -> tuple[newton.NewtonStep, Array, Bracket, Flag]:
    any_faint = whitening.faint(problem, basis).any()
    return newton.step_of(model, basis, solve), basis.error, line_search.begin(model.value), any_faint


@program
def _lost(problem: Scaled, basis: HessianBasis, columns: ColumnResiduals, flat: Array) -> tuple[Array, Array]:
    return whitening.vanished(problem, basis, columns) & ~flat, whitening.hidden(problem, basis, columns)


def _examine(rows: Rows, problem: Scaled, position: Position, basis: HessianBasis) -> ColumnResiduals:
    return rows.reduce(kernel(whitening.examine, problem, position, basis.residuals))


def _identify(rows: Rows, problem: Scaled, result: SolverResult) -> tuple[Scaled, ParameterMask]:
    """The problem without its dependent columns, and the parameters that are flat before any row is fitted."""
    null, fitted = _null_and_fitted(problem, result)
    diagonal = curvature.evaluate(rows, problem, null).diagonal
    basis = curvature.whiten(rows, problem, null, diagonal, null.escape)
    return _without_dependent(problem, basis, diagonal, _examine(rows, problem, fitted, basis))


@program
def _null_and_fitted(problem: Scaled, result: SolverResult) -> tuple[Position, Position]:
    return Position.at(problem.problem.null_point()), newton.begin(problem, result, jnp.array(True)).position


@program
def _without_dependent(
    problem: Scaled, basis: HessianBasis, diagonal: Parameters, columns: ColumnResiduals
) -> tuple[Scaled, ParameterMask]:
    return problem.without(whitening.dependent(problem, basis, diagonal, columns)), whitening.faint(problem, basis)

"""The two searches for the minimum, driven over `Rows`: compiled under a transformation, else in Python.

Each returns the problem, where the search stopped, and whether that is sure to be the optimum.
"""

from collections.abc import Callable, Hashable
from functools import partial
from typing import NamedTuple, Protocol, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax
from jaxtyping import Array, ArrayLike

from jgen._data.block import Block
from jgen._data.rows.base import Kernel, Rows, kernel, run_block
from jgen._data.rows.progress import tracked
from jgen._logistic.options import LogisticOptions
from jgen._logistic.steps import bounds, lbfgs, metric, objective
from jgen._logistic.steps.lbfgs import LBFGSState
from jgen._logistic.steps.objective import LossAndGradient
from jgen._logistic.steps.precision import relative_error
from jgen._logistic.steps.problem import Flag, Parameters, Problem, Scalar, StepCount
from jgen._numerics.checks import transforming
from jgen._numerics.control import iterate
from jgen._numerics.statistics import as_values
from jgen._numerics.wide import Wide
from jgen._programs import meanwhile, prepare, program


class Stoppable(Protocol):
    @property
    def running(self) -> Flag: ...


SolverState = TypeVar("SolverState", bound=Stoppable)
SolverStep = Callable[[Problem, SolverState], SolverState]
SolverLoop = Callable[[SolverStep, Problem, SolverState], tuple[Problem, SolverState]]
"""Takes steps while the state is `running`. One that resumes a fit swaps in the problem that it had."""


class SearchPoint(NamedTuple):
    """Where a search stands. `loss`, `value` and `gradient` are for each unit of weight."""

    point: Parameters
    loss: Scalar
    value: Scalar
    gradient: Parameters
    error: Scalar
    steps: StepCount
    converged: Flag


class EpochState(NamedTuple):
    result: SearchPoint
    optimizer_state: optax.OptState
    running: Flag


def while_running(step: Callable[[SolverState], SolverState], state: SolverState) -> SolverState:
    return iterate(step, lambda current: current.running, state, partial(tracked, unit="steps", count=lambda _: 1))


def to_the_end(step: SolverStep, problem: Problem, state: SolverState) -> tuple[Problem, SolverState]:
    return problem, while_running(partial(step, problem), state)


def _loss_at(problem: Problem, point: Parameters) -> Kernel:
    return kernel(objective.loss_and_gradient, problem, point)


def by_lbfgs(
    rows: Rows, problem: Problem, starts: Array, options: LogisticOptions, loop: SolverLoop, wide: bool
) -> tuple[Problem, SearchPoint, Flag]:
    """Newton's method takes over a long search, though later where the rows are too `wide` to whiten."""
    tolerance = options.tolerance_in(starts.dtype)
    constants = starts, tolerance, np.int32(min(options.step_limit, 1800 if wide else 300))
    block = rows.sole_block()

    def remeasure(problem: Problem, search: LBFGSState) -> tuple[LBFGSState, Flag]:
        with meanwhile(lambda totals: prepare(_remeasured, problem, search, totals, tolerance)):
            totals = rows.reduce(kernel(metric.measure, problem, search.point))
        return _remeasured(problem, search, totals, tolerance)

    def step(problem: Problem, search: LBFGSState) -> LBFGSState:
        if transforming():
            # Under vmap, a condition in every step would measure in every step.
            search = _advance_until_due(rows.reduce, problem, search, *constants)
            return lax.cond(search.running, lambda: remeasure(problem, search)[0], lambda: search)
        if np.asarray(search.steps) >= np.asarray(search.measure_at):
            search = remeasure(problem, search)[0]
        if block is not None:
            return _advance_on_block(block, problem, search, *constants)
        with meanwhile(lambda totals: prepare(_advance, problem, search, totals, *constants)):
            totals = rows.reduce(_loss_at(problem, search.trial))
        return _advance(problem, search, totals, *constants)

    problem, search = loop(step, problem, _begin(problem, starts))
    stop = _stop_of(search)
    sure = _bounded(problem, stop, tolerance)
    # Under a transformation, Newton's method is compiled whether or not it runs.
    if not transforming() and metric.has_blocks(problem) and np.asarray(stop.converged) and not np.asarray(sure):
        sure = remeasure(problem, search)[1]
    return problem, stop, sure


def _stop_of(search: LBFGSState) -> SearchPoint:
    return SearchPoint(*(getattr(search, name) for name in SearchPoint._fields))


def prepare_lbfgs(rows: Rows, problem: Problem, starts: Array, options: LogisticOptions) -> SearchPoint:
    """Start to compile the programs of `by_lbfgs`, and return zeros like the point where it stops."""
    tolerance, search = options.tolerance_in(starts.dtype), prepare(_begin, problem, starts)
    if (block := rows.sole_block()) is not None:
        prepare(_advance_on_block, block, problem, search, starts, tolerance, np.int32(0))
    prepare(_bounded, problem, _stop_of(search), tolerance)
    return _stop_of(search)


@program
def _bounded(problem: Problem, stop: SearchPoint, tolerance: Array) -> Flag:
    arguments = stop.gradient, stop.value, tolerance
    return stop.converged & (bounds.by_ridge(problem, *arguments) | bounds.by_lasso(problem, stop.point, *arguments))


def _advance_until_due(
    reduce: Callable[[Kernel], LossAndGradient], problem: Problem, search: LBFGSState, *constants: ArrayLike
) -> LBFGSState:
    def advance(search: LBFGSState) -> LBFGSState:
        return _advance(problem, search, reduce(_loss_at(problem, search.trial)), *constants)

    return lax.while_loop(lambda search: search.running & (search.steps < search.measure_at), advance, search)


@program
def _advance_on_block(block: Block, problem: Problem, search: LBFGSState, *constants: ArrayLike) -> LBFGSState:
    """On few rows, a step takes less time than launching it."""
    return _advance_until_due(lambda compute: run_block(compute, block), problem, search, *constants)


@program
def _begin(problem: Problem, starts: Array) -> LBFGSState:
    return lbfgs.begin(problem, starts[1])


@program
def _remeasured(
    problem: Problem, search: LBFGSState, totals: tuple[Wide, Wide], tolerance: Array
) -> tuple[LBFGSState, Flag]:
    measured, eighth_powers = as_values(totals)
    search = lbfgs.remeasured(problem, search, measured)
    return search, bounds.by_metric(problem, search, eighth_powers ** (1 / 8), tolerance)


@program
def _advance(
    problem: Problem, search: LBFGSState, totals: LossAndGradient, starts: Array, tolerance: Scalar, limit: StepCount
) -> LBFGSState:
    loss, gradient = as_values(totals)
    new = lbfgs.advance(problem, search, loss, gradient, tolerance, limit)
    # Outliers can make the LDA start worse than ignoring the features.
    restart = (search.steps == 0) & ~problem.rivals_null(new.value) & (new.steps < limit)
    return objective.select(restart, lbfgs.begin(problem, starts[0])._replace(steps=new.steps), new)


def by_optimizer(
    rows: Rows, problem: Problem, start: Parameters, options: LogisticOptions, loop: SolverLoop
) -> tuple[Problem, SearchPoint, Flag]:
    assert options.optimizer is not None
    tolerance = options.tolerance_in(start.dtype)
    key = jax.random.key(0) if options.key is None else options.key
    batch_size = -(-min(options.batch_size or rows.num_rows, rows.num_rows) // rows.shares) * rows.shares
    batches = np.asarray(rows.num_rows / batch_size, start.dtype)

    def measure(problem: Problem, point: Parameters, steps: StepCount) -> SearchPoint:
        return _measure(problem, point, rows.reduce(_loss_at(problem, point)), steps, tolerance)

    def epoch(problem: Problem, last: EpochState) -> EpochState:
        update = kernel(_update, problem, batches, static=(options.optimizer, rows.axes))
        steps, carry = last.result.steps, (last.result.point, last.optimizer_state)
        point, state = rows.fold_batches(update, carry, batch_size, jax.random.fold_in(key, steps))
        result = measure(problem, point, steps + 1)
        running = ~result.converged & (result.steps < options.step_limit) & jnp.isfinite(result.value)
        return EpochState(result, state, running)

    first = measure(problem, start, jnp.zeros((), jnp.int32))
    problem, last = loop(epoch, problem, EpochState(first, options.optimizer.init(start), ~first.converged))
    return problem, last.result, _bounded(problem, last.result, tolerance)


def _update(
    optimizer: optax.GradientTransformation,
    axes: tuple[Hashable, ...],
    problem: Problem,
    batches: Scalar,
    carry: tuple[Parameters, optax.OptState],
    batch: Block,
) -> tuple[Parameters, optax.OptState]:
    def on_batch(point: Parameters) -> tuple[Array, Parameters]:
        loss, gradient = lax.psum(as_values(objective.loss_and_gradient(problem, point, batch)), axes)
        return objective.penalised(problem, point, batches * loss, batches * gradient)

    @jax.custom_jvp
    def value_of(point: Parameters) -> Array:
        return on_batch(point)[0]

    value_of.defjvps(lambda tangent, _, point: (on_batch(point)[1] * tangent).sum())
    point, state = carry
    value, gradient = on_batch(point)
    with jax.default_matmul_precision("highest"), jax.numpy_dtype_promotion("standard"):
        updates, state = optax.with_extra_args_support(optimizer).update(
            gradient, state, point, value=value, grad=gradient, value_fn=value_of
        )
    state = jax.tree.map(lambda new, old: jnp.asarray(new, jnp.result_type(old)), state, carry[1])
    return objective.within_orthant(problem, point, gradient, optax.apply_updates(point, updates)), state


@program
def _measure(
    problem: Problem, point: Parameters, totals: LossAndGradient, steps: StepCount, tolerance: Scalar
) -> SearchPoint:
    loss, gradient = as_values(totals)
    value, gradient = objective.penalised(problem, point, loss, gradient)
    error = relative_error((gradient**2).sum(), value)
    return SearchPoint(point, loss, value, gradient, error, steps, error <= tolerance)

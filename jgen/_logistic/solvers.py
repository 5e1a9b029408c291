"""Loops that drive logistic regression's steps over `Rows`: compiled under a transformation, else in Python."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jgen._data.block import Block
from jgen._data.rows.base import Rows, kernel, run_block
from jgen._data.rows.progress import tracked
from jgen._logistic.steps import bounds, lbfgs, metric, objective
from jgen._logistic.steps.precision import relative_error
from jgen._logistic.steps.problem import Parameters, Problem
from jgen._numerics.checks import transforming
from jgen._numerics.control import iterate
from jgen._numerics.statistics import as_values
from jgen._numerics.wide import Wide

State = TypeVar("State", bound=Any)


class Stop(NamedTuple):
    """Where a search stands. `loss`, `value` and `gradient` are for each unit of weight."""

    point: Parameters
    loss: Float[Array, ""]
    value: Float[Array, ""]
    gradient: Parameters
    error: Float[Array, ""]
    steps: Int[Array, ""]
    converged: Bool[Array, ""]


class Training(NamedTuple):
    result: Stop
    optimizer_state: Any
    running: Bool[Array, ""]


def while_running(step: Callable[[State], State], state: State) -> State:
    return iterate(step, lambda current: current.running, state, partial(tracked, unit="steps", count=lambda _: 1))


Step = Callable[[Problem, Any], Any]
Loop = Callable[[Step, Problem, Any], tuple[Problem, Any]]
"""Takes steps while the state is `running`. One that resumes a fit swaps in the problem that it had."""


def to_the_end(step: Step, problem: Problem, state: Any) -> tuple[Problem, Any]:
    return problem, while_running(partial(step, problem), state)


def loss_over(rows: Rows, problem: Problem, point: Parameters) -> Any:
    return rows.reduce(kernel(objective.loss_and_gradient, problem, point))


def by_lbfgs(
    rows: Rows, problem: Problem, starts: Array, tolerance: Array, max_steps: int, loop: Loop
) -> tuple[Problem, Stop, Bool[Array, ""]]:
    """The problem, where the search stopped, and whether that is sure to be the optimum."""
    settings = starts, tolerance, np.int32(max_steps)
    block = rows.sole_block()

    def remeasure(problem: Problem, search: lbfgs.Search) -> tuple[lbfgs.Search, Bool[Array, ""]]:
        return _remeasured(problem, search, rows.reduce(kernel(metric.measure, problem, search.point)), tolerance)

    def step(problem: Problem, search: lbfgs.Search) -> lbfgs.Search:
        if transforming():
            # Under vmap, a condition in every step would measure in every step.
            search = _advance_until_due(rows.reduce, problem, search, settings)
            return lax.cond(search.running, lambda: remeasure(problem, search)[0], lambda: search)
        if np.asarray(search.steps) >= np.asarray(search.measure_at):
            search = remeasure(problem, search)[0]
        if block is not None:
            return _advance_on_block(block, problem, search, settings)
        return _advance(problem, search, loss_over(rows, problem, search.trial), *settings)

    problem, search = loop(step, problem, _begin(problem, starts))
    stop = Stop(*(getattr(search, name) for name in Stop._fields))
    sure = _bounded(problem, stop, tolerance)
    # Under a transformation, Newton's method is compiled whether or not it runs.
    if not transforming() and metric.has_blocks(problem) and np.asarray(stop.converged) and not np.asarray(sure):
        sure = remeasure(problem, search)[1]
    return problem, stop, sure


@jax.jit
def _bounded(problem: Problem, stop: Stop, tolerance: Array) -> Bool[Array, ""]:
    arguments = stop.gradient, stop.value, tolerance
    return stop.converged & (bounds.by_ridge(problem, *arguments) | bounds.by_lasso(problem, stop.point, *arguments))


def _advance_until_due(reduce: Callable[..., Any], problem: Problem, search: lbfgs.Search, settings: Any) -> Any:
    def advance(search: lbfgs.Search) -> lbfgs.Search:
        return _advance(problem, search, reduce(kernel(objective.loss_and_gradient, problem, search.trial)), *settings)

    return lax.while_loop(lambda search: search.running & (search.steps < search.measure_at), advance, search)


@jax.jit
def _advance_on_block(block: Block, *arguments: Any) -> lbfgs.Search:
    """On few rows, a step takes less time than launching it."""
    return _advance_until_due(lambda compute: run_block(compute, block), *arguments)


_begin = jax.jit(lambda problem, starts: lbfgs.begin(problem, starts[1]))


@jax.jit
def _remeasured(
    problem: Problem, search: lbfgs.Search, totals: tuple[Wide, Wide], tolerance: Array
) -> tuple[lbfgs.Search, Bool[Array, ""]]:
    measured, eighth_powers = as_values(totals)
    search = lbfgs.remeasured(problem, search, measured)
    return search, bounds.by_metric(problem, search, eighth_powers ** (1 / 8), tolerance)


@jax.jit
def _advance(problem: Problem, search: lbfgs.Search, totals: Any, starts: Array, *stop: Array) -> lbfgs.Search:
    new = lbfgs.advance(problem, search, *as_values(totals), *stop)
    # Outliers can make the LDA start worse than ignoring the features.
    entropy = jax.scipy.special.entr(problem.shares).sum()
    restart = (search.steps == 0) & ~(new.value <= 1.01 * entropy) & (new.steps < stop[1])
    return objective.select(restart, lbfgs.begin(problem, starts[0])._replace(steps=new.steps), new)


def by_optimizer(
    rows: Rows,
    problem: Problem,
    start: Parameters,
    tolerance: Array,
    max_steps: int,
    optimizer: optax.GradientTransformation,
    batch_size: int,
    key: PRNGKeyArray,
    loop: Loop,
) -> tuple[Problem, Stop, Bool[Array, ""]]:
    batch_size = -(-batch_size // rows.shares) * rows.shares
    batches = np.asarray(rows.num_rows / batch_size, start.dtype)

    def epoch(problem: Problem, training: Training) -> Training:
        update = kernel(_update, problem, batches, static=(optimizer, rows.axes))
        steps, carry = training.result.steps, (training.result.point, training.optimizer_state)
        point, state = rows.fold_batches(update, carry, batch_size, jax.random.fold_in(key, steps))
        result = _measure(problem, point, loss_over(rows, problem, point), steps + 1, tolerance)
        return Training(result, state, ~result.converged & (result.steps < max_steps) & jnp.isfinite(result.value))

    first = _measure(problem, start, loss_over(rows, problem, start), jnp.zeros((), jnp.int32), tolerance)
    problem, training = loop(epoch, problem, Training(first, optimizer.init(start), ~first.converged))
    return problem, training.result, _bounded(problem, training.result, tolerance)


def _update(
    optimizer: Any,
    axes: tuple[Hashable, ...],
    problem: Problem,
    batches: Array,
    carry: tuple[Parameters, Any],
    batch: Block,
) -> Any:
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


@jax.jit
def _measure(problem: Problem, point: Parameters, totals: Any, steps: Array, tolerance: Array) -> Stop:
    loss, gradient = as_values(totals)
    value, gradient = objective.penalised(problem, point, loss, gradient)
    error = relative_error((gradient**2).sum(), value)
    return Stop(point, loss, value, gradient, error, steps, error <= tolerance)

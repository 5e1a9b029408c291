"""L-BFGS, as a state machine that asks for one evaluation at a time.

    direction = −H gradient
    trial     = point + length × direction          length starts at 1, and shrinks until the objective falls
    H         ← (I − ρ s yᵀ) H (I − ρ y sᵀ) + ρ s sᵀ

Here s = trial − point, y is the change in the gradient, and ρ = 1 / yᵀs. Optax holds H as the last 20 pairs (s, y),
in the coordinates of `metric`. Its own line search traces the objective, which a stream of blocks cannot be, so
the caller evaluates `trial` however its data allow.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array

from jgen._logistic.steps import metric
from jgen._logistic.steps.metric import Metric
from jgen._logistic.steps.objective import penalised, select, within_orthant
from jgen._logistic.steps.precision import SLACK, relative_error
from jgen._logistic.steps.problem import Flag, Parameters, Problem, Scalar, StepCount
from jgen._numerics.checks import cast_floats

_DIRECTIONS = optax.scale_by_lbfgs(memory_size=20)
_SUFFICIENT_DECREASE = 1e-4
_PATIENCE = 30


class LBFGSState(NamedTuple):
    """`point` is the best so far. `error` is the gradient's size relative to the objective.

    `idle` counts the steps since the last progress. The metric is measured afresh at step `measure_at`.
    """

    point: Parameters
    loss: Scalar
    value: Scalar
    gradient: Parameters
    direction: Parameters
    length: Scalar
    trial: Parameters
    memory: optax.ScaleByLBFGSState
    metric: Metric
    measure_at: StepCount
    error: Scalar
    least_error: Scalar
    idle: StepCount
    steps: StepCount
    converged: Flag
    running: Flag


def _blank_memory(like: Parameters) -> optax.ScaleByLBFGSState:
    return cast_floats(_DIRECTIONS.init(like), like.dtype)


def begin(problem: Problem, start: Parameters) -> LBFGSState:
    zeros, infinite, count = jnp.zeros_like(start), jnp.full((), jnp.inf, start.dtype), jnp.zeros((), jnp.int32)
    return LBFGSState(
        point=start,
        loss=infinite,
        value=infinite,
        gradient=zeros,
        direction=zeros,
        length=jnp.ones_like(infinite),
        trial=start,
        memory=_blank_memory(start),
        metric=metric.identity(problem),
        measure_at=count + metric.first_due(problem),
        error=infinite,
        least_error=infinite,
        idle=count,
        steps=count,
        converged=count > 0,
        running=count == 0,
    )


def remeasured(problem: Problem, search: LBFGSState, measured: Metric) -> LBFGSState:
    """The search set off again from its best point, under the curvature `measured` there."""
    search = search._replace(
        trial=search.point,
        memory=_blank_memory(search.point),
        metric=metric.from_measurement(problem, measured),
        measure_at=3 * search.steps,
    )
    return _with_trial(problem, _moved(problem, search, search.loss, search.value, search.gradient))


def _with_trial(problem: Problem, search: LBFGSState) -> LBFGSState:
    end = search.point + search.length * search.direction
    return search._replace(trial=within_orthant(problem, search.point, search.gradient, end))


def advance(
    problem: Problem, search: LBFGSState, loss: Array, gradient: Parameters, tolerance: Array, limit: Array
) -> LBFGSState:
    """Take in the loss and gradient at `search.trial`, and choose the next trial."""
    value, gradient = penalised(problem, search.trial, loss, gradient)
    step = search.trial - search.point
    slope, end_slope = (search.gradient * step).sum(), (gradient * step).sum()
    noise = 16 * jnp.finfo(value.dtype).eps * abs(value)
    # Near the optimum the decrease is below rounding, and the slopes decide (Hager and Zhang).
    accepted = value <= search.value + _SUFFICIENT_DECREASE * slope - noise
    accepted |= (value <= search.value + noise) & (end_slope <= -0.8 * slope)

    shrink = jnp.clip(jnp.nan_to_num(slope / (slope - end_slope)), 0.1, 0.5)
    moved, shortened = _moved(problem, search, loss, value, gradient), search._replace(length=search.length * shrink)
    new = select(accepted, moved, shortened)

    idle = jnp.where((new.error < 0.9 * search.least_error) | (new.value < search.value - noise), 0, search.idle + 1)
    stalled, steps = idle >= _PATIENCE, search.steps + 1
    converged = new.error <= jnp.where(stalled, SLACK * tolerance, tolerance)
    return _with_trial(problem, new)._replace(
        least_error=jnp.where(idle == 0, jnp.minimum(new.error, search.least_error), search.least_error),
        idle=idle,
        steps=steps,
        converged=converged,
        running=~converged & ~stalled & (steps < limit) & jnp.isfinite(new.value),
    )


def _moved(problem: Problem, search: LBFGSState, loss: Array, value: Array, gradient: Parameters) -> LBFGSState:
    whitened_gradient = metric.of_gradient(search.metric, gradient)
    # Optax wants the new point. Giving it from an origin at the old one keeps a small step's digits.
    whitened_step = metric.of_step(search.metric, search.trial - search.point)
    memory = search.memory._replace(params=jnp.zeros_like(whitened_step))
    # With x64 on, optax keeps part of its memory in float64 whatever the parameters' type.
    with jax.default_matmul_precision("highest"), jax.numpy_dtype_promotion("standard"):
        uphill, memory = cast_floats(_DIRECTIONS.update(whitened_gradient, memory, whitened_step), value.dtype)
    uphill = metric.to_step(search.metric, uphill)
    if (thresholds := problem.thresholds()) is not None:
        uphill = jnp.where((thresholds > 0) & (search.trial == 0) & (uphill * gradient <= 0), 0, uphill)
    # Curvature that is all rounding gives a direction that does not descend. Start afresh.
    decrease = (uphill * gradient).sum()
    descends = (decrease > 0) & (decrease < jnp.inf)
    memory = select(descends, memory, _blank_memory(gradient))
    decrease = jnp.maximum(jnp.where(descends, decrease, 0), (gradient**2).sum())
    return search._replace(
        point=search.trial,
        loss=loss,
        value=value,
        gradient=gradient,
        direction=-jnp.where(descends, uphill, gradient),
        length=jnp.ones_like(value),
        memory=memory,
        error=relative_error(decrease, value),
    )

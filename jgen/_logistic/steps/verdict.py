"""When Newton's method stops, and what it then says of the fit.

A small Newton decrement proves convergence only if no row is escaping (see `softened.escaping`). If some are, the
question is put again without them, since an outlier's curvature may hide how far the other rows want to move.
Without a penalty, the classes are separable if they do not, and the escape costs them nothing.
"""

from typing import NamedTuple

import jax.numpy as jnp

from jgen._logistic.steps import precision
from jgen._logistic.steps.newton import NewtonModel, NewtonProgress, NewtonState, NewtonStep
from jgen._logistic.steps.objective import SolverResult, select
from jgen._logistic.steps.precision import epsilon
from jgen._logistic.steps.problem import Flag, Parameters, Scalar, StepCount
from jgen._logistic.steps.scaled import Scaled
from jgen._logistic.steps.softened import LineSums, NewtonSums, Position
from jgen._logistic.steps.whitening import ParameterMask

_MOST_ITERATIONS, _PATIENCE, _CALM_ITERATIONS = 200, 12, 3
_FIRST_BARRIER, _BARRIER_FACTOR = 0.01, 0.1
# Where nothing moves any more, this share of the largest gap is put down to rounding.
_STALLED_SHARE = 1e-4
# `NewtonSums.noise` is about this many times what rounding adds to the objective.
_NOISE_OVERESTIMATE = 60
_LITTLE_CURVATURE = 0.05


class NewtonFindings(NamedTuple):
    """`vanished` are the parameters that no row bends any more, and `hidden` those that rounding hides."""

    sums: NewtonSums
    model: NewtonModel
    step: NewtonStep
    whitening_error: Scalar
    line: LineSums
    vanished: ParameterMask
    hidden: ParameterMask


class Gaps(NamedTuple):
    """Those of `precision`. A decrement below `near` is as good as the tolerance or rounding allows."""

    wanted: Scalar
    confirming: Scalar
    near: Scalar
    largest: Scalar


def _gaps(iterate: NewtonState, findings: NewtonFindings, tolerance: Scalar) -> Gaps:
    sums, value = findings.sums, findings.model.value
    confirming, largest = precision.confirming_gap(value, tolerance), precision.largest_gap(value, tolerance)
    noise = sums.noise + findings.whitening_error**2 * sums.chance * sums.gradient.size
    when_stalled = jnp.clip(10 * noise, _STALLED_SHARE * largest, 10 * largest)
    noise = jnp.where(iterate.progress.idle >= _CALM_ITERATIONS, when_stalled, jnp.minimum(noise, 2 * largest))
    return Gaps(precision.wanted_gap(value, tolerance), confirming, confirming + noise, largest)


def _verdict(
    scaled: Scaled, iterate: NewtonState, findings: NewtonFindings, gaps: Gaps, settled: Flag, calm: Flag
) -> tuple[Flag, Flag, Flag, Flag]:
    """Whether the fit is converged, separable or imprecise, and whether a probe found an escape that costs nothing."""
    sums, model, decrement = findings.sums, findings.model, findings.step.decrement
    escaping, vanished = findings.line.escaping.value > 0, findings.vanished.any()
    in_bowl = ~escaping & (calm | (decrement <= jnp.where(iterate.checking, gaps.confirming, gaps.wanted)))
    on_tail = ~iterate.probing & (sums.escaped <= 4 * gaps.near) & (calm | iterate.checking)
    arrived = settled & jnp.where(iterate.second_look, on_tail, in_bowl)

    rounding = sums.softened + jnp.maximum(model.exact_value - model.value, 0) + sums.noise / _NOISE_OVERESTIMATE
    # The damping makes the decrement too small along directions of little curvature.
    left = jnp.where(arrived, decrement / 2 * (1 + findings.whitening_error / _LITTLE_CURVATURE), 0)
    left_at_best = jnp.maximum(left - jnp.maximum(model.value - iterate.least_value, 0), 0)
    imprecise = findings.hidden.any() | ~(rounding + left_at_best <= gaps.largest)

    others_rest = decrement <= precision.SLACK * gaps.confirming + gaps.near
    unbounded = ~imprecise & ((arrived & vanished) | (iterate.recedes & others_rest))
    separable = scaled.problem.may_separate() & ((sums.misplaced == 0) | unbounded)
    recedes = iterate.probing & (vanished | (escaping & (findings.line.nearing.value == 0)))
    return arrived & ~imprecise & ~separable, separable, imprecise, recedes


def judge(
    scaled: Scaled, iterate: NewtonState, findings: NewtonFindings, tolerance: Scalar, limit: StepCount
) -> tuple[NewtonState, Flag]:
    """The next iterate, and whether it has yet to move along the step."""
    problem, point, checking = scaled.problem, iterate.position.point, iterate.checking
    value, decrement, unpenalised = findings.model.value, findings.step.decrement, problem.penalty.is_zero()
    gaps = _gaps(iterate, findings, tolerance)
    progress = select(iterate.second_look, iterate.progress, _progress(iterate.progress, value, decrement, gaps))
    barrier, sharp = _next_barrier(iterate, decrement, gaps)
    settled, calm = sharp & (decrement <= gaps.near), progress.calm >= _CALM_ITERATIONS
    converged, separable, imprecise, recedes = _verdict(scaled, iterate, findings, gaps, settled, calm)

    # Without a penalty, a tail must be judged before it sinks below rounding, and so be followed from the top.
    early = unpenalised & ~checking & (decrement <= gaps.largest / 2)
    due = early | (settled & (calm | (checking & ~unpenalised)))
    look_again = due & (findings.line.escaping.value > 0) & ~iterate.second_look
    position = Position(point, jnp.where(look_again, findings.step.for_loss, 0))
    position = select(iterate.probing, iterate.position, position)
    position = select(checking & unpenalised, Position.at(problem.null_point()), position)
    if (thresholds := problem.thresholds()) is not None:
        opening = checking & ~look_again & (thresholds > 0).any()
        barrier = jnp.where(opening, _FIRST_BARRIER * value / point.size, barrier)

    unfinished = ~converged & ~separable
    hopeful = (progress.idle < _PATIENCE) & (iterate.iterations < _MOST_ITERATIONS)
    hopeful &= checking | jnp.isfinite(decrement)
    running = unfinished & hopeful & (checking | (iterate.result.steps < limit))
    best = _best(scaled, iterate, findings, gaps, sharp, separable)
    following = NewtonState(
        position=position,
        result=best._replace(converged=converged, separable=separable, imprecise=unfinished & (imprecise | ~hopeful)),
        least_value=jnp.fmin(value, iterate.least_value),
        progress=select(checking | (barrier != iterate.barrier), NewtonProgress.none(decrement), progress),
        checking=checking & look_again,
        probing=unpenalised & look_again,
        recedes=recedes,
        barrier=barrier,
        last_barrier=jnp.where(checking, barrier, iterate.barrier),
        iterations=iterate.iterations + 1,
        running=running,
    )
    return following, running & ~checking & ~iterate.probing


def _best(
    scaled: Scaled, iterate: NewtonState, findings: NewtonFindings, gaps: Gaps, sharp: Flag, separable: Flag
) -> SolverResult:
    """Where rounding is the limit, the latest point need not be the best. It wins a tie."""
    sums, model, point = findings.sums, findings.model, iterate.position.point
    point = jnp.where(sharp, _with_exact_zeros(scaled, iterate, sums, gaps), point)
    latest = iterate.result._replace(point=point, loss=sums.exact_loss, value=model.exact_value)
    tie = jnp.where(sharp, gaps.confirming + 8 * epsilon(point) * model.value, 0)
    better = (separable | (model.value < iterate.least_value + tie)) & jnp.isfinite(latest.value)
    error = precision.relative_error(findings.step.decrement, model.value)
    return select(better, latest, iterate.result)._replace(error=jnp.where(iterate.probing, latest.error, error))


def _progress(last: NewtonProgress, value: Scalar, decrement: Scalar, gaps: Gaps) -> NewtonProgress:
    fallen = value < last.value - gaps.largest / 10
    return NewtonProgress(
        value=jnp.minimum(value, last.value),
        decrement=jnp.where(fallen, decrement, jnp.minimum(decrement, last.decrement)),
        calm=jnp.where(decrement <= gaps.near, last.calm + 1, 0),
        idle=jnp.where(fallen | (decrement < last.decrement / 2), 0, last.idle + 1),
    )


def _next_barrier(iterate: NewtonState, decrement: Scalar, gaps: Gaps) -> tuple[Scalar, Flag]:
    """It is lowered whenever its optimum is near. The flag says that it no longer matters."""
    cost, steady = iterate.barrier * iterate.position.point.size, iterate.barrier == iterate.last_barrier
    sharp, centred = cost <= gaps.near / 10, steady & (decrement <= cost + gaps.near)
    return jnp.where(centred & ~sharp, _BARRIER_FACTOR * iterate.barrier, iterate.barrier), steady & sharp


def _with_exact_zeros(scaled: Scaled, iterate: NewtonState, sums: NewtonSums, gaps: Gaps) -> Parameters:
    """A barrier leaves a trace of each weight that L1 holds at zero. On an outlier's column, a trace can matter."""
    point, thresholds = iterate.position.point, scaled.problem.thresholds()
    if thresholds is None:
        return point
    trace = (thresholds > 0) & (thresholds * abs(point) < 1e3 * iterate.barrier)
    mean_change = abs(point) * jnp.pad(scaled.spreads, (0, 1))[None]
    return jnp.where(trace & (sums.diagonal * point**2 < gaps.near) & (mean_change < gaps.largest), 0, point)

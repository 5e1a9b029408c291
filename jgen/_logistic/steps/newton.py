"""Newton's method, which checks a fit by the curvature at its final point and finishes it if need be.

H         = Σ weight × (diag(p) − p pᵀ) ⊗ x xᵀ + the penalty's curvature
step      = −H⁻¹ gradient                       by conjugate gradients, in the basis of `whitening`
decrement = −gradientᵀ step                     twice what is left to gain
point     ← point + length × step               by `line_search`
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jgen._logistic.steps import conjugate_gradients, line_search, penalty, precision
from jgen._logistic.steps.conjugate_gradients import CGState
from jgen._logistic.steps.line_search import Bracket
from jgen._logistic.steps.objective import SolverResult, penalised, select
from jgen._logistic.steps.penalty import PenaltyModel
from jgen._logistic.steps.problem import Flag, Parameters, Scalar, StepCount
from jgen._logistic.steps.scaled import Scaled
from jgen._logistic.steps.softened import NewtonSums, Position
from jgen._logistic.steps.whitening import HessianBasis
from jgen._numerics.special import divide
from jgen._numerics.wide import Wide

_PROBE_DAMPING = 1e-4


class NewtonProgress(NamedTuple):
    """The least value and decrement of late.

    `calm` counts the successive iterations near the optimum, and `idle` those that gained nothing.
    """

    value: Scalar
    decrement: Scalar
    calm: StepCount
    idle: StepCount

    @staticmethod
    def none(like: Scalar) -> "NewtonProgress":
        infinite, count = jnp.full((), jnp.inf, like.dtype), jnp.zeros((), jnp.int32)
        return NewtonProgress(infinite, infinite, count, count)


class NewtonState(NamedTuple):
    """`result` is the point with the `least_value` so far, or the final one.

    It starts by `checking` the point that it was given, which most fits pass without a step. While
    `probing`, its step is the part of the escape that costs the other rows nothing. `recedes` says that the last
    probe found such a part.
    """

    position: Position
    result: SolverResult
    least_value: Scalar
    progress: NewtonProgress
    checking: Flag
    probing: Flag
    recedes: Flag
    barrier: Scalar
    last_barrier: Scalar
    iterations: StepCount
    running: Flag

    @property
    def second_look(self) -> Flag:
        """Whether escaping rows are left out."""
        return (self.position.escape != 0).any()


class NewtonModel(NamedTuple):
    """The objective near a point: its gradient, its value with softened rows, and its value with the real ones."""

    gradient: Parameters
    penalty: PenaltyModel
    value: Scalar
    exact_value: Scalar


def begin(scaled: Scaled, result: SolverResult, needed: Flag) -> NewtonState:
    """From `result`'s point, unless ignoring the columns is better or a fixed parameter has a share in it."""
    problem = scaled.problem
    entropy = problem.null_loss()
    usable = problem.rivals_null(result.value) & jnp.isfinite(result.point).all()
    usable &= ~((result.point[:, :-1] != 0) & ~scaled.free[:, :-1]).any()
    null = result._replace(point=problem.null_point(), loss=entropy, value=entropy)
    result = select(usable | ~needed, result, null)
    zero = jnp.zeros_like(entropy)
    return NewtonState(
        position=Position.at(result.point),
        result=result._replace(converged=result.converged & ~needed),
        least_value=zero + jnp.inf,
        progress=NewtonProgress.none(zero),
        checking=jnp.array(True),
        probing=jnp.array(False),
        recedes=jnp.array(False),
        barrier=zero,
        last_barrier=zero,
        iterations=jnp.zeros((), jnp.int32),
        running=needed,
    )


def model_of(scaled: Scaled, iterate: NewtonState, sums: NewtonSums, tolerance: Scalar) -> NewtonModel:
    problem, point, thresholds = scaled.problem, iterate.position.point, scaled.problem.thresholds()
    value, subgradient = penalised(problem, point, sums.loss, sums.gradient)
    # A model linear in the barrier too follows the path of optima from the last one to the next.
    lowering = (iterate.last_barrier,), (iterate.barrier - iterate.last_barrier,)
    slope, change = jax.jvp(partial(penalty.slope, problem, point), *lowering)
    smooth = penalty.quadratic(problem, slope + change, penalty.curvature(problem, point, iterate.last_barrier))
    gradient = sums.gradient
    if len(gradient) > 1:
        # The classes' gradients sum to zero. What is left is rounding, mostly of the class with the largest rows.
        gradient -= divide(sums.diagonal, sums.diagonal.sum(0, keepdims=True)) * gradient.sum(0, keepdims=True)
    gradient += smooth.reduced(smooth.gradient)
    model = NewtonModel(gradient, smooth, value, value + (sums.exact_loss - sums.loss))
    if thresholds is None:
        return model
    # A weight held at zero pays `slack` |step| to leave. This parabola lies below that, but for a tolerable gap.
    slack = jnp.where(point == 0, jnp.maximum(thresholds - abs(sums.gradient), 0), 0)
    held = problem.stiffness() + slack**2 * (point.size / precision.confirming_gap(value, tolerance))
    zeros = jnp.zeros_like(point)
    kinked = model._replace(gradient=subgradient, penalty=PenaltyModel(zeros, held, zeros))
    return select(iterate.checking, kinked, model)


def begin_solve(scaled: Scaled, iterate: NewtonState, model: NewtonModel, basis: HessianBasis) -> CGState:
    """The damping keeps rounding from taking a long step in a direction that changes no probability.

    It also finds such directions: (H + damping)⁻¹ damping v is the part of v along which the loss is flat.
    """
    (point, escape), unpenalised = iterate.position, scaled.problem.penalty.is_zero()
    descent, damping = -basis.of_gradient(model.gradient), basis.error
    # The first check must see a tail that has already sunk below rounding.
    target = descent + jnp.where(iterate.checking & unpenalised, damping * basis.of_step(point), 0)
    far = (precision.relative_error((descent**2).sum(), model.value) > 0.01) & ~iterate.probing
    damping = jnp.where(iterate.probing | iterate.recedes, jnp.maximum(damping, _PROBE_DAMPING), damping)
    target = jnp.where(iterate.probing, damping * basis.of_step(2 * escape), target)
    tolerance = jnp.clip(10 * basis.error, jnp.where(far, 0.03, 1e-3), 0.3)
    solve = conjugate_gradients.begin(target, damping, tolerance)
    # A penalty leaves no direction flat, so for the first check the whitened gradient will do.
    return select(iterate.checking & ~unpenalised, solve._replace(solution=target, running=jnp.array(False)), solve)


def advance_solve(quadratic: PenaltyModel, basis: HessianBasis, solve: CGState, of_loss: Wide) -> CGState:
    """Take in the loss's Hessian times the solve's direction, as a step."""
    of_penalty = quadratic.reduced(quadratic.curvature * quadratic.completed(basis.to_step(solve.direction)))
    return conjugate_gradients.advance(solve, basis.of_gradient(of_loss.value[0] + of_penalty))


class NewtonStep(NamedTuple):
    """A Newton step. `for_loss` changes the probabilities as `whole` does, with less rounding."""

    whole: Parameters
    for_loss: Parameters
    decrement: Scalar


def step_of(model: NewtonModel, basis: HessianBasis, solve: CGState) -> NewtonStep:
    common, whitened = model.penalty.common_step(), basis.of_gradient(model.gradient)
    # Rounding can cut a solve short, so the whitened gradient has a say too.
    decrement = jnp.maximum(-(whitened * solve.solution).sum(), (whitened**2).sum() / 2)
    step = basis.to_step(solve.solution)
    return NewtonStep(model.penalty.completed(step) + common, step, decrement - (common * model.penalty.gradient).sum())


def advance_search(scaled: Scaled, iterate: NewtonState, step: Parameters, bracket: Bracket, of_loss: Wide) -> Bracket:
    def of_penalty(length: Scalar) -> Scalar:
        return (penalty.slope(scaled.problem, iterate.position.point + length * step, iterate.barrier) * step).sum()

    return line_search.advance(bracket, of_loss.value + jax.vmap(of_penalty)(bracket.lengths))


def moved(iterate: NewtonState, step: Parameters, bracket: Bracket) -> NewtonState:
    position = iterate.position._replace(point=iterate.position.point + bracket.length * step)
    return iterate._replace(position=position, result=iterate.result._replace(steps=iterate.result.steps + 1))

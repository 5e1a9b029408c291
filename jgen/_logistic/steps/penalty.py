"""A quadratic model of the penalty, for Newton's method.

The L1 term |v| becomes the smooth min over u of u − τ log(u² − v²), a logarithmic barrier. Its optimum lies within
τ for each weight of the true one, so τ is lowered step by step.
"""

from typing import NamedTuple

import jax.numpy as jnp

from jgen._logistic.steps.precision import epsilon
from jgen._logistic.steps.problem import Parameters, Problem, Scalar
from jgen._numerics.special import divide


class PenaltyModel(NamedTuple):
    """The penalty's gradient and its diagonal Hessian.

    Adding one number to a column's weights in every class leaves the loss alone, so the penalty settles that
    number by itself. `shares` says how much each class has to say in it.
    """

    gradient: Parameters
    curvature: Parameters
    shares: Parameters

    def reduced(self, gradient: Parameters) -> Parameters:
        """A gradient of the penalty, given that the common number is always at its best."""
        return gradient - self.shares * gradient.sum(0, keepdims=True)

    def completed(self, step: Parameters) -> Parameters:
        """A step, with the common number that costs least. It is the transpose of `reduced`."""
        return step - jnp.where(self.shares > 0, (self.shares * step).sum(0, keepdims=True), 0)

    def common_step(self) -> Parameters:
        """The Newton step of the common number."""
        step = -divide(self.gradient.sum(0, keepdims=True), self.curvature.sum(0, keepdims=True))
        return jnp.where(self.shares > 0, step, 0)


def slope(problem: Problem, point: Parameters, barrier: Scalar) -> Parameters:
    gradient, thresholds = problem.stiffness() * point, problem.thresholds()
    if thresholds is None:
        return gradient
    return gradient + thresholds * divide(thresholds * point, barrier + jnp.hypot(barrier, thresholds * point))


def curvature(problem: Problem, point: Parameters, barrier: Scalar) -> Parameters:
    if (thresholds := problem.thresholds()) is None:
        return problem.stiffness()
    root = jnp.hypot(barrier, thresholds * point)
    # Where the penalty is straight, the rounding of its slope must not ask for a long step.
    bend = divide(barrier, root) + 256 * epsilon(point)
    return problem.stiffness() + thresholds * divide(thresholds, barrier + root) * bend


def quadratic(problem: Problem, gradient: Parameters, curvature: Parameters) -> PenaltyModel:
    if len(gradient) == 1:
        return PenaltyModel(gradient, curvature, jnp.zeros_like(gradient))
    weights = jnp.where(curvature.sum(0, keepdims=True) > 0, curvature, problem.scale)
    return PenaltyModel(gradient, curvature, divide(weights, weights.sum(0, keepdims=True)))

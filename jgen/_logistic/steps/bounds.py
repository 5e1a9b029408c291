"""Cheap proofs that a fit has reached the optimum, which spare well-behaved data Newton's method.

A small gradient is no proof: the coordinates that it is measured in come from all the rows, and the few rows
that still bend the loss may be far closer together.
"""

import jax.numpy as jnp

from jgen._logistic.steps import precision
from jgen._logistic.steps.lbfgs import LBFGSState
from jgen._logistic.steps.problem import Flag, Parameters, Problem, Scalar


def by_ridge(problem: Problem, gradient: Parameters, value: Scalar, tolerance: Scalar) -> Flag:
    """An L2 penalty makes the objective strongly convex, so it lies within |gradient|² / (2 l2) of its optimum."""
    curvature, contested = problem.stiffness()[:, :-1], (problem.scale > 0).any(1, keepdims=True)
    counted = jnp.broadcast_to(contested, curvature.shape)
    if problem.basis is not None:
        # Such a basis leaves out only constant columns, and is orthogonal only to the rounding of its largest row.
        counted = problem.scale[:, :-1] > 0
        curvature -= 16 * precision.epsilon(value) * curvature.max(1, keepdims=True)
    curvature = jnp.where(counted, jnp.maximum(curvature, 0), 1)
    gap = (gradient**2 / jnp.column_stack([curvature, curvature.min(1)])).sum() / 2
    allowed = jnp.minimum(10 * tolerance * value, precision.largest_gap(value, tolerance))
    return (problem.penalty.l2 > 0) & (gap <= allowed)


def by_lasso(problem: Problem, point: Parameters, gradient: Parameters, value: Scalar, tolerance: Scalar) -> Flag:
    """If the least subgradient is small beside `l1`, the point is the exact optimum for nearly that penalty."""
    if (thresholds := problem.thresholds()) is None:
        return jnp.array(False)
    near = (abs(gradient) <= jnp.minimum(1000 * tolerance, 0.01) * thresholds)[:, :-1].all()
    return (thresholds > 0).any() & near & (abs(gradient * point).sum() <= precision.largest_gap(value, tolerance))


def by_metric(problem: Problem, search: LBFGSState, reach: Scalar, tolerance: Scalar) -> Flag:
    """Whether a freshly measured `search` has a short step left, which moves no row far.

    No row is longer than `reach` in the problem's basis.
    """
    resolved = (search.metric**2).sum(-1).max() * precision.damping(reach) < 0.01
    short = precision.wanted_gap(search.value, search.error) <= precision.confirming_gap(search.value, tolerance)
    gentle = reach * jnp.linalg.norm(search.direction * problem.scale, axis=1).max() < 0.25
    # Without a penalty a dropped column may matter, and two groups of classes may be separable though each bends.
    complete = (problem.penalty.l2 > 0) | (problem.is_identified() & (len(problem.shares) < 4))
    return resolved & short & gentle & complete

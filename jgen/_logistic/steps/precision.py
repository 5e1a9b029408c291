"""How near the optimum is near enough, and what counts as rounding. Gaps are in units of the objective."""

import jax.numpy as jnp
from jaxtyping import Array

from jgen._logistic.steps.problem import Scalar

SLACK = 30
"""Rounding can stop progress just short of the tolerance. Within this factor that is convergence."""

_LEAST_OBJECTIVE = 1e-6
_MOST_ROUNDING_COST = 2e-4


def epsilon(like: Array) -> float:
    return float(jnp.finfo(like.dtype).eps)


def damping(like: Array) -> float:
    """The curvature below which a direction counts as flat."""
    return epsilon(like) if like.dtype == jnp.float32 else 1e-12


def relative_error(decrease: Scalar, value: Scalar) -> Scalar:
    """The square root of the share of the objective that is still to be gained."""
    return jnp.sqrt(decrease / jnp.maximum(value, _LEAST_OBJECTIVE))


def wanted_gap(value: Scalar, tolerance: Scalar) -> Scalar:
    """The decrease whose `relative_error` is `tolerance`."""
    return tolerance**2 * jnp.maximum(value, _LEAST_OBJECTIVE)


def largest_gap(value: Scalar, tolerance: Scalar) -> Scalar:
    """The most that a converged model may lie above the optimum, its own rounding included."""
    return wanted_gap(value, jnp.maximum(tolerance, _MOST_ROUNDING_COST**0.5))


def confirming_gap(value: Scalar, tolerance: Scalar) -> Scalar:
    """What a second measure may find left to gain, where the first found `wanted_gap`."""
    return jnp.minimum(wanted_gap(value, SLACK * tolerance), largest_gap(value, tolerance))

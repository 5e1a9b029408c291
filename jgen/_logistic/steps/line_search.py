"""A line search on slopes alone, which keep their digits where differences of the objective do not.

It tries many lengths in each pass, and so finds even the sudden wall that a distant row puts up.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from jgen._logistic.steps.precision import epsilon
from jgen._logistic.steps.problem import Flag, Scalar, StepCount

_INTERVALS, _LONGEST, _MOST_PASSES = 16, 4.0, 24
_FLAT_ENOUGH = 0.25


class Bracket(NamedTuple):
    """The caller supplies the slopes at `lengths`. `length` is the best so far."""

    lengths: Float[Array, " t"]
    length: Scalar
    first_slope: Scalar
    passes: StepCount
    running: Flag


def _between(low: Scalar, high: Scalar | float) -> Float[Array, " t"]:
    return low + (high - low) * jnp.arange(_INTERVALS + 1, dtype=low.dtype) / _INTERVALS


def begin(like: Array) -> Bracket:
    zero = jnp.zeros((), like.dtype)
    return Bracket(_between(zero, _LONGEST), zero, zero, jnp.zeros((), jnp.int32), zero == 0)


def advance(bracket: Bracket, slopes: Float[Array, " t"]) -> Bracket:
    first_slope = jnp.where(bracket.passes == 0, slopes[0], bracket.first_slope)
    # The objective is convex, so its slope changes sign once.
    rising = jnp.append(~(slopes[1:] <= 0), True).argmax()
    pair = jnp.stack([rising, jnp.minimum(rising + 1, _INTERVALS)])
    (low, high), (falling_slope, rising_slope) = bracket.lengths[pair], slopes[pair]
    beyond = (low > 0) & (rising_slope < -falling_slope)
    flat = jnp.where(beyond, rising_slope, -falling_slope) <= -_FLAT_ENOUGH * first_slope
    running = ~flat & (first_slope < 0) & (high - low > epsilon(low) * low) & (bracket.passes + 1 < _MOST_PASSES)
    return Bracket(_between(low, high), jnp.where(beyond & flat, high, low), first_slope, bracket.passes + 1, running)

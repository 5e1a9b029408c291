"""Elementwise functions that stay accurate in float32 and keep finite gradients."""

from functools import reduce

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float

STIRLING_FROM = 20.0


def divide(a: ArrayLike, b: ArrayLike) -> Float[Array, "..."]:
    """`a / b`, and 0 where `b` is 0."""
    empty = jnp.asarray(b) == 0
    return jnp.where(empty, 0, a / jnp.where(empty, 1, b))


def log(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """The logarithm, with a zero gradient at 0."""
    return jnp.where(x == 0, -jnp.inf, jnp.log(jnp.where(x == 0, 1, x)))


def any_true(mask: Bool[Array, "..."], axis: int | None = None) -> Bool[Array, "..."]:
    """`mask.any(axis)`. XLA's CPU back end vectorises a float reduction but not a boolean one."""
    return mask.astype(jnp.float32).sum(axis) > 0


def log_rising(a: Array, n: Array) -> Float[Array, "..."]:
    """log Γ(a + n) − log Γ(a), without the cancellation that large `a` brings."""
    # Γ(z + 1) = z Γ(z) carries a small `a` to where Stirling's series is exact, which is quicker than `gammaln`.
    shift = 4 if jnp.result_type(a) == jnp.float32 else int(STIRLING_FROM)
    small = a < shift
    big = jnp.where(small, a + shift, a)
    growth = n / big
    series = (big - 0.5 - jnp.where(small, shift, 0).astype(big.dtype)) * jnp.log1p(growth) + n * (jnp.log(big + n) - 1)
    series += stirling_remainder(big + n) - stirling_remainder(big)
    # With 1 + growth in each factor, their product cannot underflow for a large `n`.
    factors = [(a + i) / ((a + i + n) / (1 + growth)) for i in range(shift)]
    return series + jnp.where(small, jnp.log(reduce(jnp.multiply, factors)), 0)


def stirling_remainder(a: Array) -> Array:
    square = (1 / a) ** 2
    return (1 / 12 - square * (1 / 360 - square * (1 / 1260 - square / 1680))) / a

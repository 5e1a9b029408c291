"""The share of each component in its class: its count, among the components that have an estimate."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PyTree

from jgen._numerics.special import divide


def proportions_and_faults(counts: Float[Array, " km"], faults: PyTree, m: int) -> tuple[Float[Array, "k m"], PyTree]:
    """A class has the `faults` of its components only if none of them is sound."""
    counts = counts.reshape(-1, m)
    total = counts.sum(1, keepdims=True)
    # A class without rows has only what the prior gives its first component.
    first = (jnp.arange(m) == 0).astype(counts.dtype)[None]
    shares = jnp.where(total == 0, first, divide(counts, total))
    occupied = shares > jnp.finfo(counts.dtype).eps
    failed = [mask.reshape(*counts.shape, -1).any(2) for mask in jax.tree.leaves(faults)]
    sound = occupied & ~jax.tree.reduce(jnp.logical_or, failed, jnp.zeros_like(occupied))
    lost = ~sound.any(1, keepdims=True)
    shares = jnp.where(sound | lost, shares, 0)

    def of_classes(mask: Bool[Array, "km ..."]) -> Bool[Array, "k ..."]:
        blamed = (occupied & lost).reshape(-1, *[1] * (mask.ndim - 1))
        return (mask & blamed).reshape(-1, m, *mask.shape[1:]).any(1)

    return divide(shares, shares.sum(1, keepdims=True)), jax.tree.map(of_classes, faults)

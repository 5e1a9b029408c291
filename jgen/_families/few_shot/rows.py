"""With few rows, the smallest summary is the rows themselves."""

from collections.abc import Hashable

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jgen._numerics.statistics import Statistic, take
from jgen._registry import register


@register("jgen.HeldRows")
class HeldRows(Statistic):
    """`shares` is each row's weight in each class. It grows with every merge."""

    rows: Float[Array, "n d"]
    shares: Float[Array, "k n"]

    def merge(self, other: "HeldRows") -> "HeldRows":
        return HeldRows(jnp.concatenate([self.rows, other.rows]), jnp.concatenate([self.shares, other.shares], 1))

    def merge_across(self, axis_name: Hashable) -> "HeldRows":
        def gathered(part: Array) -> Array:
            # Unlike `all_gather`, a sum is known to be the same on every device.
            mine = jnp.arange(lax.axis_size(axis_name), dtype=jnp.int32) == lax.axis_index(axis_name)
            return lax.psum(jnp.where(mine[:, None, None], part[None], 0), axis_name).reshape(-1, part.shape[1])

        return HeldRows(gathered(self.rows), gathered(self.shares.T).T)

    def scaled(self, factor: Float[Array, ""]) -> "HeldRows":
        return HeldRows(self.rows, self.shares * factor)

    def take_classes(self, classes: Int[Array, " k"]) -> "HeldRows":
        return HeldRows(self.rows, take(self.shares, classes, 0))

    def take_columns(self, columns: Int[Array, " d"]) -> "HeldRows":
        return HeldRows(take(self.rows, columns, 1), self.shares)

    def sizes(self) -> tuple[int, ...]:
        return (len(self.rows),)

    def resized(self, sizes: tuple[int, ...]) -> "HeldRows":
        places = jnp.arange(sizes[0])
        return HeldRows(take(self.rows, places, 0), take(self.shares, places, 1))

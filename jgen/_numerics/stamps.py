"""A checksum of whatever a family has learned, so that only sums made with the same may merge."""

from collections.abc import Hashable
from dataclasses import replace

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int, PyTree, UInt32

from jgen._numerics.statistics import Statistic
from jgen._registry import register


@register("jgen.Stamp")
class Stamp(Statistic):
    """`halves` of a checksum, as floats above 0. Zeros go with any stamp, and a merger of unequal ones is NaN.

    `difference` ends the sentence "These summaries …".
    """

    halves: Float[Array, " 2"]
    difference: str = eqx.field(static=True)

    def conflict(self, other: "Stamp") -> str | None:
        mine, theirs = np.asarray(self.halves), np.asarray(other.halves)
        return self.difference if ((mine > 0) & (theirs > 0) & (mine != theirs)).any() else None

    def merge(self, other: "Stamp") -> "Stamp":
        agree = (self.halves == other.halves) | (self.halves == 0) | (other.halves == 0)
        return replace(self, halves=jnp.where(agree, jnp.maximum(self.halves, other.halves), jnp.nan))

    def merge_across(self, axis_name: Hashable) -> "Stamp":
        halves = lax.stop_gradient(self.halves)
        most = lax.pmax(halves, axis_name)
        strays = lax.psum(((halves != most) & (halves != 0)).astype(halves.dtype), axis_name)
        return replace(self, halves=jnp.where(strays > 0, jnp.nan, most))

    def scaled(self, factor: Float[Array, ""]) -> "Stamp":
        return self

    def take_classes(self, classes: Int[Array, " k"]) -> "Stamp":
        return self

    def take_columns(self, columns: Int[Array, " d"]) -> "Stamp":
        return self

    def join_classes(self) -> "Stamp":
        return replace(self, halves=self.halves[0])


def checksum(tree: PyTree) -> Float[Array, " 2"]:
    """The `halves` for a `Stamp` of some arrays. Integer sums come out the same on every device."""
    total = jnp.uint32(0)
    for leaf in jax.tree.leaves(lax.stop_gradient(tree)):
        bits = lax.bitcast_convert_type(jnp.ravel(leaf).astype(jnp.float32), jnp.uint32)
        total = scrambled(total) + scrambled(bits + scrambled(jnp.arange(len(bits), dtype=jnp.uint32))).sum(dtype="u4")
    return jnp.stack([total >> 16, total & 0xFFFF]).astype(jnp.float32) + 1


def scrambled(bits: UInt32[Array, "*shape"]) -> UInt32[Array, "*shape"]:
    """MurmurHash3's last step, in which every bit of the input moves half of the output's."""
    bits = (bits ^ (bits >> 16)) * np.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * np.uint32(0xC2B2AE35)
    return bits ^ (bits >> 16)

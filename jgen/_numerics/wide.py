"""Numbers held as an unevaluated sum of two floats, for twice the digits without float64."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, PyTree

from jgen._registry import register

Tree = TypeVar("Tree")


@register("jgen.Wide")
@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Wide:
    """The value `high + low`, where `low` is what rounding to `high` left out."""

    high: Float[Array, "..."]
    low: Float[Array, "..."]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.high.shape

    @property
    def dtype(self) -> jnp.dtype:
        return self.high.dtype

    @property
    def value(self) -> Float[Array, "..."]:
        return self.high + self.low

    def __getitem__(self, index: Any) -> "Wide":
        return Wide(self.high[index], self.low[index])

    def plus(self, other: "Wide | Float[Array, '...']") -> "Wide":
        """Add, keeping the rounding error (Knuth's two-sum)."""
        addend = leading(other)
        total = self.high + addend
        taken = total - self.high
        error = (self.high - (total - taken)) + (addend - taken) + self.low
        if isinstance(other, Wide):
            error = error + other.low
        high = total + error
        return Wide(high, error - (high - total))


Real = Wide | Float[Array, "..."]


def widen(x: Real) -> Wide:
    return x if isinstance(x, Wide) else Wide(x, jnp.zeros_like(x))


def leading(x: Real) -> Float[Array, "..."]:
    """The value to working precision."""
    return x.high if isinstance(x, Wide) else x


def difference(a: Real, b: Real) -> Float[Array, "..."]:
    """`a - b`, accurate relative to the result even where both are far from zero."""
    result = leading(a) - leading(b)
    if isinstance(a, Wide):
        return result + (a.low - b.low if isinstance(b, Wide) else a.low)
    return result - b.low if isinstance(b, Wide) else result


def choose(condition: Bool[Array, "..."], a: Wide, b: Wide) -> Wide:
    return Wide(jnp.where(condition, a.high, b.high), jnp.where(condition, a.low, b.low))


def filled_in(x: Real, means: Real | None) -> Real:
    """`x` with `means`, if there are any, in its missing cells."""
    if means is None:
        return x
    filled = choose(jnp.isnan(leading(x)), widen(means), widen(x))
    return filled if isinstance(x, Wide) else filled.high


def unfoldable(tree: Tree) -> Tree:
    """`tree`, with its two-word numbers hidden from XLA, which would add up the words of a constant one."""

    def is_wide(node: object) -> bool:
        return isinstance(node, Wide)

    return jax.tree.map(lambda node: lax.optimization_barrier(node) if is_wide(node) else node, tree, is_leaf=is_wide)


def sum_across(total: Wide, axis_name: Hashable) -> Wide:
    """The sum along a named axis. Cut to a common coarse grid, the leading digits add up without rounding."""
    large = 4 * lax.psum(abs(lax.stop_gradient(total.high)), axis_name)
    coarse = lax.stop_gradient((total.high + large) - large)
    return widen(lax.psum(coarse, axis_name)).plus(lax.psum((total.high - coarse) + total.low, axis_name))


def take_rows(x: PyTree, index: Array) -> PyTree:
    """Rows of an array or a `Wide`. An index past the end reads the last row."""
    if index.ndim == 0:
        # A CPU copies a slice several times as fast as it gathers one.
        return jax.tree.map(
            lambda part: lax.dynamic_index_in_dim(part, index, 0, False, allow_negative_indices=False), x
        )
    return jax.tree.map(lambda part: jnp.take(part, index, axis=0, mode="clip"), x)

"""Sufficient statistics: trees whose arrays add up, and whose other nodes know how to merge."""

import abc
from collections.abc import Callable, Hashable
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jgen._numerics.wide import Wide, leading, widen

MOST_CELLS = 2**30
"""The largest summary, in numbers: flat indices into it must fit in int32."""


class Statistic(eqx.Module):
    """A statistic that does not merge by plain addition."""

    @abc.abstractmethod
    def merge(self, other: Self) -> Self:
        """The statistic of both sets of rows."""

    @abc.abstractmethod
    def merge_across(self, axis_name: Hashable) -> Self:
        """The statistic of the rows along a named axis."""

    @abc.abstractmethod
    def take_classes(self, classes: Int[Array, " k"]) -> Self:
        """The statistic with its classes rearranged; −1 is a class with no rows."""

    def join_classes(self) -> Self:
        """From a NumPy stack of the statistics of one class each, that of all those classes."""
        return jax.tree.map(_joined, self)


class Setting(Statistic):
    """A setting that shaped the sums, so that only sums made with the same one may merge.

    It is known to lie from `least` to `most`: a single value, unless an old file did not record it.
    """

    least: Float[Array, " d"]
    most: Float[Array, " d"]

    @staticmethod
    def unknown(like: Float[Array, " d"]) -> "Setting":
        large = jnp.full_like(like, jnp.finfo(like.dtype).max ** 0.5)
        return Setting(-large, large)

    def allows(self, other: "Setting") -> Bool[Array, " d"]:
        return (self.least <= other.most) & (other.least <= self.most)

    def merge(self, other: "Setting") -> "Setting":
        return _checked(jnp.maximum(self.least, other.least), jnp.minimum(self.most, other.most))

    def merge_across(self, axis_name: Hashable) -> "Setting":
        return _checked(lax.pmax(self.least, axis_name), lax.pmin(self.most, axis_name))

    def take_classes(self, classes: Int[Array, " k"]) -> "Setting":
        return self

    def join_classes(self) -> "Setting":
        return Setting(self.least[0], self.most[0])


def _checked(least: Float[Array, " d"], most: Float[Array, " d"]) -> Setting:
    return Setting(jnp.where(least <= most, least, jnp.nan), most)


def _joined(stack: Array) -> Array:
    return stack.reshape(len(stack), *stack.shape[2:])


def is_node(node: Any) -> bool:
    return isinstance(node, Wide | Statistic)


def _map(on_total: Callable[..., Any], on_statistic: Callable[..., Any], *trees: Any) -> Any:
    def apply(node: Any, *others: Any) -> Any:
        return (on_statistic if isinstance(node, Statistic) else on_total)(node, *others)

    return jax.tree.map(apply, *trees, is_leaf=is_node)


def as_totals(tree: Any) -> Any:
    """Turn plain sums into running totals, which do not stall at 2²⁴."""
    return _map(widen, lambda node: node, tree)


def as_values(tree: Any) -> Any:
    return _map(lambda total: total.value, lambda node: node, tree)


def merge_trees(a: Any, b: Any) -> Any:
    return _map(Wide.plus, lambda node, other: node.merge(other), a, b)


def merge_tree_across(tree: Any, axis_name: Hashable) -> Any:
    return _map(lambda total: lax.psum(total, axis_name), lambda node: node.merge_across(axis_name), tree)


def take_classes(tree: Any, classes: Int[Array, " k"]) -> Any:
    def take(part: Array) -> Array:
        return part.at[classes].get(mode="fill", fill_value=0, wrap_negative_indices=False)

    return _map(lambda total: jax.tree.map(take, total), lambda node: node.take_classes(classes), tree)


def join_classes(stack: Any) -> Any:
    return _map(lambda total: jax.tree.map(_joined, total), lambda node: node.join_classes(), stack)


def all_finite(tree: Any) -> Array:
    """Whether a tree of totals is free of NaN and overflow."""
    totals = jax.tree.leaves(tree, is_leaf=lambda node: isinstance(node, Wide))
    return jnp.stack([jnp.isfinite(leading(total).sum()) for total in totals]).all()

"""Sufficient statistics: trees whose arrays add up, and whose other nodes know how to merge."""

import abc
from collections.abc import Callable, Hashable
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PyTree

from jgen._numerics.padding import Axes
from jgen._numerics.wide import Wide, leading, widen
from jgen._registry import pickled, plain_attribute, register

MOST_CELLS = 2**30
"""The largest summary, in numbers: flat indices into it must fit in int32."""


class Statistic(eqx.Module):
    """A statistic that does not merge by plain addition. `summarize` may return one in place of an array.

    >>> a, b = (Setting(jnp.array([least]), jnp.array([9.0])) for least in (1.0, 2.0))
    >>> isinstance(a, Statistic), a.merge(b).least.tolist()
    (True, [2.0])
    """

    __reduce__ = pickled
    __getattribute__ = plain_attribute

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

    def conflict(self, other: Self) -> str | None:
        """Why these concrete statistics cannot merge, as the end of "These summaries …", or None if they can."""
        return None

    def scaled(self, factor: Float[Array, ""]) -> Self:
        """The statistic of the same rows, with every weight multiplied by `factor`."""
        raise NotImplementedError(f"{type(self).__name__} does not define scaled(factor).")

    def emptied(self) -> Self:
        """The statistic of no rows. Only the shapes of this one's arrays may be read."""
        return jax.tree.map(jnp.zeros_like, self)

    def sizes(self) -> tuple[int, ...]:
        """The lengths that grow with the rows. Hosts agree on the largest before they merge."""
        return ()

    def resized(self, sizes: tuple[int, ...]) -> Self:
        """The statistic with other `sizes`, and no rows in what is new."""
        return self

    def take_columns(self, columns: Int[Array, " d"]) -> Self:
        """The statistic with its columns rearranged; −1 is a column that was never seen."""
        return jax.tree.map(lambda part: take(part, columns, -1), self)


@register("jgen.Setting")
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

    def axes(self) -> Axes:
        return {"least": "d", "most": "d"}

    def allows(self, other: "Setting") -> Bool[Array, " d"]:
        return (self.least <= other.most) & (other.least <= self.most)

    def conflict(self, other: "Setting") -> str | None:
        allowed = jax.device_get(self).allows(jax.device_get(other)).all()
        return None if allowed else "were made with different thresholds"

    def scaled(self, factor: Float[Array, ""]) -> "Setting":
        return self

    def emptied(self) -> "Setting":
        return Setting.unknown(self.least)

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


def is_node(node: object) -> bool:
    return isinstance(node, Wide | Statistic)


def _map(on_total: Callable[..., Any], on_statistic: Callable[..., Any], *trees: PyTree) -> PyTree:
    def apply(node: PyTree, *others: PyTree) -> PyTree:
        return (on_statistic if isinstance(node, Statistic) else on_total)(node, *others)

    return jax.tree.map(apply, *trees, is_leaf=is_node)


def as_totals(tree: PyTree) -> PyTree:
    """Turn plain sums into running totals, which do not stall at 2²⁴."""
    return _map(widen, lambda node: node, tree)


def as_values(tree: PyTree) -> PyTree:
    return _map(lambda total: total.value, lambda node: node, tree)


def first_conflict(a: PyTree, b: PyTree) -> str | None:
    """Why two concrete trees of one form cannot merge, or None if they can."""
    pairs = zip(*(jax.tree.leaves(tree, is_leaf=is_node) for tree in (a, b)), strict=True)
    return next(filter(None, (mine.conflict(theirs) for mine, theirs in pairs if isinstance(mine, Statistic))), None)


def scale_tree(tree: PyTree, factor: Float[Array, ""]) -> PyTree:
    def of_total(total: Wide) -> Wide:
        return jax.tree.map(lambda word: word * factor, total)

    return _map(of_total, lambda node: node.scaled(factor), tree)


def empty_like(tree: PyTree) -> PyTree:
    """The totals of no rows, which change nothing in a merge. The leaves of `tree` may be mere shapes."""
    return _map(lambda total: jax.tree.map(jnp.zeros_like, total), lambda node: node.emptied(), tree)


def merge_trees(a: PyTree, b: PyTree) -> PyTree:
    return _map(Wide.plus, lambda node, other: node.merge(other), a, b)


def merge_tree_across(tree: PyTree, axis_name: Hashable) -> PyTree:
    return _map(lambda total: lax.psum(total, axis_name), lambda node: node.merge_across(axis_name), tree)


def take_classes(tree: PyTree, classes: Int[Array, " k"]) -> PyTree:
    return _map(lambda total: take(total, classes, 0), lambda node: node.take_classes(classes), tree)


def take_columns(tree: PyTree, columns: Int[Array, " d"]) -> PyTree:
    return _map(lambda total: take(total, columns, -1), lambda node: node.take_columns(columns), tree)


def take(tree: PyTree, index: Int[ArrayLike, " new"], axis: int) -> PyTree:
    """These places along an axis of each array, and 0 for −1. NumPy arrays stay so, and compile nothing."""

    def of_array(array: Array) -> ArrayLike:
        xp: Any = np if isinstance(array, np.ndarray) and not isinstance(index, jax.Array) else jnp
        seen = xp.greater_equal(index, 0) & xp.less(index, array.shape[axis])
        seen = seen.reshape([-1 if i == axis % array.ndim else 1 for i in range(array.ndim)])
        return xp.where(seen, xp.take(array, index, axis, mode="clip"), 0)

    return jax.tree.map(of_array, tree)


def join_classes(stack: PyTree) -> PyTree:
    return _map(lambda total: jax.tree.map(_joined, total), lambda node: node.join_classes(), stack)


def all_finite(tree: PyTree) -> Array:
    """Whether a tree of totals is free of NaN and overflow."""
    totals = jax.tree.leaves(tree, is_leaf=lambda node: isinstance(node, Wide))
    return jnp.stack([jnp.isfinite(leading(total).sum()) for total in totals]).all()

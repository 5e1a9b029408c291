"""What a family learned from a sample of the rows, kept in the summaries that it shaped."""

from collections.abc import Hashable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PyTree

from jgen._numerics.statistics import Statistic, is_node
from jgen._registry import register


@register("jgen.Learned")
class Learned(Statistic):
    """Finite `values`, such as the edges of bins. Only sums that were made with the same ones may merge.

    `known` is 1. It is 0 in a summary of zeros, which merges with any other, and NaN after a merge of unequal values.
    """

    values: PyTree
    known: Float[Array, ""]

    @staticmethod
    def of(values: PyTree, like: Float[Array, "..."]) -> "Learned":
        return Learned(lax.stop_gradient(values), jnp.ones((), like.dtype))

    def merge(self, other: "Learned") -> "Learned":
        values = jax.tree.map(lambda mine, theirs: jnp.where(self.known > 0, mine, theirs), self.values, other.values)
        clash = (other.known > 0) & _differ(values, other.values)
        return Learned(values, jnp.where(clash, jnp.nan, jnp.maximum(self.known, other.known)))

    def merge_across(self, axis_name: Hashable) -> "Learned":
        known, place = lax.stop_gradient(self.known), lax.axis_index(axis_name)
        chosen = place == lax.pmax(jnp.where(known > 0, place, 0), axis_name)
        values = jax.tree.map(
            lambda a: lax.psum(jnp.where(chosen, a, jnp.zeros_like(a)), axis_name).astype(a.dtype), self.values
        )
        clash = (known > 0) & _differ(values, self.values)
        return Learned(values, jnp.minimum(lax.psum(jnp.where(clash, jnp.nan, known), axis_name), 1))

    def take_classes(self, classes: Int[Array, " k"]) -> "Learned":
        return self

    def scaled(self, factor: Float[Array, ""]) -> "Learned":
        return self

    def join_classes(self) -> "Learned":
        return jax.tree.map(lambda stack: stack[0], self)

    def is_unlike(self, values: PyTree) -> Bool[Array, ""]:
        """Whether sums made with these values do not suit a family that holds the other `values`."""
        return (self.known > 0) & (_form(self.values) != _form(values) or _differ(self.values, values))

    def allows(self, other: "Learned") -> bool:
        """Whether the two may merge. Of traced values, only the shapes can be compared."""
        mine, theirs = jax.tree.leaves(self.values), jax.tree.leaves(other.values)
        if _form(self.values) != _form(other.values):
            return False
        if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves((self, other))):
            return True
        return not (np.asarray(self.known) and np.asarray(other.known)) or all(map(np.array_equal, mine, theirs))


def learned_in(statistics: PyTree) -> list[Learned]:
    return [node for node in jax.tree.leaves(statistics, is_leaf=is_node) if isinstance(node, Learned)]


def _form(values: PyTree) -> object:
    return jax.tree.structure(values), list(map(np.shape, jax.tree.leaves(values)))


def _differ(a: PyTree, b: PyTree) -> Array:
    return jax.tree.reduce(jnp.logical_or, jax.tree.map(lambda p, q: (p != q).any(), a, b), jnp.array(False))

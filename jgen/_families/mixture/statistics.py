"""A mixture's sums: those of the inner family, with a class for each component."""

from collections.abc import Hashable
from dataclasses import replace
from itertools import islice

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PyTree

from jgen._numerics import statistics as stats
from jgen._numerics.wide import Wide
from jgen._registry import register


@register("jgen.ComponentSums")
class ComponentSums(stats.Statistic):
    """The `counts` and `inner` totals of k m components, where m is `per_class`."""

    counts: Wide
    inner: PyTree
    per_class: int = eqx.field(static=True)

    @property
    def layout(self) -> tuple[object, ...]:
        return tuple(getattr(node, "layout", None) for node in self._nodes)

    @property
    def _totals(self) -> tuple[Wide, PyTree]:
        return self.counts, self.inner

    @property
    def _nodes(self) -> list[stats.Statistic]:
        return [node for node in jax.tree.leaves(self.inner, stats.is_node) if isinstance(node, stats.Statistic)]

    def _with(self, totals: tuple[Wide, PyTree]) -> "ComponentSums":
        return ComponentSums(*totals, self.per_class)

    def merge(self, other: "ComponentSums") -> "ComponentSums":
        return self._with(stats.merge_trees(self._totals, other._totals))

    def merge_across(self, axis_name: Hashable) -> "ComponentSums":
        return self._with(stats.merge_tree_across(self._totals, axis_name))

    def conflict(self, other: "ComponentSums") -> str | None:
        return stats.first_conflict(self.inner, other.inner)

    def scaled(self, factor: Float[Array, ""]) -> "ComponentSums":
        return self._with(stats.scale_tree(self._totals, factor))

    def emptied(self) -> "ComponentSums":
        return self._with(stats.empty_like(self._totals))

    def take_classes(self, classes: Int[Array, " k"]) -> "ComponentSums":
        places = classes[:, None] * self.per_class + jnp.arange(self.per_class, dtype=classes.dtype)[None]
        return self._with(stats.take_classes(self._totals, jnp.where(classes[:, None] < 0, -1, places).ravel()))

    def take_columns(self, columns: Int[Array, " d"]) -> "ComponentSums":
        return replace(self, inner=stats.take_columns(self.inner, columns))

    def sizes(self) -> tuple[int, ...]:
        return tuple(size for node in self._nodes for size in node.sizes())

    def resized(self, sizes: tuple[int, ...]) -> "ComponentSums":
        remaining = iter(sizes)

        def grown(node: PyTree) -> PyTree:
            is_statistic = isinstance(node, stats.Statistic)
            return node.resized(tuple(islice(remaining, len(node.sizes())))) if is_statistic else node

        return replace(self, inner=jax.tree.map(grown, self.inner, is_leaf=stats.is_node))

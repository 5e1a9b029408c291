"""Everything a fit needs to know about some rows."""

from collections.abc import Hashable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jgen._data.block import Block, open_block
from jgen._families.contract import Family, Input, Reader, by_part
from jgen._migration.statistics import upgraded
from jgen._numerics import statistics as stats
from jgen._numerics.checks import cast_floats, poison
from jgen._numerics.members import Members
from jgen._numerics.pickling import Picklable
from jgen._numerics.wide import Wide

Widths = tuple[tuple[tuple[str, ...], int | None], ...]
"""For each input, its keys in a `Product` and its number of columns; sequences have none."""


class Summary(stats.Statistic, Picklable):
    """The total weight and the sufficient statistics of each class. It holds no prior."""

    class_weights: Wide
    statistics: Any
    widths: Widths = eqx.field(static=True)
    kind: str = eqx.field(static=True)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state | {"statistics": upgraded(state["statistics"])})

    @property
    def counts(self) -> Float[Array, " k"]:
        return self.class_weights.value

    @property
    def num_classes(self) -> int:
        return self.class_weights.shape[-1]

    @property
    def dtype(self) -> jnp.dtype:
        return self.class_weights.dtype

    def merge(self, other: "Summary") -> "Summary":
        return self._with(stats.merge_trees(self._totals, other._totals))

    def merge_across(self, axis_name: Hashable) -> "Summary":
        return self._with(stats.merge_tree_across(self._totals, axis_name))

    def take_classes(self, classes: Int[Array, " k"]) -> "Summary":
        """The summary whose class i is this one's `classes[i]`; −1 makes a class with no rows."""
        return self._with(stats.take_classes(self._totals, jnp.asarray(classes)))

    def join_classes(self) -> "Summary":
        return self._with(stats.join_classes(self._totals))

    @property
    def _totals(self) -> tuple[Wide, Any]:
        return self.class_weights, self.statistics

    def _with(self, totals: tuple[Wide, Any]) -> "Summary":
        return Summary(*totals, self.widths, self.kind)


def kind_of(family: Family) -> str:
    """Families of one kind can use each other's summaries."""
    parts = getattr(family, "parts", {})
    inside = ", ".join(f"{name!r}: {kind_of(parts[name])}" for name in sorted(parts))
    return type(family).__name__ + (f"({inside})" if inside else "")


def widths_of(reader: Reader, x: Any) -> Widths:
    parts = by_part(reader, reader.inputs(), x)
    return tuple((keys, None if kind is Input.SEQUENCES else own.shape[1]) for keys, kind, own in parts)


def summarize_block(num_classes: int, family: Family, block: Block) -> Summary:
    family = cast_floats(family, jax.tree.leaves(block.x)[0].dtype)
    return summarize_members(family, *open_block(family, block, num_classes))


def summarize_block_quickly(num_classes: int, family: Family, block: Block) -> Summary:
    return summarize_block(num_classes, family.quick(), block)


def summarize_members(family: Family, x: Any, members: Members, bad: Bool[Array, ""]) -> Summary:
    """An invalid row makes the class weights NaN, and so everything that is estimated from them."""
    class_weights, statistics = stats.as_totals((poison(members.count(), bad), family.summarize(x, members)))
    return Summary(class_weights, statistics, widths_of(family, x), kind_of(family))

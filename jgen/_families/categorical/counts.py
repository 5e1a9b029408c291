"""A table of how often each class showed each level, which grows as levels appear."""

from collections.abc import Hashable, Sequence

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import rel_entr
from jaxtyping import Array, Float, Int

from jgen._families.categorical.layout import Layout, Levels, as_array, as_tuple, room_for, starts, with_size
from jgen._families.contract import changed
from jgen._numerics.growing import Growing, Rounded
from jgen._numerics.padding import is_movable
from jgen._numerics.special import divide
from jgen._numerics.statistics import Statistic, join_classes, scale_tree, take, take_classes
from jgen._numerics.wide import Wide
from jgen._programs import program
from jgen._registry import register


@register("jgen.LevelCounts")
class LevelCounts(Statistic, Growing):
    """Counts of every level of every column, side by side."""

    counts: Wide
    levels: Levels = eqx.field(static=True)

    @property
    def table_layout(self) -> Layout:
        return Layout.of(self.levels)

    def merge(self, other: "LevelCounts") -> "LevelCounts":
        levels = tuple(map(max, self.levels, other.levels))
        return LevelCounts(self.resized(levels).counts.plus(other.resized(levels).counts), levels)

    def merge_across(self, axis_name: Hashable) -> "LevelCounts":
        return changed(self, counts=lax.psum(self.counts, axis_name))

    def take_classes(self, classes: Int[Array, " k"]) -> "LevelCounts":
        return changed(self, counts=take_classes(self.counts, classes))

    def scaled(self, factor: Float[Array, ""]) -> "LevelCounts":
        return changed(self, counts=scale_tree(self.counts, factor))

    def sizes(self) -> Levels:
        return self.levels

    def resized(self, sizes: Levels) -> "LevelCounts":
        if sizes == self.levels:
            return self
        columns = np.repeat(np.arange(len(sizes)), sizes)
        codes = np.arange(len(columns)) - np.array(starts(sizes))[columns]
        return self._taken(columns, np.where(codes < np.array(self.levels)[columns], codes, -1), sizes)

    def take_levels(self, columns: Int[Array, " d"], codes: Sequence[Int[Array, " _"]]) -> "LevelCounts":
        """These `columns`, with these `codes` of each. The code −1 is a level that was never seen."""
        sizes = tuple(map(len, codes))
        return self._taken(
            columns[np.repeat(range(len(sizes)), sizes)], codes[0].__array_namespace__().concatenate(codes), sizes
        )

    def _taken(self, columns: Array | np.ndarray, codes: Array | np.ndarray, sizes: Levels) -> "LevelCounts":
        xp = codes.__array_namespace__()
        cells = xp.where(codes < 0, -1, xp.asarray(starts(self.levels), dtype=codes.dtype)[columns] + codes)
        return LevelCounts(take(self.counts, cells, 1), sizes)

    def can_round(self) -> bool:
        return self.counts.high.ndim == 2 and is_movable(self.counts.high)

    def rounded(self) -> "RoundedCounts":
        return RoundedCounts(with_size(self.counts, room_for(self.levels), 1), (), as_array(self.levels))


class RoundedCounts(LevelCounts, Rounded):
    """It merges only with counts of the same `true_levels`, or with zeros."""

    true_levels: Int[Array, " d"]

    @property
    def table_layout(self) -> Layout:
        return Layout(self.true_levels, self.counts.shape[1])

    def merge(self, other: "RoundedCounts") -> "RoundedCounts":  # type: ignore[override]
        return RoundedCounts(self.counts.plus(other.counts), (), jnp.maximum(self.true_levels, other.true_levels))

    def join_classes(self) -> "RoundedCounts":
        return RoundedCounts(join_classes(self.counts), (), self.true_levels[0])

    def exact(self) -> LevelCounts:
        levels = as_tuple(self.true_levels)
        return LevelCounts(with_size(self.counts, sum(levels), 1), levels)


@program
def association(counts: Float[Array, "k c"]) -> tuple[Float[Array, ""], Float[Array, "k c"]]:
    """Cramér's V of a table of counts, and each cell's signed share of the information between class and outcome."""
    joint = divide(counts, counts.sum())
    rows, columns = joint.sum(1, keepdims=True), joint.sum(0, keepdims=True)
    independent = rows * columns
    freedom = jnp.minimum((rows > 0).sum(), (columns > 0).sum()).astype(counts.dtype) - 1
    return jnp.sqrt(divide(divide((joint - independent) ** 2, independent).sum(), freedom)), rel_entr(
        joint, independent
    )

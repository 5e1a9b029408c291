"""Everything a fit needs to know about some rows."""

from collections.abc import Hashable

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PyTree
from numpy.typing import ArrayLike

from jgen._data.block import Block, open_block
from jgen._families.contract import Family, Input, Reader, Widths, by_part
from jgen._numerics import statistics as stats
from jgen._numerics.checks import cast_floats, non_negative, poison, transforming
from jgen._numerics.members import Members
from jgen._numerics.platform.float64 import precision_of
from jgen._numerics.wide import Wide, unfoldable
from jgen._programs import program
from jgen._registry import register


@register("jgen.Summary")
class Summary(stats.Statistic):
    """The total weight and the sufficient statistics of each class. It holds no prior. `summarize` makes it.

    Arguments:

    - `class_weights`: each class's total weight, which `counts` gives as a plain array.
    - `statistics`: the family's sums.
    - `widths`, `kind`: the columns and the kind of family that it is for.

    >>> import jgen
    >>> summary = jgen.summarize(jgen.Gaussian("tied"), [[0], [1], [2], [4], [5], [6]], [0, 0, 1, 1, 1, 1])
    >>> summary.counts.tolist(), summary.num_classes
    ([2.0, 4.0], 2)
    """

    class_weights: Wide
    statistics: PyTree
    widths: Widths = eqx.field(static=True)
    kind: str = eqx.field(static=True)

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

    def scaled(self, factor: "ArrayLike") -> "Summary":
        """The summary of the same rows with every weight multiplied by `factor`. Means stay where they are.

        Arguments:

        - `factor`: a number that is not negative. Below 1, it forgets.

        >>> import jgen
        >>> jgen.summarize(jgen.Gaussian("tied"), [[0], [1], [4], [5]], [0, 0, 1, 1]).scaled(0.25).counts.tolist()
        [0.5, 0.5]
        """
        if (checked := non_negative(factor, "factor")).ndim:
            raise ValueError(f"factor must be a single number, but its shape is {checked.shape}.")
        with precision_of(self.dtype):
            return _scaled(unfoldable(self) if transforming() else self, checked)

    def emptied(self) -> "Summary":
        """The summary of no rows, with this one's shapes. Merging it changes nothing."""
        with precision_of(self.dtype):
            return self._with(stats.empty_like(self._totals))

    def take_classes(self, classes: Int[Array, " k"]) -> "Summary":
        """The summary whose class i is this one's `classes[i]`; −1 makes a class with no rows."""
        return self._with(stats.take_classes(self._totals, jnp.asarray(classes)))

    def join_classes(self) -> "Summary":
        return self._with(stats.join_classes(self._totals))

    @property
    def _totals(self) -> tuple[Wide, PyTree]:
        return self.class_weights, self.statistics

    def _with(self, totals: tuple[Wide, PyTree]) -> "Summary":
        return Summary(*totals, self.widths, self.kind)


@program
def _scaled(summary: Summary, factor: Float[Array, ""]) -> Summary:
    return summary._with(stats.scale_tree(summary._totals, factor.astype(summary.dtype)))


def widths_of(reader: Reader, x: PyTree) -> Widths:
    parts = by_part(reader, reader.inputs(), x)
    return tuple((keys, None if kind is Input.SEQUENCES else part.shape[1]) for keys, kind, part in parts)


def summarize_block(num_classes: int, family: Family, block: Block) -> Summary:
    family = cast_floats(family, jax.tree.leaves(block.x)[0].dtype)
    return summarize_members(family, *open_block(family, block, num_classes))


def summarize_block_quickly(num_classes: int, family: Family, block: Block) -> Summary:
    return summarize_block(num_classes, family.quick(), block)


def summarize_members(family: Family, x: PyTree, members: Members, bad: Bool[Array, ""]) -> Summary:
    """An invalid row makes the class weights NaN, and so everything that is estimated from them."""
    class_weights, statistics = stats.as_totals((poison(members.count(), bad), family.summarize(x, members)))
    return Summary(class_weights, statistics, widths_of(family, x), family.kind())

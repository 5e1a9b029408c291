"""Centred first and second moments of each class, merged by Chan's formula."""

from collections.abc import Hashable
from functools import partial
from typing import Literal

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jgen._numerics.entries import may_hold_non_finite
from jgen._numerics.linalg import diagonal
from jgen._numerics.members import Members
from jgen._numerics.padding import Axes
from jgen._numerics.platform.float64 import in_float64
from jgen._numerics.platform.products import matmul
from jgen._numerics.rare import rarely
from jgen._numerics.special import divide
from jgen._numerics.statistics import Statistic, scale_tree, take, take_classes
from jgen._numerics.wide import Real, Wide, choose, difference, leading, sum_across, take_rows, widen
from jgen._registry import register

Layout = Literal["diag", "tied", "full"]


@register("jgen.Moments")
class Moments(Statistic):
    """Counts, means and sums of squared deviations.

    | layout | `count` | `scatter` |
    |---|---|---|
    | `"diag"` | [k, d], as cells may be missing | [k, d] |
    | `"tied"` | [k, 1] | [d, d], pooled over the classes |
    | `"full"` | [k, 1] | [k, d, d] |
    """

    count: Wide
    mean: Wide
    scatter: Wide
    layout: Layout = eqx.field(static=True)

    @staticmethod
    def of(x: Real, members: Members, layout: Layout) -> "Moments":
        """The moments of a block.

        Each class is measured from one of its own rows. So a distant mean costs no digits, and a
        constant column has a scatter of exactly zero.
        """
        count, anchors = members.count()[:, None], take_rows(x, members.heaviest_rows())
        if layout == "diag":
            complete = jnp.broadcast_to(count, anchors.shape), anchors
            count, anchors = rarely(may_hold_non_finite(x), lambda: _observed(x, members), lambda: complete)
        anchors = lax.stop_gradient(anchors)
        mean = widen(anchors).plus(divide(members.sum_about(x, anchors, _skip_missing), count))
        if layout == "diag":
            scatter = members.sum_about(x, mean, lambda deviation: _skip_missing(deviation) ** 2)
        else:
            scatter = members.scatter_about(x, mean, pooled=layout == "tied")
        # A class without rows would keep its anchor, which is some other class's row.
        mean = jax.tree.map(lambda word: jnp.where(count > 0, word, 0), mean)
        return Moments(widen(count), mean, widen(scatter), layout)

    def axes(self) -> Axes:
        scatter = {"diag": "k d", "tied": "d d", "full": "k d d"}[self.layout]
        return {"count": "k d" if self.layout == "diag" else "k", "mean": "k d", "scatter": scatter}

    def merge(self, other: "Moments") -> "Moments":
        # The gap between two means can dwarf the scatter along other directions, whose digits must survive.
        return self._merge(other) if self.layout == "diag" else in_float64(Moments._merge, self, other)

    def _merge(self, other: "Moments") -> "Moments":
        count = self.count.plus(other.count)
        held, added = self.count.value, other.count.value
        gap = difference(other.mean, self.mean)
        # Stepping from the heavier side leaves a mean untouched when the other side is empty.
        heavier = held >= added
        step = gap * divide(jnp.where(heavier, added, -held), count.value)
        mean = choose(heavier, self.mean, other.mean).plus(step)
        between = self._outer(gap, held * divide(added, count.value))
        return Moments(count, mean, self.scatter.plus(other.scatter).plus(between), self.layout)

    def merge_across(self, axis_name: Hashable) -> "Moments":
        held, count = self.count.value, lax.psum(self.count, axis_name)

        def among_occupied(part: Array) -> Array:
            largest = lax.pmax(lax.stop_gradient(jnp.where(held > 0, part, -jnp.inf)), axis_name)
            return jnp.where(count.value > 0, largest, 0)

        anchors = jax.tree.map(among_occupied, self.mean)
        mean = anchors.plus(lax.psum(difference(self.mean, anchors) * divide(held, count.value), axis_name))
        scatter = self._about(mean) if self.layout == "diag" else in_float64(Moments._about, self, mean)
        return Moments(count, mean, sum_across(scatter, axis_name), self.layout)

    def _about(self, centres: Wide) -> Wide:
        """The scatter about `centres` in place of the means."""
        return self.scatter.plus(self._outer(difference(self.mean, centres), self.count.value))

    def scaled(self, factor: Float[Array, ""]) -> "Moments":
        # Rounding the leading word of a matrix would bury the digits that nearly dependent columns keep in the other.
        scatter = (scale_tree if self.layout == "diag" else partial(in_float64, scale_tree))(self.scatter, factor)
        return Moments(scale_tree(self.count, factor), self.mean, scatter, self.layout)

    def times(self, factors: Float[Array, " d"]) -> "Moments":
        """The moments of the columns multiplied by `factors`, which is exact for powers of two."""

        def of_scatter(part: Array) -> Array:
            by_column = lax.broadcast_to_rank(factors, part.ndim)
            return part * by_column * (by_column if self.layout == "diag" else by_column.mT)

        mean = jax.tree.map(lambda part: part * factors[None], self.mean)
        return Moments(self.count, mean, jax.tree.map(of_scatter, self.scatter), self.layout)

    @property
    def squares(self) -> Float[Array, "#k d"]:
        """The diagonal of each scatter matrix."""
        return self.scatter.high if self.layout == "diag" else jnp.atleast_2d(diagonal(self.scatter.high))

    def take_classes(self, classes: Int[Array, " k"]) -> "Moments":
        count, mean = take_classes((self.count, self.mean), classes)
        scatter = self.scatter if self.layout == "tied" else take_classes(self.scatter, classes)
        return Moments(count, mean, scatter, self.layout)

    def take_columns(self, columns: Int[Array, " d"]) -> "Moments":
        mean, scatter = take((self.mean, self.scatter), columns, -1)
        if self.layout == "diag":
            return Moments(take(self.count, columns, -1), mean, scatter, self.layout)
        return Moments(self.count, mean, take(scatter, columns, -2), self.layout)

    def reduced_to(self, layout: Layout) -> "Moments":
        """The same moments in a layout that holds less."""
        if layout == self.layout:
            return self
        if self.layout != "full":
            raise ValueError(
                f"This summary holds {self.layout!r} moments, which do not determine {layout!r} ones. "
                'Summarize with Gaussian("full") to compare covariance types.'
            )
        if layout == "tied":
            return Moments(self.count, self.mean, in_float64(_pooled, self.scatter), layout)
        count = jax.tree.map(lambda part: jnp.broadcast_to(part, self.mean.shape), self.count)
        return Moments(count, self.mean, jax.tree.map(diagonal, self.scatter), layout)

    def _outer(self, gap: Float[Array, "k d"], weight: Float[Array, "k c"]) -> Float[Array, "..."]:
        if self.layout == "diag":
            return weight * gap * gap
        if self.layout == "tied":
            return matmul((weight * gap).T, gap)
        return (weight * gap)[:, :, None] * gap[:, None, :]


def _pooled(scatters: Wide) -> Wide:
    return widen(scatters.value.sum(0))


def _skip_missing(deviation: Float[Array, "n d"]) -> Float[Array, "n d"]:
    return jnp.where(jnp.isnan(deviation), 0, deviation)


def _observed(x: Real, members: Members) -> tuple[Float[Array, "k d"], Real]:
    """Counts and anchors for a block with missing cells."""
    missing = jnp.isnan(leading(x))

    def largest(part: Array) -> Array:
        found = members.largest(jnp.where(missing, -jnp.inf, lax.stop_gradient(part)))
        return jnp.where(jnp.isneginf(found), 0, found)

    return members.sum((~missing).astype(x.dtype)), jax.tree.map(largest, x)

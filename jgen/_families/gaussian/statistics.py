"""A Gaussian's summary: the moments of its columns, in units that keep their squares within range."""

from collections.abc import Hashable
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jgen._numerics.columns import describe
from jgen._numerics.members import Members
from jgen._numerics.moments import Layout, Moments
from jgen._numerics.padding import Axes
from jgen._numerics.platform.float64 import precision_of
from jgen._numerics.scaling import safe_exponents, scaled
from jgen._numerics.special import divide
from jgen._numerics.statistics import Statistic, take
from jgen._numerics.wide import Real, Wide, leading, take_rows
from jgen._programs import program
from jgen._registry import register
from jgen.conjugate._niw_formulas import pseudo_observations

# A deviation that grows this much in one merge has buried what the earlier rows showed.
_BURYING_GROWTH = 3e5


class ColumnFigures(NamedTuple):
    """Over all classes. `correlation_ratio` is the root of the share of the variance that lies between them."""

    observed: Float[Array, " d"]
    mean: Float[Array, " d"]
    deviation: Float[Array, " d"]
    correlation_ratio: Float[Array, " d"]
    class_offsets: Float[Array, "k d"]


@register("jgen.ScaledMoments")
class ScaledMoments(Statistic):
    """The `moments` of the columns times `scale`: powers of two, and 1 for a column of ordinary size.

    `rounding` is the relative error of a cell as it was given. A column is `unresolved`, above 0, where the
    rows showed a difference from the other columns that is too fine for the moments to hold.
    """

    moments: Moments
    scale: Float[Array, " d"]
    rounding: Float[Array, ""]
    unresolved: Float[Array, " d"]

    @staticmethod
    def quickly(x: Real, members: Members, layout: Layout) -> "ScaledMoments":
        """The moments in the rows' own units and precision. They hold unless `out_of_range` or nearly singular."""
        moments, cells = Moments.of(x, members, layout), take_rows(leading(x), members.heaviest_rows())
        # Cells too small to square may average to zero too. A tiny mean then stands in, so that they show.
        tiny = float(jnp.finfo(x.dtype).tiny) ** 0.48
        vanished = (abs(cells) < tiny) & (scaled(cells, jnp.full_like(cells[0], 1 / tiny)) != 0)
        mean = moments.mean.plus(
            tiny * (vanished & (moments.mean.high == 0) & (moments.count.high > 0)).astype(x.dtype)
        )
        ones = jnp.ones_like(cells[0])
        return ScaledMoments(replace(moments, mean=mean), ones, rounding_of(x), jnp.zeros_like(ones))

    @staticmethod
    def unscaled(moments: Moments) -> "ScaledMoments":
        """Moments of which nothing else is known. In float32, their scatter may have been summed in one word."""
        ones = jnp.ones_like(moments.mean.high[0])
        rounding = 1 if ones.dtype == jnp.float32 else jnp.finfo(ones.dtype).eps
        return ScaledMoments(moments, ones, jnp.full((), rounding, ones.dtype), jnp.zeros_like(ones))

    @property
    def layout(self) -> Layout:
        return self.moments.layout

    @property
    def mean(self) -> Wide:
        """In the columns' own units, as is `scatter`."""
        with precision_of(self.scale.dtype):
            return self.moments.times(1 / self.scale).mean

    @property
    def scatter(self) -> Wide:
        with precision_of(self.scale.dtype):
            return self.moments.times(1 / self.scale).scatter

    @property
    def class_sizes(self) -> Float[Array, "k d"]:
        """Roughly how large the scaled cells are. It is 0 only where all are 0."""
        moments = lax.stop_gradient(self.moments)
        count = moments.count.high.sum(0, keepdims=True) if moments.layout == "tied" else moments.count.high
        sizes = abs(moments.mean.high) + jnp.sqrt(divide(moments.squares, count))
        return jnp.where(moments.count.high > 0, sizes, 0)

    def axes(self) -> Axes:
        return {"moments": "", "scale": "d=1", "unresolved": "d"}

    def out_of_range(self) -> Bool[Array, ""]:
        """Whether some column should have been scaled."""
        sizes, (least, most) = self.class_sizes.max(0), safe_exponents(self.scale.dtype)
        overflows = ~jnp.isfinite(self.class_sizes).all()
        vanishes = ((self.class_sizes != 0) & (self.class_sizes < 2.0 ** (2 * least))).any() & (self.scale == 1).all()
        return (
            overflows | vanishes | ((sizes != 0) & ((sizes < 2.0 ** (least - 6)) | (sizes > 2.0 ** (most + 2)))).any()
        )

    def crushed(self) -> Bool[Array, "k d"]:
        """Where a class's cells have been scaled down, for the sake of far larger ones, until their squares vanish."""
        sizes, limits = self.class_sizes, jnp.finfo(self.scale.dtype)
        return (self.scale[None] < 1) & (sizes > 0) & (sizes < (limits.tiny / limits.eps) ** 0.5)

    def truncated(self) -> Bool[Array, " d"]:
        """The columns that were given in float64, but are too small for float32 to have kept five digits."""
        sizes, limits = self.class_sizes.max(0), jnp.finfo(self.scale.dtype)
        return (self.rounding < limits.eps) & (sizes > 0) & (100 * sizes < self.scale * limits.tiny)

    def common_scale(self) -> Float[Array, " d"]:
        """One scale for all the columns, which suits the largest."""
        return jnp.broadcast_to(_settled(self._widest_scale().min()), self.scale.shape)

    def with_scale(self, scale: Float[Array, " d"]) -> "ScaledMoments":
        # A column of zeros is the same in any units, and the ratio might overflow.
        factors = jnp.where(self._is_zero(), 1, lax.stop_gradient(scale / self.scale))
        return replace(self, moments=self.moments.times(factors), scale=scale)

    def reduced_to(self, layout: Layout) -> "ScaledMoments":
        return replace(self, moments=self.moments.reduced_to(layout))

    def merge(self, other: "ScaledMoments") -> "ScaledMoments":
        scale = _settled(jnp.minimum(self._widest_scale(), other._widest_scale()))
        moments = self.with_scale(scale).moments.merge(other.with_scale(scale).moments)
        unresolved = jnp.maximum(self.unresolved, other.unresolved)
        unresolved = jnp.where(self._buried(moments, scale) | other._buried(moments, scale), 1, unresolved)
        return ScaledMoments(moments, scale, jnp.maximum(self.rounding, other.rounding), unresolved)

    def merge_across(self, axis_name: Hashable) -> "ScaledMoments":
        scale = _settled(lax.pmin(self._widest_scale(), axis_name))
        moments = self.with_scale(scale).moments.merge_across(axis_name)
        unresolved = jnp.where(self._buried(moments, scale), 1, self.unresolved)
        return ScaledMoments(moments, scale, *lax.pmax(lax.stop_gradient((self.rounding, unresolved)), axis_name))

    def scaled(self, factor: Float[Array, ""]) -> "ScaledMoments":
        return replace(self, moments=self.moments.scaled(factor))

    def with_rows(self, rows: Float[Array, "k d"], weight: Float[Array, ""]) -> "ScaledMoments":
        """With one more row, of this `weight`, in each class."""
        if rows.shape != self.moments.mean.shape:
            k, d = self.moments.mean.shape
            raise ValueError(f"prior_means has shape {rows.shape}, but the data have {k} classes and {d} columns.")
        moments = pseudo_observations(scaled(rows, self.scale), weight, 0 * weight, self.moments)
        return self.merge(replace(jax.tree.map(jnp.zeros_like, self), moments=moments, scale=self.scale))

    def take_classes(self, classes: Int[Array, " k"]) -> "ScaledMoments":
        return replace(self, moments=self.moments.take_classes(classes))

    def take_columns(self, columns: Int[Array, " d"]) -> "ScaledMoments":
        scale, unresolved = take((self.scale, self.unresolved), columns, 0)
        moments = self.moments.take_columns(columns)
        return ScaledMoments(moments, scale + (scale == 0).astype(scale.dtype), self.rounding, unresolved)

    @program
    def by_column(self) -> ColumnFigures:
        """What a report says of each column, in its own units."""
        columns, count = describe(self.moments), jnp.broadcast_to(self.moments.count.value, self.moments.mean.shape)
        between = divide((count * columns.offsets**2).sum(0), count.sum(0))
        deviation = jnp.where(columns.varies, jnp.sqrt(columns.variance) / self.scale, 0)
        ratio, offsets = jnp.sqrt(between / columns.variance), columns.offsets / self.scale[None]
        return ColumnFigures(count.sum(0), columns.centre.value / self.scale, deviation, ratio, offsets)

    def join_classes(self) -> "ScaledMoments":
        stack = self if (self.scale == self.scale[:1]).all() else _in_one_scale(self)
        return ScaledMoments(
            stack.moments.join_classes(), stack.scale[0], stack.rounding.max(), stack.unresolved.max(0)
        )

    def _buried(self, whole: Moments, scale: Float[Array, " d"]) -> Bool[Array, " d"]:
        """Where the spread of these rows is lost in that of the `whole`, which has another `scale`."""
        before, after = (
            jnp.sqrt(divide(part.squares.sum(0), part.count.high.sum(0))) for part in (self.moments, whole)
        )
        return (before > 0) & (after > before * (scale / self.scale) * _BURYING_GROWTH)

    def _is_zero(self) -> Bool[Array, " d"]:
        return (self.class_sizes == 0).all(0)

    def _widest_scale(self) -> Float[Array, " d"]:
        """The largest scale that a merger with these rows may have."""
        return jnp.where(self._is_zero(), jnp.inf, lax.stop_gradient(self.scale))


def rounding_of(x: Real) -> Float[Array, ""]:
    epsilon = float(jnp.finfo(x.dtype).eps)
    return jnp.full_like(leading(x), epsilon**2 if isinstance(x, Wide) else epsilon, shape=())


@program
def _in_one_scale(stack: ScaledMoments) -> ScaledMoments:
    scale = _settled(jax.vmap(ScaledMoments._widest_scale)(stack).min(0))
    return jax.vmap(lambda part: part.with_scale(scale))(stack)


def _settled(scale: Float[Array, " d"]) -> Float[Array, " d"]:
    return jnp.where(scale < jnp.inf, scale, 1)

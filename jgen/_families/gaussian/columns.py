"""What the moments say about each column over all classes: its centre, its units, whether it matters."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from jgen._core.control import most_in_batch
from jgen._core.linalg import diagonal, independent_columns, whiten_firmly
from jgen._core.moments import Moments
from jgen._core.products import matmul
from jgen._core.special import divide
from jgen._core.wide import Wide, choose, difference, widen


class Columns(NamedTuple):
    """`unit` is the pooled within-class variance, or the total variance where that is zero."""

    centre: Wide
    offsets: Float[Array, "k d"]
    unit: Float[Array, " d"]
    variance: Float[Array, " d"]
    varies: Bool[Array, " d"]
    underflows: Bool[Array, " d"]


def pooled_scatter(moments: Moments) -> Float[Array, "... d"]:
    scatter = moments.scatter.high
    if moments.layout == "tied":
        return scatter
    # Several times faster on a CPU than a sum over the first axis.
    return matmul(jnp.ones(len(scatter), scatter.dtype), scatter.reshape(len(scatter), -1)).reshape(scatter.shape[1:])


def describe(moments: Moments) -> Columns:
    count = jnp.broadcast_to(moments.count.value, moments.mean.shape)
    total = count.sum(0)
    anchor = moments.mean[count.argmax(0), jnp.arange(count.shape[1])]
    gaps = jnp.where(count > 0, difference(moments.mean, anchor[None]), 0)
    shares = divide(count, total[None])
    shift = (shares * gaps).sum(0)
    offsets = jnp.where(count > 0, gaps - shift[None], 0)
    scatter = pooled_scatter(moments)
    within = divide(scatter if moments.layout == "diag" else diagonal(scatter), total)
    variance = within + (shares * offsets**2).sum(0)
    varies = (within > 0) | (gaps != 0).any(0)
    limits = jnp.finfo(variance.dtype)
    underflows = varies & (variance < limits.tiny / limits.eps)
    variance = jnp.where(varies & ~underflows, variance, 1)
    return Columns(anchor.plus(shift), offsets, jnp.where(within > 0, within, variance), variance, varies, underflows)


def as_one_class(moments: Moments) -> Moments:
    """The moments of all the rows together."""
    columns, count = describe(moments), moments.count.value
    if moments.layout == "diag":
        between = (count * columns.offsets**2).sum(0)
    else:
        between = matmul((count * columns.offsets).T, columns.offsets)
    scatter = (pooled_scatter(moments) + between)[... if moments.layout == "tied" else None]
    return Moments(widen(count.sum(0, keepdims=True)), columns.centre[None], widen(scatter), moments.layout)


def informative(moments: Moments, columns: Columns) -> Bool[Array, " d"]:
    """The columns that are neither constant nor, over all rows, a combination of earlier ones."""
    return independent_columns(_standard_spread(moments, columns), columns.varies)


class Dependence(NamedTuple):
    """How the dropped columns that vary follow from the kept ones: `matrix` completes a gap from `centre`."""

    centre: Wide
    matrix: Float[Array, "d d"]
    dependent: Bool[Array, " d"]

    @staticmethod
    def of(moments: Moments, kept: Bool[Array, " d"]) -> "Dependence":
        moments = lax.stop_gradient(moments)
        columns = describe(moments)
        spread, scale = _standard_spread(moments, columns), jnp.sqrt(columns.unit)[None]
        inverse, dependent = whiten_firmly(spread, kept).matrix, columns.varies & ~kept
        slopes = matmul(inverse.T, matmul(inverse, spread)) * scale / scale.T
        matrix = jnp.where(dependent[None], slopes, jnp.diag(kept.astype(slopes.dtype)))
        return Dependence(columns.centre, matrix, dependent)

    def restored(self, x: Wide, cells: Callable[[], Bool[Array, "#n d"]]) -> Wide:
        """`x`, with those of `cells()` that are dependent worked out from the rest of their row."""

        def worked_out() -> Wide:
            implied = self.centre[None].plus(matmul(difference(x, self.centre[None]), self.matrix))
            return choose(cells() & self.dependent[None], implied, x)

        return lax.cond(most_in_batch(self.dependent.any()), worked_out, lambda: x)


def _standard_spread(moments: Moments, columns: Columns) -> Float[Array, "d d"]:
    scale = jnp.sqrt(columns.unit)[None]
    within = divide(pooled_scatter(moments), moments.count.value.sum()) / scale / scale.T
    # Any positive mix of the within and between parts has the null space of the total covariance.
    # Short offsets keep well separated classes from making every column look alike.
    offsets = columns.offsets / scale
    offsets /= jnp.maximum(1, abs(offsets).max(1, keepdims=True))
    return within + matmul(offsets.T, offsets) / len(offsets)

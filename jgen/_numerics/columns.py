"""What the moments say about each column over all classes: its centre, its units, whether it varies."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jgen._numerics.linalg import diagonal
from jgen._numerics.moments import Moments
from jgen._numerics.platform.products import matmul
from jgen._numerics.special import divide
from jgen._numerics.wide import Wide, difference, widen


class ColumnSummary(NamedTuple):
    """`unit` is the pooled within-class variance, or the total variance where that is zero."""

    centre: Wide
    offsets: Float[Array, "k d"]
    unit: Float[Array, " d"]
    variance: Float[Array, " d"]
    varies: Bool[Array, " d"]


def pooled_scatter(moments: Moments) -> Float[Array, "... d"]:
    scatter = moments.scatter.high
    if moments.layout == "tied":
        return scatter
    # Several times faster on a CPU than a sum over the first axis.
    return matmul(jnp.ones(len(scatter), scatter.dtype), scatter.reshape(len(scatter), -1)).reshape(scatter.shape[1:])


def describe(moments: Moments) -> ColumnSummary:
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
    variance = jnp.where(varies, jnp.maximum(variance, limits.tiny / limits.eps), 1)
    return ColumnSummary(anchor.plus(shift), offsets, jnp.where(within > 0, within, variance), variance, varies)


def as_one_class(moments: Moments) -> Moments:
    """The moments of all the rows together."""
    columns, count = describe(moments), moments.count.value
    if moments.layout == "diag":
        between = (count * columns.offsets**2).sum(0)
    else:
        between = matmul((count * columns.offsets).T, columns.offsets)
    scatter = (pooled_scatter(moments) + between)[... if moments.layout == "tied" else None]
    return Moments(widen(count.sum(0, keepdims=True)), columns.centre[None], widen(scatter), moments.layout)

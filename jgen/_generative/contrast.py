"""How strongly single columns, levels and words differ between the classes, from their summaries."""

import jax
import jax.numpy as jnp
from jax.scipy.special import rel_entr
from jaxtyping import Array, Float

from jgen._families.gaussian.columns import describe
from jgen._families.gaussian.statistics import ScaledMoments
from jgen._numerics.special import divide


@jax.jit
def column_moments(statistics: ScaledMoments) -> tuple[Float[Array, " d"], Float[Array, " d"], Float[Array, " d"]]:
    """Over all classes: each column's number of observed cells, its mean and its standard deviation."""
    moments, scale = statistics.moments, statistics.scale
    columns = describe(moments)
    observed = jnp.broadcast_to(moments.count.value, moments.mean.shape).sum(0)
    return observed, columns.centre.value / scale, jnp.where(columns.varies, jnp.sqrt(columns.variance) / scale, 0)


@jax.jit
def correlation_ratio(statistics: ScaledMoments) -> tuple[Float[Array, " d"], Float[Array, "k d"]]:
    """η, the root of the share of each column's variance that lies between classes, and the classes' offsets."""
    moments = statistics.moments
    columns, count = describe(moments), jnp.broadcast_to(moments.count.value, moments.mean.shape)
    between = divide((count * columns.offsets**2).sum(0), count.sum(0))
    return jnp.sqrt(between / columns.variance), columns.offsets / statistics.scale[None]


@jax.jit
def association(counts: Float[Array, "k c"]) -> tuple[Float[Array, ""], Float[Array, "k c"]]:
    """Cramér's V of a table of counts, and each cell's signed share of the information between class and outcome."""
    joint = divide(counts, counts.sum())
    rows, columns = joint.sum(1, keepdims=True), joint.sum(0, keepdims=True)
    independent = rows * columns
    freedom = jnp.minimum((rows > 0).sum(), (columns > 0).sum()).astype(counts.dtype) - 1
    return jnp.sqrt(divide(divide((joint - independent) ** 2, independent).sum(), freedom)), rel_entr(
        joint, independent
    )

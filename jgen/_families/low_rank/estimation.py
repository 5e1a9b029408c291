"""Each class's own directions: probabilistic PCA of its scatter, in the units of the pooled covariance P.

In those units, let class k have nₖ degrees of freedom and a scatter with top eigenvalues λⱼ along uⱼ. Let τ be the
variance that is left in each other direction, over all classes. A prior of m rows at P then gives

    Σₖ = a (I + Σⱼ vⱼ uⱼ uⱼᵀ)        1 + vⱼ = (m + λⱼ) / (m + nₖ τ)        a = (m + n̄ τ) / (m + n̄)

with vⱼ at least 0, and n̄ the mean of the nₖ. m is the number of columns, or 0 for maximum likelihood.
"""

from typing import TYPE_CHECKING

import jax.numpy as jnp
from jaxtyping import Array, Float

from jgen._families.contract import Method
from jgen._families.gaussian.estimate import USE_THE_PRIOR
from jgen._families.gaussian.prior import free_rows
from jgen._families.gaussian.statistics import ScaledMoments
from jgen._families.gaussian.tied import TiedDensity
from jgen._families.low_rank.density import LowRankDensity, principal_axes
from jgen._numerics.checks import Faults
from jgen._numerics.linalg import rank_tolerance
from jgen._numerics.platform.products import matmul
from jgen._numerics.special import divide

if TYPE_CHECKING:
    from jgen._families.low_rank.family import LowRankGaussian

_NOTHING_LEFT = f"Outside each class's own directions {{x}} has no spread: lower the rank. {USE_THE_PRIOR}"


def with_own_directions(
    family: "LowRankGaussian",
    pooled: TiedDensity,
    statistics: ScaledMoments,
    factors: Float[Array, "k p d"],
    *,
    method: Method,
) -> tuple[LowRankDensity, Faults]:
    moments, whitening = statistics.with_scale(pooled.scale).moments, pooled.whitening
    count, (k, d) = moments.count.value, moments.mean.shape
    dimension = pooled.kept.sum(dtype=count.dtype)
    free = jnp.maximum(count - family.ddof, 0) if method == "ml" else free_rows(count)
    m = 0 * dimension if method == "ml" else jnp.maximum(dimension, 1)

    factors = matmul(factors, (whitening * pooled.scale[None]).T)
    values, directions = principal_axes(factors, max(1, min(family.rank, d - 1)))
    # One direction must be left over, to measure τ.
    counted = jnp.arange(values.shape[1], dtype=values.dtype)[None] < dimension - 1
    values = jnp.where(counted, values, 0)
    total = (matmul(whitening, moments.scatter.value) * whitening).sum()
    left = jnp.maximum(total - values.sum(), 0)
    tau = divide(left, free.sum() * (dimension - counted.sum(dtype=values.dtype)))
    excess = jnp.maximum(divide(values - free * tau, m + free * tau), 0)
    usual = divide(free.sum(), (count > 0).sum(dtype=free.dtype))
    share = divide(m + usual * tau, m + usual)

    singular = (left <= rank_tolerance(whitening) * total) & pooled.kept.any() & (method == "ml")
    faults = {_NOTHING_LEFT: jnp.broadcast_to(singular, k)}
    return LowRankDensity.around(pooled, jnp.where(share > 0, share, 1), directions, excess), faults

"""What a Gaussian's summary is too coarse to tell: when to take it again carefully, and when to refuse."""

from typing import TYPE_CHECKING

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from jgen._families.contract import NEEDS_CARE, Method
from jgen._families.gaussian import rank
from jgen._families.gaussian.density import GaussianDensity
from jgen._families.gaussian.marginals import CorrelatedDensity
from jgen._families.gaussian.statistics import ScaledMoments
from jgen._numerics.checks import Faults
from jgen._numerics.columns import describe, pooled_scatter
from jgen._numerics.linalg import diagonal

if TYPE_CHECKING:
    from jgen._families.gaussian.family import Gaussian

_TOO_WIDE = (
    "Column {column} of {x} is too small in class {label}, beside its largest values, to square in this precision. "
    "If those mark missing cells, make them NaN."
)
_TOO_SMALL = "Column {column} of {x} is too small for float32. Rescale it, or enable x64."
_UNRESOLVED = (
    "Column {column} of {x} differs from a combination of earlier columns by too little, beside its spread, for "
    "a covariance to hold. If a few huge values mark missing cells, make them NaN. If it is nearly another column, "
    "as an end time is its start, replace it with their difference."
)


def of_summary(statistics: ScaledMoments) -> Bool[Array, ""]:
    """Whether a quick summary is unfit for some estimate, or for merging."""
    data, doubtful = statistics.moments, statistics.out_of_range()
    if data.layout == "diag":
        return doubtful
    rounding = rank.rounding_shares(describe(data), statistics.rounding)
    doubtful |= rank.nearly_singular(pooled_scatter(data), rounding)
    if data.layout == "tied":
        return doubtful
    enough_rows = data.count.value[:, 0] > rank.varying(data)
    return doubtful | (rank.nearly_singular(data.scatter.high, rounding) & enough_rows).any()


def of_range(statistics: ScaledMoments) -> Faults:
    """The columns that no scale could bring within range, in the precision that the summary is held in."""
    crushed = statistics.crushed()
    return {_TOO_WIDE: crushed, _TOO_SMALL: jnp.broadcast_to(statistics.truncated(), crushed.shape)}


def of_estimate(
    family: "Gaussian",
    statistics: ScaledMoments,
    rounding: Float[Array, " d"],
    density: GaussianDensity,
    doubtful: Bool[Array, ""],
    method: Method,
) -> Faults:
    """The faults that come of lost digits. `doubtful` is what tuning the prior found."""
    data = statistics.reduced_to(family.layout).moments
    k, d = data.mean.shape
    if not isinstance(density, CorrelatedDensity):
        return {NEEDS_CARE: jnp.broadcast_to(statistics.out_of_range(), k)} if family.is_quick else {}

    if family.is_quick or data.mean.dtype == jnp.float32:
        pivots = 1 / (diagonal(density.whitening) ** 2 * diagonal(density.scaled_covariance))
        pivots = jnp.where(lax.broadcast_to_rank(density.kept, pivots.ndim), pivots, 1)
        doubtful |= rank.has_small_pivot(pivots, density.whitening, rounding).any()
        # Those pivots are the scatter's own only if nothing was added to it or dropped from it.
        if method != "ml" or family.shrinkage is not None or family.ridge is not None or not family.is_quick:
            doubtful |= rank.nearly_singular(pooled_scatter(data), rounding)
    else:
        doubtful = jnp.array(False)
    if family.is_quick:
        return {NEEDS_CARE: jnp.broadcast_to(doubtful | statistics.out_of_range(), k)}
    return {
        _UNRESOLVED: jnp.broadcast_to(rank.lost_columns(data, statistics.unresolved, rounding), (k, d)),
        # Only a device without float64 still has doubts. Few rows are singular in any precision.
        NEEDS_CARE: jnp.broadcast_to(doubtful & (data.count.value.sum() > 2 * rank.varying(data)), k),
    }

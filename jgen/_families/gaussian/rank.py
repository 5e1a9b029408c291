"""Which columns are combinations of others, and whether a summary has the digits to tell."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from jgen._numerics.columns import ColumnSummary, pooled_scatter
from jgen._numerics.control import most_in_batch
from jgen._numerics.linalg import add_diagonal, dependence, diagonal, independent_columns, rank_tolerance
from jgen._numerics.moments import Moments
from jgen._numerics.platform.lapack import Matrices, cholesky, each_matrix
from jgen._numerics.platform.products import matmul
from jgen._numerics.special import divide

# A pivot must clear the tolerance by this factor before plain float32 sums are believed.
_MARGIN = 64
# A difference that matters is refused unless it clears the tolerance by this factor.
_SAFETY = 2
# No more of a variance than this is put down to rounding in the cells.
_MOST_ROUNDING = 1e-6


def rounding_shares(columns: ColumnSummary, rounding: Float[Array, ""]) -> Float[Array, " d"]:
    """The share of each column's `unit` that comes from cells with a relative error of `rounding`."""
    size = jnp.hypot(columns.centre.value, jnp.sqrt(columns.variance))
    shares = (rounding * size * lax.rsqrt(columns.unit)) ** 2
    return lax.stop_gradient(jnp.minimum(shares, _MOST_ROUNDING * len(shares) ** 0.5))


def varying(moments: Moments) -> Float[Array, ""]:
    """How many columns vary within some class. Fewer rows than that make a scatter matrix singular."""
    return (moments.squares > 0).any(0).sum(dtype=moments.mean.dtype)


def informative(
    moments: Moments, columns: ColumnSummary, rounding: Float[Array, " d"] | float = 0.0
) -> Bool[Array, " d"]:
    """The columns that are neither constant nor, over all rows, a combination of earlier ones."""
    return independent_columns(_standard_spread(moments, columns), columns.varies, rounding)


def dependence_on(kept: Bool[Array, " d"], moments: Moments, columns: ColumnSummary) -> Float[Array, "d d"]:
    scale = lax.stop_gradient(jnp.sqrt(columns.unit))[None]
    return lax.cond(
        most_in_batch((columns.varies & ~kept).any()),
        lambda: dependence(_standard_spread(moments, columns), kept) * scale / scale.T,
        lambda: jnp.diag(kept.astype(scale.dtype)),
    )


def lost_columns(moments: Moments, unresolved: Float[Array, " d"], rounding: Float[Array, " d"]) -> Bool[Array, " d"]:
    """The `unresolved` columns that, within the classes, the moments cannot tell from the others."""

    def lost_in(scatter: Float[Array, "d d"]) -> Bool[Array, " d"]:
        varies = diagonal(scatter) > 0
        return (
            (unresolved > 0)
            & varies
            & ~independent_columns(scatter, varies, _SAFETY * (rank_tolerance(scatter) + rounding))
        )

    def check() -> Array:
        if moments.layout == "tied":
            return lost_in(moments.scatter.high)
        enough_rows = moments.count.value > varying(moments)
        return lost_in(pooled_scatter(moments)) | (lax.map(lost_in, moments.scatter.high) & enough_rows).any(0)

    return lax.cond(most_in_batch((unresolved > 0).any()), check, lambda: unresolved > 0)


def nearly_singular(scatters: Matrices, rounding: Float[Array, " d"]) -> Bool[Array, "*batch"]:
    """Whether a column, other than a constant one, is too close to a combination of others for plain sums."""

    def check(scatter: Matrices) -> Array:
        scatter = add_diagonal(scatter, (diagonal(scatter) == 0).astype(scatter.dtype))
        return has_small_pivot(diagonal(cholesky(scatter)) ** 2 / diagonal(scatter), scatter, rounding)

    return each_matrix(check, lax.stop_gradient(scatters))


def has_small_pivot(
    pivots: Float[Array, "*batch d"], like: Matrices, rounding: Float[Array, " d"]
) -> Bool[Array, "*batch"]:
    """`pivots` are the shares of each column's variance that the earlier columns leave unexplained."""
    return ~(pivots > _MARGIN * (rank_tolerance(like) + rounding.max())).all(-1)


def _standard_spread(moments: Moments, columns: ColumnSummary) -> Float[Array, "d d"]:
    scale = jnp.sqrt(columns.unit)[None]
    within = divide(pooled_scatter(moments), moments.count.value.sum()) / scale / scale.T
    # Any positive mix of the within and between parts has the null space of the total covariance.
    # Short offsets keep well separated classes from making every column look alike.
    offsets = columns.offsets / scale
    offsets /= jnp.maximum(1, abs(offsets).max(1, keepdims=True))
    return within + matmul(offsets.T, offsets) / len(offsets)

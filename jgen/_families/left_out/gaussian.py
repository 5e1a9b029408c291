"""Leaving a row out of a maximum-likelihood Gaussian: a rank-one change to one scatter matrix.

Take a row of weight w, at a gap d from the mean of a class of weight n. Without it the gap grows to
r d, where r = n / (n − w), and the scatter loses w r d dᵀ. Sherman and Morrison's formula does the rest.
"""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float

from jgen._families.contract import Method
from jgen._families.gaussian import Gaussian
from jgen._families.gaussian.columns import describe
from jgen._families.gaussian.densities import DiagonalDensity, FullDensity, TiedDensity
from jgen._families.gaussian.statistics import ScaledMoments
from jgen._families.left_out.base import LeftOut, log_likelihood_without, trusted
from jgen._numerics.moments import Moments
from jgen._numerics.platform.products import matmul
from jgen._numerics.special import divide
from jgen._numerics.wide import difference, leading, take_rows


@log_likelihood_without.register
def _of_gaussian(family: Gaussian, density: Any, statistics: ScaledMoments, method: Method, rows: LeftOut) -> Array:
    if method != "ml" or family.shrinkage is not None or family.ridge is not None:
        raise ValueError(
            'Leaving a row out of a Gaussian has a closed form only under method="ml", with no shrinkage or ridge. '
            "Otherwise use cross_validate."
        )
    moments = statistics.with_scale(density.scale).moments
    count = moments.count.value
    free = jnp.where(count > 0, count - family.ddof, 0)
    if family.covariance == "tied":
        return _tied(density, count[:, 0], free.sum(), rows)
    if family.covariance == "full":
        return _full(density, count[:, 0], free[:, 0], rows)
    change = _independent(density, moments, free, rows, family.spherical)
    return density.log_likelihood(rows.x, relative=True) + rows.in_own_class(change, len(count))


def _downdate(squares: Array, weight: Array, count: Array, free: Array) -> tuple[Array, Array, Array]:
    """r, the share of the divisor `free` that remains, and each squared standard score's share of the scatter."""
    stretch = 1 / trusted(1 - divide(weight, count))
    return stretch, trusted(1 - divide(weight, free)), divide(weight * stretch * squares, free)


def _change(squares: Array, weight: Array, count: Array, free: Array, dimension: Any) -> Array:
    """What a row's own class loses in log-likelihood, given their squared Mahalanobis distance."""
    stretch, rest, leverage = _downdate(squares, weight, count, free)
    volume = trusted(1 - leverage)
    return -(squares * (stretch**2 * rest / volume - 1) + jnp.log(volume) - dimension * jnp.log(rest)) / 2


def _full(density: FullDensity, count: Array, free: Array, rows: LeftOut) -> Float[Array, "n k"]:
    distances = density.squared_distances(rows.x)
    own = jnp.take_along_axis(distances, rows.labels[:, None], 1)[:, 0]
    change = _change(own, rows.weights, count[rows.labels], free[rows.labels], density.kept.sum(dtype=own.dtype))
    sizes = density.log_determinant - density.log_determinant.min()
    return rows.in_own_class(change, len(count)) - (distances + sizes[None]) / 2


def _tied(density: TiedDensity, count: Array, free: Array, rows: LeftOut) -> Float[Array, "n k"]:
    """Every class's distance changes with the pooled covariance. Its determinant is shared, and left out."""
    gaps = matmul(difference(density.scaled(rows.x), take_rows(density.locations, rows.labels)), density.whitening.T)
    own, along = (gaps**2).sum(1), matmul(gaps, density.whitened_means.T)
    # The product of the row's gap from its own mean and its gap from each mean.
    cross = own[:, None] + (jnp.take_along_axis(along, rows.labels[:, None], 1) - along)
    stretch, rest, per_square = _downdate(jnp.ones_like(own), rows.weights, count[rows.labels], free)
    gain = per_square / trusted(1 - per_square * own)
    distances = density.squared_distances(rows.x) + gain[:, None] * cross**2
    return -rest[:, None] * distances * (1 + rows.in_own_class(stretch**2 - 1, len(count))) / 2


def _independent(
    density: DiagonalDensity, moments: Moments, free: Float[Array, "k d"], rows: LeftOut, spherical: bool
) -> Float[Array, " n"]:
    used = ~jnp.isnan(leading(rows.x)) & density.kept[None]
    weights = jnp.where(used, rows.weights[:, None], 0)
    locations, variances, count = take_rows(
        (density.locations, density.scaled_covariance, moments.count.value), rows.labels
    )
    squares = jnp.where(used, difference(density.scaled(rows.x), locations), 0) ** 2 / variances
    if not spherical:
        return _change(squares, weights, count, free[rows.labels], 1).sum(1)
    pooled = jnp.where(density.kept[None], free, 0).sum(1, keepdims=True)[rows.labels]
    stretch, _, leverage = _downdate(squares, weights, count, pooled)
    ratio = trusted(1 - leverage.sum(1)) / trusted(1 - divide(weights, pooled).sum(1))
    change = (squares * (stretch**2 / ratio[:, None] - 1)).sum(1) + used.sum(1, dtype=ratio.dtype) * jnp.log(ratio)
    # A column that is constant without the row would be dropped.
    columns, total = describe(moments), moments.count.value.sum(0, keepdims=True)
    overall = jnp.where(used, difference(density.scaled(rows.x), columns.centre[None]), 0) ** 2 / columns.variance[None]
    varies = trusted(1 - _downdate(overall, weights, total, total)[2]) > 0
    return jnp.where(varies.all(1), -change / 2, jnp.nan)

"""The Gaussian prior as pseudo-observations: the user's own, or one tuned to the evidence."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from jgen._core.lapack import tridiagonal
from jgen._core.linalg import add_diagonal, diagonal, each_matrix, whiten_firmly
from jgen._core.moments import Moments
from jgen._core.products import matmul
from jgen._core.special import divide
from jgen._families.gaussian.columns import Columns, pooled_scatter
from jgen.conjugate import NormalInverseWishart, _wishart
from jgen.conjugate._niw_formulas import pseudo_observations


class Belief(NamedTuple):
    """A prior or posterior: moments, and the strength that divides their scatter into a covariance.

    Under spherical covariance the scatter is still by column, and `strength` [k, 1] divides its sum.
    """

    moments: Moments
    strength: Float[Array, "..."]


def updated(prior: Belief, data: Moments, kept: Bool[Array, " d"], spherical: bool) -> Belief:
    return Belief(prior.moments.merge(data), prior.strength + rows_behind(data.count.value, data, kept, spherical))


def rows_behind(count: Float[Array, "k c"], like: Moments, kept: Array, spherical: bool) -> Float[Array, "..."]:
    """How many observations each covariance rests on, in a shape that divides the scatter."""
    if like.layout == "diag":
        return jnp.where(kept[None], count, 0).sum(1, keepdims=True) if spherical else count
    return count.sum(keepdims=True) if like.layout == "tied" else count[:, :, None]


def given(prior: NormalInverseWishart, data: Moments, spherical: bool) -> Belief:
    """The user's prior. Diagonal and spherical covariances take its marginal for each variance."""
    (k, d), batch = data.mean.shape, prior.dof.shape
    if prior.location.shape[-1] != d or batch not in ((), (k,)) or (batch and data.layout == "tied"):
        raise ValueError(
            f"The prior's mean has shape {prior.location.shape}, but the data have {d} columns and {k} "
            "classes. It must be [d], or [k, d] unless the covariance is tied."
        )
    scale, strength = prior.scale, prior.strength.reshape(-1, 1)
    if data.layout == "diag":
        scale = diagonal(scale) / (d if spherical else 1)
    moments = pseudo_observations(prior.centre, prior.mean_strength.reshape(-1, 1), scale, data)
    return Belief(moments, strength[..., None] if data.layout == "full" else strength)


def tuned(data: Moments, columns: Columns, kept: Bool[Array, " d"], strength: Array | None, spherical: bool) -> Belief:
    """A prior that is flat on the means and shrinks covariances toward a target in the data's units."""
    unit = columns.unit
    if data.layout == "diag":
        strength = jnp.ones((), unit.dtype) if strength is None else strength
        dimension = kept.sum(dtype=unit.dtype)
        if spherical:
            within = divide(pooled_scatter(data), data.count.value.sum(0))
            typical = jnp.where(kept, jnp.where((within > 0).any(), within, unit), 0).sum()
            unit = jnp.where(dimension > 0, divide(typical, dimension), 1)
        return _flat_on_means(data, strength * unit, strength * jnp.maximum(dimension, 1) if spherical else strength)

    scatter, free = pooled_scatter(data), free_rows(data.count.value[:, 0])
    kept_first = jnp.argsort(~kept)
    if data.layout == "tied" and strength is not None:
        pooled_strength = strength
    else:
        scale = jnp.where(kept, lax.rsqrt(unit), 0)
        standard = (scatter * scale[None] * scale[:, None])[kept_first][:, kept_first]
        pooled_strength = _best_strength(tridiagonal(standard[None]), free.sum(keepdims=True), kept)
    if data.layout == "tied":
        return _flat_on_means(data, jnp.diag(pooled_strength * unit), pooled_strength)

    pooled = add_diagonal(scatter, pooled_strength * unit) / (data.count.value.sum() + pooled_strength)
    if strength is None:
        inverse = whiten_firmly(lax.stop_gradient(pooled), kept).matrix[kept_first]
        scatters = lax.stop_gradient(data.scatter.high)
        relative = each_matrix(lambda own: tridiagonal(matmul(matmul(inverse, own), inverse.T)), scatters)
        strength = _best_strength(relative, free, kept)
    return _flat_on_means(data, strength * pooled, strength)


def free_rows(count: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """The degrees of freedom that remain once a flat prior has spent a row on the mean."""
    return jnp.maximum(count - 1, 0)


def _best_strength(
    relative: tuple[Array, Array], free: Float[Array, " k"], kept: Bool[Array, " d"]
) -> Float[Array, ""]:
    return _wishart.best_strength(*relative, lax.stop_gradient(free), kept.sum())


def _flat_on_means(data: Moments, scale: Array, strength: Array) -> Belief:
    zero = jnp.zeros((), scale.dtype)
    return Belief(pseudo_observations(zero, zero, scale, data), strength)

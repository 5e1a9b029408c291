"""The log-prior that a Gaussian point estimate maximises together with the likelihood."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jgen._families.gaussian.densities import DiagonalDensity, FullDensity, GaussianDensity, TiedDensity
from jgen._numerics.moments import Moments
from jgen._numerics.platform.products import matmul
from jgen._numerics.wide import difference


def log_prior(
    density: GaussianDensity, pseudo: Moments, extra: Float[Array, "..."], occupied: Bool[Array, "k c"]
) -> Float[Array, ""]:
    """The log-likelihood of the `pseudo` observations, which add `extra` rows to each covariance's divisor."""
    count, scatter = pseudo.count.value, pseudo.scatter.value
    gaps = jnp.where(count > 0, difference(density.locations, pseudo.mean), 0)
    if isinstance(density, DiagonalDensity):
        terms = extra * jnp.log(density.scaled_covariance) + (scatter + count * gaps**2) / density.scaled_covariance
        return -jnp.where(occupied & density.kept[None], terms, 0).sum() / 2

    def of_covariance(inverse: Array, size: Array, extra: Array, scatter: Array, count: Array, gaps: Array) -> Array:
        distances = (matmul(gaps, inverse.T) ** 2 * count).sum()
        return -(extra.sum() * size + (matmul(inverse, scatter) * inverse).sum() + distances) / 2

    if isinstance(density, TiedDensity):
        return of_covariance(density.whitening, density.log_determinant, extra, scatter, count, gaps)
    assert isinstance(density, FullDensity)
    extra = jnp.broadcast_to(extra.ravel(), len(count))
    terms = jax.vmap(of_covariance)(
        density.whitening, density.log_determinant, extra, scatter, count[:, None], gaps[:, None]
    )
    return jnp.where(occupied[:, 0], terms, 0).sum()

"""A Gaussian's posterior and marginal likelihood, from its prior and the moments of the data."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jgen._families.gaussian.prior import Belief, rows_behind, updated
from jgen._numerics.linalg import add_diagonal, whiten_firmly
from jgen._numerics.moments import Moments
from jgen._numerics.platform.lapack import eigh
from jgen._numerics.platform.products import matmul
from jgen._numerics.special import log
from jgen._numerics.wide import difference
from jgen.conjugate import NormalInverseWishart, _wishart


def posterior(
    prior: Belief, data: Moments, kept: Bool[Array, " d"], units: Float[Array, " d"], spherical: bool
) -> NormalInverseWishart:
    """The moments are of the columns times `units`, and the result is for the columns themselves."""
    after = updated(prior, data, kept, spherical)
    moments = after.moments.times(1 / units)
    mean, scale = moments.mean.value, _scale(moments.scatter.value, data, kept, spherical)
    count = after.moments.count.value
    count = jnp.maximum(count, jnp.finfo(count.dtype).tiny)
    if data.layout == "diag":
        return NormalInverseWishart(mean[..., None], count, after.strength + 2, scale)
    return NormalInverseWishart(mean, count[:, 0], after.strength.ravel() + mean.shape[1] + 1, scale)


def log_evidence(
    prior: Belief, data: Moments, kept: Bool[Array, " d"], units: Float[Array, " d"], spherical: bool
) -> Float[Array, ""]:
    after = updated(prior, data, kept, spherical)
    count, before = data.count.value, prior.moments.count.value
    added = rows_behind(prior.rows_added(count), data, kept, spherical)
    of_units = (prior.rows_added(count) * jnp.where(kept, jnp.log(units), 0)[None]).sum()
    # What each mean's posterior gains in precision over its prior, a flat prior counting as 1.
    sharpening = jnp.where(count > 0, log(after.moments.count.value / (1 if prior.flat else before)), 0)
    of_means = -jnp.where(kept[None], sharpening, 0).sum() / 2

    block = jnp.ones(1, bool) if data.layout == "diag" else kept
    inverse, size, _ = whiten_firmly(_scale(prior.moments.scatter.value, data, kept, spherical), block)
    # Measured in the prior's units, what the data add keeps its digits beside a strong prior.
    gained = _scale(difference(after.moments.scatter, prior.moments.scatter), data, kept, spherical)
    growth = _log_growth(matmul(matmul(inverse, gained), inverse.mT))
    strength, added = (jnp.broadcast_to(a, added.shape).reshape(size.shape) for a in (prior.strength, added))
    of_covariances = _wishart.log_marginal(strength, added, 0 * size, growth, block) - added * size / 2
    if data.layout == "diag" and not spherical:
        of_covariances = jnp.where(kept[None], of_covariances, 0)
    return of_units + of_means + of_covariances.sum()


@jax.custom_jvp
def _log_growth(gain: Float[Array, "*batch p p"]) -> Float[Array, "*batch"]:
    """log det(I + gain). The eigenvalues keep the digits of a small gain; a factor has derivatives of every order."""
    return jnp.log1p(jnp.maximum(eigh(gain)[0], 0)).sum(-1)


@_log_growth.defjvp
def _log_growth_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    (gain,), (change,) = primals, tangents
    inverse = whiten_firmly(add_diagonal(gain, jnp.ones(1, gain.dtype)), jnp.ones(gain.shape[-1], bool)).matrix
    return _log_growth(gain), (matmul(inverse, change) * inverse).sum((-2, -1))


def _scale(scatter: Array, like: Moments, kept: Bool[Array, " d"], spherical: bool) -> Float[Array, "... p p"]:
    """The inverse-Wishart scale matrices: 1 × 1 where the columns are independent."""
    if spherical:
        scatter = jnp.where(kept[None] | ~kept.any(), scatter, 0).sum(1, keepdims=True)
    return scatter[..., None, None] if like.layout == "diag" else scatter

"""A Gaussian's posterior and marginal likelihood, from its prior and the moments of the data."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jgen._core.linalg import whiten_firmly
from jgen._core.moments import Moments
from jgen._core.special import log
from jgen._families.gaussian.prior import Belief, free_rows, rows_behind, updated
from jgen.conjugate import NormalInverseWishart, _wishart


def posterior(prior: Belief, data: Moments, kept: Bool[Array, " d"], spherical: bool) -> NormalInverseWishart:
    after = updated(prior, data, kept, spherical)
    mean, scale = after.moments.mean.value, _scale(after, kept, spherical)
    count = after.moments.count.value
    count = jnp.maximum(count, jnp.finfo(count.dtype).tiny)
    if data.layout == "diag":
        return NormalInverseWishart(mean[..., None], count, after.strength + 2, scale)
    return NormalInverseWishart(mean, count[:, 0], after.strength.ravel() + mean.shape[1] + 1, scale)


def log_evidence(prior: Belief, data: Moments, kept: Bool[Array, " d"], spherical: bool) -> Float[Array, ""]:
    after = updated(prior, data, kept, spherical)
    count, before = data.count.value, prior.moments.count.value
    flat = before == 0
    added = rows_behind(jnp.where(flat, free_rows(count), count), data, kept, spherical)
    # What each mean's posterior gains in precision over its prior, a flat prior counting as 1.
    sharpening = jnp.where(count > 0, log(after.moments.count.value / jnp.where(flat, 1, before)), 0)
    of_means = -jnp.where(kept[None], sharpening, 0).sum() / 2

    block = jnp.ones(1, bool) if data.layout == "diag" else kept
    sizes = [whiten_firmly(_scale(belief, kept, spherical), block).log_determinant for belief in (prior, after)]
    strength, added = (jnp.broadcast_to(a, added.shape).reshape(sizes[0].shape) for a in (prior.strength, added))
    of_covariances = _wishart.log_marginal(strength, added, sizes[0], sizes[1], block)
    if data.layout == "diag" and not spherical:
        of_covariances = jnp.where(kept[None], of_covariances, 0)
    return of_means + of_covariances.sum()


def _scale(belief: Belief, kept: Bool[Array, " d"], spherical: bool) -> Float[Array, "... p p"]:
    """The inverse-Wishart scale matrices: 1 × 1 where the columns are independent."""
    scatter = belief.moments.scatter.value
    if spherical:
        scatter = jnp.where(kept[None] | ~kept.any(), scatter, 0).sum(1, keepdims=True)
    return scatter[..., None, None] if belief.moments.layout == "diag" else scatter

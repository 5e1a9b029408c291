"""The normal-inverse-Wishart's formulas, for checked arguments of one precision. Batch axes broadcast."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jgen._numerics.linalg import Whitening, add_diagonal, diagonal, whiten
from jgen._numerics.moments import Moments
from jgen._numerics.platform.lapack import cholesky, invert_lower
from jgen._numerics.platform.products import matmul
from jgen._numerics.wide import Real, Wide, difference, widen
from jgen.conjugate import _wishart
from jgen.conjugate._data import moments
from jgen.conjugate._kernels import log_gamma_density
from jgen.conjugate._values import aligned, common_shape


def pseudo_observations(mean: Real, count: Array, scale: Array, like: Moments) -> Moments:
    """A prior as the moments of imagined rows: merging it with the data's gives the posterior."""

    def shaped(part: Real, own: Wide) -> Wide:
        return widen(jax.tree.map(lambda a: jnp.broadcast_to(jnp.asarray(a, own.dtype), own.shape), part))

    return Moments(shaped(count, like.count), shaped(mean, like.mean), shaped(scale, like.scatter), like.layout)


@jax.jit
def update(prior: Any, rows: Wide) -> tuple[Wide, Float[Array, "*batch d d"]]:
    """The posterior's mean, and what its scale gains."""

    def one(own: Any, rows: Wide) -> tuple[Wide, Array]:
        data = moments(rows, "tied")
        after = pseudo_observations(own.centre, own.mean_strength, 0 * own.scale, data).merge(data)
        return after.mean[0], after.scatter.value

    return _over_batch(one, prior, (_rows_last(rows), 2))


@jax.jit
def variance(prior: Any) -> tuple[Float[Array, "*batch d"], Float[Array, "*batch d d"]]:
    m = prior.strength[..., None, None]
    mean = prior.scale / m
    squares = diagonal(mean)
    spread = (m + 2) * mean**2 + m * squares[..., :, None] * squares[..., None, :]
    return squares / prior.mean_strength[..., None], spread / (m + 1) / (m - 2)


@jax.jit
def log_prob(prior: Any, mean: Wide, covariance: Float[Array, "... d d"]) -> Float[Array, "..."]:
    def one(own: Any, mean: Wide, covariance: Array) -> Array:
        d = len(covariance)
        inverse, log_determinant, _ = _whitening(covariance)
        # By Bartlett, this triangle has chi-distributed pivots and standard normals below them.
        triangle, steps = matmul(inverse, cholesky(own.scale)), jnp.arange(d, dtype=covariance.dtype)
        halves = diagonal(triangle) ** 2 / 2
        pivots = log_gamma_density((own.dof - steps) / 2, halves) + (steps / 2 + 1) * jnp.log(halves)
        distance = (matmul(inverse, difference(mean, own.centre)) ** 2).sum()
        squares = (jnp.tril(triangle, -1) ** 2).sum() + own.mean_strength * distance
        constant = d * jnp.log(own.mean_strength / (2 * math.pi)) - d * (d - 1) / 2 * math.log(math.pi)
        density = pivots.sum() + (constant - (d + 2) * log_determinant - squares) / 2
        outside = ~(log_determinant > -jnp.inf) & ~jnp.isnan(covariance.sum() + own.dof)
        return jnp.where(outside, -jnp.inf, density)

    return _over_batch(one, prior, (mean, 1), (covariance, 2))


@jax.jit
def sample(key: PRNGKeyArray, prior: Any) -> tuple[Float[Array, "*batch d"], Float[Array, "*batch d d"]]:
    """μ less its mean, and Σ, by Bartlett's decomposition."""
    keys, dtype, shape = jax.random.split(key, 3), prior.scale.dtype, prior.centre.shape
    chi_dof = jnp.subtract(*aligned(prior.dof[..., None], jnp.arange(shape[-1], dtype=dtype)))
    chi = jnp.sqrt(jax.random.chisquare(keys[0], chi_dof, dtype=dtype))
    bartlett = add_diagonal(jnp.tril(jax.random.normal(keys[1], prior.scale.shape, dtype), -1), chi)
    root = matmul(cholesky(prior.scale), invert_lower(bartlett).mT)
    noise = matmul(root, jax.random.normal(keys[2], (*shape, 1), dtype))[..., 0]
    return noise / jnp.sqrt(prior.mean_strength)[..., None], matmul(root, root.mT)


@jax.jit
def log_predictive(prior: Any, value: Wide) -> Float[Array, "..."]:
    def one(own: Any, value: Wide) -> Array:
        dof = _wishart.predictive_dof(own.strength)
        inverse, log_determinant, _ = _whitening(own.scale * ((1 + 1 / own.mean_strength) / dof))
        distance, d = (matmul(inverse, difference(value, own.centre)) ** 2).sum(), jnp.full_like(dof, len(inverse))
        normaliser = _wishart.student_log_normaliser(dof, d) - log_determinant / 2
        return normaliser + _wishart.student_log_kernel(distance, dof, d)

    return _over_batch(one, prior, (value, 1))


@jax.jit
def log_marginal(prior: Any, rows: Wide) -> Float[Array, "..."]:
    def one(own: Any, rows: Wide) -> Array:
        data, (inverse, log_determinant, _) = moments(rows, "tied"), _whitening(own.scale)
        n, d = data.count.value[0, 0], len(inverse)
        # In the prior's own units. The gap between the means is kept apart, or it would swamp the scatter.
        scatter = matmul(matmul(inverse, data.scatter.value), inverse.T)
        factor = cholesky(add_diagonal(scatter, jnp.ones_like(n, shape=1)))
        gap = matmul(inverse, difference(data.mean[0], own.centre))
        gap = matmul(invert_lower(factor), gap)
        # Each squared pivot less 1, whose digits a strong prior would leave behind the 1.
        growth = jnp.log1p(diagonal(scatter) - (jnp.tril(factor, -1) ** 2).sum(1)).sum()
        growth += jnp.log1p((gap**2).sum() * n / (1 + n / own.mean_strength))
        whitened = _wishart.log_marginal(own.strength, n, 0 * n, growth, jnp.ones(d, bool))
        return whitened - (n * log_determinant + d * jnp.log1p(n / own.mean_strength)) / 2

    return _over_batch(one, prior, (_rows_last(rows), 2))


def _over_batch(function: Callable[..., Any], prior: Any, *arguments: tuple[Real, int]) -> Any:
    """Apply a function of one prior and single arguments, each given with its number of own axes."""
    trees = prior, *(argument for argument, _ in arguments)
    batches = prior.dof.shape, *(argument.shape[:-rank] for argument, rank in arguments)
    batch = common_shape(batches)
    # Mapping only over the axes that an argument has factorises a shared matrix once.
    for axis in range(-1, -len(batch) - 1, -1):
        function = jax.vmap(function, tuple(0 if len(own) >= -axis else None for own in batches))

    def spread(tree: Any, own: tuple[int, ...]) -> Any:
        return jax.tree.map(lambda a: jnp.broadcast_to(a, batch[len(batch) - len(own) :] + a.shape[len(own) :]), tree)

    return function(*map(spread, trees, batches))


def _rows_last(rows: Wide) -> Wide:
    return jax.tree.map(lambda part: jnp.moveaxis(part, 0, -2), rows)


def _whitening(matrix: Float[Array, "d d"]) -> Whitening:
    return whiten(matrix, jnp.ones(matrix.shape[-1], bool))

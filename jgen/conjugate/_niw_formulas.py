"""The normal-inverse-Wishart's formulas, for checked arguments of one precision. Batch axes broadcast."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from jgen._numerics.linalg import Whitening, add_diagonal, diagonal, whiten
from jgen._numerics.moments import Moments
from jgen._numerics.platform.lapack import cholesky, invert_lower
from jgen._numerics.platform.products import matmul
from jgen._numerics.wide import Real, Wide, difference, widen
from jgen._programs import program
from jgen.conjugate import _wishart
from jgen.conjugate._data import moments
from jgen.conjugate._kernels import log_gamma_density
from jgen.conjugate._values import aligned, common_shape

if TYPE_CHECKING:
    from jgen.conjugate import NormalInverseWishart

Tree = TypeVar("Tree")
MeanAndCovariance = tuple[Float[Array, "... d"], Float[Array, "... d d"]]


def pseudo_observations(mean: Real, count: Array, scale: Array, like: Moments) -> Moments:
    """A prior as the moments of imagined rows: merging it with the data's gives the posterior."""

    def shaped(part: Real, template: Wide) -> Wide:
        return widen(jax.tree.map(lambda a: jnp.broadcast_to(jnp.asarray(a, template.dtype), template.shape), part))

    return Moments(shaped(count, like.count), shaped(mean, like.mean), shaped(scale, like.scatter), like.layout)


@program
def update(prior: NormalInverseWishart, rows: Wide) -> tuple[Wide, Float[Array, "*batch d d"]]:
    """The posterior's mean, and what its scale gains."""

    def one(prior: NormalInverseWishart, rows: Wide) -> tuple[Wide, Array]:
        data = moments(rows, "tied")
        after = pseudo_observations(prior.centre, prior.mean_strength, 0 * prior.scale, data).merge(data)
        return after.mean[0], after.scatter.value

    return _over_batch(one, prior, (_rows_last(rows), 2))


@program
def variance(prior: NormalInverseWishart) -> MeanAndCovariance:
    m = prior.strength[..., None, None]
    mean = prior.scale / m
    squares = diagonal(mean)
    spread = (m + 2) * mean**2 + m * squares[..., :, None] * squares[..., None, :]
    return squares / prior.mean_strength[..., None], spread / (m + 1) / (m - 2)


@program
def log_prob(prior: NormalInverseWishart, mean: Wide, covariance: Float[Array, "... d d"]) -> Float[Array, "..."]:
    def one(prior: NormalInverseWishart, mean: Wide, covariance: Array) -> Array:
        d = len(covariance)
        inverse, log_determinant, _ = _whitening(covariance)
        # By Bartlett, this triangle has chi-distributed pivots and standard normals below them.
        triangle, steps = matmul(inverse, cholesky(prior.scale)), jnp.arange(d, dtype=covariance.dtype)
        halves = diagonal(triangle) ** 2 / 2
        pivots = log_gamma_density((prior.dof - steps) / 2, halves) + (steps / 2 + 1) * jnp.log(halves)
        distance = (matmul(inverse, difference(mean, prior.centre)) ** 2).sum()
        squares = (jnp.tril(triangle, -1) ** 2).sum() + prior.mean_strength * distance
        constant = d * jnp.log(prior.mean_strength / (2 * math.pi)) - d * (d - 1) / 2 * math.log(math.pi)
        density = pivots.sum() + (constant - (d + 2) * log_determinant - squares) / 2
        outside = ~(log_determinant > -jnp.inf) & ~jnp.isnan(covariance.sum() + prior.dof)
        return jnp.where(outside, -jnp.inf, density)

    return _over_batch(one, prior, (mean, 1), (covariance, 2))


@program
def sample(key: PRNGKeyArray, prior: NormalInverseWishart) -> MeanAndCovariance:
    """μ less its mean, and Σ, by Bartlett's decomposition."""
    keys, dtype, shape = jax.random.split(key, 3), prior.scale.dtype, prior.centre.shape
    chi_dof = jnp.subtract(*aligned(prior.dof[..., None], jnp.arange(shape[-1], dtype=dtype)))
    chi = jnp.sqrt(jax.random.chisquare(keys[0], chi_dof, dtype=dtype))
    bartlett = add_diagonal(jnp.tril(jax.random.normal(keys[1], prior.scale.shape, dtype), -1), chi)
    root = matmul(cholesky(prior.scale), invert_lower(bartlett).mT)
    noise = matmul(root, jax.random.normal(keys[2], (*shape, 1), dtype))[..., 0]
    return noise / jnp.sqrt(prior.mean_strength)[..., None], matmul(root, root.mT)


@program
def log_predictive(prior: NormalInverseWishart, value: Wide) -> Float[Array, "..."]:
    def one(prior: NormalInverseWishart, value: Wide) -> Array:
        dof = _wishart.predictive_dof(prior.strength)
        inverse, log_determinant, _ = _whitening(prior.scale * ((1 + 1 / prior.mean_strength) / dof))
        distance, d = (matmul(inverse, difference(value, prior.centre)) ** 2).sum(), jnp.full_like(dof, len(inverse))
        normaliser = _wishart.student_log_normaliser(dof, d) - log_determinant / 2
        return normaliser + _wishart.student_log_kernel(distance, dof, d)

    return _over_batch(one, prior, (value, 1))


@program
def log_marginal(prior: NormalInverseWishart, rows: Wide) -> Float[Array, "..."]:
    def one(prior: NormalInverseWishart, rows: Wide) -> Array:
        data, (inverse, log_determinant, _) = moments(rows, "tied"), _whitening(prior.scale)
        n, d = data.count.value[0, 0], len(inverse)
        # In the prior's own units. The gap between the means is kept apart, or it would swamp the scatter.
        scatter = matmul(matmul(inverse, data.scatter.value), inverse.T)
        factor = cholesky(add_diagonal(scatter, jnp.ones_like(n, shape=1)))
        gap = matmul(inverse, difference(data.mean[0], prior.centre))
        gap = matmul(invert_lower(factor), gap)
        # Each squared pivot less 1, whose digits a strong prior would leave behind the 1.
        growth = jnp.log1p(diagonal(scatter) - (jnp.tril(factor, -1) ** 2).sum(1)).sum()
        growth += jnp.log1p((gap**2).sum() * n / (1 + n / prior.mean_strength))
        whitened = _wishart.log_marginal(prior.strength, n, 0 * n, growth, jnp.ones(d, bool))
        return whitened - (n * log_determinant + d * jnp.log1p(n / prior.mean_strength)) / 2

    return _over_batch(one, prior, (_rows_last(rows), 2))


def _over_batch(function: Callable[..., Tree], prior: NormalInverseWishart, *arguments: tuple[Real, int]) -> Tree:
    """Map a function of one prior and single arguments. Each comes with its number of axes that are not batch axes."""
    trees = prior, *(argument for argument, _ in arguments)
    batches = prior.dof.shape, *(argument.shape[:-rank] for argument, rank in arguments)
    batch = common_shape(batches)
    # Mapping only over the axes that an argument has factorises a shared matrix once.
    for axis in range(-1, -len(batch) - 1, -1):
        function = jax.vmap(function, tuple(0 if len(shape) >= -axis else None for shape in batches))

    def spread(tree: PyTree[Array], shape: tuple[int, ...]) -> PyTree[Array]:
        rank = len(shape)
        return jax.tree.map(lambda a: jnp.broadcast_to(a, batch[len(batch) - rank :] + a.shape[rank:]), tree)

    return function(*map(spread, trees, batches))


def _rows_last(rows: Wide) -> Wide:
    return jax.tree.map(lambda part: jnp.moveaxis(part, 0, -2), rows)


def _whitening(matrix: Float[Array, "d d"]) -> Whitening:
    return whiten(matrix, jnp.ones(matrix.shape[-1], bool))

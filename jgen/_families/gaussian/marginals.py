"""Correlated Gaussians given only some cells of a row: the density of those, and the mean of the rest."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jgen._core.linalg import firmed, whiten
from jgen._core.patterns import Incomplete, by_pattern
from jgen._core.products import matmul
from jgen._core.wide import Real, Wide, difference, leading, take_rows
from jgen._families.base import Density
from jgen._families.gaussian.densities import FullDensity, GaussianDensity, TiedDensity, filled

Correlated = TiedDensity | FullDensity


class Marginalising(Density):
    """`complete` for rows with missing cells: each is scored by the marginal of the cells it has."""

    complete: Correlated

    @property
    def kept(self) -> Bool[Array, " d"]:
        return self.complete.kept

    @property
    def whitened_means(self) -> Float[Array, "k d"]:
        assert isinstance(self.complete, TiedDensity)
        return self.complete.whitened_means

    def log_likelihood(self, x: Real, *, relative: bool = False) -> Float[Array, "n k"]:
        return self._score(lambda density, rows: density.log_likelihood(rows, relative=relative), x)

    def squared_distances(self, x: Real) -> Float[Array, "n k"]:
        return self._score(lambda density, rows: density.squared_distances(rows), x)

    def _score(self, score: Callable[[Correlated, Real], Array], x: Real) -> Float[Array, "n k"]:
        def prepare(parameters: tuple[Correlated, Array], missing: Array, group: Array) -> tuple[Any, Array]:
            density, covariance = parameters
            return partial(score, _marginal(density, covariance, ~missing)), jnp.zeros((), covariance.dtype)

        density, missing = self.complete, jnp.isnan(leading(x))
        x = filled(x, ~missing, lax.stop_gradient(density.locations.high[:1]))
        scores, nothing = score(density, x), jnp.zeros_like(missing, x.dtype, shape=len(missing))
        block = Incomplete(x, missing & density.kept[None], nothing.astype(jnp.int32), nothing)
        return by_pattern(prepare, (density, firm_covariance(density)), block, scores, nothing[:1])[0]


def firm_covariance(density: Correlated) -> Float[Array, "*k d d"]:
    """The covariance, lifted as `whiten_firmly` lifts it, so that every part of it can be factorised."""
    return firmed(density.covariance, density.kept)


def _marginal(density: Correlated, covariance: Float[Array, "*k d d"], observed: Bool[Array, " d"]) -> Correlated:
    """A Student-t's marginal, like a Gaussian's, keeps part of the matrix and everything else."""
    kept = density.kept & observed
    whitening, log_determinant, _ = whiten(covariance, kept)
    parts = density.locations, covariance, kept, density.dof, whitening, log_determinant
    if isinstance(density, FullDensity):
        return FullDensity(*parts)
    return TiedDensity.of(*parts, density.inflation, density.centre)


def gaps_from(x: Real, centres: Wide) -> Float[Array, "n d"]:
    """`x − centres`, and 0 in the missing cells."""
    observed = ~jnp.isnan(leading(x))
    return jnp.where(observed, difference(filled(x, observed), centres), 0)


def regress(
    covariances: Float[Array, "g d d"], kept: Bool[Array, " d"], block: Incomplete
) -> tuple[Float[Array, "n d"], Float[Array, "g d d"]]:
    """Given gaps from the mean, the expected gaps of the missing cells, and each group's total uncertainty."""

    def prepare(parameters: tuple[Array, Array], missing: Array, group: Array) -> tuple[Any, Array]:
        covariance, kept = take_rows(parameters[0], group), parameters[1]
        inverse = whiten(covariance, kept & ~missing).matrix
        loadings = matmul(jnp.where(missing[:, None] & kept[None], covariance, 0), inverse.T)
        uncertainty = jnp.where(missing[:, None] & missing[None], covariance, 0) - matmul(loadings, loadings.T)
        slopes = matmul(loadings, inverse)
        return lambda gaps: matmul(gaps, slopes.T), uncertainty

    block = block._replace(missing=block.missing & kept[None])
    totals = jnp.zeros_like(block.rows, shape=covariances.shape)
    return by_pattern(prepare, (covariances, kept), block, jnp.zeros_like(block.rows), totals)


def conditional_means(density: GaussianDensity, x: Real, probabilities: Float[Array, "n k"]) -> Wide:
    """In each missing cell, its mean given the row's other cells, averaged over the classes."""
    origin = density.locations[:1]
    means = origin.plus(matmul(probabilities, difference(density.locations, origin)))
    if not isinstance(density, Correlated):
        return means
    missing, ones = jnp.isnan(leading(x)), jnp.ones_like(probabilities[:, 0])
    groups: Int[Array, " n"] = jnp.zeros_like(ones, jnp.int32)

    def shifts(centres: Wide, covariance: Array) -> Array:
        return regress(covariance[None], density.kept, Incomplete(gaps_from(x, centres), missing, groups, ones))[0]

    if isinstance(density, TiedDensity):
        # The regression is linear in the mean, so one serves every class.
        return means.plus(shifts(means, firm_covariance(density)))

    def add(total: Array, own: tuple[Wide, Array, Array]) -> tuple[Array, None]:
        return total + own[2][:, None] * shifts(own[0][None], own[1]), None

    classes = density.locations, firm_covariance(density), probabilities.T
    return means.plus(lax.scan(add, jnp.zeros_like(means.high), classes)[0])

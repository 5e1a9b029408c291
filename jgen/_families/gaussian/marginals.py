"""Correlated Gaussians given only some cells of a row: the density of those, and the mean of the rest."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jgen._families.contract import Density
from jgen._families.gaussian.densities import FullDensity, GaussianDensity, TiedDensity, filled
from jgen._numerics.control import most_in_batch
from jgen._numerics.linalg import Whitening, add_diagonal, diagonal, independent_columns, whiten_firmly
from jgen._numerics.patterns import Incomplete, by_pattern
from jgen._numerics.platform.float64 import in_float64
from jgen._numerics.platform.lapack import invert_lower
from jgen._numerics.platform.products import matmul
from jgen._numerics.scaling import scaled, unscaled
from jgen._numerics.wide import Real, Wide, difference, leading, take_rows, widen

# A dropped column stands in for a missing one if that accounts for this share of its variance.
_LEAST_SHARE = 1e-6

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
        def prepare(parameters: tuple[Correlated, Joint], missing: Array, group: Array) -> tuple[Any, Array]:
            # A Student-t's marginal, like a Gaussian's, keeps part of the matrix and everything else.
            density, joint = parameters
            given = joint.usable(~missing)
            marginal = density.with_factor(given, in_float64(_whiten, joint.covariance, given))
            return partial(score, marginal), jnp.zeros((), density.scale.dtype)

        density, joint, missing = self.complete, Joint.of(self.complete), jnp.isnan(leading(x))
        x = filled(x, ~missing, lax.stop_gradient(density.means[:1]))
        scores, nothing = score(density, x), jnp.zeros_like(missing, x.dtype, shape=len(missing))
        block = Incomplete(x, missing & joint.varies[None], nothing.astype(jnp.int32), nothing)
        return by_pattern(prepare, (density, joint), block, scores, nothing[:1])[0]


class Joint(NamedTuple):
    """The scaled covariance of all the columns, in which a dropped one follows the `kept` ones exactly.

    `overlap` is what it would be if the kept columns were independent.
    """

    covariance: Wide
    overlap: Float[Array, "d d"]
    kept: Bool[Array, " d"]

    @staticmethod
    def of(density: Correlated) -> "Joint":
        variances = jnp.atleast_2d(diagonal(lax.stop_gradient(density.scaled_covariance))).mean(0)
        loadings = jnp.sqrt(variances)[:, None] * density.dependence
        covariance = in_float64(_covariance, density.whitening, density.kept, density.dependence)
        return Joint(covariance, matmul(loadings.T, loadings), density.kept)

    @property
    def varies(self) -> Bool[Array, " d"]:
        return diagonal(self.overlap) > 0

    def usable(self, observed: Bool[Array, " d"]) -> Bool[Array, " d"]:
        """The `observed` columns that are no combination of each other."""
        return lax.cond(
            most_in_batch((self.varies & ~self.kept).any()),
            lambda: independent_columns(self.overlap, self.varies & observed, _LEAST_SHARE),
            lambda: self.kept & observed,
        )


def joint_factor(
    whitening: Float[Array, "*k d d"], kept: Bool[Array, " d"], dependence: Float[Array, "d d"]
) -> Float[Array, "*k d d"]:
    """F, for which F Fᵀ is the `Joint` covariance. The whitening has the digits that a rounded covariance lacks."""
    factor = invert_lower(add_diagonal(whitening, (~kept).astype(whitening.dtype)))
    return matmul(lax.broadcast_to_rank(dependence.T, factor.ndim), factor)


def _covariance(whitening: Float[Array, "*k d d"], kept: Bool[Array, " d"], dependence: Float[Array, "d d"]) -> Wide:
    factor = joint_factor(whitening, kept, dependence)
    return widen(matmul(factor, factor.mT))


def _whiten(covariance: Wide, given: Bool[Array, " d"]) -> Whitening:
    return whiten_firmly(covariance.value, given)


def gaps_from(x: Real, centres: Wide) -> Float[Array, "n d"]:
    """`x − centres`, and 0 in the missing cells."""
    observed = ~jnp.isnan(leading(x))
    return jnp.where(observed, difference(filled(x, observed), centres), 0)


def regress(joint: Joint, block: Incomplete) -> tuple[Float[Array, "n d"], Float[Array, "g d d"]]:
    """Given gaps from the mean, the expected gaps of the missing cells, and each group's total uncertainty.

    `joint` has one covariance for each group.
    """

    def prepare(joint: Joint, missing: Array, group: Array) -> tuple[Any, Array]:
        covariance = take_rows(joint.covariance, group)
        slopes, uncertainty = in_float64(_conditional, covariance, joint.usable(~missing), missing)
        return lambda gaps: matmul(gaps, slopes.T), uncertainty

    block = block._replace(missing=block.missing & joint.varies[None])
    totals = jnp.zeros_like(block.rows, shape=joint.covariance.shape)
    return by_pattern(prepare, joint, block, jnp.zeros_like(block.rows), totals)


def _conditional(
    covariance: Wide, given: Bool[Array, " d"], missing: Bool[Array, " d"]
) -> tuple[Float[Array, "d d"], Float[Array, "d d"]]:
    """The slopes Σ_mg Σ_gg⁻¹, and the covariance Σ_mm − Σ_mg Σ_gg⁻¹ Σ_gm that remains."""
    inverse, of_missing = _whiten(covariance, given).matrix, jnp.where(missing[:, None], covariance.value, 0)
    loadings = matmul(of_missing, inverse.T)
    return matmul(loadings, inverse), jnp.where(missing[None], of_missing, 0) - matmul(loadings, loadings.T)


def conditional_means(density: GaussianDensity, x: Real, probabilities: Float[Array, "n k"]) -> Wide:
    """In each missing cell, its mean given the row's other cells, averaged over the classes."""
    origin = density.locations[:1]
    means = origin.plus(matmul(probabilities, difference(density.locations, origin)))
    if not isinstance(density, Correlated):
        return unscaled(means, density.scale)
    joint, missing, ones = Joint.of(density), jnp.isnan(leading(x)), jnp.ones_like(probabilities[:, 0])
    x = scaled(x, jnp.where(joint.varies, density.scale, 0))
    groups: Int[Array, " n"] = jnp.zeros_like(ones, jnp.int32)

    def shifts(centres: Wide, covariance: Wide) -> Array:
        block = Incomplete(gaps_from(x, centres), missing, groups, ones)
        return regress(joint._replace(covariance=covariance[None]), block)[0]

    if isinstance(density, TiedDensity):
        # The regression is linear in the mean, so one serves every class.
        return unscaled(means.plus(shifts(means, joint.covariance)), density.scale)

    def add(total: Array, own: tuple[Wide, Wide, Array]) -> tuple[Array, None]:
        return total + own[2][:, None] * shifts(own[0][None], own[1]), None

    classes = density.locations, joint.covariance, probabilities.T
    return unscaled(means.plus(lax.scan(add, jnp.zeros_like(means.high), classes)[0]), density.scale)

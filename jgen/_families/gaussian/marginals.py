"""Correlated Gaussians, given only the cells g of a row: the density of those, and the mean of the rest, m.

x_g ~ Normal(μ_g, Σ_gg)        E[x_m | x_g] = μ_m + Σ_mg Σ_gg⁻¹ (x_g − μ_g)
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from jgen._families.contract import Density
from jgen._families.gaussian.density import GaussianDensity, filled
from jgen._families.gaussian.estimate import Estimate
from jgen._families.wrapper import WrappedDensity
from jgen._numerics.control import most_in_batch
from jgen._numerics.linalg import Whitening, add_diagonal, diagonal, independent_columns, whiten, whiten_firmly
from jgen._numerics.patterns import Incomplete, by_pattern
from jgen._numerics.platform.float64 import in_float64
from jgen._numerics.platform.lapack import invert_lower
from jgen._numerics.platform.products import matmul
from jgen._numerics.scaling import scaled
from jgen._numerics.wide import Real, Wide, difference, filled_in, leading, take_rows, widen

# A dropped column stands in for a missing one if that accounts for this share of its variance.
_LEAST_SHARE = 1e-6


class CorrelatedDensity(GaussianDensity):
    """`whitening` is L⁻¹, for Σ = L Lᵀ. Gaps in the kept columns, times `dependence`, give those in all."""

    whitening: eqx.AbstractVar[Float[Array, "*k d d"]]
    log_determinant: eqx.AbstractVar[Float[Array, "*k"]]
    dependence: eqx.AbstractVar[Float[Array, "d d"]]

    def marginal(self) -> Density:
        return Marginalising(self)

    def with_factor(self, kept: Bool[Array, " d"], factor: Whitening) -> Self:
        return replace(self, kept=kept, whitening=factor.matrix, log_determinant=factor.log_determinant)

    def held_back(self, before: Self, failed: Bool[Array, " k"]) -> Self:
        """This density, but the `failed` classes keep any covariance of their own that they had `before`."""
        return self

    def roots(self) -> Float[Array, "*k d d"]:
        return in_float64(_joint_factor, self.whitening, self.kept, self.dependence)

    def shifts(self, x: Real, means: Wide, joint: "Joint") -> Float[Array, "n d"]:
        """How far the observed cells move the missing ones from their `means`, under one covariance."""
        gaps, ones = (
            gaps_from(scaled(x, jnp.where(joint.varies, self.scale, 0)), means),
            jnp.ones_like(leading(x)[:, 0]),
        )
        block = Incomplete(gaps, jnp.isnan(leading(x)), jnp.zeros_like(ones, jnp.int32), ones)
        return regress(joint._replace(covariance=joint.covariance[None]), block)[0]


def shared_fields(estimate: Estimate, covariance: Float[Array, "*k d d"]) -> tuple[dict[str, Any], Bool[Array, "*k d"]]:
    """The fields of every `CorrelatedDensity`, and the singular columns."""
    matrix, log_determinant, singular = (whiten if estimate.method == "ml" else whiten_firmly)(
        covariance, estimate.kept
    )
    dof = None if estimate.inflation is None else jnp.broadcast_to(estimate.divisor.ravel(), len(estimate.weight))
    fields = {name: getattr(estimate, name) for name in ("locations", "scale", "kept", "strength", "dependence")}
    return dict(
        fields, scaled_covariance=covariance, dof=dof, whitening=matrix, log_determinant=log_determinant
    ), singular


def pseudo_log_likelihood(
    whitening: Array, log_determinant: Array, extra: Array, scatter: Array, count: Array, gaps: Array
) -> Float[Array, ""]:
    """−½ [extra log det Σ + tr(Σ⁻¹ scatter) + Σₖ countₖ gapₖᵀ Σ⁻¹ gapₖ]."""
    distances = (matmul(gaps, whitening.T) ** 2 * count).sum()
    return -(extra.sum() * log_determinant + (matmul(whitening, scatter) * whitening).sum() + distances) / 2


class Marginalising(WrappedDensity):
    """For rows with missing cells: each is scored by the marginal of the cells it has."""

    density: CorrelatedDensity

    def marginal(self) -> Density:
        return self

    def project(self, x: Real, projection: Any, probabilities: Callable[[], Array]) -> Float[Array, "n r"]:
        return projection.apply(filled_in(widen(x), self.impute(x, probabilities())))

    def log_likelihood(self, x: Real, *, relative: bool = False) -> Float[Array, "n k"]:
        return self._score(lambda density, rows: density.log_likelihood(rows, relative=relative), x)

    def squared_distances(self, x: Real) -> Float[Array, "n k"]:
        return self._score(lambda density, rows: density.squared_distances(rows), x)

    def _score(self, score: Callable[[CorrelatedDensity, Real], Array], x: Real) -> Float[Array, "n k"]:
        def prepare(parameters: tuple[CorrelatedDensity, Joint], missing: Array, group: Array) -> tuple[Any, Array]:
            # A Student-t's marginal, like a Gaussian's, keeps part of the matrix and everything else.
            density, joint = parameters
            given = joint.usable(~missing)
            marginal = density.with_factor(given, in_float64(_whiten, joint.covariance, given))
            return partial(score, marginal), jnp.zeros((), density.scale.dtype)

        density, joint, missing = self.density, Joint.of(self.density), jnp.isnan(leading(x))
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
    def of(density: CorrelatedDensity) -> "Joint":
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


def _joint_factor(
    whitening: Float[Array, "*k d d"], kept: Bool[Array, " d"], dependence: Float[Array, "d d"]
) -> Float[Array, "*k d d"]:
    """F, for which F Fᵀ is the `Joint` covariance. The whitening has the digits that a rounded covariance lacks."""
    factor = invert_lower(add_diagonal(whitening, (~kept).astype(whitening.dtype)))
    return matmul(lax.broadcast_to_rank(dependence.T, factor.ndim), factor)


def _covariance(whitening: Float[Array, "*k d d"], kept: Bool[Array, " d"], dependence: Float[Array, "d d"]) -> Wide:
    factor = _joint_factor(whitening, kept, dependence)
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

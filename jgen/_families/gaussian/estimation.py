"""From a Gaussian's moments to a covariance: Σ = (S + Ψ) / (n + m), for a prior of scale Ψ that is worth m rows.

Maximum likelihood has no prior, and the mode and the predictive add to the divisor.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from jgen._families.contract import Method
from jgen._families.gaussian import doubts, prior, rank
from jgen._families.gaussian.default_prior import Tuned, tuned
from jgen._families.gaussian.density import ConjugateDensity, GaussianDensity
from jgen._families.gaussian.diagonal import DiagonalDensity
from jgen._families.gaussian.estimate import Estimate, faults_of
from jgen._families.gaussian.full import FullDensity
from jgen._families.gaussian.prior import Belief
from jgen._families.gaussian.statistics import ScaledMoments
from jgen._families.gaussian.tied import TiedDensity
from jgen._numerics.checks import Faults
from jgen._numerics.columns import ColumnSummary, describe
from jgen._numerics.linalg import add_diagonal, diagonal
from jgen._numerics.moments import Moments
from jgen._numerics.special import divide
from jgen.conjugate import _wishart

if TYPE_CHECKING:
    from jgen._families.gaussian.family import Gaussian

Result = TypeVar("Result")

DENSITIES: dict[str, type[ConjugateDensity]] = {"tied": TiedDensity, "full": FullDensity, "diag": DiagonalDensity}


class _Examined(NamedTuple):
    """The `moments` of the columns times `scale`, and the share of each column's variance that is `rounding`."""

    moments: Moments
    scale: Float[Array, " d"]
    columns: ColumnSummary
    rounding: Float[Array, " d"]
    kept: Bool[Array, " d"]


def estimate(
    family: "Gaussian", statistics: ScaledMoments, anchor: ScaledMoments | None, *, method: Method
) -> tuple[GaussianDensity, Faults]:
    """Σ = scatter / divisor, where the prior adds to both. An `anchor` holds the columns and the prior fixed."""
    data = _examine(family, statistics, method)
    held = data if anchor is None else _examine(family, anchor.with_scale(data.scale), method, data.scale)
    kept, moments, strength, doubtful = held.kept, data.moments, None, jnp.array(False)
    if method == "ml":
        count = moments.count.value
        free = jnp.where(count > 0, count - family.ddof, 0)
        belief = Belief(moments, prior.rows_behind(free, moments, kept, family.spherical))
    else:
        before, strength, doubtful = _prior(family, held)
        belief = prior.updated(before, moments, kept, family.spherical)
    divisor = _divisor(family, belief, kept, method)
    scatter = belief.moments.scatter.value
    if family.spherical:
        scatter = jnp.broadcast_to(jnp.where(kept[None], scatter, 0).sum(1, keepdims=True), scatter.shape)
    estimate = Estimate(
        means=belief.moments.mean,
        covariance=_regularized(family, scatter * divide(1, jnp.maximum(divisor, 0)), data.scale[0]),
        weight=belief.moments.count.value,
        divisor=divisor,
        scale=data.scale,
        kept=kept,
        dependence=_dependence(family, held),
        strength=strength,
        columns=data.columns,
        method=method,
        spherical=family.spherical,
    )
    density, singular = DENSITIES[family.layout].of(estimate)
    faults = faults_of(estimate, singular, family.layout)
    return density, faults | doubts.of_estimate(family, statistics, data.rounding, density, doubtful, method)


def log_prior(
    family: "Gaussian", density: ConjugateDensity, anchor: ScaledMoments, *, method: Method
) -> Float[Array, ""]:
    held = _examine(family, anchor.with_scale(density.scale), method, density.scale)._replace(kept=density.kept)
    kept, count = density.kept, held.moments.count.value
    if method == "ml":
        pseudo = jax.tree.map(jnp.zeros_like, held.moments)
        extra = prior.rows_behind(jnp.where(count > 0, -family.ddof, 0), pseudo, kept, family.spherical)
    else:
        before = _prior(family, held).prior
        divisor = _divisor(family, prior.updated(before, held.moments, kept, family.spherical), kept, method)
        pseudo, extra = before.moments, divisor - prior.rows_behind(count, held.moments, kept, family.spherical)
    if family.spherical:
        extra = divide(extra, kept.sum(dtype=count.dtype))
    return density.log_prior(pseudo, extra, count + pseudo.count.value > 0)


def ask(family: "Gaussian", statistics: ScaledMoments, *, question: Callable[..., Result]) -> Result:
    """The answer of a function of `evidence`."""
    data = _examine(family, statistics, "mean")
    return question(_prior(family, data).prior, data.moments, data.kept, data.scale, family.spherical)


def _examine(family: "Gaussian", statistics: ScaledMoments, method: Method, scale: Array | None = None) -> _Examined:
    """Unless `scale` is given, a family that compares the columns' units puts them all in one."""
    statistics = statistics.reduced_to(family.layout)
    absolute = any(option is not None for option in (family.prior, family.ridge, family.shrinkage_target))
    if scale is None and (absolute or family.spherical or family.shrinkage is not None):
        common = statistics.common_scale()
        statistics = statistics.with_scale(jnp.minimum(common, 1) if absolute else common)
    columns = describe(statistics.moments)
    rounding = rank.rounding_shares(columns, statistics.rounding)
    kept = _kept(family, statistics.moments, columns, rounding, method)
    return _Examined(statistics.moments, lax.stop_gradient(statistics.scale), columns, rounding, kept)


def _prior(family: "Gaussian", data: _Examined) -> Tuned:
    if family.prior is None:
        return tuned(family, data.moments, data.columns, data.kept, data.rounding, data.scale)
    given = prior.given(family.prior, data.moments, data.scale, family.spherical)
    return Tuned(given, family.prior.strength, jnp.array(False))


def _kept(
    family: "Gaussian", data: Moments, columns: ColumnSummary, rounding: Array, method: Method
) -> Bool[Array, " d"]:
    if family.prior is not None and method != "ml":
        return jnp.ones_like(columns.varies)
    kept = columns.varies
    if family.layout != "diag" and not family.is_quick:
        independent = rank.informative(data, columns, rounding)
        # Few rows make columns look dependent that are not.
        trusted = (data.count.value.sum() > 2 * independent.sum(dtype=data.mean.dtype)) | (method == "ml")
        kept = jnp.where(trusted, independent, kept)
    for amount in (family.shrinkage, family.ridge):
        if amount is not None:
            kept |= (amount > 0) & (data.count.value.sum(0) > 0)
    return kept


def _dependence(family: "Gaussian", data: _Examined) -> Float[Array, "d d"] | None:
    if family.layout == "diag":
        return None
    if family.is_quick:
        return jnp.diag(data.kept.astype(data.scale.dtype))
    return rank.dependence_on(data.kept, data.moments, data.columns)


def _divisor(family: "Gaussian", belief: Belief, kept: Bool[Array, " d"], method: Method) -> Array:
    if method == "predictive":
        return _wishart.predictive_dof(belief.strength)
    if method != "map":
        return belief.strength
    occupied = (belief.moments.count.value > 0).astype(belief.strength.dtype)
    means = prior.rows_behind(occupied, belief.moments, kept, family.spherical)
    dimension = 1 if family.layout == "diag" else kept.sum(dtype=means.dtype)
    return _wishart.mode_divisor(belief.strength, dimension, means)


def _regularized(family: "Gaussian", covariance: Array, scale: Float[Array, ""]) -> Array:
    if family.shrinkage is None and family.ridge is None:
        return covariance
    variances = covariance if family.layout == "diag" else diagonal(covariance)
    added = jnp.zeros_like(variances) + (0 if family.ridge is None else family.ridge * scale * scale)
    if family.shrinkage is not None:
        given = family.shrinkage_target
        target = variances.mean(-1, keepdims=True) if given is None else given * scale * scale
        covariance, added = (1 - family.shrinkage) * covariance, added + family.shrinkage * target
    return covariance + added if family.layout == "diag" else add_diagonal(covariance, added)

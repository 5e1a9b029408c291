"""From estimated means and covariances to a density that is ready to score rows."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jgen._families.contract import Method
from jgen._families.gaussian.columns import Columns
from jgen._families.gaussian.densities import DiagonalDensity, FullDensity, GaussianDensity, TiedDensity, linear_terms
from jgen._numerics.checks import Faults
from jgen._numerics.linalg import whiten, whiten_firmly
from jgen._numerics.moments import Layout
from jgen._numerics.special import divide
from jgen._numerics.wide import Wide, choose

USE_THE_PRIOR = 'Leave out method="ml" to use the default prior, which always has an estimate.'


class Estimate(NamedTuple):
    """`weight` is that behind each mean, and `divisor` what turned the scatter into `covariance`.

    All describe the columns times `scale`.
    """

    means: Wide
    covariance: Float[Array, "..."]
    weight: Float[Array, "k c"]
    divisor: Float[Array, "..."]
    scale: Float[Array, " d"]
    kept: Bool[Array, " d"]
    dependence: Float[Array, "d d"] | None
    strength: Float[Array, "..."] | None
    columns: Columns
    method: Method

    @property
    def locations(self) -> Wide:
        return choose(self.weight > 0, self.means, self.columns.centre[None])

    @property
    def inflation(self) -> Float[Array, "k c"] | None:
        """How much the uncertainty in each mean widens the predictive."""
        return 1 + divide(1, self.weight) if self.method == "predictive" else None


def assemble(estimate: Estimate, layout: Layout, spherical: bool) -> tuple[GaussianDensity, Faults]:
    density, singular = _independent(estimate, spherical) if layout == "diag" else _correlated(estimate, layout)
    return density, _faults(estimate, singular, layout)


def _independent(estimate: Estimate, spherical: bool) -> tuple[GaussianDensity, Bool[Array, "k d"]]:
    variances, columns, inflation = estimate.covariance, estimate.columns, estimate.inflation
    seen = estimate.kept[None] & (estimate.weight > 0)
    singular = seen & ~(variances >= jnp.finfo(variances.dtype).tiny)
    # A class that never shows a column gets that column's overall distribution.
    variances = jnp.where(seen & ~singular, variances * (1 if inflation is None else inflation), columns.variance[None])
    dof = None if inflation is None else estimate.divisor[:, 0] if spherical else estimate.divisor
    density = DiagonalDensity(
        estimate.locations, variances, estimate.scale, estimate.kept, dof, estimate.strength, columns.centre
    )
    return density, singular


def _correlated(estimate: Estimate, layout: Layout) -> tuple[GaussianDensity, Bool[Array, "k d"]]:
    covariance, count, kept, centre = estimate.covariance, estimate.weight, estimate.kept, estimate.columns.centre
    locations, inflation = estimate.locations, estimate.inflation
    if layout == "full":
        covariance *= 1 if inflation is None else inflation[:, :, None]
        covariance = jnp.where(count[:, :, None] > 0, covariance, jnp.diag(estimate.columns.variance)[None])
    matrix, log_determinant, singular = (whiten if estimate.method == "ml" else whiten_firmly)(covariance, kept)
    fields: dict[str, Any] = {
        "locations": locations,
        "scaled_covariance": covariance,
        "scale": estimate.scale,
        "kept": kept,
        "dof": None if inflation is None else jnp.broadcast_to(estimate.divisor.ravel(), len(count)),
        "strength": estimate.strength,
        "whitening": matrix,
        "log_determinant": log_determinant,
        "dependence": estimate.dependence,
    }
    if layout == "full":
        return FullDensity(**fields), singular
    fields |= {"inflation": None if inflation is None else inflation[:, 0], "centre": centre}
    return TiedDensity(**fields, **linear_terms(locations, centre, matrix)), jnp.broadcast_to(singular, locations.shape)


def _faults(estimate: Estimate, singular: Bool[Array, "k d"], layout: Layout) -> Faults:
    count, kept, ml = estimate.weight, estimate.kept, estimate.method == "ml"
    owner = "The pooled covariance" if layout == "tied" else "The covariance of class {label}"
    remedy = USE_THE_PRIOR if ml else "Use a stronger prior, or float64."
    faults = {
        "Class {label} has no rows in {x}, so it has no mean. Give it rows, or a class_prior of 0.": (
            (count == 0).all(1) & (ml or layout != "diag") & kept.any()
        ),
        f"{owner} is singular in {{x}}: it has too few rows, or a column is constant or a combination of "
        f"others there. {remedy}": singular.any(1),
    }
    return faults | unseen_columns(count, kept) if ml and layout == "diag" else faults


def unseen_columns(count: Float[Array, "k d"], kept: Bool[Array, " d"]) -> Faults:
    unseen = (count == 0) & kept[None] & (count > 0).any(1, keepdims=True)
    return {f"Column {{column}} of {{x}} is missing in all of class {{label}}. {USE_THE_PRIOR}": unseen}

"""From estimated means and covariances to a density that is ready to score rows."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jgen._core.checks import Faults
from jgen._core.linalg import whiten, whiten_firmly
from jgen._core.moments import Layout
from jgen._core.special import divide
from jgen._core.wide import Wide, choose
from jgen._families.base import Method
from jgen._families.gaussian.columns import Columns
from jgen._families.gaussian.densities import DiagonalDensity, FullDensity, GaussianDensity, TiedDensity

USE_THE_PRIOR = 'Leave out method="ml" to use the default prior, which always has an estimate.'


class Estimate(NamedTuple):
    """`weight` is that behind each mean, and `divisor` what turned the scatter into `covariance`."""

    means: Wide
    covariance: Float[Array, "..."]
    weight: Float[Array, "k c"]
    divisor: Float[Array, "..."]
    kept: Bool[Array, " d"]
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
    singular = seen & ~(variances > 0)
    # A class that never shows a column gets that column's overall distribution.
    variances = jnp.where(seen & ~singular, variances * (1 if inflation is None else inflation), columns.variance[None])
    dof = None if inflation is None else estimate.divisor[:, 0] if spherical else estimate.divisor
    return DiagonalDensity(estimate.locations, variances, estimate.kept, dof, columns.centre), singular


def _correlated(estimate: Estimate, layout: Layout) -> tuple[GaussianDensity, Bool[Array, "k d"]]:
    _, covariance, count, divisor, kept, columns, method = estimate
    locations, inflation = estimate.locations, estimate.inflation
    factorise = whiten if method == "ml" else whiten_firmly
    dof = None if inflation is None else jnp.broadcast_to(divisor.ravel(), len(count))
    if layout == "tied":
        matrix, size, singular = factorise(covariance, kept)
        inflation = None if inflation is None else inflation[:, 0]
        tied = TiedDensity.of(locations, covariance, kept, dof, matrix, size, inflation, columns.centre)
        return tied, jnp.broadcast_to(singular, locations.shape)
    if inflation is not None:
        covariance *= inflation[:, :, None]
    covariance = jnp.where(count[:, :, None] > 0, covariance, jnp.diag(columns.variance)[None])
    matrix, size, singular = factorise(covariance, kept)
    return FullDensity(locations, covariance, kept, dof, matrix, size), singular


def _faults(estimate: Estimate, singular: Bool[Array, "k d"], layout: Layout) -> Faults:
    count, kept, underflows, ml = estimate.weight, estimate.kept, estimate.columns.underflows, estimate.method == "ml"
    owner = "The pooled covariance" if layout == "tied" else "The covariance of class {label}"
    remedy = USE_THE_PRIOR if ml else "Use a stronger prior, or float64."
    faults = {
        "Class {label} has no rows in {x}, so it has no mean. Give it rows, or a class_prior of 0.": (
            (count == 0).all(1) & (ml or layout != "diag") & kept.any()
        ),
        "Column {column} of {x} varies too little to square in this precision. Rescale it.": (
            jnp.broadcast_to(underflows, singular.shape)
        ),
        f"{owner} is singular in {{x}}: it has too few rows, or a column is constant or a combination of "
        f"others there. {remedy}": singular.any(1) & ~underflows.any(),
    }
    return faults | unseen_columns(count, kept) if ml and layout == "diag" else faults


def unseen_columns(count: Float[Array, "k d"], kept: Bool[Array, " d"]) -> Faults:
    unseen = (count == 0) & kept[None] & (count > 0).any(1, keepdims=True)
    return {f"Column {{column}} of {{x}} is missing in all of class {{label}}. {USE_THE_PRIOR}": unseen}

"""Estimated means and covariances, before they are made ready to score rows, and the ways in which they fail."""

from typing import NamedTuple

from jaxtyping import Array, Bool, Float

from jgen._families.contract import Method
from jgen._numerics.checks import Faults
from jgen._numerics.columns import ColumnSummary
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
    columns: ColumnSummary
    method: Method
    spherical: bool

    @property
    def locations(self) -> Wide:
        return choose(self.weight > 0, self.means, self.columns.centre[None])

    @property
    def inflation(self) -> Float[Array, "k c"] | None:
        """How much the uncertainty in each mean widens the predictive."""
        return 1 + divide(1, self.weight) if self.method == "predictive" else None


def faults_of(estimate: Estimate, singular: Bool[Array, "k d"], layout: Layout) -> Faults:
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

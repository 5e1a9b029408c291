"""EM for correlated Gaussians with missing cells: where it starts, and the moments that it expects.

Each missing cell takes its mean given the row's others, and the scatter gains the covariance that remains.
"""

from dataclasses import replace
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jgen._families.contract import Density, Family, Input, Method
from jgen._families.gaussian.careful import in_range, unresolved_columns
from jgen._families.gaussian.estimate import unseen_columns
from jgen._families.gaussian.marginals import CorrelatedDensity, Joint, gaps_from, regress
from jgen._families.gaussian.statistics import ScaledMoments, rounding_of
from jgen._numerics.checks import Faults
from jgen._numerics.columns import describe
from jgen._numerics.linalg import diagonal
from jgen._numerics.members import HardMembers, Members
from jgen._numerics.moments import Layout, Moments
from jgen._numerics.patterns import Incomplete
from jgen._numerics.platform.float64 import in_float64
from jgen._numerics.special import divide
from jgen._numerics.wide import Real, Wide, choose, difference, leading, take_rows, widen

if TYPE_CHECKING:
    from jgen._families.gaussian.family import Gaussian

# A covariance on its way to singular hardly changes, but its log-determinant keeps falling.
_COLLAPSING = 0.05


class Expecting(Family[ScaledMoments, Density]):
    """Stands in for `family` during one pass: its summary is the expected summary of the complete rows."""

    family: "Gaussian"
    locations: Wide
    joint: Joint
    scale: Float[Array, " d"]

    def inputs(self) -> Input:
        return self.family.inputs()

    def kind(self) -> str:
        return self.family.kind()

    def cells(self, width: int, num_classes: int) -> int:
        return self.family.cells(width, num_classes) + self.joint.covariance.high.size

    def may_have_faults(self, x: Real) -> Bool[Array, ""]:
        return self.family.may_have_faults(x)

    def faults(self, x: Real, *, fitting: bool) -> Faults:
        return self.family.faults(x, fitting=False)

    def estimate(self, statistics: ScaledMoments, method: Method) -> tuple[Density, Faults]:
        return self.family.estimate(statistics, method)

    def summarize(self, x: Real, members: Members) -> ScaledMoments:
        arguments = self, in_range(x, self.scale, members), members
        moments, unresolved = (
            Expecting._expect(*arguments) if self.family.is_quick else in_float64(Expecting._expect, *arguments)
        )
        return ScaledMoments(moments, self.scale, rounding_of(x), unresolved)

    def _expect(self, x: Real, members: Members) -> tuple[Moments, Float[Array, " d"]]:
        tied, covariance = self.family.layout == "tied", self.joint.covariance
        if isinstance(members, HardMembers):
            labels = jnp.minimum(members.labels, members.num_classes - 1)
            if tied:
                return self._moments(x, members, take_rows(self.locations, labels), covariance[None], 0 * labels)
            return self._moments(x, members, take_rows(self.locations, labels), covariance, labels)
        zeros = jnp.zeros_like(members.weights, jnp.int32)

        def for_class(pooled: Array, of_class: tuple[Array, Wide, Wide | None]) -> tuple[Array, tuple[Moments, Array]]:
            shares, mean, matrix = of_class
            alone = HardMembers(labels=zeros, weights=shares, num_classes=1)
            part, unresolved = self._moments(x, alone, mean[None], (matrix or covariance)[None], zeros)
            if tied:
                return pooled + part.scatter.value, (Moments(part.count[0], part.mean[0], None, "tied"), unresolved)  # type: ignore[arg-type]
            return pooled, (jax.tree.map(lambda leaf: leaf[0], part), unresolved)

        classes = members.targets().T * members.weights[None], self.locations, None if tied else covariance
        start = jnp.zeros_like(members.weights, shape=covariance.shape[-2:])
        pooled, parts = lax.scan(for_class, start, classes)
        moments, unresolved = parts
        return replace(moments, scatter=widen(pooled)) if tied else moments, unresolved.max(0)

    def _moments(
        self, x: Real, members: Members, centres: Wide, covariances: Wide, groups: Int[Array, " n"]
    ) -> tuple[Moments, Float[Array, " d"]]:
        missing = jnp.isnan(leading(x))
        block = Incomplete(gaps_from(x, centres), missing, groups, members.weights)
        shifts, uncertainty = regress(self.joint._replace(covariance=covariances), block)
        x = choose(missing, centres.plus(shifts), widen(x))
        moments = Moments.of(x, members, self.family.layout)
        unresolved = 0 * self.scale if self.family.is_quick else unresolved_columns(x, members, moments)
        return replace(moments, scatter=moments.scatter.plus(uncertainty.reshape(moments.scatter.shape))), unresolved


def by_column(moments: Moments) -> Moments:
    """The diagonal moments. A pooled scatter is shared among the classes by their weight."""
    if moments.layout != "tied":
        return moments.reduced_to("diag")
    count = jnp.broadcast_to(moments.count.value, moments.mean.shape)
    scatter = divide(count, count.sum(0, keepdims=True)) * diagonal(moments.scatter.value)[None]
    return Moments(widen(count), moments.mean, widen(scatter), "diag")


def uncorrelated(observed: Moments, class_weights: Wide, layout: Layout) -> tuple[Moments, Faults]:
    """Where EM starts: whole moments from those of each column's observed cells, and what ML cannot estimate."""
    columns, count = describe(observed), observed.count.value
    variances = jnp.where(
        count > 0, divide(observed.scatter.value, count), jnp.where(columns.varies, columns.unit, 0)[None]
    )
    squares = variances * class_weights.value[:, None]
    scatter = jnp.diag(squares.sum(0)) if layout == "tied" else jax.vmap(jnp.diag)(squares)
    mean = choose(count > 0, observed.mean, columns.centre[None])
    return Moments(class_weights[:, None], mean, widen(scatter), layout), unseen_columns(count, columns.varies)


def movement(before: CorrelatedDensity, after: CorrelatedDensity) -> Float[Array, ""]:
    """The largest change in a mean or a covariance, in standard deviations."""
    variances = jnp.atleast_2d(diagonal(after.scaled_covariance))
    scale = jnp.where(after.kept[None] & (variances > 0), lax.rsqrt(variances), 0)
    change = (after.scaled_covariance - before.scaled_covariance).reshape(-1, *after.scaled_covariance.shape[-2:])
    of_means = abs(difference(after.locations, before.locations) * scale).max()
    of_covariances = abs(change * scale[:, None] * scale[:, :, None]).max()
    collapse = abs(after.log_determinant - before.log_determinant).max()
    return jnp.maximum(jnp.maximum(of_means, of_covariances), jnp.where(collapse > _COLLAPSING, collapse, 0))

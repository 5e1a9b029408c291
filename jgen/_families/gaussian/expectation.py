"""EM for correlated Gaussians with missing cells: where it starts, and the moments that it expects."""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jgen._core.checks import Faults
from jgen._core.linalg import diagonal
from jgen._core.members import HardMembers, Members
from jgen._core.moments import Layout, Moments
from jgen._core.patterns import Incomplete
from jgen._core.products import matmul
from jgen._core.special import any_true, divide
from jgen._core.wide import Real, Wide, choose, difference, leading, take_rows, widen
from jgen._families.base import Density, Family, Input, Method
from jgen._families.gaussian.assembly import unseen_columns
from jgen._families.gaussian.columns import Dependence, describe
from jgen._families.gaussian.family import Gaussian
from jgen._families.gaussian.marginals import Correlated, firm_covariance, gaps_from, regress

# A covariance on its way to singular hardly changes, but its log-determinant keeps falling.
_COLLAPSING = 0.05


class Expecting(Family):
    """Stands in for `family` during one pass: its summary is the expected summary of the complete rows."""

    family: Gaussian
    locations: Wide
    covariance: Float[Array, "*k d d"]
    kept: Bool[Array, " d"]
    dependence: Dependence

    @staticmethod
    def of(family: Gaussian, density: Correlated, moments: Moments) -> "Expecting":
        dependence = Dependence.of(moments, density.kept)
        return Expecting(family, density.locations, firm_covariance(density), density.kept, dependence)

    def inputs(self) -> Input:
        return self.family.inputs()

    def cells(self, width: int, num_classes: int) -> int:
        return self.family.cells(width, num_classes) + self.covariance.size

    def may_have_faults(self, x: Real) -> Bool[Array, ""]:
        return self.family.may_have_faults(x)

    def faults(self, x: Real, *, fitting: bool) -> Faults:
        return self.family.faults(x, fitting=False)

    def estimate(self, statistics: Moments, method: Method) -> tuple[Density, Faults]:
        return self.family.estimate(statistics, method)

    def summarize(self, x: Real, members: Members) -> Moments:
        tied = self.family.layout == "tied"
        if isinstance(members, HardMembers):
            labels = jnp.minimum(members.labels, members.num_classes - 1)
            if tied:
                return self._moments(x, members, take_rows(self.locations, labels), self.covariance[None], 0 * labels)
            return self._moments(x, members, take_rows(self.locations, labels), self.covariance, labels)
        zeros = jnp.zeros_like(members.weights, jnp.int32)

        def for_class(pooled: Array, own: tuple[Array, Wide, Array | None]) -> tuple[Array, Moments]:
            covariance = self.covariance if own[2] is None else own[2]
            part = self._moments(
                x, HardMembers(labels=zeros, weights=own[0], num_classes=1), own[1][None], covariance[None], zeros
            )
            if tied:
                return pooled + part.scatter.value, Moments(part.count[0], part.mean[0], None, "tied")  # type: ignore[arg-type]
            return pooled, jax.tree.map(lambda leaf: leaf[0], part)

        classes = members.targets().T * members.weights[None], self.locations, None if tied else self.covariance
        start = jnp.zeros_like(members.weights, shape=self.covariance.shape[-2:])
        pooled, moments = lax.scan(for_class, start, classes)
        return Moments(moments.count, moments.mean, widen(pooled), "tied") if tied else moments

    def _moments(
        self, x: Real, members: Members, centres: Wide, covariances: Float[Array, "g d d"], groups: Int[Array, " n"]
    ) -> Moments:
        missing = jnp.isnan(leading(x))
        block = Incomplete(gaps_from(x, centres), missing, groups, members.weights)
        shifts, uncertainty = regress(covariances, self.kept, block)
        x = choose(missing, centres.plus(shifts), widen(x))
        # A dropped column follows the imputed ones, or it would no longer depend on them.
        x = self.dependence.restored(x, lambda: missing | any_true(missing & self.kept[None], 1)[:, None])
        spread = self.dependence.matrix[None]
        uncertainty = matmul(matmul(spread.mT, uncertainty), spread)
        moments = Moments.of(x, members, self.family.layout)
        scatter = moments.scatter.plus(uncertainty.reshape(moments.scatter.shape))
        return Moments(moments.count, moments.mean, scatter, moments.layout)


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


def movement(before: Correlated, after: Correlated) -> Float[Array, ""]:
    """The largest change in a mean or a covariance, in standard deviations."""
    variances = jnp.atleast_2d(diagonal(after.covariance))
    scale = jnp.where(after.kept[None] & (variances > 0), lax.rsqrt(variances), 0)
    change = (after.covariance - before.covariance).reshape(-1, *after.covariance.shape[-2:])
    of_means = abs(difference(after.locations, before.locations) * scale).max()
    of_covariances = abs(change * scale[:, None] * scale[:, :, None]).max()
    collapse = abs(after.log_determinant - before.log_determinant).max()
    return jnp.maximum(jnp.maximum(of_means, of_covariances), jnp.where(collapse > _COLLAPSING, collapse, 0))

"""Quadratic discriminant analysis: each class has its own covariance, Σₖ = Lₖ Lₖᵀ.

log p(x | k) = −½ |Lₖ⁻¹ (x − μₖ)|² − ½ log det Σₖ + a constant
"""

from collections.abc import Callable
from dataclasses import replace

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jgen._families.contract import LeftOut
from jgen._families.gaussian.density import (
    Colouring,
    ConjugateDensity,
    change_without,
    elliptical,
    prior_gaps,
)
from jgen._families.gaussian.estimate import Estimate
from jgen._families.gaussian.marginals import CorrelatedDensity, Joint, pseudo_log_likelihood, shared_fields
from jgen._numerics.moments import Moments
from jgen._numerics.padding import Axes
from jgen._numerics.patterns import Incomplete, by_pattern
from jgen._numerics.platform.float64 import precision_of
from jgen._numerics.platform.kernels import over_classes
from jgen._numerics.platform.products import matmul, squared_norms
from jgen._numerics.wide import Real, Wide, difference, leading, take_rows
from jgen._registry import register


@register("jgen.FullDensity")
class FullDensity(CorrelatedDensity, ConjugateDensity):
    """A covariance for each class."""

    locations: Wide
    scaled_covariance: Float[Array, "k d d"]
    scale: Float[Array, " d"]
    kept: Bool[Array, " d"]
    dof: Float[Array, " k"] | None
    strength: Float[Array, "..."] | None
    whitening: Float[Array, "k d d"]
    log_determinant: Float[Array, " k"]
    dependence: Float[Array, "d d"]

    @classmethod
    def of(cls, estimate: Estimate) -> tuple["FullDensity", Bool[Array, "k d"]]:
        covariance = estimate.covariance * (1 if estimate.inflation is None else estimate.inflation[:, :, None])
        overall = jnp.diag(estimate.columns.variance)[None]
        fields, singular = shared_fields(estimate, jnp.where(estimate.weight[:, :, None] > 0, covariance, overall))
        return FullDensity(**fields), singular

    @property
    def covariance(self) -> Float[Array, "k d d"]:
        with precision_of(self.scale.dtype):
            return self.scaled_covariance / self.scale[..., None, None, :] / self.scale[..., None, :, None]

    def take_classes(self, classes: Int[Array, " m"]) -> "FullDensity":
        own = "locations", "scaled_covariance", "dof", "whitening", "log_determinant"
        return replace(self, **take_rows({name: getattr(self, name) for name in own}, classes))

    def axes(self) -> Axes:
        matrices = {"scaled_covariance": "k d d", "whitening": "k d d", "dependence": "d d"}
        return self._shared_axes() | matrices | {"log_determinant": "k"}

    def _distances(self, x: Real) -> Float[Array, "n k"]:
        rows = self.scaled(x)

        def for_class(parameters: tuple[Wide, Array]) -> Array:
            mean, whitening = parameters
            return squared_norms(difference(rows, mean[None]), whitening)

        return over_classes(for_class, (self.locations, self.whitening), leading(x).size)

    def _scores(self, x: Real, relative: bool) -> Float[Array, "n k"]:
        size = self.log_determinant - self.log_determinant.min() if relative else self.log_determinant
        dimension = self.kept.sum(dtype=size.dtype)
        return elliptical(self._distances(x), size[None], dimension, self.dof, relative)

    def log_prior(self, pseudo: Moments, extra: Float[Array, "..."], occupied: Bool[Array, "k c"]) -> Float[Array, ""]:
        count, gaps = pseudo.count.value, prior_gaps(self, pseudo)
        factors, extra = (self.whitening, self.log_determinant), jnp.broadcast_to(extra.ravel(), len(count))
        terms = jax.vmap(pseudo_log_likelihood)(*factors, extra, pseudo.scatter.value, count[:, None], gaps[:, None])
        return jnp.where(occupied[:, 0], terms, 0).sum()

    def leave_out(
        self, moments: Moments, free: Float[Array, "k c"], rows: LeftOut, spherical: bool
    ) -> Float[Array, "n k"]:
        count, free = moments.count.value[:, 0], free[:, 0]
        distances = self.squared_distances(rows.x)
        to_mean = jnp.take_along_axis(distances, rows.labels[:, None], 1)[:, 0]
        change = change_without(
            to_mean, rows.weights, count[rows.labels], free[rows.labels], self.kept.sum(dtype=to_mean.dtype)
        )
        sizes = self.log_determinant - self.log_determinant.min()
        return rows.in_own_class(change, len(count)) - (distances + sizes[None]) / 2

    def held_back(self, before: "FullDensity", failed: Bool[Array, " k"]) -> "FullDensity":
        # Where a column follows from others, one class's covariance collapses first. It waits for the rest.
        return replace(
            self,
            scaled_covariance=jnp.where(failed[:, None, None], before.scaled_covariance, self.scaled_covariance),
            whitening=jnp.where(failed[:, None, None], before.whitening, self.whitening),
            log_determinant=jnp.where(failed, before.log_determinant, self.log_determinant),
        )

    def _colouring(self) -> Colouring:
        def colour(noise: Array, labels: Array) -> Array:
            # A row to be drawn lacks every cell, so its class alone decides which factor it shares.
            block = Incomplete(noise, jnp.ones((len(noise), 1), bool), labels, jnp.zeros_like(noise[:, 0]))
            return by_pattern(_with_root, roots, block, noise, jnp.zeros_like(roots[:, 0, 0]))[0]

        roots = self.roots()
        return colour

    def _given(self, x: Real, means: Wide, probabilities: Float[Array, "n k"]) -> Wide:
        def add(total: Array, of_class: tuple[Wide, Wide, Array]) -> tuple[Array, None]:
            mean, covariance, chances = of_class
            return total + chances[:, None] * self.shifts(x, mean[None], joint._replace(covariance=covariance)), None

        joint = Joint.of(self)
        classes = self.locations, joint.covariance, probabilities.T
        return means.plus(lax.scan(add, jnp.zeros_like(means.high), classes)[0])


def _with_root(roots: Float[Array, "k d d"], _: Array, label: Int[Array, ""]) -> tuple[Callable[[Array], Array], Array]:
    root = take_rows(roots, label)
    return lambda noise: matmul(noise, root.T), jnp.zeros((), roots.dtype)

"""Gaussian and Student-t log-densities. Dropped columns have no say in any of them."""

import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float

from jgen._core.control import most_in_batch
from jgen._core.entries import dot, over_missing
from jgen._core.kernels import over_classes
from jgen._core.products import matmul, squared_norms
from jgen._core.special import any_true
from jgen._core.wide import Real, Wide, difference, leading, take_rows
from jgen._families.base import Density
from jgen.conjugate import _wishart

_LOG_TWO_PI = math.log(2 * math.pi)

# A fast formula gives way to a careful one once its terms, in units of rounding error, pass this.
_TOLERABLE_ERROR = 1.2e-4
_DECISIVE_MARGIN = 30


class GaussianDensity(Density):
    """Where `dof` is set, the density is a Student-t and `covariance` is its shape."""

    locations: eqx.AbstractVar[Wide]
    covariance: eqx.AbstractVar[Float[Array, "..."]]
    kept: eqx.AbstractVar[Bool[Array, " d"]]
    dof: eqx.AbstractVar[Float[Array, "..."] | None]

    @property
    def means(self) -> Float[Array, "k d"]:
        return self.locations.value


class FullDensity(GaussianDensity):
    locations: Wide
    covariance: Float[Array, "k d d"]
    kept: Bool[Array, " d"]
    dof: Float[Array, " k"] | None
    whitening: Float[Array, "k d d"]
    log_determinant: Float[Array, " k"]

    def squared_distances(self, x: Real) -> Float[Array, "n k"]:
        def for_class(own: tuple[Wide, Array]) -> Array:
            return squared_norms(difference(x, own[0][None]), own[1])

        return over_classes(for_class, (self.locations, self.whitening), leading(x).size)

    def log_likelihood(self, x: Real, *, relative: bool = False) -> Float[Array, "n k"]:
        size = self.log_determinant - self.log_determinant.min() if relative else self.log_determinant
        dimension = self.kept.sum(dtype=size.dtype)
        return elliptical(self.squared_distances(x), size[None], dimension, self.dof, relative)


class TiedDensity(GaussianDensity):
    """`inflation` widens each class's Student-t for the uncertainty in its mean."""

    locations: Wide
    covariance: Float[Array, "d d"]
    kept: Bool[Array, " d"]
    dof: Float[Array, " k"] | None
    whitening: Float[Array, "d d"]
    log_determinant: Float[Array, ""]
    inflation: Float[Array, " k"] | None
    centre: Wide
    whitened_means: Float[Array, "k d"]
    weights: Float[Array, "k d"]

    @staticmethod
    def of(*fields: Any) -> "TiedDensity":
        """From the fields up to `centre`."""
        locations, whitening, centre = fields[0], fields[4], fields[7]
        means = matmul(difference(locations, centre[None]), whitening.T)
        return TiedDensity(*fields, means, matmul(means, whitening))  # type: ignore[call-arg]

    @property
    def offsets(self) -> Float[Array, " k"]:
        """The linear scores at the centre."""
        return -(self.whitened_means**2).sum(1) / 2

    def squared_distances(self, x: Real) -> Float[Array, "n k"]:
        whitened = matmul(difference(x, self.centre[None]), self.whitening.T)
        return over_classes(lambda mean: ((whitened - mean[None]) ** 2).sum(1), self.whitened_means, whitened.size)

    def log_likelihood(self, x: Real, *, relative: bool = False) -> Float[Array, "n k"]:
        if relative and self.dof is None:
            return self._linear_scores(x)
        distances, size = self.squared_distances(x), self.log_determinant
        dimension = self.kept.sum(dtype=size.dtype)
        if self.inflation is not None:
            distances /= self.inflation[None]
            size = (0 if relative else size) + dimension * jnp.log(self.inflation)[None]
        return elliptical(distances, size, dimension, self.dof, relative)

    def _linear_scores(self, x: Real) -> Float[Array, "n k"]:
        """One matrix product, except for a close call between classes far from the centre."""
        scores = matmul(difference(x, self.centre[None]), self.weights.T) + self.offsets[None]
        error = -2 * self.offsets.min() * jnp.finfo(scores.dtype).eps

        def checked() -> Array:
            margin = _DECISIVE_MARGIN + error / _TOLERABLE_ERROR
            contested = (scores > scores.max(1, keepdims=True) - margin).astype(scores.dtype).sum(1) > 1

            def careful() -> Array:
                distances = self.squared_distances(x)
                # Far from every class, distances cancel worse than the linear form does.
                better = contested & (distances.min(1) < -2 * self.offsets.min())
                return jnp.where(better[:, None], -distances / 2, scores)

            return lax.cond(most_in_batch(any_true(contested)), careful, lambda: scores)

        return lax.cond(most_in_batch(error > _TOLERABLE_ERROR), checked, lambda: scores)


class DiagonalDensity(GaussianDensity):
    """`covariance` holds each column's variance. A missing cell is left out.

    `dof` is [k, d] for independent Student-t columns, or [k] where they share one unknown variance.
    """

    locations: Wide
    covariance: Float[Array, "k d"]
    kept: Bool[Array, " d"]
    dof: Float[Array, "k ..."] | None
    centre: Wide

    def squared_distances(self, x: Real) -> Float[Array, "n k"]:
        return self._sum_over_columns(x, lambda square, _: square)

    def log_likelihood(self, x: Real, *, relative: bool = False) -> Float[Array, "n k"]:
        used = self._used(x).astype(x.dtype)
        if self.dof is not None and self.dof.ndim == 2:
            one = jnp.ones_like(self.dof)
            constants = _wishart.student_log_normaliser(self.dof, one) - self._log_variances(relative) / 2
            kernels = self._sum_over_columns(x, lambda square, dof: _wishart.student_log_kernel(square, dof[None], 1))
            return kernels + matmul(used, constants.T)
        if relative and self.dof is None:
            return self._relative_scores(x)
        size = matmul(used, self._log_variances(relative).T)
        return elliptical(self.squared_distances(x), size, used.sum(1, keepdims=True), self.dof, relative)

    def _relative_scores(self, x: Real) -> Float[Array, "n k"]:
        """Matrix products, unless a class is so narrow and so far from the centre that they would cancel."""
        precisions = jnp.where(self.kept[None], 1 / self.covariance, 0)
        offsets = difference(self.locations, self.centre[None])
        reach, sizes = offsets**2 * precisions, jnp.where(self.kept[None], self._log_variances(True), 0)

        def over_observed(terms: Float[Array, "k d"]) -> Array:
            return terms.sum(1)[None] - over_missing(leading(x), lambda missing: dot(missing, terms.T))

        def expanded() -> Array:
            gaps = jnp.where(self._used(x), difference(x, self.centre[None]), 0)
            squares = matmul(gaps**2, (precisions - precisions.min(0, keepdims=True)).T)
            return squares - 2 * matmul(gaps, (offsets * precisions).T) + over_observed(reach + sizes)

        def careful() -> Array:
            return self._beyond(x, self.squared_distances(x).argmin(1)) + over_observed(sizes)

        cancels = reach.sum(1).max() * jnp.finfo(x.dtype).eps > _TOLERABLE_ERROR
        return -lax.cond(cancels, careful, expanded) / 2

    def _used(self, x: Real) -> Bool[Array, "n d"]:
        return ~jnp.isnan(leading(x)) & self.kept[None]

    def _log_variances(self, relative: bool) -> Float[Array, "k d"]:
        return jnp.log(self.covariance / self.covariance.max(0, keepdims=True) if relative else self.covariance)

    def _sum_over_columns(self, x: Real, term: Callable[[Array, Array], Array]) -> Float[Array, "n k"]:
        """Add up `term` of each squared standard score and the class's `dof`."""
        used = self._used(x)
        known, mask = filled(x, used), used.astype(x.dtype)

        def for_class(own: tuple[Wide, Array, Array]) -> Array:
            mean, scale, dof = own
            return term((difference(known, mean[None]) * scale[None] * mask) ** 2, dof).sum(1)

        return over_classes(for_class, (self.locations, lax.rsqrt(self.covariance), self.dof), mask.size)

    def _beyond(self, x: Real, nearest: Array) -> Float[Array, "n k"]:
        """Squared distances less the nearest class's, taken column by column so shared terms cancel."""
        used, scales = self._used(x), lax.rsqrt(self.covariance)
        centre, nearest_scale = take_rows(self.locations, nearest), take_rows(scales, nearest)
        gaps, mask = difference(filled(x, used), centre), used.astype(x.dtype)

        def for_class(own: tuple[Wide, Array]) -> Array:
            mean, scale = own[0][None], own[1][None]
            excess = gaps * (scale - nearest_scale) + difference(centre, mean) * scale
            return (excess * (excess + 2 * gaps * nearest_scale) * mask).sum(1)

        return over_classes(for_class, (self.locations, scales), mask.size)


def elliptical(
    squared_distances: Float[Array, "n k"], log_determinant: Array, dimension: Array, dof: Array | None, relative: bool
) -> Float[Array, "n k"]:
    """The Gaussian log-density, or the Student-t's where `dof` [k] is given."""
    if dof is None:
        return -(squared_distances + log_determinant + (0 if relative else dimension * _LOG_TWO_PI)) / 2
    normaliser = _wishart.student_log_normaliser(dof[None], dimension) - log_determinant / 2
    return normaliser + _wishart.student_log_kernel(squared_distances, dof[None], dimension)


def filled(x: Real, used: Bool[Array, "n d"], fill: ArrayLike = 0) -> Real:
    if isinstance(x, Wide):
        return Wide(jnp.where(used, x.high, fill), jnp.where(used, x.low, 0))
    return jnp.where(used, x, fill)

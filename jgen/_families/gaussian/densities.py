"""Gaussian and Student-t log-densities. Dropped columns have no say in any of them."""

import abc
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float

from jgen._families.contract import Density
from jgen._numerics.control import most_in_batch
from jgen._numerics.entries import dot, over_missing
from jgen._numerics.linalg import Whitening
from jgen._numerics.platform.float64 import precision_of
from jgen._numerics.platform.kernels import in_turn, over_classes
from jgen._numerics.platform.products import matmul, squared_norms
from jgen._numerics.scaling import scaled
from jgen._numerics.special import any_true
from jgen._numerics.wide import Real, Wide, difference, leading, take_rows, unfoldable
from jgen.conjugate import _wishart

_LOG_TWO_PI = math.log(2 * math.pi)

# A fast formula gives way to a careful one once its terms, in units of rounding error, pass this.
_TOLERABLE_ERROR = 1.2e-4
_DECISIVE_MARGIN = 30


class GaussianDensity(Density):
    """Where `dof` is set, the density is a Student-t and `covariance` is its shape.

    `strength` is how many rows the prior was worth, or None without one. The fields describe the columns
    times `scale`, which is 1 but for columns of extreme size. The properties are in the columns' own units.
    """

    locations: eqx.AbstractVar[Wide]
    scaled_covariance: eqx.AbstractVar[Float[Array, "..."]]
    scale: eqx.AbstractVar[Float[Array, " d"]]
    kept: eqx.AbstractVar[Bool[Array, " d"]]
    dof: eqx.AbstractVar[Float[Array, "..."] | None]
    strength: eqx.AbstractVar[Float[Array, "..."] | None]

    @abc.abstractmethod
    def _distances(self, x: Real) -> Float[Array, "n k"]:
        """`squared_distances`, once the means are hidden from constant folding."""

    @abc.abstractmethod
    def _scores(self, x: Real, relative: bool) -> Float[Array, "n k"]:
        """`log_likelihood`, less the logarithm of the scale."""

    @property
    def means(self) -> Float[Array, "k d"]:
        with precision_of(self.scale.dtype):
            return self.locations.value / self.scale[..., None, :]

    def scaled(self, x: Real) -> Real:
        """A dropped column becomes 0, as it could overflow. Called inside each branch, this copies no block."""
        return scaled(x, jnp.where(self.kept, self.scale, 0))

    def squared_distances(self, x: Real) -> Float[Array, "n k"]:
        """(x − μ)ᵀ Σ⁻¹ (x − μ) for each class."""
        return unfoldable(self)._distances(x)

    def log_likelihood(self, x: Real, *, relative: bool = False) -> Float[Array, "n k"]:
        scores = unfoldable(self)._scores(x, relative)
        if relative:
            return scores
        return scores + matmul(self.used(x).astype(x.dtype), jnp.log(lax.stop_gradient(self.scale))[:, None])

    def used(self, x: Real) -> Bool[Array, "#n d"]:
        """The cells that have a say."""
        return self.kept[None]


class FullDensity(GaussianDensity):
    """`whitening` is L⁻¹, for Σ = L Lᵀ. Gaps in the kept columns, times `dependence`, give those in all."""

    locations: Wide
    scaled_covariance: Float[Array, "k d d"]
    scale: Float[Array, " d"]
    kept: Bool[Array, " d"]
    dof: Float[Array, " k"] | None
    strength: Float[Array, "..."] | None
    whitening: Float[Array, "k d d"]
    log_determinant: Float[Array, " k"]
    dependence: Float[Array, "d d"]

    @property
    def covariance(self) -> Float[Array, "k d d"]:
        with precision_of(self.scale.dtype):
            return self.scaled_covariance / self.scale[..., None, None, :] / self.scale[..., None, :, None]

    def with_factor(self, kept: Bool[Array, " d"], factor: Whitening) -> "FullDensity":
        return replace(self, kept=kept, whitening=factor.matrix, log_determinant=factor.log_determinant)

    def _distances(self, x: Real) -> Float[Array, "n k"]:
        rows = self.scaled(x)

        def for_class(own: tuple[Wide, Array]) -> Array:
            return squared_norms(difference(rows, own[0][None]), own[1])

        return over_classes(for_class, (self.locations, self.whitening), leading(x).size)

    def _scores(self, x: Real, relative: bool) -> Float[Array, "n k"]:
        size = self.log_determinant - self.log_determinant.min() if relative else self.log_determinant
        dimension = self.kept.sum(dtype=size.dtype)
        return elliptical(self._distances(x), size[None], dimension, self.dof, relative)


class TiedDensity(GaussianDensity):
    """Like `FullDensity`, with one covariance. `inflation` widens each Student-t for the uncertainty in its mean."""

    locations: Wide
    scaled_covariance: Float[Array, "d d"]
    scale: Float[Array, " d"]
    kept: Bool[Array, " d"]
    dof: Float[Array, " k"] | None
    strength: Float[Array, "..."] | None
    whitening: Float[Array, "d d"]
    log_determinant: Float[Array, ""]
    dependence: Float[Array, "d d"]
    inflation: Float[Array, " k"] | None
    centre: Wide
    whitened_means: Float[Array, "k d"]
    scaled_weights: Float[Array, "k d"]

    @property
    def covariance(self) -> Float[Array, "d d"]:
        with precision_of(self.scale.dtype):
            return self.scaled_covariance / self.scale[..., None, :] / self.scale[..., :, None]

    @property
    def weights(self) -> Float[Array, "k d"]:
        """w = Σ⁻¹ (μ − centre)."""
        with precision_of(self.scale.dtype):
            return self.scaled_weights * self.scale[..., None, :]

    @property
    def offsets(self) -> Float[Array, " k"]:
        """The linear scores at the centre."""
        return -(self.whitened_means**2).sum(1) / 2

    def with_factor(self, kept: Bool[Array, " d"], factor: Whitening) -> "TiedDensity":
        linear = linear_terms(self.locations, self.centre, factor.matrix)
        return replace(self, kept=kept, whitening=factor.matrix, log_determinant=factor.log_determinant, **linear)

    def _distances(self, x: Real) -> Float[Array, "n k"]:
        def from_centre() -> Array:
            whitened = matmul(difference(self.scaled(x), self.centre[None]), self.whitening.T)
            return over_classes(lambda mean: ((whitened - mean[None]) ** 2).sum(1), self.whitened_means, whitened.size)

        def from_each_mean() -> Array:
            return in_turn(
                lambda mean: (matmul(difference(self.scaled(x), mean[None]), self.whitening.T) ** 2).sum(1),
                self.locations,
                leading(x).size,
            ).T

        # A class very far from the centre would lose its digits to that distance.
        far = abs(self.whitened_means).max() * jnp.finfo(x.dtype).eps > _TOLERABLE_ERROR
        return lax.cond(most_in_batch(far), from_each_mean, from_centre)

    def _scores(self, x: Real, relative: bool) -> Float[Array, "n k"]:
        if relative and self.dof is None:
            return self._linear_scores(x)
        distances, size = self._distances(x), self.log_determinant
        dimension = self.kept.sum(dtype=size.dtype)
        if self.inflation is not None:
            distances /= self.inflation[None]
            size = (0 if relative else size) + dimension * jnp.log(self.inflation)[None]
        return elliptical(distances, size, dimension, self.dof, relative)

    def _linear_scores(self, x: Real) -> Float[Array, "n k"]:
        """One matrix product, except for a close call between classes far from the centre."""
        scores = matmul(difference(self.scaled(x), self.centre[None]), self.scaled_weights.T) + self.offsets[None]
        error = -2 * self.offsets.min() * jnp.finfo(scores.dtype).eps

        def checked() -> Array:
            margin = _DECISIVE_MARGIN + error / _TOLERABLE_ERROR
            contested = (scores > scores.max(1, keepdims=True) - margin).astype(scores.dtype).sum(1) > 1

            def careful() -> Array:
                distances = self._distances(x)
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
    scaled_covariance: Float[Array, "k d"]
    scale: Float[Array, " d"]
    kept: Bool[Array, " d"]
    dof: Float[Array, "k ..."] | None
    strength: Float[Array, "..."] | None
    centre: Wide

    @property
    def covariance(self) -> Float[Array, "k d"]:
        with precision_of(self.scale.dtype):
            return self.scaled_covariance / self.scale[..., None, :] / self.scale[..., None, :]

    def _distances(self, x: Real) -> Float[Array, "n k"]:
        return self._sum_over_columns(x, lambda square, _: square)

    def _scores(self, x: Real, relative: bool) -> Float[Array, "n k"]:
        used = self.used(x).astype(x.dtype)
        if self.dof is not None and self.dof.ndim == 2:
            one = jnp.ones_like(self.dof)
            constants = _wishart.student_log_normaliser(self.dof, one) - self._log_variances(relative) / 2
            kernels = self._sum_over_columns(x, lambda square, dof: _wishart.student_log_kernel(square, dof[None], 1))
            return kernels + matmul(used, constants.T)
        if relative and self.dof is None:
            return self._relative_scores(x)
        size = matmul(used, self._log_variances(relative).T)
        return elliptical(self._distances(x), size, used.sum(1, keepdims=True), self.dof, relative)

    def _relative_scores(self, x: Real) -> Float[Array, "n k"]:
        """Matrix products, unless a class is so narrow and so far from the centre that they would cancel."""
        precisions = jnp.where(self.kept[None], 1 / self.scaled_covariance, 0)
        offsets = difference(self.locations, self.centre[None])
        reach, sizes = offsets**2 * precisions, jnp.where(self.kept[None], self._log_variances(True), 0)

        def over_observed(terms: Float[Array, "k d"]) -> Array:
            return terms.sum(1)[None] - over_missing(leading(x), lambda missing: dot(missing, terms.T))

        def expanded() -> Array:
            gaps = jnp.where(self.used(x), difference(self.scaled(x), self.centre[None]), 0)
            squares = matmul(gaps**2, (precisions - precisions.min(0, keepdims=True)).T)
            return squares - 2 * matmul(gaps, (offsets * precisions).T) + over_observed(reach + sizes)

        def careful() -> Array:
            # The nearest class could be a very broad one, so the likeliest serves as the origin.
            shared = over_observed(sizes)
            return self._beyond(x, (self._distances(x) + shared).argmin(1)) + shared

        cancels = reach.sum(1).max() * jnp.finfo(x.dtype).eps > _TOLERABLE_ERROR
        return -lax.cond(cancels, careful, expanded) / 2

    def used(self, x: Real) -> Bool[Array, "n d"]:
        return ~jnp.isnan(leading(x)) & self.kept[None]

    def _log_variances(self, relative: bool) -> Float[Array, "k d"]:
        variances = self.scaled_covariance
        return jnp.log(variances / variances.max(0, keepdims=True) if relative else variances)

    def _sum_over_columns(self, x: Real, term: Callable[[Array, Array], Array]) -> Float[Array, "n k"]:
        """Add up `term` of each squared standard score and the class's `dof`."""
        used = self.used(x)
        known, mask = filled(self.scaled(x), used), used.astype(x.dtype)

        def for_class(own: tuple[Wide, Array, Array]) -> Array:
            mean, scale, dof = own
            return term((difference(known, mean[None]) * scale[None] * mask) ** 2, dof).sum(1)

        return over_classes(for_class, (self.locations, lax.rsqrt(self.scaled_covariance), self.dof), mask.size)

    def _beyond(self, x: Real, nearest: Array) -> Float[Array, "n k"]:
        """Squared distances less that to the class `nearest`, taken column by column so shared terms cancel."""
        used, scales = self.used(x), lax.rsqrt(self.scaled_covariance)
        centre, nearest_scale = take_rows((self.locations, scales), nearest)
        known = filled(self.scaled(x), used)
        scores = difference(known, centre) * nearest_scale

        def for_class(own: tuple[Wide, Array]) -> Array:
            mean, scale = own[0][None], own[1][None]
            excess = scores * ((scale - nearest_scale) / nearest_scale) + difference(centre, mean) * scale
            # Beside a much broader class nothing cancels, and its distant mean would cost digits.
            excess = jnp.where(scale / 2 > nearest_scale, difference(known, mean) * scale - scores, excess)
            return 2 * jnp.where(used, excess * (excess / 2 + scores), 0).sum(1)

        return over_classes(for_class, (self.locations, scales), used.size)


def linear_terms(locations: Wide, centre: Wide, whitening: Float[Array, "d d"]) -> dict[str, Any]:
    """L⁻¹ μ and w = Σ⁻¹ μ, for means measured from `centre`."""
    means = matmul(difference(locations, centre[None]), whitening.T)
    return {"whitened_means": means, "scaled_weights": matmul(means, whitening)}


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

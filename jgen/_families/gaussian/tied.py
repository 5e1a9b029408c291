"""Linear discriminant analysis: all classes share one covariance Σ = L Lᵀ, so xᵀ Σ⁻¹ x cancels.

    log p(x | k) = wₖᵀ x + bₖ + a term that all classes share        wₖ = Σ⁻¹ μₖ        bₖ = −½ μₖᵀ Σ⁻¹ μₖ

Rows and means are measured from `centre`, the mean of all rows, so that a distant origin costs no digits.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jgen._families.contract import LeftOut
from jgen._families.gaussian.density import (
    TOLERABLE_ERROR,
    Colouring,
    ConjugateDensity,
    downdate,
    elliptical,
    prior_gaps,
    too_far_to_expand,
)
from jgen._families.gaussian.estimate import Estimate
from jgen._families.gaussian.marginals import CorrelatedDensity, Joint, pseudo_log_likelihood, shared_fields
from jgen._families.left_out import trusted
from jgen._numerics.linalg import Whitening
from jgen._numerics.linear import relative_scores
from jgen._numerics.moments import Moments
from jgen._numerics.padding import Axes
from jgen._numerics.platform.float64 import precision_of
from jgen._numerics.platform.kernels import in_turn, over_classes
from jgen._numerics.platform.products import matmul
from jgen._numerics.rare import rarely
from jgen._numerics.scaling import unscaled
from jgen._numerics.special import any_true, divide
from jgen._numerics.wide import Real, Wide, difference, leading, take_rows
from jgen._registry import register

_DECISIVE_MARGIN, _MANY_CLASSES = 30, 32


class Projection(eqx.Module):
    """The directions that best separate the class means, scaled to unit within-class variance.

    `explained` is each direction's share of the variance between the classes.
    """

    centre: Wide
    directions: Float[Array, "d r"]
    explained: Float[Array, " r"]

    def apply(self, x: Real) -> Float[Array, "n r"]:
        return matmul(difference(x, self.centre[None]), self.directions)


@register("jgen.TiedDensity")
class TiedDensity(CorrelatedDensity, ConjugateDensity):
    """`inflation` widens each Student-t for the uncertainty in its mean."""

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

    @classmethod
    def of(cls, estimate: Estimate) -> tuple["TiedDensity", Bool[Array, "k d"]]:
        (fields, singular), centre = shared_fields(estimate, estimate.covariance), estimate.columns.centre
        inflation = None if estimate.inflation is None else estimate.inflation[:, 0]
        linear = _linear_terms(fields["locations"], centre, fields["whitening"])
        density = TiedDensity(**fields, inflation=inflation, centre=centre, **linear)
        return density, jnp.broadcast_to(singular, estimate.means.shape)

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
        """b = −½ (μ − centre)ᵀ Σ⁻¹ (μ − centre)."""
        return -(self.whitened_means**2).sum(1) / 2

    def axes(self) -> Axes:
        matrices = {"scaled_covariance": "d d", "whitening": "d d", "dependence": "d d"}
        linear = {"inflation": "k", "centre": "d", "whitened_means": "k d", "scaled_weights": "k d"}
        return self._shared_axes() | matrices | linear

    def with_factor(self, kept: Bool[Array, " d"], factor: Whitening) -> "TiedDensity":
        return replace(super().with_factor(kept, factor), **_linear_terms(self.locations, self.centre, factor.matrix))

    def linear_form(self, log_prior: Float[Array, " k"]) -> tuple[Float[Array, "k d"], Float[Array, " k"]]:
        """The weights and bias of the rows as they are given."""
        if self.dof is not None:
            raise AttributeError(
                'Under tail_dof or the "predictive" method scores are not linear, so there are no weights and no bias.'
            )
        return self.weights, self.offsets + log_prior - matmul(self.scaled_weights, self.centre.value)

    def centred_form(self, log_prior: Float[Array, " k"]) -> tuple[Float[Array, "k d"], Float[Array, " k"]]:
        """`linear_form`, for class means measured from their average over the class prior."""
        prior = jnp.exp(log_prior)
        weights = self.scaled_weights - matmul(prior, self.scaled_weights)[None]
        return weights * self.scale[None], self.centred_offsets(log_prior) - matmul(weights, self._average(prior).value)

    def centred_offsets(self, log_prior: Float[Array, " k"]) -> Float[Array, " k"]:
        means = self.whitened_means - matmul(jnp.exp(log_prior), self.whitened_means)[None]
        return log_prior - (means**2).sum(1) / 2

    def projection(self, class_prior: Float[Array, " k"]) -> Projection:
        """Fisher's directions: the principal axes of the whitened class means."""
        k, d = self.whitened_means.shape
        rank, means = min(k - 1, d), self.whitened_means - matmul(class_prior, self.whitened_means)[None]
        left, spread, right = jnp.linalg.svd(jnp.sqrt(class_prior)[:, None] * means, full_matrices=False)
        # The class that stands out most lies on the positive side, whatever the solver's signs.
        signs = jnp.sign(jnp.take_along_axis(left, abs(left).argmax(0)[None], 0))
        directions = (matmul(self.whitening.T, right.T) * signs)[:, :rank] * self.scale[:, None]
        centre = unscaled(self._average(class_prior)[None], self.scale)[0]
        return Projection(centre, directions, divide(spread**2, (spread**2).sum())[:rank])

    def project(self, x: Real, projection: Projection, probabilities: Callable[[], Array]) -> Float[Array, "n r"]:
        """Only the `marginal` needs the rows' `probabilities`."""
        return projection.apply(x)

    def _average(self, class_prior: Float[Array, " k"]) -> Wide:
        return self.centre.plus(matmul(class_prior, difference(self.locations, self.centre[None])))

    def _distances(self, x: Real) -> Float[Array, "n k"]:
        def whiten() -> Array:
            return matmul(difference(self.scaled(x), self.centre[None]), self.whitening.T)

        def expanded() -> Array:
            whitened, means = whiten(), self.whitened_means
            squares = (whitened**2).sum(1)[:, None] + (means**2).sum(1)[None]
            return jnp.maximum(squares - 2 * matmul(whitened, means.T), 0)

        def from_centre() -> Array:
            whitened = whiten()
            return over_classes(lambda mean: ((whitened - mean[None]) ** 2).sum(1), self.whitened_means, whitened.size)

        def from_each_mean() -> Array:
            return in_turn(
                lambda mean: (matmul(difference(self.scaled(x), mean[None]), self.whitening.T) ** 2).sum(1),
                self.locations,
                leading(x).size,
            ).T

        # A class very far from the centre would lose its digits to that distance.
        far = abs(self.whitened_means).max() * jnp.finfo(x.dtype).eps > TOLERABLE_ERROR
        by_class = partial(rarely, far, from_each_mean, from_centre)
        if len(self.whitened_means) < _MANY_CLASSES:
            return by_class()
        return rarely(too_far_to_expand(self.whitened_means), by_class, expanded)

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
        scores = relative_scores(x, self.centre, self.scaled_weights, jnp.where(self.kept, self.scale, 0))
        scores += self.offsets[None]
        error = -2 * self.offsets.min() * jnp.finfo(scores.dtype).eps

        def checked() -> Array:
            margin = _DECISIVE_MARGIN + error / TOLERABLE_ERROR
            contested = (scores > scores.max(1, keepdims=True) - margin).astype(scores.dtype).sum(1) > 1

            def careful() -> Array:
                distances = self._distances(x)
                # Far from every class, distances cancel worse than the linear form does.
                better = contested & (distances.min(1) < -2 * self.offsets.min())
                return jnp.where(better[:, None], -distances / 2, scores)

            return rarely(any_true(contested), careful, lambda: scores)

        return rarely(error > TOLERABLE_ERROR, checked, lambda: scores)

    def log_prior(self, pseudo: Moments, extra: Float[Array, "..."], occupied: Bool[Array, "k c"]) -> Float[Array, ""]:
        pooled = extra, pseudo.scatter.value, pseudo.count.value, prior_gaps(self, pseudo)
        return pseudo_log_likelihood(self.whitening, self.log_determinant, *pooled)

    def leave_out(
        self, moments: Moments, free: Float[Array, "k c"], rows: LeftOut, spherical: bool
    ) -> Float[Array, "n k"]:
        """Every class's distance changes with the pooled covariance. Its determinant is shared, and left out."""
        count, free = moments.count.value[:, 0], free.sum()
        gaps = matmul(difference(self.scaled(rows.x), take_rows(self.locations, rows.labels)), self.whitening.T)
        to_mean, along = (gaps**2).sum(1), matmul(gaps, self.whitened_means.T)
        # The product of the row's gap from its own mean and its gap from each mean.
        cross = to_mean[:, None] + (jnp.take_along_axis(along, rows.labels[:, None], 1) - along)
        stretch, rest, per_square = downdate(jnp.ones_like(to_mean), rows.weights, count[rows.labels], free)
        gain = per_square / trusted(1 - per_square * to_mean)
        distances = self.squared_distances(rows.x) + gain[:, None] * cross**2
        return -rest[:, None] * distances * (1 + rows.in_own_class(stretch**2 - 1, len(count))) / 2

    def _colouring(self) -> Colouring:
        def colour(noise: Array, labels: Array) -> Array:
            widening = 1 if self.inflation is None else take_rows(jnp.sqrt(self.inflation), labels)[:, None]
            return matmul(noise, root.T) * widening

        root = self.roots()
        return colour

    def _given(self, x: Real, means: Wide, probabilities: Float[Array, "n k"]) -> Wide:
        # The regression is linear in the mean, so one serves every class.
        return means.plus(self.shifts(x, means, Joint.of(self)))


def _linear_terms(locations: Wide, centre: Wide, whitening: Float[Array, "d d"]) -> dict[str, Any]:
    """L⁻¹ μ and w = Σ⁻¹ μ, for means measured from `centre`."""
    means = matmul(difference(locations, centre[None]), whitening.T)
    return {"whitened_means": means, "scaled_weights": matmul(means, whitening)}

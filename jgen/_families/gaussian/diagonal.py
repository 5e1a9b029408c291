"""Gaussian naive Bayes: columns are independent. Under spherical covariance, a class's variances are all equal.

log p(x | k) = −½ Σⱼ [(xⱼ − μₖⱼ)² / σ²ₖⱼ + log σ²ₖⱼ + log 2π]        over the observed columns j
"""

from collections.abc import Callable
from dataclasses import replace
from functools import reduce

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jgen._families.contract import LeftOut
from jgen._families.gaussian import sparse
from jgen._families.gaussian.density import (
    TOLERABLE_ERROR,
    Colouring,
    ConjugateDensity,
    change_without,
    downdate,
    elliptical,
    filled,
    prior_gaps,
)
from jgen._families.gaussian.estimate import Estimate
from jgen._families.left_out import trusted
from jgen._numerics.columns import describe
from jgen._numerics.entries import Tiles, dot, over_missing
from jgen._numerics.moments import Moments
from jgen._numerics.padding import Axes
from jgen._numerics.platform.float64 import precision_of
from jgen._numerics.platform.kernels import over_classes
from jgen._numerics.platform.products import matmul
from jgen._numerics.rare import rarely
from jgen._numerics.special import divide
from jgen._numerics.wide import Real, Wide, difference, leading, take_rows
from jgen._registry import register
from jgen.conjugate import _wishart

# For fewer, a quicker formula would not repay compiling it.
_MANY_CELLS = 2**16


@register("jgen.DiagonalDensity")
class DiagonalDensity(ConjugateDensity):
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

    @classmethod
    def of(cls, estimate: Estimate) -> tuple["DiagonalDensity", Bool[Array, "k d"]]:
        variances, columns, inflation = estimate.covariance, estimate.columns, estimate.inflation
        seen = estimate.kept[None] & (estimate.weight > 0)
        singular = seen & ~(variances >= jnp.finfo(variances.dtype).tiny)
        # A class that never shows a column gets that column's overall distribution.
        widened = variances * (1 if inflation is None else inflation)
        variances = jnp.where(seen & ~singular, widened, columns.variance[None])
        dof = None if inflation is None else estimate.divisor[:, 0] if estimate.spherical else estimate.divisor
        fields = estimate.locations, variances, estimate.scale, estimate.kept, dof, estimate.strength, columns.centre
        return DiagonalDensity(*fields), singular

    @property
    def covariance(self) -> Float[Array, "k d"]:
        with precision_of(self.scale.dtype):
            return self.scaled_covariance / self.scale[..., None, :] / self.scale[..., None, :]

    def axes(self) -> Axes:
        return self._shared_axes() | {"scaled_covariance": "k d=1", "centre": "d"}

    def take_classes(self, classes: Int[Array, " m"]) -> "DiagonalDensity":
        own = {name: getattr(self, name) for name in ("locations", "scaled_covariance", "dof")}
        return replace(self, **take_rows(own, classes))

    def log_likelihood(self, x: Real | Tiles, *, relative: bool = False) -> Float[Array, "n k"]:
        if isinstance(x, Tiles):
            return sparse.log_likelihood(self, x, relative)
        return super().log_likelihood(x, relative=relative)

    def squared_distances(self, x: Real | Tiles) -> Float[Array, "n k"]:
        return sparse.squared_distances(self, x) if isinstance(x, Tiles) else super().squared_distances(x)

    def impute(self, x: Real | Tiles, probabilities: Float[Array, "n k"]) -> Wide:
        if isinstance(x, Tiles):
            raise TypeError("impute gives dense rows, and does not take sparse ones. Pass x.toarray().")
        return super().impute(x, probabilities)

    def _distances(self, x: Real) -> Float[Array, "n k"]:
        return self._sum_over_columns(x, lambda square, _: square)

    def _scores(self, x: Real, relative: bool) -> Float[Array, "n k"]:
        used = self.used(x).astype(x.dtype)
        if self.dof is not None and self.dof.ndim == 2:
            one = jnp.ones_like(self.dof)
            constants = _wishart.student_log_normaliser(self.dof, one) - self._log_variances(relative) / 2
            kernels = self._student_kernels(x, self.dof)
            return kernels + matmul(used, constants.T)
        if relative and self.dof is None:
            return self._relative_scores(x)
        size = matmul(used, self._log_variances(relative).T)
        return elliptical(self._distances(x), size, used.sum(1, keepdims=True), self.dof, relative)

    def _student_kernels(self, x: Real, dof: Float[Array, "k d"]) -> Float[Array, "n k"]:
        """Σⱼ −(ν + 1)/2 log(1 + zⱼ²/ν). Where a class's columns share ν, four of them share a logarithm."""

        def one_by_one() -> Array:
            return self._sum_over_columns(x, lambda square, dof: _wishart.student_log_kernel(square, dof[None], 1))

        if leading(x).size < _MANY_CELLS:
            return one_by_one()
        used, shared = self.used(x), jnp.where(self.kept[None], dof, 0).max(1)

        def in_fours(part: Array) -> Array:
            return jnp.pad(part, ((0, 0), (0, -part.shape[1] % 4))).T.reshape(4, -1, len(part))

        known, mask = jax.tree.map(in_fours, (filled(self.scaled(x), used), used.astype(x.dtype)))

        def for_class(parameters: tuple[Wide, Array]) -> Array:
            mean, scale = jax.tree.map(lambda part: in_fours(part[None]), parameters)
            terms = [(difference(known[i], mean[i]) * scale[i] * mask[i]) ** 2 for i in range(4)]
            return jnp.log1p(reduce(lambda a, b: a + b + a * b, terms)).sum(0)

        logs = over_classes(for_class, (self.locations, lax.rsqrt(self.scaled_covariance * dof)), mask.size)
        unfit = (self.kept[None] & (dof != shared[:, None])).any() | ~jnp.isfinite(logs.sum())
        return rarely(unfit, one_by_one, lambda: -(shared[None] + 1) / 2 * logs)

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

        cancels = reach.sum(1).max() * jnp.finfo(x.dtype).eps > TOLERABLE_ERROR
        return -rarely(cancels, careful, expanded) / 2

    def used(self, x: Real) -> Bool[Array, "n d"]:
        return ~jnp.isnan(leading(x)) & self.kept[None]

    def _log_variances(self, relative: bool) -> Float[Array, "k d"]:
        variances = self.scaled_covariance
        return jnp.log(variances / variances.max(0, keepdims=True) if relative else variances)

    def _sum_over_columns(self, x: Real, term: Callable[[Array, Array], Array]) -> Float[Array, "n k"]:
        """Add up `term` of each squared standard score and the class's `dof`."""
        used = self.used(x)
        known, mask = filled(self.scaled(x), used), used.astype(x.dtype)

        def for_class(parameters: tuple[Wide, Array, Array]) -> Array:
            mean, scale, dof = parameters
            return term((difference(known, mean[None]) * scale[None] * mask) ** 2, dof).sum(1)

        return over_classes(for_class, (self.locations, lax.rsqrt(self.scaled_covariance), self.dof), mask.size)

    def _beyond(self, x: Real, nearest: Array) -> Float[Array, "n k"]:
        """Squared distances less that to the class `nearest`, taken column by column so shared terms cancel."""
        used, scales = self.used(x), lax.rsqrt(self.scaled_covariance)
        centre, nearest_scale = take_rows((self.locations, scales), nearest)
        known = filled(self.scaled(x), used)
        scores = difference(known, centre) * nearest_scale

        def for_class(parameters: tuple[Wide, Array]) -> Array:
            mean, scale = parameters[0][None], parameters[1][None]
            excess = scores * ((scale - nearest_scale) / nearest_scale) + difference(centre, mean) * scale
            # Beside a much broader class nothing cancels, and its distant mean would cost digits.
            excess = jnp.where(scale / 2 > nearest_scale, difference(known, mean) * scale - scores, excess)
            return 2 * jnp.where(used, excess * (excess / 2 + scores), 0).sum(1)

        return over_classes(for_class, (self.locations, scales), used.size)

    def log_prior(self, pseudo: Moments, extra: Float[Array, "..."], occupied: Bool[Array, "k c"]) -> Float[Array, ""]:
        squares = pseudo.scatter.value + pseudo.count.value * prior_gaps(self, pseudo) ** 2
        terms = extra * jnp.log(self.scaled_covariance) + squares / self.scaled_covariance
        return -jnp.where(occupied & self.kept[None], terms, 0).sum() / 2

    def _colouring(self) -> Colouring:
        return lambda noise, labels: noise * take_rows(jnp.sqrt(self.scaled_covariance), labels)

    def leave_out(
        self, moments: Moments, free: Float[Array, "k c"], rows: LeftOut, spherical: bool
    ) -> Float[Array, "n k"]:
        if isinstance(rows.x, Tiles):
            raise ValueError(
                "Leaving a row out of a Gaussian needs dense rows. Pass x.toarray(), or use cross_validate."
            )
        locations, variances, count = take_rows(
            (self.locations, self.scaled_covariance, moments.count.value), rows.labels
        )
        used, x = self.used(rows.x), self.scaled(rows.x)
        weights = jnp.where(used, rows.weights[:, None], 0)
        squares = jnp.where(used, difference(x, locations), 0) ** 2 / variances
        if not spherical:
            change = change_without(squares, weights, count, free[rows.labels], 1).sum(1)
        else:
            pooled = jnp.where(self.kept[None], free, 0).sum(1, keepdims=True)[rows.labels]
            stretch, _, leverage = downdate(squares, weights, count, pooled)
            ratio = trusted(1 - leverage.sum(1)) / trusted(1 - divide(weights, pooled).sum(1))
            loss = (squares * (stretch**2 / ratio[:, None] - 1)).sum(1) + used.sum(1, dtype=ratio.dtype) * jnp.log(
                ratio
            )
            # A column that is constant without the row would be dropped.
            columns, total = describe(moments), moments.count.value.sum(0, keepdims=True)
            overall = jnp.where(used, difference(x, columns.centre[None]), 0) ** 2 / columns.variance[None]
            change = jnp.where(
                (trusted(1 - downdate(overall, weights, total, total)[2]) > 0).all(1), -loss / 2, jnp.nan
            )
        return self.log_likelihood(rows.x, relative=True) + rows.in_own_class(change, len(free))

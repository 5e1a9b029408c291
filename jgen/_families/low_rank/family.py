"""What `Gaussian("low-rank")` gives: the tied Gaussian, with each class's own directions added to every step."""

from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from jgen._families.contract import Family, LeftOut, Method, changed
from jgen._families.gaussian import settings
from jgen._families.gaussian.expectation import Expecting
from jgen._families.gaussian.family import Gaussian
from jgen._families.gaussian.marginals import Joint, gaps_from, regress
from jgen._families.gaussian.statistics import ScaledMoments
from jgen._families.low_rank.density import LowRankDensity, principal_axes
from jgen._families.low_rank.estimation import with_own_directions
from jgen._families.low_rank.sketch import SketchedMoments, probe_count
from jgen._numerics.checks import Faults, finite
from jgen._numerics.members import Members
from jgen._numerics.patterns import Incomplete
from jgen._numerics.platform.products import matmul
from jgen._numerics.scaling import scaled, unscaled
from jgen._numerics.wide import Real, Wide, choose, difference, leading, widen
from jgen._programs import program
from jgen._registry import register

# Embeddings have light tails, and gain from far more shrinkage than their evidence asks for.
_TAILS = 1000.0, 5.0, 20.0, 100.0
_STRENGTHS = 4096.0, 1.0, 16.0, 256.0, 1024.0, 16384.0, 65536.0
_LARGEST_KEPT_SKETCH = 2**25
_TOO_SMALL = 'The cells of {x} are too small to square in this precision, as "low-rank" must. Rescale them.'


@register("jgen.LowRankGaussian")
class LowRankGaussian(Gaussian):
    """The prior and its settings are those of the pooled covariance."""

    rank: int = eqx.field(static=True, default=settings.USUAL_RANK)

    def density_of(
        self, means: "ArrayLike", covariance: "ArrayLike", loadings: "ArrayLike | None" = None
    ) -> LowRankDensity:
        """Class k has the covariance `covariance + loadings[k].T @ loadings[k]`, for `loadings` [k, rank, d]."""
        shared, own = (
            self._as("tied").density_of(means, covariance),
            finite(0 if loadings is None else loadings, "loadings"),
        )
        (k, d), rank = shared.locations.shape, self.rank
        if own.shape != (k, rank, d):
            raise ValueError(f"loadings must have shape {(k, rank, d)}, as the rank is {rank}, not {own.shape}.")
        return _around(shared, own.astype(shared.scale.dtype))

    def kind(self) -> str:
        return "Gaussian"

    def cells(self, width: int, num_classes: int) -> int:
        probes = probe_count(self.rank, width)
        return super().cells(width, num_classes) + num_classes * probes * (width + probes)

    def open_settings(self) -> dict[Hashable, Sequence[Any]]:
        values: dict[Hashable, Sequence[Any]] = {
            "strength": _STRENGTHS,
            "target": ("spherical", "diag"),
            "tail_dof": _TAILS,
        }
        still_open = super().open_settings()
        return {name: values.get(name, still_open[name]) for name in (*values, *still_open) if name in still_open}

    def with_settings(self, chosen: dict[Hashable, Any]) -> "LowRankGaussian":
        # No value asks for the evidence, which is then never compiled.
        fields = settings.as_fields(chosen)
        if chosen.get("strength") is not None:
            fields["strength"] = fields.pop("tried_strength")
        return changed(self, **fields)

    def summarize(self, x: Real, members: Members) -> SketchedMoments:  # type: ignore[override]
        return SketchedMoments.of_rows(super().summarize(x, members), x, members, probe_count(self.rank, x.shape[1]))

    def keeps_summary(self, statistics: ScaledMoments) -> bool:
        return not isinstance(statistics, SketchedMoments) or statistics.sketch.size <= _LARGEST_KEPT_SKETCH

    def estimate_held(
        self, statistics: ScaledMoments, anchor: ScaledMoments | None, method: Method
    ) -> tuple[LowRankDensity, Faults]:
        if method == "predictive":
            raise ValueError('Gaussian("low-rank") has no exact predictive. For heavier tails, give it a tail_dof.')
        statistics = self._sketched(self._with_prior_means(statistics, method))
        anchor = anchor and self._with_prior_means(anchor, method)
        pooled, faults = changed(self._as("tied"), prior_means=None).estimate_held(statistics, anchor, method)
        # The factors are taken in the sketch's own precision, which says how much of it is rounding.
        step = partial(with_own_directions, method=method)
        density, own = self._precisely(step, pooled, statistics.without_sketch(), statistics.factors())
        return density, faults | own | {_TOO_SMALL: jnp.broadcast_to(statistics.vanishes(), len(statistics.sketch))}

    def log_prior(self, density: Any, anchor: ScaledMoments, method: Method) -> Float[Array, ""]:
        """The estimate has two stages and is the mode of no posterior, so EM watches the likelihood alone."""
        return jnp.zeros_like(density.share)

    def posterior(self, statistics: ScaledMoments) -> Any:
        raise NotImplementedError('Gaussian("low-rank") has no conjugate posterior.')

    def log_evidence(self, statistics: ScaledMoments) -> Float[Array, ""]:
        raise NotImplementedError('Gaussian("low-rank") has no closed form for its evidence.')

    def leave_out(self, density: Any, statistics: ScaledMoments, method: Method, rows: LeftOut) -> Array:
        raise ValueError('Gaussian("low-rank") has no closed form for leaving a row out. Use cross_validate.')

    def background(self, statistics: ScaledMoments, method: Method) -> Any:
        return self._as("tied").background(statistics, method)

    def skipping(self) -> Gaussian:
        return self._as("diag")

    def first_guess(self, observed: ScaledMoments, earlier: Any, counts: Wide, method: Method) -> tuple[Any, Faults]:
        start, faults = super().first_guess(observed, earlier and earlier.without_sketch(), counts, method)
        k, d = start.moments.mean.shape
        probes = probe_count(self.rank, d)
        return SketchedMoments.of(start, jnp.zeros_like(start.scale, shape=(k, probes, d + probes))), faults

    def expecting(self, density: Any) -> Family:
        return _Filling(self, density.locations, Joint.of(density), density.scale)

    def _as(self, covariance: str) -> Gaussian:
        family = object.__new__(Gaussian)
        vars(family).update(
            {name: value for name, value in vars(self).items() if name != "rank"}, covariance=covariance
        )
        return family

    def _sketched(self, statistics: ScaledMoments) -> SketchedMoments:
        if isinstance(statistics, SketchedMoments):
            if (probes := statistics.sketch.shape[1]) < min(self.rank, len(statistics.scale)):
                raise ValueError(f"This summary holds {probes} directions of each class, but the rank is {self.rank}.")
            return statistics
        if statistics.layout != "full":
            raise ValueError(
                f"This summary holds {statistics.layout!r} moments, which say nothing of each class's own directions. "
                'Summarize with Gaussian("low-rank") or Gaussian("full").'
            )
        return SketchedMoments.of_scatters(statistics, probe_count(self.rank, len(statistics.scale)))


@program
def _around(shared: Any, loadings: Float[Array, "k r d"]) -> LowRankDensity:
    excess, directions = principal_axes(matmul(loadings, shared.whitening.T), loadings.shape[1])
    return LowRankDensity.around(shared, jnp.ones_like(shared.log_determinant), directions, excess)


class _Filling(Expecting):
    """The E-step of the pooled covariance. The sketch is of the rows with their missing cells filled in by it."""

    def summarize(self, x: Real, members: Members) -> SketchedMoments:
        origin, missing = self.locations[:1], jnp.isnan(leading(x))
        centres = origin.plus(matmul(members.targets(), difference(self.locations, origin)))
        gaps = jnp.where(members.weights[:, None] > 0, gaps_from(scaled(x, self.scale), centres), 0)
        block = Incomplete(gaps, missing, jnp.zeros_like(members.weights, jnp.int32), members.weights)
        shifts = regress(self.joint._replace(covariance=self.joint.covariance[None]), block)[0]
        filled = choose(missing, unscaled(centres.plus(shifts), self.scale), widen(x))
        probes = probe_count(self.family.rank, x.shape[1])  # type: ignore[attr-defined]
        return SketchedMoments.of_rows(super().summarize(x, members), filled, members, probes)

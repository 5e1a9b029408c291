"""The Gaussian family: class k is Normal(μₖ, Σₖ).

`summarize` gives each class's weight nₖ, mean μₖ and scatter Sₖ = Σ (x − μₖ)(x − μₖ)ᵀ. `estimation` turns those
into Σₖ, and `tied`, `full` and `diagonal` score rows with it.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal, TypeVar, get_args

import equinox as eqx
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float
from numpy.typing import ArrayLike

from jgen._families.contract import Family, Input, LeftOut, Method, changed
from jgen._families.gaussian import doubts, estimation, evidence, expectation, given, settings, sparse
from jgen._families.gaussian.careful import summarize_carefully
from jgen._families.gaussian.density import ConjugateDensity, GaussianDensity
from jgen._families.gaussian.marginals import CorrelatedDensity, Joint
from jgen._families.gaussian.prior import with_one_covariance
from jgen._families.gaussian.statistics import ScaledMoments
from jgen._families.gaussian.tied import TiedDensity
from jgen._numerics.checks import Faults, finite, fraction, non_negative, positive
from jgen._numerics.columns import as_one_class
from jgen._numerics.entries import Tiles, may_hold_non_finite, values_of
from jgen._numerics.members import Members
from jgen._numerics.moments import Layout
from jgen._numerics.platform.float64 import in_float64
from jgen._numerics.wide import Real, Wide
from jgen._registry import register
from jgen.conjugate import NormalInverseWishart

Result = TypeVar("Result")
Fitted = TypeVar("Fitted", bound=GaussianDensity)
Covariance = Literal["tied", "full", "diag", "spherical", "low-rank"]
_LAYOUTS: dict[str, Layout] = {"tied": "tied", "full": "full", "diag": "diag", "spherical": "diag", "low-rank": "tied"}


@register("jgen.Gaussian")
class Gaussian(Family[ScaledMoments, Any]):
    """Gaussian classes. NaN is a missing cell. `"diag"` and `"spherical"` also take sparse rows.

    Arguments:

    - `covariance`: `"tied"` is LDA, `"full"` is QDA and `"diag"` is naive Bayes. `"spherical"` has one variance
      for each class. `"low-rank"` has a shared covariance plus a few directions of each class's own.
    - `rank`: how many such directions, 16 unless given.
    - `ddof`: under `method="ml"`, how many rows each class's mean costs. 1 gives R's divisors.
      The default prior always charges one.
    - `strength`: how many rows the default prior is worth. Left out, the evidence chooses, and
      `model.density.strength` says what.
    - `target`: what the default prior shrinks toward. `"diag"`, the default, is each column's own variance.
      `"spherical"` is the mean variance times I, for columns in one unit, such as embeddings.
    - `tail_dof`: score and sample each class as a Student-t with these degrees of freedom, whose shape matrix is
      the estimated covariance. Under `"diag"` each column is a Student-t of its own.
    - `prior_means`: a guess at each class's mean, [k, d], such as an embedding of its name.
    - `mean_strength`: how many rows of its class each guess counts as, 1 unless given.
    - `prior`: a whole `NormalInverseWishart`, in place of the default.
    - `shrinkage` s, `shrinkage_target` t, `ridge` r: replace the estimate C with
      (1 − s) C + (s t + r) I, where t defaults to C's mean variance. These depend on the units.

    >>> import jgen
    >>> model = jgen.fit(Gaussian("tied"), [[0], [1], [2], [4], [5], [6]], [0, 0, 0, 1, 1, 1])
    >>> model.density.means.tolist()
    [[1.0], [5.0]]
    """

    covariance: Covariance = eqx.field(static=True)
    ddof: Float[Array, ""]
    strength: Float[Array, ""] | None
    prior: NormalInverseWishart | None
    shrinkage: Float[Array, ""] | None
    shrinkage_target: Float[Array, ""] | None
    ridge: Float[Array, ""] | None
    tail_dof: Float[Array, ""] | None = None
    sphericity: Float[Array, ""] | None = None
    prior_means: Float[Array, "k d"] | None = None
    mean_strength: Float[Array, ""] | None = None
    tried_strength: Float[Array, ""] | None = None
    """The strength from `with_settings`, where 0 leaves the choice to the default prior."""
    is_quick: bool = eqx.field(static=True, default=False, repr=False)

    def __new__(cls, covariance: Covariance = "tied", *arguments: Any, **options: Any) -> "Gaussian":
        if covariance != "low-rank":
            return super().__new__(cls)
        from jgen._families.low_rank import LowRankGaussian

        return super().__new__(LowRankGaussian)

    def __init__(
        self,
        covariance: Covariance = "tied",
        ddof: "ArrayLike" = 0,
        *,
        rank: int | None = None,
        strength: "ArrayLike | None" = None,
        target: settings.Target | None = None,
        tail_dof: "ArrayLike | None" = None,
        prior_means: "ArrayLike | None" = None,
        mean_strength: "ArrayLike | None" = None,
        prior: NormalInverseWishart | None = None,
        shrinkage: "ArrayLike | None" = None,
        shrinkage_target: "ArrayLike | None" = None,
        ridge: "ArrayLike | None" = None,
    ) -> None:
        if covariance not in get_args(Covariance):
            raise ValueError(f"covariance must be one of {get_args(Covariance)}, not {covariance!r}.")
        if covariance == "low-rank":
            self.rank = settings.checked_rank(rank)
        elif rank is not None:
            raise ValueError(f'rank has no effect under {covariance!r}. It is for Gaussian("low-rank").')
        settings.check_together(prior, strength=strength, target=target, prior_means=prior_means)
        settings.check_needs("mean_strength", mean_strength, "prior_means", prior_means)
        settings.check_needs("shrinkage_target", shrinkage_target, "shrinkage", shrinkage)
        if prior is not None and _LAYOUTS[covariance] == "tied":
            prior = with_one_covariance(prior)
        self.covariance, self.prior, self.ddof = covariance, prior, non_negative(ddof, "ddof")
        self.strength = None if strength is None else positive(strength, "strength")
        self.shrinkage = None if shrinkage is None else fraction(shrinkage, "shrinkage")
        self.shrinkage_target = None if shrinkage_target is None else positive(shrinkage_target, "shrinkage_target")
        self.ridge = None if ridge is None else non_negative(ridge, "ridge")
        self.tail_dof = None if tail_dof is None else settings.single(tail_dof, "tail_dof")
        self.sphericity = None if target is None else settings.sphericity_of(target)
        self.prior_means = None if prior_means is None else finite(prior_means, "prior_means")
        self.mean_strength = None if mean_strength is None else settings.single(mean_strength, "mean_strength")
        self.tried_strength, self.is_quick = None, False

    @property
    def layout(self) -> Layout:
        return _LAYOUTS[self.covariance]

    @property
    def spherical(self) -> bool:
        return self.covariance == "spherical"

    def density_of(self, means: "ArrayLike", covariance: "ArrayLike") -> GaussianDensity:
        """The density with these parameters and this family's tails, for `from_density`.

        Arguments:

        - `means`: [k, d].
        - `covariance`: [d, d] if tied, [k, d, d] if full, the variances [k, d] if diagonal, or [k] if spherical.

        >>> Gaussian("spherical").density_of([[0, 0], [1, 1]], [1, 4]).covariance.tolist()
        [[1.0, 1.0], [4.0, 4.0]]
        """
        return given.density_of(self, means, covariance)

    def inputs(self) -> Input:
        return Input.FEATURES if self.layout == "diag" else Input.MEASUREMENTS

    def cells(self, width: int, num_classes: int) -> int:
        return {"diag": 2 * num_classes, "tied": num_classes + width, "full": num_classes * width}[self.layout] * width

    def skips_missing(self) -> bool:
        return self.layout == "diag"

    def may_have_faults(self, x: Real | Tiles) -> Bool[Array, ""]:
        return may_hold_non_finite(x)

    def faults(self, x: Real | Tiles, *, fitting: bool) -> Faults:
        if self.layout == "diag" or not fitting:
            return {"values must be finite, or NaN where missing": jnp.isinf(values_of(x))}
        message = "values must be finite: a tied or full covariance has no one-pass summary of missing cells"
        return {message: ~jnp.isfinite(values_of(x))}

    def open_settings(self) -> dict[Hashable, Sequence[Any]]:
        default_prior = self.prior is None and self.shrinkage is None and self.ridge is None
        strengths = settings.STRENGTHS[:4] if self.layout == "diag" else settings.STRENGTHS
        return settings.still_open(
            tail_dof=(self.tail_dof is None, settings.TAILS),
            strength=(default_prior and self.strength is None and self.tried_strength is None, strengths),
            target=(default_prior and self.sphericity is None and not self.spherical, get_args(settings.Target)),
            mean_strength=(self.prior_means is not None and self.mean_strength is None, settings.MEAN_STRENGTHS),
        )

    def with_settings(self, chosen: dict[Hashable, Any]) -> "Gaussian":
        return changed(self, **settings.as_fields(chosen))

    def elastic(self, method: Method) -> bool:
        """A constant column is dropped, unless a whole prior or some regularisation gives it a variance."""
        plain = self.prior is None and self.prior_means is None and self.shrinkage is None
        return plain and (self.ridge is None or self.layout == "diag")

    def quick(self) -> "Gaussian":
        return changed(self, is_quick=True)

    def shows_faults(self, density: GaussianDensity) -> bool:
        return isinstance(density, TiedDensity) and density.dof is None

    def needs_care(self, statistics: ScaledMoments) -> Bool[Array, ""]:
        return doubts.of_summary(statistics)

    def summarize(self, x: Real | Tiles, members: Members) -> ScaledMoments:
        if isinstance(x, Tiles):
            return sparse.summarize(x, members)
        return (ScaledMoments.quickly if self.is_quick else summarize_carefully)(x, members, self.layout)

    def estimate(self, statistics: ScaledMoments, method: Method) -> tuple[GaussianDensity, Faults]:
        return self.estimate_held(statistics, None, method)

    def estimate_held(
        self, statistics: ScaledMoments, anchor: ScaledMoments | None, method: Method
    ) -> tuple[GaussianDensity, Faults]:
        statistics, anchor = (
            self._with_prior_means(statistics, method),
            anchor and self._with_prior_means(anchor, method),
        )
        density, faults = self._precisely(partial(estimation.estimate, method=method), statistics, anchor)
        # EM climbs the Gaussian likelihood, which is what these estimates maximise.
        density = self.with_tails(density) if anchor is None else density
        return density, faults if self.is_quick else faults | doubts.of_range(statistics)

    def with_tails(self, density: Fitted) -> Fitted:
        return (
            density if self.tail_dof is None else density.with_tails(self.tail_dof, by_column=self.covariance == "diag")
        )

    def log_prior(self, density: GaussianDensity, anchor: ScaledMoments, method: Method) -> Float[Array, ""]:
        if self.shrinkage is not None or self.ridge is not None:
            raise ValueError("With shrinkage or ridge an estimate maximises nothing that EM could climb. Use strength.")
        total = self._precisely(
            partial(estimation.log_prior, method=method), density, self._with_prior_means(anchor, method)
        )
        if self.prior_means is None or method == "ml":
            return total
        return total + self._mean_weight() * jnp.trace(density.log_likelihood(self.prior_means))

    def posterior(self, statistics: ScaledMoments) -> NormalInverseWishart:
        """Batched over classes; for diagonal and spherical covariances, over columns too."""
        return self._precisely(partial(estimation.ask, question=evidence.posterior), self._with_prior_means(statistics))

    def log_evidence(self, statistics: ScaledMoments) -> Float[Array, ""]:
        """The default prior is flat on the means, with density 1 in the data's units."""
        return self._precisely(
            partial(estimation.ask, question=evidence.log_evidence), self._with_prior_means(statistics)
        )

    def leave_out(self, density: ConjugateDensity, statistics: ScaledMoments, method: Method, rows: LeftOut) -> Array:
        if method != "ml" or any(option is not None for option in (self.shrinkage, self.ridge, self.tail_dof)):
            raise ValueError(
                'Leaving a row out of a Gaussian has a closed form only under method="ml", with no shrinkage, ridge '
                "or tail_dof. Otherwise use cross_validate."
            )
        moments = statistics.with_scale(density.scale).moments
        free = jnp.where(moments.count.value > 0, moments.count.value - self.ddof, 0)
        return density.leave_out(moments, free, rows, self.spherical)

    def background(self, statistics: ScaledMoments, method: Method) -> GaussianDensity:
        family = changed(self, prior=None) if self.prior is not None and self.prior.dof.ndim else self
        family, statistics = changed(family, prior_means=None), statistics.reduced_to(self.layout)
        return family.estimate(replace(statistics, moments=in_float64(as_one_class, statistics.moments)), method)[0]

    def skipping(self) -> "Gaussian":
        return changed(self, covariance="diag")

    def first_guess(self, observed: ScaledMoments, earlier: Any, counts: Wide, method: Method) -> tuple[Any, Faults]:
        if self.skips_missing():
            return super().first_guess(observed, earlier, counts, method)
        if earlier is not None:
            observed = replace(earlier, moments=expectation.by_column(earlier.moments)).merge(observed)
        moments, faults = expectation.uncorrelated(observed.moments, counts, self.layout)
        return replace(observed, moments=moments), faults if method == "ml" else {}

    def expecting(self, density: CorrelatedDensity) -> Family:
        if self.skips_missing():
            return self
        return expectation.Expecting(self, density.locations, Joint.of(density), density.scale)

    def after_step(self, density: CorrelatedDensity, before: CorrelatedDensity, failed: Bool[Array, " k"]) -> tuple:
        if self.skips_missing():
            return density, 0.0
        density = density.held_back(before, failed)
        return density, expectation.movement(*lax.stop_gradient((before, density)))

    def _with_prior_means(self, statistics: ScaledMoments, method: Method = "mean") -> ScaledMoments:
        if self.prior_means is None or method == "ml":
            return statistics
        return statistics.with_rows(self.prior_means, self._mean_weight())

    def _mean_weight(self) -> Float[Array, ""]:
        return jnp.ones_like(self.ddof) if self.mean_strength is None else self.mean_strength

    def _precisely(self, step: Callable[..., Result], *arguments: Any) -> Result:
        plain = self.is_quick or self.layout == "diag"
        return step(self, *arguments) if plain else in_float64(step, self, *arguments)

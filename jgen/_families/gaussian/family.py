"""The Gaussian family and its settings."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any, Literal, TypeVar, get_args

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jgen._families.contract import Family, Input, Method
from jgen._families.gaussian import doubts, estimation, evidence
from jgen._families.gaussian.careful import summarize_carefully
from jgen._families.gaussian.densities import GaussianDensity
from jgen._families.gaussian.statistics import ScaledMoments
from jgen._numerics.checks import Faults, fraction, non_negative, positive
from jgen._numerics.entries import may_hold_non_finite
from jgen._numerics.members import Members
from jgen._numerics.moments import Layout
from jgen._numerics.platform.float64 import in_float64
from jgen._numerics.wide import Real, leading
from jgen.conjugate import NormalInverseWishart

Result = TypeVar("Result")
Covariance = Literal["tied", "full", "diag", "spherical"]


class Gaussian(Family):
    """Gaussian classes: `"tied"` is LDA, `"full"` is QDA, `"diag"` is naive Bayes.

    - `ddof`: under `method="ml"`, how many rows each class's mean costs. 1 gives R's divisors.
      The default prior always charges one.
    - `strength`: how many rows the default prior is worth. Left out, the evidence chooses, and
      `model.density.strength` says what.
    - `prior`: a whole `NormalInverseWishart`, in place of the default.
    - `shrinkage` s, `shrinkage_target` t, `ridge` r: replace the estimate C with
      (1 − s) C + (s t + r) I, where t defaults to C's mean variance. These depend on the units.
    """

    covariance: Covariance = eqx.field(static=True)
    ddof: Float[Array, ""]
    strength: Float[Array, ""] | None
    prior: NormalInverseWishart | None
    shrinkage: Float[Array, ""] | None
    shrinkage_target: Float[Array, ""] | None
    ridge: Float[Array, ""] | None
    is_quick: bool = eqx.field(static=True, default=False, repr=False)

    def __init__(
        self,
        covariance: Covariance = "tied",
        ddof: Any = 0,
        *,
        strength: Any = None,
        prior: NormalInverseWishart | None = None,
        shrinkage: Any = None,
        shrinkage_target: Any = None,
        ridge: Any = None,
    ) -> None:
        if covariance not in get_args(Covariance):
            raise ValueError(f"covariance must be one of {get_args(Covariance)}, not {covariance!r}.")
        if prior is not None and not isinstance(prior, NormalInverseWishart):
            raise TypeError(f"prior must be a jgen.conjugate.NormalInverseWishart, not {type(prior).__name__}.")
        if prior is not None and strength is not None:
            raise ValueError("Pass strength or prior, not both: a whole prior has its own strength.")
        if shrinkage is None and shrinkage_target is not None:
            raise ValueError("shrinkage_target has no effect without shrinkage.")
        self.covariance, self.prior, self.ddof = covariance, prior, non_negative(ddof, "ddof")
        self.strength = None if strength is None else positive(strength, "strength")
        self.shrinkage = None if shrinkage is None else fraction(shrinkage, "shrinkage")
        self.shrinkage_target = None if shrinkage_target is None else positive(shrinkage_target, "shrinkage_target")
        self.ridge = None if ridge is None else non_negative(ridge, "ridge")
        self.is_quick = False

    @property
    def layout(self) -> Layout:
        return "diag" if self.covariance == "spherical" else self.covariance

    @property
    def spherical(self) -> bool:
        return self.covariance == "spherical"

    def inputs(self) -> Input:
        return Input.MEASUREMENTS

    def cells(self, width: int, num_classes: int) -> int:
        return {"diag": 2 * num_classes, "tied": num_classes + width, "full": num_classes * width}[self.layout] * width

    def may_have_faults(self, x: Real) -> Bool[Array, ""]:
        return may_hold_non_finite(x)

    def faults(self, x: Real, *, fitting: bool) -> Faults:
        if self.layout == "diag" or not fitting:
            return {"values must be finite, or NaN where missing": jnp.isinf(leading(x))}
        message = (
            "values must be finite: a tied or full covariance has no one-pass summary of missing cells. "
            "Use jgen.fit or jgen.summarize_incomplete, which run EM"
        )
        return {message: ~jnp.isfinite(leading(x))}

    def quick(self) -> "Gaussian":
        family = copy.copy(self)
        object.__setattr__(family, "is_quick", True)
        return family

    def needs_care(self, statistics: ScaledMoments) -> Bool[Array, ""]:
        return doubts.of_summary(statistics)

    def summarize(self, x: Real, members: Members) -> ScaledMoments:
        return (ScaledMoments.quickly if self.is_quick else summarize_carefully)(x, members, self.layout)

    def estimate(self, statistics: ScaledMoments, method: Method) -> tuple[GaussianDensity, Faults]:
        return self.estimate_held(statistics, None, method)

    def estimate_held(
        self, statistics: ScaledMoments, anchor: ScaledMoments | None, method: Method
    ) -> tuple[GaussianDensity, Faults]:
        density, faults = self._precisely(partial(estimation.estimate, method=method), statistics, anchor)
        return density, faults if self.is_quick else faults | doubts.of_range(statistics)

    def log_prior(self, density: GaussianDensity, anchor: ScaledMoments, method: Method) -> Float[Array, ""]:
        if self.shrinkage is not None or self.ridge is not None:
            raise ValueError("With shrinkage or ridge an estimate maximises nothing that EM could climb. Use strength.")
        return self._precisely(partial(estimation.log_prior, method=method), density, anchor)

    def posterior(self, statistics: ScaledMoments) -> NormalInverseWishart:
        """Batched over classes; for diagonal and spherical covariances, over columns too."""
        return self._precisely(partial(estimation.ask, question=evidence.posterior), statistics)

    def log_evidence(self, statistics: ScaledMoments) -> Float[Array, ""]:
        """The default prior is flat on the means, with density 1 in the data's units."""
        return self._precisely(partial(estimation.ask, question=evidence.log_evidence), statistics)

    def _precisely(self, step: Callable[..., Result], *arguments: Any) -> Result:
        plain = self.is_quick or self.layout == "diag"
        return step(self, *arguments) if plain else in_float64(step, self, *arguments)

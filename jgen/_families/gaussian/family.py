"""The Gaussian family: from moments to a covariance, by each method."""

from typing import Any, Literal, get_args

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jgen._core.checks import Faults, fraction, non_negative, positive
from jgen._core.entries import may_hold_non_finite
from jgen._core.linalg import add_diagonal, diagonal
from jgen._core.members import Members
from jgen._core.moments import Layout, Moments
from jgen._core.special import divide
from jgen._core.wide import Real, leading
from jgen._families.base import Family, Input, Method
from jgen._families.gaussian import evidence, penalty, prior
from jgen._families.gaussian.assembly import Estimate, assemble
from jgen._families.gaussian.columns import Columns, describe, informative
from jgen._families.gaussian.densities import GaussianDensity
from jgen._families.gaussian.prior import Belief
from jgen.conjugate import NormalInverseWishart, _wishart

Covariance = Literal["tied", "full", "diag", "spherical"]


class Gaussian(Family):
    """Gaussian classes: `"tied"` is LDA, `"full"` is QDA, `"diag"` is naive Bayes.

    - `ddof`: under `method="ml"`, how many rows each class's mean costs. 1 gives R's divisors.
    - `strength`: how many rows the default prior is worth. Left out, the evidence chooses.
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

    def summarize(self, x: Real, members: Members) -> Moments:
        return Moments.of(x, members, self.layout)

    def estimate(self, statistics: Moments, method: Method) -> tuple[GaussianDensity, Faults]:
        return self.estimate_held(statistics, statistics, method)

    def estimate_held(self, statistics: Moments, anchor: Moments, method: Method) -> tuple[GaussianDensity, Faults]:
        data = statistics.reduced_to(self.layout)
        columns = describe(data)
        held = (data, columns) if anchor is statistics else (anchor, describe(anchor))
        kept = self._kept(*held, method)
        if method == "ml":
            count = data.count.value
            free = jnp.where(count > 0, count - self.ddof, 0)
            belief = Belief(data, prior.rows_behind(free, data, kept, self.spherical))
        else:
            belief = prior.updated(self._prior(*held, kept), data, kept, self.spherical)
        divisor = self._divisor(belief, kept, method)
        scatter = belief.moments.scatter.value
        if self.spherical:
            scatter = jnp.broadcast_to(jnp.where(kept[None], scatter, 0).sum(1, keepdims=True), scatter.shape)
        covariance = self._regularized(scatter * divide(1, jnp.maximum(divisor, 0)))
        estimate = Estimate(belief.moments.mean, covariance, belief.moments.count.value, divisor, kept, columns, method)
        return assemble(estimate, self.layout, self.spherical)

    def log_prior(self, density: GaussianDensity, anchor: Moments, method: Method) -> Float[Array, ""]:
        if self.shrinkage is not None or self.ridge is not None:
            raise ValueError("With shrinkage or ridge an estimate maximises nothing that EM could climb. Use strength.")
        kept, count = density.kept, anchor.count.value
        if method == "ml":
            pseudo = jax.tree.map(jnp.zeros_like, anchor)
            extra = prior.rows_behind(jnp.where(count > 0, -self.ddof, 0), anchor, kept, self.spherical)
        else:
            pseudo, strength = self._prior(anchor, describe(anchor), kept)
            extra = self._divisor(Belief(pseudo.merge(anchor), strength), kept, method)
        if self.spherical:
            extra = divide(extra, kept.sum(dtype=count.dtype))
        return penalty.log_prior(density, pseudo, extra, count + pseudo.count.value > 0)

    def posterior(self, statistics: Moments) -> NormalInverseWishart:
        """Batched over classes; for diagonal and spherical covariances, over columns too."""
        return evidence.posterior(*self._beliefs(statistics), self.spherical)

    def log_evidence(self, statistics: Moments) -> Float[Array, ""]:
        """The default prior is flat on the means, with density 1 in the data's units."""
        return evidence.log_evidence(*self._beliefs(statistics), self.spherical)

    def _beliefs(self, statistics: Moments) -> tuple[Belief, Moments, Bool[Array, " d"]]:
        data = statistics.reduced_to(self.layout)
        columns = describe(data)
        kept = self._kept(data, columns, "mean")
        return self._prior(data, columns, kept), data, kept

    def _prior(self, data: Moments, columns: Columns, kept: Bool[Array, " d"]) -> Belief:
        if self.prior is not None:
            return prior.given(self.prior, data, self.spherical)
        return prior.tuned(data, columns, kept, self.strength, self.spherical)

    def _kept(self, data: Moments, columns: Columns, method: Method) -> Bool[Array, " d"]:
        if self.prior is not None and method != "ml":
            return jnp.ones_like(columns.varies)
        kept = columns.varies
        if self.layout != "diag":
            independent = informative(data, columns)
            # Few rows make columns look dependent that are not.
            trusted = (data.count.value.sum() > 2 * independent.sum(dtype=data.mean.dtype)) | (method == "ml")
            kept = jnp.where(trusted, independent, kept)
        for amount in (self.shrinkage, self.ridge):
            if amount is not None:
                kept |= (amount > 0) & (data.count.value.sum(0) > 0)
        return kept

    def _divisor(self, belief: Belief, kept: Bool[Array, " d"], method: Method) -> Array:
        if method == "predictive":
            return _wishart.predictive_dof(belief.strength)
        if method != "map":
            return belief.strength
        occupied = (belief.moments.count.value > 0).astype(belief.strength.dtype)
        means = prior.rows_behind(occupied, belief.moments, kept, self.spherical)
        dimension = 1 if self.layout == "diag" else kept.sum(dtype=means.dtype)
        return _wishart.mode_divisor(belief.strength, dimension, means)

    def _regularized(self, covariance: Array) -> Array:
        if self.shrinkage is None and self.ridge is None:
            return covariance
        variances = covariance if self.layout == "diag" else diagonal(covariance)
        added = jnp.zeros_like(variances) + (0 if self.ridge is None else self.ridge)
        if self.shrinkage is not None:
            target = variances.mean(-1, keepdims=True) if self.shrinkage_target is None else self.shrinkage_target
            covariance, added = (1 - self.shrinkage) * covariance, added + self.shrinkage * target
        return covariance + added if self.layout == "diag" else add_diagonal(covariance, added)

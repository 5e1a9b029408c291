"""The Gaussian family: from moments to a covariance, by each method."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NamedTuple, TypeVar, get_args

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from jgen._core.checks import Faults, fraction, non_negative, positive
from jgen._core.entries import may_hold_non_finite
from jgen._core.float64 import in_float64
from jgen._core.linalg import add_diagonal, diagonal
from jgen._core.members import Members
from jgen._core.moments import Layout, Moments
from jgen._core.special import divide
from jgen._core.wide import Real, leading
from jgen._families.base import NEEDS_CARE, Family, Input, Method
from jgen._families.gaussian import evidence, penalty, prior, rank
from jgen._families.gaussian.assembly import Estimate, assemble
from jgen._families.gaussian.careful import summarize_carefully
from jgen._families.gaussian.columns import Columns, describe, pooled_scatter
from jgen._families.gaussian.default_prior import Tuned, tuned
from jgen._families.gaussian.densities import FullDensity, GaussianDensity, TiedDensity
from jgen._families.gaussian.prior import Belief
from jgen._families.gaussian.statistics import ScaledMoments
from jgen.conjugate import NormalInverseWishart, _wishart

Result = TypeVar("Result")
Covariance = Literal["tied", "full", "diag", "spherical"]


_TOO_WIDE = (
    "Column {column} of {x} is too small in class {label}, beside its largest values, to square in this precision. "
    "If those mark missing cells, make them NaN."
)
_UNRESOLVED = (
    "Column {column} of {x} differs from a combination of earlier columns by too little, beside its spread, for "
    "a covariance to hold. If a few huge values mark missing cells, make them NaN. If it is nearly another column, "
    "as an end time is its start, replace it with their difference."
)


class _Examined(NamedTuple):
    """The `moments` of the columns times `scale`, and the share of each column's variance that is `rounding`."""

    moments: Moments
    scale: Float[Array, " d"]
    columns: Columns
    rounding: Float[Array, " d"]
    kept: Bool[Array, " d"]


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
        needed = _in_doubt(statistics, pooled=self.layout != "diag")
        if self.layout != "full":
            return needed
        data = statistics.moments
        singular = rank.nearly_singular(data.scatter.high, rank.rounding_shares(describe(data), statistics.rounding))
        return needed | (singular & (data.count.value[:, 0] > data.mean.shape[1])).any()

    def summarize(self, x: Real, members: Members) -> ScaledMoments:
        return (ScaledMoments.quickly if self.is_quick else summarize_carefully)(x, members, self.layout)

    def estimate(self, statistics: ScaledMoments, method: Method) -> tuple[GaussianDensity, Faults]:
        return self._precisely(partial(Gaussian._estimate, method=method), statistics)

    def estimate_held(
        self, statistics: ScaledMoments, anchor: ScaledMoments, method: Method
    ) -> tuple[GaussianDensity, Faults]:
        return self._precisely(partial(Gaussian._estimate, method=method), statistics, anchor)

    def log_prior(self, density: GaussianDensity, anchor: ScaledMoments, method: Method) -> Float[Array, ""]:
        if self.shrinkage is not None or self.ridge is not None:
            raise ValueError("With shrinkage or ridge an estimate maximises nothing that EM could climb. Use strength.")
        return self._precisely(partial(Gaussian._log_prior, method=method), density, anchor)

    def posterior(self, statistics: ScaledMoments) -> NormalInverseWishart:
        """Batched over classes; for diagonal and spherical covariances, over columns too."""
        return self._precisely(partial(Gaussian._ask, question=evidence.posterior), statistics)

    def log_evidence(self, statistics: ScaledMoments) -> Float[Array, ""]:
        """The default prior is flat on the means, with density 1 in the data's units."""
        return self._precisely(partial(Gaussian._ask, question=evidence.log_evidence), statistics)

    def _precisely(self, method: Callable[..., Result], *arguments: Any) -> Result:
        plain = self.is_quick or self.layout == "diag"
        return method(self, *arguments) if plain else in_float64(method, self, *arguments)

    def _estimate(
        self, statistics: ScaledMoments, anchor: ScaledMoments | None = None, *, method: Method
    ) -> tuple[GaussianDensity, Faults]:
        data = self._examine(statistics, method)
        held = data if anchor is None else self._examine(anchor.with_scale(data.scale), method, data.scale)
        kept, moments, strength, doubtful = held.kept, data.moments, None, jnp.array(False)
        if method == "ml":
            count = moments.count.value
            free = jnp.where(count > 0, count - self.ddof, 0)
            belief = Belief(moments, prior.rows_behind(free, moments, kept, self.spherical))
        else:
            before, strength, doubtful = self._prior(held)
            belief = prior.updated(before, moments, kept, self.spherical)
        divisor = self._divisor(belief, kept, method)
        scatter = belief.moments.scatter.value
        if self.spherical:
            scatter = jnp.broadcast_to(jnp.where(kept[None], scatter, 0).sum(1, keepdims=True), scatter.shape)
        estimate = Estimate(
            means=belief.moments.mean,
            covariance=self._regularized(scatter * divide(1, jnp.maximum(divisor, 0)), data.scale[0]),
            weight=belief.moments.count.value,
            divisor=divisor,
            scale=data.scale,
            kept=kept,
            dependence=self._dependence(held),
            strength=strength,
            columns=data.columns,
            method=method,
        )
        density, faults = assemble(estimate, self.layout, self.spherical)
        return density, faults | self._lost_digits(statistics, data, density, doubtful, method)

    def _log_prior(self, density: GaussianDensity, anchor: ScaledMoments, *, method: Method) -> Float[Array, ""]:
        held = self._examine(anchor.with_scale(density.scale), method, density.scale)._replace(kept=density.kept)
        kept, count = density.kept, held.moments.count.value
        if method == "ml":
            pseudo = jax.tree.map(jnp.zeros_like, held.moments)
            extra = prior.rows_behind(jnp.where(count > 0, -self.ddof, 0), pseudo, kept, self.spherical)
        else:
            before = self._prior(held).prior
            divisor = self._divisor(prior.updated(before, held.moments, kept, self.spherical), kept, method)
            pseudo, extra = before.moments, divisor - prior.rows_behind(count, held.moments, kept, self.spherical)
        if self.spherical:
            extra = divide(extra, kept.sum(dtype=count.dtype))
        return penalty.log_prior(density, pseudo, extra, count + pseudo.count.value > 0)

    def _ask(self, statistics: ScaledMoments, *, question: Callable[..., Result]) -> Result:
        data = self._examine(statistics, "mean")
        return question(self._prior(data).prior, data.moments, data.kept, data.scale, self.spherical)

    def _examine(self, statistics: ScaledMoments, method: Method, scale: Array | None = None) -> _Examined:
        """Unless `scale` is given, a family that compares the columns' units puts them all in one."""
        statistics = statistics.reduced_to(self.layout)
        absolute = any(option is not None for option in (self.prior, self.ridge, self.shrinkage_target))
        if scale is None and (absolute or self.spherical or self.shrinkage is not None):
            common = statistics.common_scale()
            statistics = statistics.with_scale(jnp.minimum(common, 1) if absolute else common)
        columns = describe(statistics.moments)
        rounding = rank.rounding_shares(columns, statistics.rounding)
        kept = self._kept(statistics.moments, columns, rounding, method)
        return _Examined(statistics.moments, lax.stop_gradient(statistics.scale), columns, rounding, kept)

    def _prior(self, data: _Examined) -> Tuned:
        if self.prior is None:
            return tuned(
                data.moments, data.columns, data.kept, data.rounding, self.strength, self.spherical, self.is_quick
            )
        given = prior.given(self.prior, data.moments, data.scale, self.spherical)
        return Tuned(given, self.prior.strength, jnp.array(False))

    def _kept(self, data: Moments, columns: Columns, rounding: Array, method: Method) -> Bool[Array, " d"]:
        if self.prior is not None and method != "ml":
            return jnp.ones_like(columns.varies)
        kept = columns.varies
        if self.layout != "diag" and not self.is_quick:
            independent = rank.informative(data, columns, rounding)
            # Few rows make columns look dependent that are not.
            trusted = (data.count.value.sum() > 2 * independent.sum(dtype=data.mean.dtype)) | (method == "ml")
            kept = jnp.where(trusted, independent, kept)
        for amount in (self.shrinkage, self.ridge):
            if amount is not None:
                kept |= (amount > 0) & (data.count.value.sum(0) > 0)
        return kept

    def _dependence(self, data: _Examined) -> Float[Array, "d d"] | None:
        if self.layout == "diag":
            return None
        if self.is_quick:
            return jnp.diag(data.kept.astype(data.scale.dtype))
        return rank.dependence_on(data.kept, data.moments, data.columns)

    def _lost_digits(
        self, statistics: ScaledMoments, data: _Examined, density: GaussianDensity, doubtful: Array, method: Method
    ) -> Faults:
        """What the summary is too coarse to tell."""
        (k, d), correlated = data.moments.mean.shape, self.layout != "diag"
        faults = {} if self.is_quick else {_TOO_WIDE: statistics.crushed()}
        if correlated and not self.is_quick:
            lost = rank.lost_columns(data.moments, statistics.unresolved, data.rounding)
            faults[_UNRESOLVED] = jnp.broadcast_to(lost, (k, d))
        if isinstance(density, TiedDensity | FullDensity):
            pivots = 1 / (diagonal(density.whitening) ** 2 * diagonal(density.scaled_covariance))
            pivots = jnp.where(lax.broadcast_to_rank(data.kept, pivots.ndim), pivots, 1)
            doubtful |= rank.has_small_pivot(pivots, density.whitening, data.rounding).any()
        # An unchanged scatter matrix has just been factorised.
        changed = method != "ml" or self.shrinkage is not None or self.ridge is not None
        doubtful |= _in_doubt(statistics.reduced_to(self.layout), pooled=correlated and (changed or not self.is_quick))
        if not self.is_quick:
            # Only a TPU is left with float32 here. Few rows are singular in any precision.
            doubtful &= (correlated and data.scale.dtype == jnp.float32) & (data.moments.count.value.sum() > 2 * d)
        return faults | {NEEDS_CARE: jnp.broadcast_to(doubtful, k)}

    def _divisor(self, belief: Belief, kept: Bool[Array, " d"], method: Method) -> Array:
        if method == "predictive":
            return _wishart.predictive_dof(belief.strength)
        if method != "map":
            return belief.strength
        occupied = (belief.moments.count.value > 0).astype(belief.strength.dtype)
        means = prior.rows_behind(occupied, belief.moments, kept, self.spherical)
        dimension = 1 if self.layout == "diag" else kept.sum(dtype=means.dtype)
        return _wishart.mode_divisor(belief.strength, dimension, means)

    def _regularized(self, covariance: Array, scale: Float[Array, ""]) -> Array:
        if self.shrinkage is None and self.ridge is None:
            return covariance
        variances = covariance if self.layout == "diag" else diagonal(covariance)
        added = jnp.zeros_like(variances) + (0 if self.ridge is None else self.ridge * scale * scale)
        if self.shrinkage is not None:
            given = self.shrinkage_target
            target = variances.mean(-1, keepdims=True) if given is None else given * scale * scale
            covariance, added = (1 - self.shrinkage) * covariance, added + self.shrinkage * target
        return covariance + added if self.layout == "diag" else add_diagonal(covariance, added)


def _in_doubt(statistics: ScaledMoments, pooled: bool) -> Bool[Array, ""]:
    if not pooled:
        return statistics.out_of_range()
    rounding = rank.rounding_shares(describe(statistics.moments), statistics.rounding)
    return statistics.out_of_range() | rank.nearly_singular(pooled_scatter(statistics.moments), rounding)

"""Independent columns of event counts.

log p(x | c) = Σⱼ xⱼ log λ_cj − λ_cj − log xⱼ!        λ_cj ~ Gamma(α + events, β + exposure)
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.scipy.special import xlogy
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray
from numpy.typing import ArrayLike

from jgen._families.contract import Density, Family, Input, LeftOut, Method
from jgen._families.discrete import (
    LogTable,
    broadcast_prior,
    count_faults,
    may_have_count_faults,
    no_estimate,
    without_noise,
)
from jgen._families.left_out import over_all_cells, remainder
from jgen._numerics.checks import Faults, positive
from jgen._numerics.entries import (
    Entries,
    dot,
    log_factorial,
    over_missing,
    over_observed,
    row_sums,
    sum_terms,
    values_of,
    zero_missing,
)
from jgen._numerics.members import Members
from jgen._numerics.padding import Axes, Size, resized
from jgen._numerics.platform.kernels import over_classes
from jgen._numerics.special import divide, log, log_rising
from jgen._numerics.wide import take_rows
from jgen._registry import register
from jgen.conjugate import Gamma

_NEARLY_NORMAL_FROM = 1e4


@register("jgen.PoissonDensity")
class PoissonDensity(Density):
    rates: Float[Array, "k d"]
    table: LogTable

    def log_likelihood(self, x: Entries, *, relative: bool = False) -> Float[Array, "n k"]:
        events = over_observed(x, lambda seen: self.table.total(partial(dot, seen), relative))
        return events + _without_events(x, -self.rates, relative)

    def axes(self) -> Axes:
        return {"rates": "k d", "table": "d k"}

    def sample(self, key: PRNGKeyArray, labels: Int[Array, " n"]) -> Float[Array, "n d"]:
        return _draw_counts(key, self.rates[labels])


@register("jgen.NegativeBinomialDensity")
class NegativeBinomialDensity(Density):
    posterior: Gamma

    @property
    def rates(self) -> Float[Array, "k d"]:
        return self.posterior.mean()

    def log_likelihood(self, x: Entries, *, relative: bool = False) -> Float[Array, "n k"]:
        def beyond_zero(count: Array, posterior: Gamma) -> Array:
            return log_rising(posterior.shape, count) - count * jnp.log1p(posterior.rate)

        events = sum_terms(beyond_zero, zero_missing(x), self.posterior)
        one = jnp.ones_like(self.posterior.rate)
        return events + _without_events(x, self.posterior.log_marginal_of_totals(0 * one, one), relative)

    def sample(self, key: PRNGKeyArray, labels: Int[Array, " n"]) -> Float[Array, "n d"]:
        for_rates, for_counts = jax.random.split(key)
        return _draw_counts(for_counts, take_rows(self.posterior, labels).sample(for_rates))


@register("jgen.Poisson")
class Poisson(Family[dict[str, Array], Density]):
    """Each column is a count with its own rate. Input may be sparse, and NaN is missing.

    Arguments:

    - `alpha`, `beta`: the prior is `alpha` pseudo-events in `beta` pseudo-rows. Both broadcast to [k, d]. By
      default `beta` centres the prior on each column's overall rate, so that it suits counts of any size.

    >>> import jgen
    >>> jgen.fit(Poisson(beta=1), [[2, 0], [0, 6]], [0, 1]).density.rates.tolist()
    [[1.5, 0.5], [0.5, 3.5]]
    """

    alpha: Float[Array, "..."]
    beta: Float[Array, "..."] | None

    def __init__(self, alpha: "ArrayLike" = 1.0, *, beta: "ArrayLike | None" = None) -> None:
        self.alpha = positive(alpha, "alpha")
        self.beta = None if beta is None else positive(beta, "beta")

    def inputs(self) -> Input:
        return Input.COUNTS

    def may_have_faults(self, x: Entries) -> Bool[Array, ""]:
        return may_have_count_faults(x)

    def faults(self, x: Entries, *, fitting: bool) -> Faults:
        return count_faults(x)

    def summarize(self, x: Entries, members: Members) -> dict[str, Float[Array, "k d"]]:
        exposure = members.count()[:, None] - over_missing(x, members.sum)
        return {"events": over_observed(x, members.sum), "exposure": without_noise(exposure, members.count())}

    def estimate(self, statistics: dict[str, Array], method: Method) -> tuple[Density, Faults]:
        posterior = self.posterior(statistics)
        if method == "predictive":
            return NegativeBinomialDensity(posterior), {}
        if method == "ml":
            rates, absent = divide(statistics["events"], statistics["exposure"]), statistics["exposure"] == 0
        else:
            rates = posterior.mode() if method == "map" else posterior.mean()
            absent = jnp.isnan(rates)
        rates = jnp.where(absent, 0, rates)
        faults = {no_estimate(method, "column {column} of {x} in class {label}"): absent}
        return PoissonDensity(rates, LogTable.of(rates, method)), faults

    def elastic(self, method: Method) -> bool:
        return method == "mean" and self.alpha.ndim == 0 and (self.beta is None or self.beta.ndim == 0)

    def padded(self, statistics: dict[str, Array], size: Size) -> dict[str, Array]:
        return resized(statistics, size, repeat="d")

    def estimate_held(
        self, statistics: dict[str, Array], anchor: dict[str, Array], method: Method
    ) -> tuple[Density, Faults]:
        return Poisson(self.alpha, beta=self._prior(anchor).rate).estimate(statistics, method)

    def log_prior(self, density: Any, anchor: dict[str, Array], method: Method) -> Float[Array, ""] | float:
        if method == "ml":
            return 0.0
        prior = self._prior(anchor)
        return (xlogy(prior.shape - int(method == "map"), density.rates) - prior.rate * density.rates).sum()

    def leave_out(self, density: Density, statistics: dict[str, Array], method: Method, rows: LeftOut) -> Array:
        """The default prior rests on all classes' totals, so every class changes."""
        events, exposure = statistics["events"], statistics["exposure"]
        all_events, all_exposure = events.sum(0), exposure.sum(0)
        alpha = jnp.broadcast_to(self.alpha, events.shape)
        beta = None if self.beta is None else jnp.broadcast_to(self.beta, events.shape)
        typical = (all_events + 1) / (all_exposure + 1)

        def for_class(label: Array) -> Array:
            def term(values: Array, columns: Array, labels: Array, weights: Array) -> Array:
                seen, cell = ~jnp.isnan(values), (label, columns)
                count, removed = jnp.where(seen, values, 0), jnp.where(seen, weights, 0)
                taken = jnp.where(labels == label, removed, 0)
                shape, rate = remainder(events[cell], taken * count), remainder(exposure[cell], taken)
                if method != "ml":
                    shape += alpha[cell] - (1 if method == "map" else 0)
                    overall = (remainder(all_exposure[columns], removed) + 1) / (
                        remainder(all_events[columns], removed * count) + 1
                    )
                    rate += alpha[cell] * overall if beta is None else beta[cell]
                return jnp.where(seen, _log_poisson(count, shape, rate, typical[columns], method), 0)

            return over_all_cells(term, rows, len(events))

        return over_classes(
            for_class, jnp.arange(len(events), dtype=rows.labels.dtype), values_of(rows.x).size + events.size
        )

    def posterior(self, statistics: dict[str, Array]) -> Gamma:
        return self._prior(statistics).update_totals(statistics["events"], statistics["exposure"])

    def log_evidence(self, statistics: dict[str, Array]) -> Float[Array, ""]:
        """The evidence without the counts' factorials, which no prior changes."""
        return self._prior(statistics).log_marginal_of_totals(statistics["events"], statistics["exposure"]).sum()

    def _prior(self, statistics: dict[str, Array]) -> Gamma:
        shape, axes = statistics["events"].shape, "classes by columns"
        alpha = broadcast_prior(self.alpha, shape, "alpha", axes)
        if self.beta is not None:
            return Gamma(alpha, broadcast_prior(self.beta, shape, "beta", axes))
        events, exposure = (statistics[name].sum(0, keepdims=True) for name in ("events", "exposure"))
        return Gamma(alpha, alpha * (exposure + 1) / (events + 1))


def _draw_counts(key: PRNGKeyArray, rates: Float[Array, "n d"]) -> Float[Array, "n d"]:
    """JAX's float32 sampler loses accuracy at high rates, where a skewed normal takes over."""
    for_small, for_large = jax.random.split(key)
    large = rates > _NEARLY_NORMAL_FROM
    noise = jax.random.normal(for_large, rates.shape, rates.dtype)
    nearly_normal = jnp.round(rates + jnp.sqrt(rates) * noise + (noise**2 - 1) / 6)
    return jnp.where(
        large, nearly_normal, jax.random.poisson(for_small, jnp.where(large, 0, rates)).astype(rates.dtype)
    )


def _without_events(x: Entries, log_zero: Float[Array, "k d"], relative: bool) -> Float[Array, "n k"]:
    """The log-probability of 0 in each observed column, less the counts' log-factorials."""
    if relative:
        log_zero -= log_zero.max(0, keepdims=True)
    result = log_zero.sum(1)[None] - over_missing(x, lambda missing: dot(missing, log_zero.T))
    if relative:
        return result
    return result - row_sums(x, log_factorial(values_of(zero_missing(x))))[:, None]


def _log_poisson(count: Array, shape: Array, rate: Array, typical: Array, method: Method) -> Array:
    """The log-probability of `count`, less terms in `count` and `typical` alone, which keeps it small."""
    if method == "predictive":
        return log_rising(shape, count) - count * jnp.log((1 + rate) * typical) - shape * jnp.log1p(1 / rate) + typical
    mean = divide(shape, rate)
    result = count * log(jnp.where(count > 0, mean / typical, 1)) - (mean - typical)
    return jnp.where((shape >= 0) & (rate > 0), result, jnp.nan)

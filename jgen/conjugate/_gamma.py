"""The Gamma prior on a Poisson rate."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jgen._numerics.checks import positive
from jgen._numerics.special import log_rising
from jgen.conjugate._data import counts, existing, stacked
from jgen.conjugate._kernels import log_allocation, log_gamma_density, log_negative_binomial
from jgen.conjugate._values import add, aligned, computable, exact, repeated, together


class Gamma(eqx.Module):
    """`shape` pseudo-events in `rate` pseudo-observations. Its data are counts along the first axis; NaN is missing.

    >>> float(Gamma(2, 1).update([3, 5, 0]).mean())
    2.5
    """

    shape: Float[Array, "*batch"]
    rate: Float[Array, "*batch"]

    def __init__(self, shape: Any, rate: Any) -> None:
        self.shape, self.rate = together(positive(shape, "shape"), positive(rate, "rate"))

    def update(self, data: Any) -> "Gamma":
        events, observed = stacked(counts(data))
        return self.update_totals(events.sum(0), observed.sum(0))

    def update_totals(self, events: Any, exposure: Any) -> "Gamma":
        """The posterior after `events` in all, over `exposure` observations."""
        return Gamma(add(self.shape, exact(events)), add(self.rate, exact(exposure)))

    def mean(self) -> Float[Array, "*batch"]:
        return jnp.divide(*computable(self.shape, self.rate))

    def mode(self) -> Float[Array, "*batch"]:
        excess = exact(self.shape) - 1
        return existing(jnp.divide(*computable(excess, self.rate)), excess >= 0, "mode", "shape is below 1. Use mean()")

    def variance(self) -> Float[Array, "*batch"]:
        shape, rate = computable(self.shape, self.rate)
        return shape / rate / rate

    def log_prob(self, value: Any) -> Float[Array, "..."]:
        return _log_prob(*aligned(self.shape, self.rate, exact(value)))

    def sample(self, key: PRNGKeyArray, shape: tuple[int, ...] = ()) -> Float[Array, "..."]:
        alpha, rate = (repeated(a, shape) for a in computable(self.shape, self.rate))
        return jax.random.gamma(key, alpha, dtype=alpha.dtype) / rate

    def log_predictive(self, count: Any) -> Float[Array, "..."]:
        """The negative binomial log-probability of the next count."""
        return _log_probability_of_total(*aligned(self.shape, self.rate, *counts(count)))

    def log_marginal_likelihood(self, data: Any) -> Float[Array, "..."]:
        shape, rate, events, observed = computable(self.shape, self.rate, *stacked(counts(data)))
        of_total = _log_probability_of_total(*aligned(shape, rate, events.sum(0), observed.sum(0)))
        return jnp.add(*aligned(of_total, log_allocation(events, observed)))

    def log_marginal_of_totals(self, events: Any, exposure: Any) -> Float[Array, "..."]:
        """The log marginal likelihood, without the factorials of the single counts."""
        shape, rate, events, exposure = aligned(self.shape, self.rate, exact(events), exact(exposure))
        return log_rising(shape, events) - shape * jnp.log1p(exposure / rate) - events * jnp.log(rate + exposure)


@jax.jit
def _log_prob(shape: Array, rate: Array, value: Array) -> Array:
    outside = ((value < 0) | (value == jnp.inf)) & ~jnp.isnan(shape)
    return jnp.where(outside, -jnp.inf, jnp.log(rate) + log_gamma_density(shape, rate * jnp.where(outside, 1, value)))


@jax.jit
def _log_probability_of_total(shape: Array, rate: Array, events: Array, exposure: Array) -> Array:
    none = exposure == 0
    return jnp.where(none, 0 * shape, log_negative_binomial(events, shape, rate / jnp.where(none, 1, exposure)))

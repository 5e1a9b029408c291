"""The Gamma prior on a Poisson rate."""

from __future__ import annotations

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray
from numpy.typing import ArrayLike

from jgen._numerics.checks import positive
from jgen._numerics.special import log_rising
from jgen._programs import program
from jgen._registry import register
from jgen.conjugate._data import counts, existing, stacked
from jgen.conjugate._kernels import log_allocation, log_gamma_density, log_negative_binomial
from jgen.conjugate._values import add, aligned, computable, exact, repeated, together


@register("jgen.Gamma")
class Gamma(eqx.Module):
    """A prior on a Poisson rate: p(λ) ∝ λ^(shape − 1) exp(−rate λ).

    Arguments:

    - `shape`: the number of pseudo-events, above 0. An array makes a batch of priors.
    - `rate`: the number of pseudo-observations that they fell in, above 0. It broadcasts with `shape`.

    >>> posterior = Gamma(2, 1).update([3, 5, 0])
    >>> float(posterior.mean()), float(posterior.mode()), float(posterior.variance())
    (2.5, 2.25, 0.625)
    """

    shape: Float[Array, "*batch"]
    rate: Float[Array, "*batch"]

    def __init__(self, shape: ArrayLike, rate: ArrayLike) -> None:
        self.shape, self.rate = together(positive(shape, "shape"), positive(rate, "rate"))

    def update(self, data: ArrayLike) -> Gamma:
        """The posterior: Gamma(shape + the sum of the counts, rate + their number).

        Arguments:

        - `data`: counts, along the first axis. NaN is missing.
        """
        events, observed = stacked(counts(data))
        return self.update_totals(events.sum(0), observed.sum(0))

    def update_totals(self, events: ArrayLike, exposure: ArrayLike) -> Gamma:
        """The posterior: Gamma(shape + events, rate + exposure).

        Arguments:

        - `events`: the sum of the counts.
        - `exposure`: the number of observations.
        """
        return Gamma(add(self.shape, exact(events)), add(self.rate, exact(exposure)))

    def mean(self) -> Float[Array, "*batch"]:
        """shape / rate."""
        return jnp.divide(*computable(self.shape, self.rate))

    def mode(self) -> Float[Array, "*batch"]:
        """(shape − 1) / rate. `shape` must be at least 1."""
        excess = exact(self.shape) - 1
        return existing(jnp.divide(*computable(excess, self.rate)), excess >= 0, "mode", "shape is below 1. Use mean()")

    def variance(self) -> Float[Array, "*batch"]:
        """shape / rate²."""
        shape, rate = computable(self.shape, self.rate)
        return shape / rate / rate

    def log_prob(self, value: ArrayLike) -> Float[Array, "..."]:
        """The log-density of λ.

        Arguments:

        - `value`: a value of λ. Below 0 the result is −∞.
        """
        return _log_prob(*aligned(self.shape, self.rate, exact(value)))

    def sample(self, key: PRNGKeyArray, shape: tuple[int, ...] = ()) -> Float[Array, "..."]:
        """Draws of λ.

        Arguments:

        - `key`: a JAX random key.
        - `shape`: the shape of the draws. It comes before the batch axes.
        """
        alpha, rate = (repeated(a, shape) for a in computable(self.shape, self.rate))
        return jax.random.gamma(key, alpha, dtype=alpha.dtype) / rate

    def log_predictive(self, count: ArrayLike) -> Float[Array, "..."]:
        """The negative binomial log-probability of the next count.

        Arguments:

        - `count`: the number of events in one observation.
        """
        return _log_probability_of_total(*aligned(self.shape, self.rate, *counts(count)))

    def log_marginal_likelihood(self, data: ArrayLike) -> Float[Array, "..."]:
        """The log-probability of the counts, with λ integrated out.

        Arguments:

        - `data`: counts, along the first axis. NaN is missing.
        """
        shape, rate, events, observed = computable(self.shape, self.rate, *stacked(counts(data)))
        of_total = _log_probability_of_total(*aligned(shape, rate, events.sum(0), observed.sum(0)))
        return jnp.add(*aligned(of_total, log_allocation(events, observed)))

    def log_marginal_of_totals(self, events: ArrayLike, exposure: ArrayLike) -> Float[Array, "..."]:
        """The log marginal likelihood, without the factorials of the single counts.

        Arguments:

        - `events`: the sum of the counts.
        - `exposure`: the number of observations.
        """
        shape, rate, total, n = aligned(self.shape, self.rate, exact(events), exact(exposure))
        return log_rising(shape, total) - shape * jnp.log1p(n / rate) - total * jnp.log(rate + n)


@program
def _log_prob(shape: Array, rate: Array, value: Array) -> Array:
    outside = ((value < 0) | (value == jnp.inf)) & ~jnp.isnan(shape)
    return jnp.where(outside, -jnp.inf, jnp.log(rate) + log_gamma_density(shape, rate * jnp.where(outside, 1, value)))


@program
def _log_probability_of_total(shape: Array, rate: Array, events: Array, exposure: Array) -> Array:
    none = exposure == 0
    return jnp.where(none, 0 * shape, log_negative_binomial(events, shape, rate / jnp.where(none, 1, exposure)))

"""The Gamma prior on a Poisson rate."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.scipy.special import gammaln, xlogy
from jaxtyping import Array, Float, PRNGKeyArray

from jgen._core.checks import as_float, positive
from jgen._core.special import log_rising
from jgen.conjugate._data import aligned, existing, observations


class Gamma(eqx.Module):
    """`shape` pseudo-events in `rate` pseudo-observations. Its data are counts along the first axis.

    >>> float(Gamma(2, 1).update([3, 5, 0]).mean())
    2.5
    """

    shape: Float[Array, "*batch"]
    rate: Float[Array, "*batch"]

    def __init__(self, shape: Any, rate: Any) -> None:
        self.shape, self.rate = aligned(positive(shape, "shape"), positive(rate, "rate"))

    def update(self, data: Any) -> "Gamma":
        counts, observed = _counts(data)
        return self.update_totals(counts.sum(0), observed.sum(0))

    def update_totals(self, events: Array, exposure: Array) -> "Gamma":
        """The posterior after `events` in all, over `exposure` observations."""
        shape, rate, events, exposure = aligned(self.shape, self.rate, events, exposure)
        return Gamma(shape + events, rate + exposure)

    def mean(self) -> Float[Array, "*batch"]:
        return self.shape / self.rate

    def mode(self) -> Float[Array, "*batch"]:
        return existing((self.shape - 1) / self.rate, self.shape >= 1, "mode", "shape is below 1. Use mean()")

    def variance(self) -> Float[Array, "*batch"]:
        return self.shape / self.rate**2

    def log_prob(self, value: Any) -> Float[Array, "..."]:
        shape, rate, value = aligned(self.shape, self.rate, value)
        density = shape * jnp.log(rate) - gammaln(shape) + xlogy(shape - 1, value) - rate * value
        return jnp.where(value < 0, -jnp.inf, density)

    def sample(self, key: PRNGKeyArray, shape: tuple[int, ...] = ()) -> Float[Array, "..."]:
        alpha, rate = (jnp.broadcast_to(a, shape + a.shape) for a in (self.shape, self.rate))
        return jax.random.gamma(key, alpha, dtype=alpha.dtype) / rate

    def log_predictive(self, count: Any) -> Float[Array, "..."]:
        """The negative binomial log-probability of the next count."""
        count, observed = (a.reshape(as_float(count).shape) for a in _counts(count))
        return jnp.subtract(*aligned(self.log_marginal_of_totals(count, observed), gammaln(count + 1)))

    def log_marginal_likelihood(self, data: Any) -> Float[Array, "..."]:
        counts, observed = _counts(data)
        marginal = self.log_marginal_of_totals(counts.sum(0), observed.sum(0))
        return jnp.subtract(*aligned(marginal, gammaln(counts + 1).sum(0)))

    def log_marginal_of_totals(self, events: Any, exposure: Any) -> Float[Array, "..."]:
        """The log marginal likelihood, without the factorials of the single counts."""
        shape, rate, events, exposure = aligned(self.shape, self.rate, events, exposure)
        return log_rising(shape, events) - shape * jnp.log1p(exposure / rate) - events * jnp.log(rate + exposure)


def _counts(data: Any) -> tuple[Array, Array]:
    return observations(data, lambda x: x >= 0, "counts, finite and not negative")

"""The Normal prior on a mean, where the variance of the observations is known."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.scipy.stats import norm
from jaxtyping import Array, Float, PRNGKeyArray

from jgen._core.checks import finite, positive
from jgen._core.special import divide
from jgen.conjugate._data import aligned, observations


class Normal(eqx.Module):
    """A belief about a mean. Its data are observations along the first axis.

    >>> round(13 * float(Normal(mean=0, variance=4, noise_variance=1).update([1, 2, 3]).mean()), 4)
    24.0
    """

    location: Float[Array, "*batch"]
    uncertainty: Float[Array, "*batch"]
    noise_variance: Float[Array, "*batch"]

    def __init__(self, mean: Any, variance: Any, noise_variance: Any) -> None:
        self.location, self.uncertainty, self.noise_variance = aligned(
            finite(mean, "mean"), positive(variance, "variance"), positive(noise_variance, "noise_variance")
        )

    def update(self, data: Any) -> "Normal":
        mean, variance, noise, count, average, _ = self._with_moments(data)
        spread = noise + count * variance
        return Normal(mean * (noise / spread) + average * (count * variance / spread), variance * noise / spread, noise)

    def mean(self) -> Float[Array, "*batch"]:
        return self.location

    def mode(self) -> Float[Array, "*batch"]:
        return self.location

    def variance(self) -> Float[Array, "*batch"]:
        return self.uncertainty

    def log_prob(self, mean: Any) -> Float[Array, "..."]:
        return norm.logpdf(*aligned(mean, self.location, jnp.sqrt(self.uncertainty)))

    def sample(self, key: PRNGKeyArray, shape: tuple[int, ...] = ()) -> Float[Array, "..."]:
        noise = jax.random.normal(key, shape + self.location.shape, self.location.dtype)
        noise, mean, variance = aligned(noise, self.location, self.uncertainty)
        return mean + noise * jnp.sqrt(variance)

    def log_predictive(self, value: Any) -> Float[Array, "..."]:
        """The log-density of the next observation."""
        return norm.logpdf(*aligned(value, self.location, jnp.sqrt(self.uncertainty + self.noise_variance)))

    def log_marginal_likelihood(self, data: Any) -> Float[Array, "..."]:
        mean, variance, noise, count, average, scatter = self._with_moments(data)
        surprise = scatter / noise + count * (average - mean) ** 2 / (noise + count * variance)
        return -(count * jnp.log(2 * jnp.pi * noise) + jnp.log1p(count * variance / noise) + surprise) / 2

    def _with_moments(self, data: Any) -> list[Array]:
        values, observed = observations(data, jnp.isfinite, "finite")
        count = observed.sum(0)
        average = divide(values.sum(0), count)
        scatter = ((observed * (values - average[None])) ** 2).sum(0)
        return aligned(self.location, self.uncertainty, self.noise_variance, count, average, scatter)

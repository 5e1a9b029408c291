"""The Normal prior on a mean, where the variance of the observations is known."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.scipy.stats import norm
from jaxtyping import Array, Float, PRNGKeyArray

from jgen._numerics.checks import finite, positive
from jgen._numerics.moments import Moments
from jgen._numerics.wide import Wide, difference, widen
from jgen.conjugate._data import moments, observations, stacked
from jgen.conjugate._values import add, aligned, computable, joined, repeated, split, together


class Normal(eqx.Module):
    """A belief about a mean. Its data are observations along the first axis; NaN is missing.

    >>> round(13 * float(Normal(mean=0, variance=4, noise_variance=1).update([1, 2, 3]).mean()), 4)
    24.0
    """

    centre: Wide
    uncertainty: Float[Array, "*batch"]
    noise_variance: Float[Array, "*batch"]

    def __init__(self, mean: Any, variance: Any, noise_variance: Any) -> None:
        self.centre, self.uncertainty, self.noise_variance = together(
            split(finite(mean, "mean")), positive(variance, "variance"), positive(noise_variance, "noise_variance")
        )

    def update(self, data: Any) -> "Normal":
        after, _, noise = self._merged(data)
        return Normal(joined(after.mean), noise / after.count.value, self.noise_variance)

    def mean(self) -> Float[Array, "*batch"]:
        """Outside a transformation this is NumPy's float64, as float32 could not tell two timestamps apart."""
        return joined(self.centre)

    def mode(self) -> Float[Array, "*batch"]:
        return self.mean()

    def variance(self) -> Float[Array, "*batch"]:
        return computable(self.uncertainty)[0]

    def log_prob(self, mean: Any) -> Float[Array, "..."]:
        mean, centre, variance = aligned(split(mean), self.centre, self.uncertainty)
        return norm.logpdf(difference(mean, centre), scale=jnp.sqrt(variance))

    def sample(self, key: PRNGKeyArray, shape: tuple[int, ...] = ()) -> Float[Array, "..."]:
        deviation = repeated(jnp.sqrt(self.variance()), shape)
        return add(self.mean(), deviation * jax.random.normal(key, deviation.shape, deviation.dtype))

    def log_predictive(self, value: Any) -> Float[Array, "..."]:
        """The log-density of the next observation."""
        value, observed = _observations(value)
        value, observed, centre, variance, noise = aligned(
            split(value), observed, self.centre, self.uncertainty, self.noise_variance
        )
        return observed * norm.logpdf(difference(value, centre), scale=jnp.sqrt(variance + noise))

    def log_marginal_likelihood(self, data: Any) -> Float[Array, "..."]:
        after, count, noise = self._merged(data)
        variance, _ = aligned(self.uncertainty, noise)
        size = count * jnp.log(2 * jnp.pi * noise) + jnp.log1p(count * variance / noise)
        return -(size + after.scatter.value / noise) / 2

    def _merged(self, data: Any) -> tuple[Moments, Array, Array]:
        """The moments of the data with the prior as imagined rows, the count of real ones, and the noise."""
        values, observed = stacked(_observations(data))
        values, observed, *own = computable(split(values), observed, self.centre, self.uncertainty, self.noise_variance)
        centre, variance, noise, *found = aligned(*own, *_moments(values, observed))
        prior = Moments(widen(noise / variance), centre, widen(0 * noise), "diag")
        return _merge(prior, Moments(found[0], found[1], found[2], "diag")), found[0].value, noise


def _observations(data: Any) -> tuple[Any, Any]:
    return observations(data, lambda x: x == x, "finite")


_merge = jax.jit(Moments.merge)


@jax.jit
def _moments(values: Wide, observed: Float[Array, "n ..."]) -> tuple[Wide, Wide, Wide]:
    batch = observed.shape[1:]

    def as_rows(part: Array) -> Array:
        # One more row, all missing, lets the data be empty.
        rows = jnp.concatenate(
            [jnp.where(observed > 0, part, jnp.nan), jnp.full_like(part, jnp.nan, shape=(1, *batch))]
        )
        return rows.reshape(len(rows), -1)

    found = moments(jax.tree.map(as_rows, values), "diag")
    invalid = jnp.isnan(values.high).any(0)
    return jax.tree.map(
        lambda a: jnp.where(invalid, jnp.nan, a.reshape(batch)), (found.count, found.mean, found.scatter)
    )

"""The Normal prior on a mean, where the variance of the observations is known."""

from __future__ import annotations

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.scipy.stats import norm
from jaxtyping import Array, Float, PRNGKeyArray
from numpy.typing import ArrayLike

from jgen._numerics.checks import finite, positive
from jgen._numerics.moments import Moments
from jgen._numerics.wide import Wide, difference, widen
from jgen._programs import program
from jgen._registry import register
from jgen.conjugate._data import moments, observations, stacked
from jgen.conjugate._values import add, aligned, computable, joined, repeated, split, together


@register("jgen.Normal")
class Normal(eqx.Module):
    """A prior on the mean μ of observations whose variance is known.

    Arguments:

    - `mean`: the prior's mean of μ. An array makes a batch of priors, and the three arguments broadcast.
    - `variance`: the prior's variance of μ, above 0.
    - `noise_variance`: the variance of each observation about μ, above 0.

    >>> posterior = Normal(mean=0, variance=4, noise_variance=1).update([1, 2, 3])
    >>> round(13 * float(posterior.mean()), 4), round(13 * float(posterior.variance()), 4)
    (24.0, 4.0)
    """

    centre: Wide
    uncertainty: Float[Array, "*batch"]
    noise_variance: Float[Array, "*batch"]

    def __init__(self, mean: ArrayLike, variance: ArrayLike, noise_variance: ArrayLike) -> None:
        self.centre, self.uncertainty, self.noise_variance = together(
            split(finite(mean, "mean")), positive(variance, "variance"), positive(noise_variance, "noise_variance")
        )

    def update(self, data: ArrayLike) -> Normal:
        """The posterior, in which the prior counts as noise_variance / variance observations.

        Arguments:

        - `data`: observations, along the first axis. NaN is missing.
        """
        after, _, noise = self._merged(data)
        return Normal(joined(after.mean), noise / after.count.value, self.noise_variance)

    def mean(self) -> Float[Array, "*batch"]:
        """μ's mean. Outside a transformation it is NumPy's float64, as float32 could not tell timestamps apart."""
        return joined(self.centre)

    def mode(self) -> Float[Array, "*batch"]:
        """The same as the mean."""
        return self.mean()

    def variance(self) -> Float[Array, "*batch"]:
        """μ's variance."""
        return computable(self.uncertainty)[0]

    def log_prob(self, mean: ArrayLike) -> Float[Array, "..."]:
        """The log-density of μ.

        Arguments:

        - `mean`: a value of μ.
        """
        point, centre, variance = aligned(split(mean), self.centre, self.uncertainty)
        return norm.logpdf(difference(point, centre), scale=jnp.sqrt(variance))

    def sample(self, key: PRNGKeyArray, shape: tuple[int, ...] = ()) -> Float[Array, "..."]:
        """Draws of μ.

        Arguments:

        - `key`: a JAX random key.
        - `shape`: the shape of the draws. It comes before the batch axes.
        """
        deviation = repeated(jnp.sqrt(self.variance()), shape)
        return add(self.mean(), deviation * jax.random.normal(key, deviation.shape, deviation.dtype))

    def log_predictive(self, value: ArrayLike) -> Float[Array, "..."]:
        """The log-density of the next observation.

        Arguments:

        - `value`: the observation. NaN is missing, and gives 0.
        """
        value, observed = _observations(value)
        point, observed, prior = aligned(split(value), observed, self)
        deviation = jnp.sqrt(prior.uncertainty + prior.noise_variance)
        return observed * norm.logpdf(difference(point, prior.centre), scale=deviation)

    def log_marginal_likelihood(self, data: ArrayLike) -> Float[Array, "..."]:
        """The log-density of the observations, with μ integrated out.

        Arguments:

        - `data`: observations, along the first axis. NaN is missing.
        """
        after, count, noise = self._merged(data)
        variance, _ = aligned(self.uncertainty, noise)
        size = count * jnp.log(2 * jnp.pi * noise) + jnp.log1p(count * variance / noise)
        return -(size + after.scatter.value / noise) / 2

    def _merged(self, data: ArrayLike) -> tuple[Moments, Array, Array]:
        """The moments of the data with the prior as imagined rows, the count of real ones, and the noise."""
        values, observed = stacked(_observations(data))
        rows, observed, prior = computable(split(values), observed, self)
        prior, sample = aligned(prior, _moments(rows, observed))
        noise = prior.noise_variance
        imagined = Moments(widen(noise / prior.uncertainty), prior.centre, widen(0 * noise), "diag")
        return _merge(imagined, sample), sample.count.value, noise


def _observations(data: ArrayLike) -> tuple[Array, Array]:
    return observations(data, lambda x: x == x, "finite")


_merge = program(Moments.merge)


@program
def _moments(values: Wide, observed: Float[Array, "n ..."]) -> Moments:
    batch = observed.shape[1:]

    def as_rows(part: Array) -> Array:
        # One more row, all missing, lets the data be empty.
        blank = jnp.full_like(part, jnp.nan, shape=(1, *batch))
        return jnp.concatenate([jnp.where(observed > 0, part, jnp.nan), blank]).reshape(len(part) + 1, -1)

    flat, invalid = moments(jax.tree.map(as_rows, values), "diag"), jnp.isnan(values.high).any(0)
    return jax.tree.map(lambda a: jnp.where(invalid, jnp.nan, a.reshape(batch)), flat)

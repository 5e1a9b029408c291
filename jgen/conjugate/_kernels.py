"""Log-probabilities written so that their terms are no larger than the result.

The textbook forms subtract log-gamma functions of the counts, which in float32 leaves no digit at a million.
"""

import jax.numpy as jnp
from jax.scipy.special import gammaln, xlogy
from jaxtyping import Array

from jgen._numerics.special import STIRLING_FROM, divide, log, stirling_remainder
from jgen._programs import program


@program
def log_gamma_density(shape: Array, z: Array) -> Array:
    """The log-density of a Gamma distribution of rate 1, at a finite `z` that is not negative."""
    large = shape > STIRLING_FROM
    big, small = jnp.where(large, shape, STIRLING_FROM), jnp.where(large, 1, shape)
    ratio = jnp.where(large, z / big, 1)
    series = (big - 1) * log(ratio) - big * (ratio - 1) - jnp.log(2 * jnp.pi * big) / 2 - stirling_remainder(big)
    return jnp.where(large, series, xlogy(small - 1, jnp.where(large, 1, z)) - z - gammaln(small))


@program
def log_poisson(count: Array, rate: Array) -> Array:
    none = count == 0
    return jnp.where(none, -rate, log_gamma_density(count + 1, jnp.where(none, 1, rate)))


@program
def log_negative_binomial(count: Array, shape: Array, rate: Array) -> Array:
    """The log-probability of a Poisson count whose own rate is Gamma(`shape`, `rate`)."""
    # Likelihood times prior over posterior is the same at every rate, and mildest at the posterior's mean.
    after = shape + jnp.where(count == 0, 1, count)
    mean = after / (rate + 1)
    ratio = log_gamma_density(shape, rate * mean) - log_gamma_density(after, after)
    odds = jnp.log1p(1 / rate)
    return jnp.where(count == 0, -shape * odds, log_poisson(count, mean) + ratio - odds)


@program
def log_allocation(counts: Array, exposures: Array) -> Array:
    """The multinomial log-probability that the total of `counts` falls so along the first axis."""
    total = counts.sum(0)
    expected = exposures * divide(total, exposures.sum(0))[None]
    return log_poisson(counts, expected).sum(0) - log_poisson(total, total)

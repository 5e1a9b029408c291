"""The Dirichlet prior on the probabilities of counts."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.scipy.special import gammaln, xlogy
from jaxtyping import Array, Float, PRNGKeyArray

from jgen._core.checks import as_float, positive
from jgen._core.special import divide, log_rising
from jgen.conjugate._data import aligned, existing, observations


class Dirichlet(eqx.Module):
    """A prior on probability vectors, along the last axis. Its data are vectors of counts.

    >>> Dirichlet([1, 1, 2]).update([3, 0, 1]).mean().tolist()
    [0.5, 0.125, 0.375]
    """

    concentration: Float[Array, "*batch c"]

    def __init__(self, concentration: Any) -> None:
        self.concentration = as_float(positive(concentration, "concentration"))
        if self.concentration.ndim == 0:
            raise ValueError("concentration needs one pseudo-count for each outcome, such as [1, 1, 1].")

    def update(self, data: Any) -> "Dirichlet":
        """The posterior after one vector of counts, or a stack of them along an extra first axis."""
        return Dirichlet(jnp.add(*aligned(self.concentration, self._counts(data).sum(0))))

    def mean(self) -> Float[Array, "*batch c"]:
        return self.concentration / self.concentration.sum(-1, keepdims=True)

    def mode(self) -> Float[Array, "*batch c"]:
        excess = self.concentration - 1
        exists = (excess >= 0).all(-1) & (excess.sum(-1) > 0)
        remedy = "every pseudo-count must be at least 1, and one above 1. Use mean()"
        return existing(divide(excess, excess.sum(-1, keepdims=True)), exists, "mode", remedy)

    def variance(self) -> Float[Array, "*batch c"]:
        return self.mean() * (1 - self.mean()) / (self.concentration.sum(-1, keepdims=True) + 1)

    def log_prob(self, probabilities: Any) -> Float[Array, "..."]:
        alpha, p = aligned(self.concentration, probabilities)
        density = (xlogy(alpha - 1, p) - gammaln(alpha)).sum(-1) + gammaln(alpha.sum(-1))
        outside = (p < 0).any(-1) | (abs(p.sum(-1) - 1) > 1e-4)
        return jnp.where(outside, -jnp.inf, density)

    def sample(self, key: PRNGKeyArray, shape: tuple[int, ...] = ()) -> Float[Array, "... c"]:
        alpha = jnp.broadcast_to(self.concentration, shape + self.concentration.shape)
        return jax.random.dirichlet(key, alpha, dtype=alpha.dtype)

    def log_predictive(self, counts: Any) -> Float[Array, "..."]:
        """The Dirichlet-multinomial log-probability of a vector of counts."""
        counts = _checked(counts)
        return jnp.add(*aligned(self.log_sequence_probability(counts), log_arrangements(counts)))

    def log_marginal_likelihood(self, data: Any) -> Float[Array, "..."]:
        counts = self._counts(data)
        return jnp.add(*aligned(self.log_sequence_probability(counts.sum(0)), log_arrangements(counts).sum(0)))

    def log_sequence_probability(self, counts: Float[Array, "... c"]) -> Float[Array, "..."]:
        """The log-probability of one particular sequence of outcomes that has these counts."""
        alpha, counts = aligned(self.concentration, counts)
        return log_rising(alpha, counts).sum(-1) - log_rising(alpha.sum(-1), counts.sum(-1))

    def _counts(self, data: Any) -> Float[Array, "n ... c"]:
        counts, outcomes = _checked(data), self.concentration.shape[-1]
        if counts.shape[-1] != outcomes:
            raise ValueError(f"data must hold {outcomes} counts along its last axis, not {counts.shape[-1]}.")
        return counts if counts.ndim > self.concentration.ndim else counts[None]


def _checked(counts: Any) -> Float[Array, "... c"]:
    return observations(counts, lambda x: x >= 0, "counts, finite and not negative")[0]


def log_arrangements(counts: Float[Array, "*batch c"]) -> Float[Array, "*batch"]:
    """The logarithm of the multinomial coefficient."""
    return gammaln(counts.sum(-1) + 1) - gammaln(counts + 1).sum(-1)

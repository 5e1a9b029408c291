"""The Beta prior on the chance of success in Bernoulli trials."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jgen._core.checks import as_float, positive
from jgen.conjugate._data import aligned, observations
from jgen.conjugate._dirichlet import Dirichlet


class Beta(eqx.Module):
    """`alpha` pseudo-ones and `beta` pseudo-zeros. Its data are trials along the first axis.

    >>> round(float(Beta(2, 2).update([1] * 7 + [0] * 3).mode()), 4)
    0.6667
    """

    alpha: Float[Array, "*batch"]
    beta: Float[Array, "*batch"]

    def __init__(self, alpha: Any, beta: Any) -> None:
        self.alpha, self.beta = aligned(positive(alpha, "alpha"), positive(beta, "beta"))

    def update(self, data: Any) -> "Beta":
        alpha, beta, ones, zeros = aligned(self.alpha, self.beta, *_trials(data).sum(1))
        return Beta(alpha + ones, beta + zeros)

    def mean(self) -> Float[Array, "*batch"]:
        return self.as_dirichlet().mean()[..., 0]

    def mode(self) -> Float[Array, "*batch"]:
        return self.as_dirichlet().mode()[..., 0]

    def variance(self) -> Float[Array, "*batch"]:
        return self.as_dirichlet().variance().min(-1)

    def log_prob(self, probability: Any) -> Float[Array, "..."]:
        probability = as_float(probability)
        return self.as_dirichlet().log_prob(jnp.stack([probability, 1 - probability], -1))

    def sample(self, key: PRNGKeyArray, shape: tuple[int, ...] = ()) -> Float[Array, "..."]:
        return self.as_dirichlet().sample(key, shape)[..., 0]

    def log_predictive(self, outcome: Any) -> Float[Array, "..."]:
        """The log-probability that the next trial is `outcome`."""
        counts = jnp.moveaxis(_trials(outcome), 0, -1).reshape(*jnp.shape(as_float(outcome)), 2)
        return self.as_dirichlet().log_sequence_probability(counts)

    def log_marginal_likelihood(self, data: Any) -> Float[Array, "..."]:
        return self.as_dirichlet().log_sequence_probability(jnp.moveaxis(_trials(data).sum(1), 0, -1))

    def as_dirichlet(self) -> Dirichlet:
        """The same prior, on the probabilities of (one, zero)."""
        return Dirichlet(jnp.stack([self.alpha, self.beta], -1))


def _trials(data: Any) -> Float[Array, "2 n ..."]:
    ones, observed = observations(data, lambda x: (x == 0) | (x == 1), "0 or 1")
    return jnp.stack([ones, observed - ones])

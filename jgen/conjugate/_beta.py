"""The Beta prior on the chance of success in Bernoulli trials."""

from __future__ import annotations

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray
from numpy.typing import ArrayLike

from jgen._numerics.checks import is_traced, positive
from jgen._registry import register
from jgen.conjugate._data import observations, stacked
from jgen.conjugate._dirichlet import Dirichlet
from jgen.conjugate._values import add, broadcast, exact, together


@register("jgen.Beta")
class Beta(eqx.Module):
    """A prior on the chance of success in Bernoulli trials: p(θ) ∝ θ^(alpha − 1) (1 − θ)^(beta − 1).

    Arguments:

    - `alpha`: the pseudo-count of ones, above 0. An array makes a batch of priors.
    - `beta`: the pseudo-count of zeros, above 0. It broadcasts with `alpha`.

    >>> posterior = Beta(2, 2).update([1] * 7 + [0] * 3)
    >>> round(float(posterior.mode()), 4), round(float(posterior.mean()), 4)
    (0.6667, 0.6429)
    """

    alpha: Float[Array, "*batch"]
    beta: Float[Array, "*batch"]

    def __init__(self, alpha: ArrayLike, beta: ArrayLike) -> None:
        self.alpha, self.beta = together(positive(alpha, "alpha"), positive(beta, "beta"))

    def update(self, data: ArrayLike) -> Beta:
        """The posterior: Beta(alpha + ones, beta + zeros).

        Arguments:

        - `data`: trials, 0 or 1, along the first axis. NaN is missing.
        """
        ones, zeros = _totals(data)
        return Beta(add(self.alpha, ones), add(self.beta, zeros))

    def mean(self) -> Float[Array, "*batch"]:
        """alpha / (alpha + beta)."""
        return self.as_dirichlet().mean()[..., 0]

    def mode(self) -> Float[Array, "*batch"]:
        """(alpha − 1) / (alpha + beta − 2). Both must be at least 1, and one above 1."""
        return self.as_dirichlet().mode()[..., 0]

    def variance(self) -> Float[Array, "*batch"]:
        """mean × (1 − mean) / (alpha + beta + 1)."""
        return self.as_dirichlet().variance()[..., 0]

    def log_prob(self, probability: ArrayLike) -> Float[Array, "..."]:
        """The log-density of θ.

        Arguments:

        - `probability`: a value of θ. Outside [0, 1] the result is −∞.
        """
        probability = exact(probability)
        return self.as_dirichlet().log_prob(_pair(probability, 1 - probability))

    def sample(self, key: PRNGKeyArray, shape: tuple[int, ...] = ()) -> Float[Array, "..."]:
        """Draws of θ.

        Arguments:

        - `key`: a JAX random key.
        - `shape`: the shape of the draws. It comes before the batch axes.
        """
        return self.as_dirichlet().sample(key, shape)[..., 0]

    def log_predictive(self, outcome: ArrayLike) -> Float[Array, "..."]:
        """The log-probability of the next trial.

        Arguments:

        - `outcome`: 0 or 1.
        """
        return self.as_dirichlet().log_sequence_probability(_pair(*_totals(outcome, single=True)))

    def log_marginal_likelihood(self, data: ArrayLike) -> Float[Array, "..."]:
        """The log-probability of a sequence of trials, with θ integrated out.

        Arguments:

        - `data`: trials, 0 or 1, along the first axis. NaN is missing.
        """
        return self.as_dirichlet().log_sequence_probability(_pair(*_totals(data)))

    def as_dirichlet(self) -> Dirichlet:
        """The same prior, on the probabilities of (one, zero)."""
        return Dirichlet(_pair(self.alpha, self.beta))


def _totals(data: ArrayLike, single: bool = False) -> tuple[Float[Array, "*batch"], Float[Array, "*batch"]]:
    ones, observed = stacked(observations(data, lambda x: (x == 0) | (x == 1), "0 or 1"), single)
    return ones.sum(0), (observed - ones).sum(0)


def _pair(first: ArrayLike, second: ArrayLike) -> Float[Array, "*batch 2"]:
    both = broadcast(first, second)
    return jnp.stack(both, -1) if is_traced(both[0]) else np.stack(both, -1)  # type: ignore[return-value]

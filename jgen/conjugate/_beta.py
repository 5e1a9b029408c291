"""The Beta prior on the chance of success in Bernoulli trials."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jgen._numerics.checks import is_traced, positive
from jgen.conjugate._data import observations, stacked
from jgen.conjugate._dirichlet import Dirichlet
from jgen.conjugate._values import add, broadcast, exact, together


class Beta(eqx.Module):
    """`alpha` pseudo-ones and `beta` pseudo-zeros. Its data are trials along the first axis; NaN is missing.

    >>> round(float(Beta(2, 2).update([1] * 7 + [0] * 3).mode()), 4)
    0.6667
    """

    alpha: Float[Array, "*batch"]
    beta: Float[Array, "*batch"]

    def __init__(self, alpha: Any, beta: Any) -> None:
        self.alpha, self.beta = together(positive(alpha, "alpha"), positive(beta, "beta"))

    def update(self, data: Any) -> "Beta":
        ones, zeros = _totals(data)
        return Beta(add(self.alpha, ones), add(self.beta, zeros))

    def mean(self) -> Float[Array, "*batch"]:
        return self.as_dirichlet().mean()[..., 0]

    def mode(self) -> Float[Array, "*batch"]:
        return self.as_dirichlet().mode()[..., 0]

    def variance(self) -> Float[Array, "*batch"]:
        return self.as_dirichlet().variance()[..., 0]

    def log_prob(self, probability: Any) -> Float[Array, "..."]:
        probability = exact(probability)
        return self.as_dirichlet().log_prob(_pair(probability, 1 - probability))

    def sample(self, key: PRNGKeyArray, shape: tuple[int, ...] = ()) -> Float[Array, "..."]:
        return self.as_dirichlet().sample(key, shape)[..., 0]

    def log_predictive(self, outcome: Any) -> Float[Array, "..."]:
        """The log-probability that the next trial is `outcome`."""
        return self.as_dirichlet().log_sequence_probability(_pair(*_totals(outcome, single=True)))

    def log_marginal_likelihood(self, data: Any) -> Float[Array, "..."]:
        return self.as_dirichlet().log_sequence_probability(_pair(*_totals(data)))

    def as_dirichlet(self) -> Dirichlet:
        """The same prior, on the probabilities of (one, zero)."""
        return Dirichlet(_pair(self.alpha, self.beta))


def _totals(data: Any, single: bool = False) -> tuple[Float[Array, "*batch"], Float[Array, "*batch"]]:
    ones, observed = stacked(observations(data, lambda x: (x == 0) | (x == 1), "0 or 1"), single)
    return ones.sum(0), (observed - ones).sum(0)


def _pair(first: Any, second: Any) -> Float[Array, "*batch 2"]:
    both = broadcast(first, second)
    return jnp.stack(both, -1) if is_traced(both[0]) else np.stack(both, -1)  # type: ignore[return-value]

"""The Dirichlet prior on the probabilities of counts."""

from __future__ import annotations

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, PRNGKeyArray
from numpy.typing import ArrayLike

from jgen._numerics.checks import positive
from jgen._numerics.special import divide, log_rising
from jgen._programs import program
from jgen._registry import register
from jgen.conjugate import _data
from jgen.conjugate._kernels import log_allocation, log_gamma_density, log_negative_binomial
from jgen.conjugate._values import add, aligned, computable, exact, repeated

_SIMPLEX_TOLERANCE = 1e-4


@register("jgen.Dirichlet")
class Dirichlet(eqx.Module):
    """A prior on probability vectors: p(θ) ∝ Π θ_c^(concentration_c − 1).

    Arguments:

    - `concentration`: a pseudo-count above 0 for each outcome, [..., c]. Leading axes make a batch of priors.

    >>> posterior = Dirichlet([1, 1, 2]).update([3, 0, 1])
    >>> posterior.concentration.tolist(), posterior.mean().tolist()
    ([4.0, 1.0, 3.0], [0.5, 0.125, 0.375])
    """

    concentration: Float[Array, "*batch c"]

    def __init__(self, concentration: ArrayLike) -> None:
        self.concentration = positive(concentration, "concentration")
        if self.concentration.shape[-1:] in ((), (0,)):
            raise ValueError("concentration needs one pseudo-count for each outcome, such as [1, 1, 1].")

    def update(self, data: ArrayLike) -> Dirichlet:
        """The posterior: Dirichlet(concentration + counts).

        Arguments:

        - `data`: one vector of counts, [..., c], or a stack of them along an extra first axis.
        """
        return Dirichlet(add(self.concentration, self._stack(data).sum(0)))

    def mean(self) -> Float[Array, "*batch c"]:
        """The pseudo-counts over their sum."""
        (alpha,) = computable(self.concentration)
        return alpha / alpha.sum(-1, keepdims=True)

    def mode(self) -> Float[Array, "*batch c"]:
        """The pseudo-counts less 1, over their sum. All must be at least 1, and one above 1."""
        surplus = exact(self.concentration) - 1
        exists = (surplus >= 0).all(-1) & (surplus.sum(-1) > 0)
        excess, _ = computable(surplus, self.concentration)
        remedy = "every pseudo-count must be at least 1, and one above 1. Use mean()"
        return _data.existing(divide(excess, excess.sum(-1, keepdims=True)), exists, "mode", remedy)

    def variance(self) -> Float[Array, "*batch c"]:
        """The variance of each probability."""
        return _variance(*computable(self.concentration))

    def log_prob(self, probabilities: ArrayLike) -> Float[Array, "..."]:
        """The log-density of θ.

        Arguments:

        - `probabilities`: a value of θ, [..., c]. Off the simplex the result is −∞.
        """
        return _log_prob(*aligned(self.concentration, self._vectors(exact(probabilities), "probabilities")))

    def sample(self, key: PRNGKeyArray, shape: tuple[int, ...] = ()) -> Float[Array, "... c"]:
        """Draws of θ.

        Arguments:

        - `key`: a JAX random key.
        - `shape`: the shape of the draws. It comes before the batch axes.
        """
        alpha = repeated(computable(self.concentration)[0], shape)
        return jax.random.dirichlet(key, alpha, dtype=alpha.dtype)

    def log_predictive(self, counts: ArrayLike) -> Float[Array, "..."]:
        """The Dirichlet-multinomial log-probability of the next vector of counts.

        Arguments:

        - `counts`: how often each outcome occurs, [..., c].
        """
        return _log_predictive(*aligned(self.concentration, self._vectors(_data.counts(counts)[0], "counts")))

    def log_marginal_likelihood(self, data: ArrayLike) -> Float[Array, "..."]:
        """The log-probability of vectors of counts, each with its multinomial coefficient.

        Arguments:

        - `data`: one vector of counts, [..., c], or a stack of them along an extra first axis.
        """
        alpha, counts = computable(self.concentration, self._stack(data))
        return jnp.add(*aligned(_log_predictive(*aligned(alpha, counts.sum(0))), _log_division(counts)))

    def log_sequence_probability(self, counts: Float[Array, "... c"]) -> Float[Array, "..."]:
        """The log-probability of one particular sequence of outcomes.

        Arguments:

        - `counts`: how often each outcome occurs in it, [..., c].
        """
        return _log_sequence_probability(*aligned(self.concentration, exact(counts)))

    def _stack(self, data: ArrayLike) -> Float[Array, "n ... c"]:
        counts = self._vectors(_data.counts(data)[0], "data")
        return counts if counts.ndim > self.concentration.ndim else counts[None]

    def _vectors(self, values: Array, name: str) -> Float[Array, "... c"]:
        outcomes = self.concentration.shape[-1]
        if values.shape[-1:] != (outcomes,):
            raise ValueError(f"{name} must hold {outcomes} numbers along its last axis, but has shape {values.shape}.")
        return values


@program
def _variance(alpha: Float[Array, "*batch c"]) -> Float[Array, "*batch c"]:
    total = alpha.sum(-1, keepdims=True)
    return alpha / total * (_others(alpha) / total) / (total + 1)


def _others(values: Float[Array, "*batch c"]) -> Float[Array, "*batch c"]:
    """The sum of all the others. Taken from the total, it would vanish beside a dominant value."""
    total = values.sum(-1, keepdims=True)
    dominant = values > 0.75 * total
    return jnp.where(dominant, jnp.where(dominant, 0, values).sum(-1, keepdims=True), total - values)


@program
def _log_prob(alpha: Float[Array, "*batch c"], p: Float[Array, "*batch c"]) -> Float[Array, "*batch"]:
    """Independent Gammas, given that they sum to 1."""
    outside = (p < 0).any(-1) | (abs(p.sum(-1) - 1) > _SIMPLEX_TOLERANCE)
    total = alpha.sum(-1)
    parts = log_gamma_density(alpha, total[..., None] * jnp.where(outside[..., None], 1, p)).sum(-1)
    density = parts + (alpha.shape[-1] - 1) * jnp.log(total) - log_gamma_density(total, total)
    return jnp.where(outside & ~jnp.isnan(total), -jnp.inf, density)


@program
def _log_predictive(alpha: Float[Array, "*batch c"], counts: Float[Array, "*batch c"]) -> Float[Array, "*batch"]:
    """Independent negative binomials, given their sum. Any rate would do; this one expects that sum."""
    strength, total = alpha.sum(-1), counts.sum(-1)
    rate = lax.stop_gradient(strength / jnp.maximum(total, 1))
    parts = log_negative_binomial(counts, alpha, rate[..., None]).sum(-1)
    return parts - log_negative_binomial(total, strength, rate)


@program
def _log_division(counts: Float[Array, "n *batch c"]) -> Float[Array, "*batch"]:
    """The log-probability that the total counts divide so among vectors of these lengths."""
    lengths = counts.sum(-1)
    return log_allocation(counts, lengths[..., None]).sum(-1) - log_allocation(lengths, lengths)


@program
def _log_sequence_probability(alpha: Float[Array, "*batch c"], counts: Float[Array, "*batch c"]) -> Array:
    """Where one outcome has nearly all the counts, its term and the total's would cancel, so they are regrouped."""
    top = jax.nn.one_hot(counts.argmax(-1), counts.shape[-1], dtype=bool)
    leading, seen, rest, others = (jnp.where(mask, a, 0).sum(-1) for mask in (top, ~top) for a in (alpha, counts))
    regroup = rest < seen
    gain = log_rising(leading, jnp.where(regroup, rest, seen))
    cost = log_rising(leading + jnp.where(regroup, seen, rest), others + jnp.where(regroup, rest, seen))
    return jnp.where(top, 0, log_rising(alpha, counts)).sum(-1) + (gain - cost)

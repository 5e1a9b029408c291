"""A logarithmic pool of experts: logits = log p(class) + bias + Σₘ wₘ × soften(log pₘ(class | x))."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PyTree

from jgen._calibration.inputs import block_for
from jgen._families.contract import Reader
from jgen._prediction import outputs

SOFTNESS = 10.0
_LEAST_LOG_PROBABILITY = -1e6


def soften(log_probabilities: Float[Array, "... k"]) -> Float[Array, "... k"]:
    """Nearly the identity above −10, and logarithmic below, where a wrong density is wrong by the most."""
    return SOFTNESS * jnp.arcsinh(jnp.maximum(log_probabilities, _LEAST_LOG_PROBABILITY) / SOFTNESS)


def softened_scores(rule: outputs.Rule, x: PyTree) -> tuple[Float[Array, "n k"], Bool[Array, " n"]]:
    scores, bad = outputs.log_probabilities(rule, x)
    return jnp.where(bad[:, None], jnp.nan, soften(scores)), bad


class PooledRule(outputs.Rule):
    rules: tuple[outputs.Rule, ...]
    readers: tuple[Reader, ...]
    weights: Float[Array, " m"]
    biases: Float[Array, " k"]
    log_prior: Float[Array, " k"]

    def logits(self, x: PyTree) -> Float[Array, "n k"]:
        total = (self.log_prior + self.biases)[None]
        for number, (rule, reader) in enumerate(zip(self.rules, self.readers, strict=True)):
            total = total + self.weights[number] * softened_scores(rule, block_for(reader, x))[0]
        return total

    def marginal(self) -> "PooledRule":
        rules = tuple(rule.marginal() for rule in self.rules)
        return PooledRule(rules, self.readers, self.weights, self.biases, self.log_prior)

"""A logarithmic pool of experts: logits = log p(class) + bias + Σₘ wₘ × softenₘ(log pₘ(class | x)).

A wrong density is wrong by the most in its tails, so scores are softened by s ↦ c asinh(s / c), which is nearly s above
−c and logarithmic below. Each expert has its own blend of three such curves.
"""

from dataclasses import replace

import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from jgen._calibration.inputs import block_for
from jgen._families.contract import Reader
from jgen._prediction import outputs

SCALES = 400.0, 20.0, 1.0
_LEAST_LOG_PROBABILITY = -1e6


def softened(log_probabilities: Float[Array, "*shape"]) -> list[Float[Array, "*shape"]]:
    """By the curve of each of the `SCALES`."""
    scores = jnp.where(log_probabilities < _LEAST_LOG_PROBABILITY, _LEAST_LOG_PROBABILITY, log_probabilities)
    return [scale * _asinh(scores / scale) for scale in SCALES]


def _asinh(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """With one logarithm in place of three, since x is neither positive nor huge."""
    return -jnp.log1p(x * x / (1 + jnp.sqrt(1 + x * x)) - x)


class PooledRule(outputs.Rule):
    rules: tuple[outputs.Rule, ...]
    readers: tuple[Reader, ...]
    weights: Float[Array, " m"]
    blends: Float[Array, "m curves"]
    biases: Float[Array, " k"]
    log_prior: Float[Array, " k"]

    def logits(self, x: PyTree) -> Float[Array, "n k"]:
        total = (self.log_prior + self.biases)[None]
        for m, (rule, reader) in enumerate(zip(self.rules, self.readers, strict=True)):
            for curve, scores in enumerate(softened(outputs.log_probabilities(rule, block_for(reader, x))[0])):
                total = total + self.weights[m] * self.blends[m, curve] * scores
        return total

    def marginal(self) -> "PooledRule":
        return replace(self, rules=tuple(rule.marginal() for rule in self.rules))

"""A fitted logistic regression."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from jgen._families.contract import Reader
from jgen._generative.summary import Widths
from jgen._logistic.steps.rule import Features, LinearRule
from jgen._numerics.platform.float64 import precision_of
from jgen._numerics.platform.products import matmul
from jgen._prediction.model import Model


class LogisticClassifier(Model):
    """Logistic regression: the softmax of `x @ weights.T + bias`. With two classes, row 0 is zero."""

    rule: LinearRule

    @property
    def weights(self) -> Float[Array, "k d"]:
        return self.rule.weights

    @property
    def bias(self) -> Float[Array, " k"]:
        with precision_of(self.dtype):
            return self.rule.offsets - matmul(self.rule.weights, self.rule.centre.value)

    @property
    def num_classes(self) -> int:
        return self.rule.offsets.shape[-1]

    @property
    def dtype(self) -> jnp.dtype:
        return self.rule.offsets.dtype

    @property
    def widths(self) -> Widths:
        return (((), self.rule.weights.shape[-1]),)

    @property
    def reader(self) -> Reader:
        return Features()

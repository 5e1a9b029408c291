"""A fitted logistic regression: p(class | x) = softmax(W x + b)."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from jgen._families.contract import Reader, Widths
from jgen._logistic.steps.rule import Features, LinearRule
from jgen._numerics.platform.float64 import precision_of
from jgen._numerics.platform.products import matmul
from jgen._prediction.model import Model
from jgen._registry import register


@register("jgen.LogisticClassifier")
class LogisticClassifier(Model):
    """Logistic regression: the softmax of `x @ weights.T + bias`. With two classes, row 0 is zero.

    `fit_logistic` and `fit_logistic_stream` make it.

    Arguments:

    - `rule`: the weights, and the scores at a centre of the data.

    >>> import jgen
    >>> model, _ = jgen.fit_logistic([[0], [0], [0], [1], [1], [1]], [0, 0, 1, 0, 1, 1], l2=0)
    >>> round(float(model.weights[1, 0]), 2), round(float(model.bias[1]), 2), model.num_classes
    (1.39, -0.69, 2)
    """

    rule: LinearRule

    @property
    def weights(self) -> Float[Array, "k d"]:
        """W, with a row for each class."""
        return self.rule.weights

    @property
    def bias(self) -> Float[Array, " k"]:
        """b: the score of each class at x = 0."""
        with precision_of(self.dtype):
            return self.rule.offsets - matmul(self.rule.weights, self.rule.centre.value)

    @property
    def num_classes(self) -> int:
        """k, counting any class that had no rows."""
        return self.rule.offsets.shape[-1]

    @property
    def dtype(self) -> jnp.dtype:
        """The precision of the weights and of every prediction."""
        return self.rule.offsets.dtype

    @property
    def widths(self) -> Widths:
        """The number of columns that `x` must have."""
        return (((), self.rule.weights.shape[-1]),)

    @property
    def reader(self) -> Reader:
        """What `x` may hold: finite numbers, dense or sparse."""
        return Features()

"""What a caller can ask of a rule: each output of a block, and which of its rows have none."""

import abc
from collections.abc import Callable
from typing import Any, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PyTree

from jgen._data.padding import Shape
from jgen._families.contract import Widths
from jgen._numerics.platform.products import matmul
from jgen._numerics.platform.rowwise import log_softmax, row_argmax, row_max, row_softmax, row_sum
from jgen._numerics.special import any_true
from jgen._registry import plain_attribute

Output = TypeVar("Output", bound=Callable[..., Any])


class Rule(eqx.Module):
    """A model's parameters, as a function of one block of rows."""

    __getattribute__ = plain_attribute

    @abc.abstractmethod
    def logits(self, x: PyTree) -> Float[Array, "n k"]:
        """Log-probabilities up to a constant in each row, and NaN for an invalid row."""

    def marginal(self) -> "Rule":
        """The rule for rows that may have missing cells."""
        return self

    def shape(self, num_classes: int, widths: Widths, method: Any) -> Shape | None:
        """What may be padded, if anything."""
        return None

    def with_shape(self, shape: Shape) -> "Rule":
        """The rule cut back, or padded with impossible classes and with columns that it ignores."""
        raise NotImplementedError


def ignores_padding(output: Output) -> Output:
    """Marks an output that has one value for each row, or for each row and class, which padding does not change."""
    vars(output)["ignores_padding"] = True
    return output


@ignores_padding
def logits(rule: Rule, x: PyTree) -> tuple[Float[Array, "n k"], Bool[Array, " n"]]:
    scores = rule.logits(x)
    # A CPU's maximum can drop a NaN.
    bad = ~jnp.isfinite(row_max(scores)) | jnp.isnan(row_sum(jnp.where(scores < 0, 0, scores)))
    return jnp.where(bad, jnp.nan, scores), bad[:, 0]


@ignores_padding
def probabilities(rule: Rule, x: PyTree) -> tuple[Float[Array, "n k"], Bool[Array, " n"]]:
    return row_softmax(rule.logits(x))


@ignores_padding
def log_probabilities(rule: Rule, x: PyTree) -> tuple[Float[Array, "n k"], Bool[Array, " n"]]:
    scores, bad = logits(rule, x)
    return jnp.where(bad[:, None], jnp.nan, log_softmax(scores)), bad


@ignores_padding
def labels(rule: Rule, x: PyTree) -> tuple[Int[Array, " n"], Bool[Array, " n"]]:
    """An integer cannot be NaN, so a row without a prediction gets −1."""
    scores, bad = logits(rule, x)
    return jnp.where(bad, -1, row_argmax(scores)), bad


def decisions(
    rule_and_costs: tuple[Rule, Float[Array, "k a"]], x: PyTree
) -> tuple[Int[Array, " n"], Bool[Array, " n"]]:
    rule, costs = rule_and_costs
    costs = costs.astype(jax.tree.leaves(x)[0].dtype)
    # What every action costs in a class decides nothing, and could swamp what does.
    risks = matmul(probabilities(rule, x)[0], costs - costs.min(1, keepdims=True))
    bad = jnp.isnan(row_sum(risks))[:, 0]
    return jnp.where(bad, -1, row_argmax(-risks)), bad


def finite(values: Float[Array, "n ..."]) -> tuple[Float[Array, "n ..."], Bool[Array, " n"]]:
    """The output of some `values` for each row, which must all be finite."""
    bad = any_true(~jnp.isfinite(values).reshape(len(values), -1), 1)
    return jnp.where(bad.reshape(-1, *[1] * (values.ndim - 1)), jnp.nan, values), bad

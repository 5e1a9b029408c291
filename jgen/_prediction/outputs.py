"""What a caller can ask of a rule: each output of a block, and which of its rows have none."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jgen._numerics.platform.products import matmul
from jgen._numerics.platform.rowwise import log_softmax, row_argmax, row_max, row_softmax, row_sum
from jgen._numerics.special import any_true


def logits(rule: Any, x: Any) -> tuple[Float[Array, "n k"], Bool[Array, " n"]]:
    scores = rule.logits(x)
    # A CPU's maximum can drop a NaN.
    bad = ~jnp.isfinite(row_max(scores)) | jnp.isnan(row_sum(jnp.where(scores < 0, 0, scores)))
    return jnp.where(bad, jnp.nan, scores), bad[:, 0]


def probabilities(rule: Any, x: Any) -> tuple[Float[Array, "n k"], Bool[Array, " n"]]:
    return row_softmax(rule.logits(x))


def log_probabilities(rule: Any, x: Any) -> tuple[Float[Array, "n k"], Bool[Array, " n"]]:
    scores, bad = logits(rule, x)
    return jnp.where(bad[:, None], jnp.nan, log_softmax(scores)), bad


def labels(rule: Any, x: Any) -> tuple[Int[Array, " n"], Bool[Array, " n"]]:
    """An integer cannot be NaN, so a row without a prediction gets −1."""
    scores, bad = logits(rule, x)
    return jnp.where(bad, -1, row_argmax(scores)), bad


def log_likelihood(rule: Any, x: Any) -> tuple[Float[Array, "n k"], Bool[Array, " n"]]:
    scores = rule.log_likelihood(x)
    return scores, any_true(jnp.isnan(scores), 1)


def log_density(rule: Any, x: Any) -> tuple[Float[Array, " n"], Bool[Array, " n"]]:
    scores, bad = log_likelihood(rule, x)
    return jax.nn.logsumexp(scores + rule.log_prior[None], 1), bad


def decisions(rule_and_costs: tuple[Any, Float[Array, "k a"]], x: Any) -> tuple[Int[Array, " n"], Bool[Array, " n"]]:
    rule, costs = rule_and_costs
    costs = costs.astype(jax.tree.leaves(x)[0].dtype)
    # What every action costs in a class decides nothing, and could swamp what does.
    risks = matmul(probabilities(rule, x)[0], costs - costs.min(1, keepdims=True))
    bad = jnp.isnan(row_sum(risks))[:, 0]
    return jnp.where(bad, -1, row_argmax(-risks)), bad


def projected(transform: Any, x: Any) -> tuple[Float[Array, "n ..."], Bool[Array, " n"]]:
    """The finite values that `transform.apply` gives for each row."""
    values = transform.apply(x)
    bad = any_true(~jnp.isfinite(values).reshape(len(values), -1), 1)
    return jnp.where(bad.reshape(-1, *[1] * (values.ndim - 1)), jnp.nan, values), bad

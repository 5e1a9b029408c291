"""What only a generative rule can give for a block of rows, and which of them have no answer."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PyTree

from jgen._generative.bayes import BayesRule
from jgen._numerics.platform.products import matmul
from jgen._numerics.special import any_true
from jgen._prediction import outputs

Scores = tuple[Float[Array, "n k"], Bool[Array, " n"]]


@outputs.ignores_padding
def log_likelihood(rule: BayesRule, x: PyTree) -> Scores:
    scores = rule.log_likelihood(x)
    return scores, any_true(jnp.isnan(scores), 1)


@outputs.ignores_padding
def log_density(rule: BayesRule, x: PyTree) -> tuple[Float[Array, " n"], Bool[Array, " n"]]:
    scores, bad = log_likelihood(rule, x)
    return jax.nn.logsumexp(scores + rule.log_prior[None], 1), bad


@outputs.ignores_padding
def log_odds(rule: outputs.Rule, x: PyTree) -> tuple[Float[Array, " n"], Bool[Array, " n"]]:
    """Of the second of two classes against the first."""
    scores, bad = outputs.logits(rule, x)
    return scores[:, 1] - scores[:, 0], bad


@outputs.ignores_padding
def log_joint(rule: BayesRule, x: PyTree) -> Scores:
    """log p(x, class)."""
    scores, bad = log_likelihood(rule, x)
    return scores + rule.log_prior[None], bad


@outputs.ignores_padding
def log_joint_of_tokens(rule: BayesRule, x: PyTree) -> Scores:
    """`log_joint` without the multinomial coefficient."""
    scores = rule.logits(x) + (rule.density.shared_term(x) if hasattr(rule.density, "shared_term") else 0)
    return scores, any_true(jnp.isnan(scores), 1)


@outputs.ignores_padding
def quadratic_discriminants(rule: Any, x: PyTree) -> Scores:
    """`log_joint` without the powers of 2π."""
    scores, bad = log_joint(rule, x)
    return scores + rule.density.kept.sum(dtype=scores.dtype) * (math.log(2 * math.pi) / 2), bad


@outputs.ignores_padding
def linear_discriminants(rule: Any, x: PyTree) -> Scores:
    """The scores of a tied Gaussian's `centred_form`, whose weights average to zero over the class prior."""
    scores, bad = outputs.logits(rule, x)
    prior, at_centre = jnp.exp(rule.log_prior), rule.density.centred_offsets(rule.log_prior)
    shared = matmul(jnp.where(prior[None] > 0, scores - at_centre[None], 0), prior)
    return scores - shared[:, None], bad


def distances(rules: tuple[BayesRule, BayesRule | None], x: PyTree) -> Scores:
    """Squared distances under the first rule, less that under the second."""
    rule, base = rules
    found = rule.squared_distances(x) - (0 if base is None else base.squared_distances(x))
    bad = any_true(jnp.isnan(found), 1) | jnp.isnan(rule.log_prior).any()
    return jnp.where(bad[:, None], jnp.nan, found), bad


def projected(rule_and_projection: tuple[Any, PyTree], x: PyTree) -> Scores:
    rule, projection = rule_and_projection
    return outputs.finite(rule.density.project(x, projection, lambda: jax.nn.softmax(rule.logits(x))))

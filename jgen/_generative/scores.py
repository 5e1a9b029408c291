"""Outputs that fix the constant which `outputs.logits` leaves open in each row, as scikit-learn's do."""

import math
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jgen._families.gaussian.densities import TiedDensity
from jgen._families.multinomial import MultinomialDensity
from jgen._generative.bayes import BayesRule
from jgen._numerics.entries import dot, zero_missing
from jgen._numerics.platform.products import matmul
from jgen._numerics.special import any_true
from jgen._numerics.wide import difference
from jgen._prediction import outputs

Scores = tuple[Float[Array, "n k"], Bool[Array, " n"]]


def log_odds(rule: Any, x: Any) -> tuple[Float[Array, " n"], Bool[Array, " n"]]:
    """Of the second of two classes against the first."""
    scores, bad = outputs.logits(rule, x)
    return scores[:, 1] - scores[:, 0], bad


def log_joint(rule: BayesRule, x: Any) -> Scores:
    """log p(x, class)."""
    scores, bad = outputs.log_likelihood(rule, x)
    return scores + rule.log_prior[None], bad


def log_joint_of_tokens(rule: BayesRule, x: Any) -> Scores:
    """`log_joint` without the multinomial coefficient."""
    scores = rule.logits(x)
    if isinstance(rule.density, MultinomialDensity):
        scores += dot(zero_missing(x), rule.density.table.shared)
    return scores, any_true(jnp.isnan(scores), 1)


def quadratic_discriminants(rule: Any, x: Any) -> Scores:
    """`log_joint` without the powers of 2π."""
    scores, bad = log_joint(rule, x)
    return scores + rule.density.kept.sum(dtype=scores.dtype) * (math.log(2 * math.pi) / 2), bad


def linear_discriminants(rule: Any, x: Any) -> Scores:
    """The scores of `linear_form`, whose weights average to zero over the class prior."""
    scores, bad = outputs.logits(rule, x)
    prior, at_centre = jnp.exp(rule.log_prior), _scores_at_centre(rule.density, rule.log_prior)
    shared = matmul(jnp.where(prior[None] > 0, scores - at_centre[None], 0), prior)
    return scores - shared[:, None], bad


def linear_form(density: TiedDensity, log_prior: Float[Array, " k"]) -> tuple[Float[Array, "k d"], Float[Array, " k"]]:
    """Weights and bias, for class means measured from their average over the class prior."""
    prior = jnp.exp(log_prior)
    weights = density.scaled_weights - matmul(prior, density.scaled_weights)[None]
    centre = density.centre.plus(matmul(prior, difference(density.locations, density.centre[None])))
    return weights * density.scale[None], _scores_at_centre(density, log_prior) - matmul(weights, centre.value)


def _scores_at_centre(density: TiedDensity, log_prior: Float[Array, " k"]) -> Float[Array, " k"]:
    means = density.whitened_means - matmul(jnp.exp(log_prior), density.whitened_means)[None]
    return log_prior - (means**2).sum(1) / 2

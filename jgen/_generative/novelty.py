"""How far rows lie from a Gaussian model's classes."""

from dataclasses import replace
from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jgen._families.contract import Method
from jgen._families.gaussian import Gaussian
from jgen._families.gaussian.columns import as_one_class
from jgen._generative.bayes import BayesRule
from jgen._generative.summary import Summary
from jgen._numerics.checks import cast_floats
from jgen._numerics.platform.float64 import in_float64
from jgen._numerics.special import any_true
from jgen._numerics.wide import Real


def background(family: Gaussian, summary: Summary, method: Method) -> BayesRule:
    """One Gaussian for all the rows, whatever their class."""
    if family.prior is not None and family.prior.dof.ndim:
        family = eqx.tree_at(lambda own: own.prior, family, None)
    family = cast_floats(family, summary.dtype)
    statistics = summary.statistics.reduced_to(family.layout)
    density, _ = family.estimate(replace(statistics, moments=in_float64(as_one_class, statistics.moments)), method)
    return BayesRule(family, density, jnp.zeros(1, summary.dtype), jnp.ones(1, bool))


def distances(rules: tuple[BayesRule, BayesRule | None], x: Real) -> tuple[Float[Array, "n k"], Bool[Array, " n"]]:
    """Squared Mahalanobis distances under the first rule, less that under the second."""
    rule, base = rules
    found = _squared(rule, x) if base is None else _squared(rule, x) - _squared(base, x)
    bad = any_true(jnp.isnan(found), 1) | jnp.isnan(rule.log_prior).any()
    return jnp.where(bad[:, None], jnp.nan, found), bad


def _squared(rule: Any, x: Real) -> Float[Array, "n k"]:
    return rule.checked(x, jnp.where(rule.known[None], rule.density.squared_distances(x), jnp.inf))

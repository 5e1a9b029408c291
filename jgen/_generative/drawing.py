"""Drawing rows from a fitted rule."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int, PRNGKeyArray

from jgen._families.contract import DensityGivenLength, Family
from jgen._families.gaussian.densities import GaussianDensity
from jgen._families.gaussian.sampling import draw
from jgen._families.product import map_parts
from jgen._generative.bayes import BayesRule
from jgen._numerics.special import divide
from jgen._numerics.statistics import as_values
from jgen._numerics.wide import take_rows


def sample(rule: BayesRule, key: PRNGKeyArray, labels: Int[Array, " n"], lengths: Any, longest: int) -> Any:
    """`lengths` has an entry for each part. A row that cannot be drawn is NaN, or −1 where it holds codes."""
    valid = drawable(rule, labels)
    labels = jnp.where(valid, labels, 0)

    def for_part(_: Family, density: Any, own: Array | None) -> Any:
        nonlocal key
        key, own_key = jax.random.split(key)
        sound = valid
        if isinstance(density, GaussianDensity):
            rows = draw(density, own_key, labels)
        elif isinstance(density, DensityGivenLength):
            assert own is not None
            sound &= own >= 0
            rows = density.sample_of_lengths(own_key, labels, jnp.maximum(own, 0), longest)
        else:
            rows = density.sample(own_key, labels)
        return jnp.where(sound[:, None], rows, jnp.nan if jnp.issubdtype(rows.dtype, jnp.floating) else -1)

    return map_parts(for_part, rule.family, rule.density, lengths)


def drawable(rule: BayesRule, labels: Int[Array, " n"]) -> Bool[Array, " n"]:
    fitted = rule.known & ~jnp.isnan(rule.log_prior)
    return (labels >= 0) & (labels < len(fitted)) & take_rows(fitted, labels)


def usual_lengths(statistics: Any, counts: Array) -> Int[Array, " k"]:
    """Each class's mean number of tokens in a row; for a class with no rows, that of all rows."""
    (table,) = jax.tree.leaves(as_values(statistics))
    tokens = table.reshape(len(table), -1).sum(1)
    return jnp.round(jnp.where(counts > 0, divide(tokens, counts), tokens.sum() / counts.sum())).astype(jnp.int32)

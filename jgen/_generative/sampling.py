"""Drawing rows from a fitted rule. The arguments are checked where they are concrete."""

from collections.abc import Mapping
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, PRNGKeyArray, PyTree

from jgen._data.rows.sources import numbers
from jgen._families.contract import Family, Input, by_part
from jgen._generative.bayes import BayesRule
from jgen._generative.summary import Summary
from jgen._numerics.checks import is_traced
from jgen._numerics.errors import DataError
from jgen._numerics.special import divide
from jgen._numerics.statistics import as_values
from jgen._numerics.wide import take_rows
from jgen._programs import program

# Beyond this, float32 cannot count.
_MOST_TOKENS = 2**24


def sample(rule: BayesRule, summary: Summary | None, key: PRNGKeyArray, labels: object, lengths: PyTree) -> PyTree:
    classes, inputs = _whole_numbers(labels, "labels", len(rule.known) - 1), rule.family.inputs()
    if classes.ndim != 1 or not len(classes):
        raise DataError(f"labels must hold the class of each row to draw, but its shape is {classes.shape}.")
    if not is_traced(classes) and not is_traced(rule.known):
        lacking = classes[~np.asarray(rule.known)[classes]]
        if len(lacking):
            raise DataError("Class {label} has no rows, so there is nothing to draw from.", {"label": int(lacking[0])})
    usual = _for_each_part(inputs, None) if summary is None else _usual_lengths(rule.family, summary)
    if lengths is not None and summary is not None and not jax.tree.leaves(usual):
        raise ValueError("lengths is for Multinomial and Markov models, and this one has no such part.")

    def read(_: Input, given: object, by_class: Array | None) -> Array | np.ndarray | None:
        if given is None:
            if by_class is None or is_traced(by_class) or is_traced(classes):
                return None if by_class is None else by_class[classes]
            return np.asarray(by_class)[classes]
        counts = _whole_numbers(given, "lengths", _MOST_TOKENS)
        if counts.shape not in ((), classes.shape):
            raise DataError(
                f"lengths must be one number, or one for each of {len(classes)} labels, not {counts.shape}."
            )
        return (jnp if is_traced(counts) else np).broadcast_to(counts, classes.shape)

    lengths = jax.tree.map(read, inputs, _for_each_part(inputs, lengths), usual)
    chains = [counts for _, kind, counts in by_part(rule.family, inputs, lengths) if kind is Input.SEQUENCES]
    if any(map(is_traced, chains)):
        raise ValueError("The longest sequence sets the result's shape: under a transformation, pass concrete lengths.")
    longest = max((int(counts.max()) for counts in chains if counts is not None), default=0)
    return _draw(rule, key, classes, lengths, longest)


@partial(program, static_argnums=4)
def _draw(rule: BayesRule, key: PRNGKeyArray, labels: Int[Array, " n"], lengths: PyTree, longest: int) -> PyTree:
    """A row that cannot be drawn is NaN, or −1 where it holds codes."""
    fitted = rule.known & ~jnp.isnan(rule.log_prior)
    valid = (labels >= 0) & (labels < len(fitted)) & take_rows(fitted, labels)

    def checked(rows: Array, counts: Array | None) -> Array:
        sound = valid if counts is None else valid & (counts >= 0)
        return jnp.where(sound[:, None], rows, jnp.nan if jnp.issubdtype(rows.dtype, jnp.floating) else -1)

    # A lone family draws what it would as the first part of a product.
    key = key if isinstance(lengths, dict) else jax.random.split(key)[1]
    safe = jnp.where(valid, labels, 0), jax.tree.map(lambda counts: jnp.maximum(counts, 0), lengths)
    return jax.tree.map(checked, rule.density.sample_of_lengths(key, *safe, longest), lengths)


@program
def _usual_lengths(family: Family, summary: Summary) -> PyTree[Int[Array, " k"] | None]:
    """Each class's mean number of tokens in a row; for a class with no rows, that of all rows."""

    def mean(tokens: Array) -> Array:
        return jnp.round(jnp.where(counts > 0, divide(tokens, counts), tokens.sum() / counts.sum())).astype(jnp.int32)

    counts = summary.counts
    return jax.tree.map(mean, family.tokens(as_values(summary.statistics)))


def _for_each_part(inputs: PyTree[Input], lengths: PyTree) -> PyTree:
    if not isinstance(inputs, dict):
        return lengths
    if not isinstance(lengths, Mapping):
        lengths = dict.fromkeys(inputs, lengths)
    if unknown := lengths.keys() - inputs.keys():
        raise ValueError(f"lengths has the keys {sorted(unknown)}, but the parts are {list(inputs)}.")
    return {name: _for_each_part(part, lengths.get(name)) for name, part in inputs.items()}


def _whole_numbers(given: object, name: str, most: int) -> Int[Array, "..."] | np.ndarray:
    """As int32. Under a transformation, an invalid value becomes −1."""
    values = numbers(given, name)
    if is_traced(values):
        whole = values.astype(jnp.int32)
        return jnp.where((whole.astype(values.dtype) == values) & (whole <= most), whole, -1)
    values = np.asarray(values)
    bad = ~((values >= 0) & (values <= most) & (values == np.floor(values))).ravel()
    if bad.any():
        place = {"row": int(bad.argmax()), "value": values.ravel()[bad.argmax()]}
        raise DataError(f"{name} is {{value}} in row {{row}}, but must be whole numbers from 0 to {most:,}.", place)
    return values.astype(np.int32)

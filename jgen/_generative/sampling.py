"""The arguments of `sample`, checked where they are concrete."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, PRNGKeyArray

from jgen._data.rows.sources import numbers
from jgen._families.contract import DensityGivenLength, Family, Input
from jgen._families.product import Product, map_parts, part_at, parts_of
from jgen._generative import drawing as sampling
from jgen._generative.bayes import BayesRule
from jgen._generative.summary import Summary
from jgen._numerics.checks import is_traced
from jgen._numerics.errors import DataError

# Beyond this, float32 cannot count.
_MOST_TOKENS = 2**24

_sample = jax.jit(sampling.sample, static_argnums=4)
_usual_lengths = jax.jit(sampling.usual_lengths)


def sample(rule: BayesRule, summary: Summary, key: PRNGKeyArray, labels: Any, lengths: Any) -> Any:
    labels = _whole_numbers(labels, "labels", len(rule.known) - 1)
    if labels.ndim != 1 or not len(labels):
        raise DataError(f"labels must hold the class of each row to draw, but its shape is {labels.shape}.")
    if not is_traced(labels) and not is_traced(rule.known):
        lacking = labels[~np.asarray(rule.known)[labels]]
        if len(lacking):
            raise DataError("Class {label} has no rows, so there is nothing to draw from.", {"label": int(lacking[0])})
    parts = parts_of(rule.family)
    if lengths is not None and not any(isinstance(part_at(rule.density, k), DensityGivenLength) for k, _ in parts):
        raise ValueError("lengths is for Multinomial and Markov models, and this one has no such part.")

    def read(_: Family, density: Any, statistics: Any, own: Any) -> Any:
        if not isinstance(density, DensityGivenLength):
            return None
        if own is None:
            return _default_lengths(statistics, summary, labels)
        own = _whole_numbers(own, "lengths", _MOST_TOKENS)
        if own.shape not in ((), labels.shape):
            raise DataError(f"lengths must be one number, or one for each of {len(labels)} labels, not {own.shape}.")
        return (jnp if is_traced(own) else np).broadcast_to(own, labels.shape)

    lengths = map_parts(read, rule.family, rule.density, summary.statistics, _for_each_part(rule.family, lengths))
    chains = [part_at(lengths, keys) for keys, part in parts if part.inputs() is Input.SEQUENCES]
    if any(map(is_traced, chains)):
        raise ValueError("The longest sequence sets the result's shape: under a transformation, pass concrete lengths.")
    longest = max((int(own.max()) for own in chains if own is not None), default=0)
    return _sample(rule, key, labels, lengths, longest)


def _default_lengths(statistics: Any, summary: Summary, labels: Any) -> Any:
    usual = _usual_lengths(statistics, summary.counts)
    return usual[labels] if is_traced(usual) or is_traced(labels) else np.asarray(usual)[labels]


def _for_each_part(family: Family, lengths: Any) -> Any:
    if not isinstance(family, Product):
        return lengths
    if not isinstance(lengths, Mapping):
        lengths = dict.fromkeys(family.parts, lengths)
    if unknown := lengths.keys() - family.parts.keys():
        raise ValueError(f"lengths has the keys {sorted(unknown)}, but the parts are {list(family.parts)}.")
    return {name: _for_each_part(part, lengths.get(name)) for name, part in family.parts.items()}


def _whole_numbers(values: Any, name: str, most: int) -> Int[Array, "..."] | np.ndarray:
    """As int32. Under a transformation, an invalid value becomes −1."""
    values = numbers(values, name)
    if is_traced(values):
        whole = values.astype(jnp.int32)
        return jnp.where((whole.astype(values.dtype) == values) & (whole <= most), whole, -1)
    values = np.asarray(values)
    bad = ~((values >= 0) & (values <= most) & (values == np.floor(values))).ravel()
    if bad.any():
        place = {"row": int(bad.argmax()), "value": values.ravel()[bad.argmax()]}
        raise DataError(f"{name} is {{value}} in row {{row}}, but must be whole numbers from 0 to {most:,}.", place)
    return values.astype(np.int32)

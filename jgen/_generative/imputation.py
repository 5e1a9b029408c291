"""Filling the missing cells of a table from a fitted model: E[cell | row] = Σₖ p(k | row) E[cell | row, k]."""

from collections.abc import Mapping
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PyTree

from jgen._data.rows.sources import numbers
from jgen._families.contract import Keys, by_part, part_at
from jgen._generative.bayes import BayesRule
from jgen._numerics.checks import is_traced
from jgen._numerics.platform.float64 import precision_of
from jgen._numerics.wide import filled_in
from jgen._prediction import outputs
from jgen._prediction.evaluation import Output, evaluate


def impute(model: Any, x: PyTree) -> PyTree:
    """The other parts of a `Product` inform the class, and come back as they are."""
    able = [keys for keys, can in by_part(model.family, model.density.can_impute()) if can]
    if not able:
        raise TypeError(f"Only Gaussian columns can be imputed, and this {type(model.family).__name__} model has none.")
    found = {keys: evaluate(model, _output_for(keys), x, incomplete=True) for keys in able}
    with precision_of(model.dtype):
        parts = [
            _joined(found[keys], part) if keys in found else part for keys, part in by_part(model.family, _as_dicts(x))
        ]
    return jax.tree.unflatten(jax.tree.structure(model.family.inputs()), parts)


def _as_dicts(x: PyTree) -> PyTree:
    return {name: _as_dicts(part) for name, part in x.items()} if isinstance(x, Mapping) else x


@cache
def _output_for(keys: Keys) -> Output:
    return partial(_imputed, keys)


def _imputed(keys: Keys, rule: BayesRule, x: PyTree) -> tuple[Float[Array, "n words d"], Bool[Array, " n"]]:
    """The rows of one input, as sums of two floats if they came so."""
    probabilities = jax.nn.softmax(rule.logits(x))
    rows = filled_in(part_at(x, keys), part_at(rule.density.impute(x, probabilities), keys))
    return outputs.finite(
        jnp.where(jnp.isnan(probabilities[:, :1, None]), jnp.nan, jnp.stack(jax.tree.leaves(rows), 1))
    )


def _joined(words: Array | np.ndarray, x: object) -> Array | np.ndarray:
    if isinstance(x, jax.Array) or is_traced(words):
        return jnp.asarray(words).sum(-2)
    given, words = numbers(x, "x"), np.asarray(words)
    if words.shape[-2] == 1 and given.dtype == words.dtype:
        return np.require(words[..., 0, :], requirements="W")
    return np.where(np.isnan(given), words.sum(-2, np.result_type(given, words)), given)

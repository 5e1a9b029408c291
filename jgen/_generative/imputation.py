"""Filling the missing cells of a table from a fitted model."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jgen._data.rows.sources import numbers
from jgen._families.gaussian import Gaussian
from jgen._families.product import map_parts, part_at, parts_of
from jgen._generative.missing import Imputer
from jgen._numerics.checks import is_traced
from jgen._numerics.platform.float64 import precision_of
from jgen._prediction import outputs
from jgen._prediction.evaluation import Fitted, evaluate


def impute(model: Fitted, x: Any) -> Any:
    """The other parts of a `Product` inform the class, and come back as they are."""
    family = model.rule.family
    gaussians = [keys for keys, part in parts_of(family) if isinstance(part, Gaussian)]
    if not gaussians:
        raise TypeError(f"Only Gaussian columns can be imputed, and this {type(family).__name__} model has none.")
    found = {keys: evaluate(model, outputs.projected, x, Imputer(model.rule, keys)) for keys in gaussians}
    result = map_parts(lambda _, own: own, family, x)
    with precision_of(model.dtype):
        for keys, words in found.items():
            if not keys:
                return _joined(words, x)
            part_at(result, keys[:-1])[keys[-1]] = _joined(words, part_at(x, keys))
    return result


def _joined(words: Any, x: Any) -> Any:
    if isinstance(x, jax.Array) or is_traced(words):
        return jnp.asarray(words).sum(1)
    given, words = numbers(x, "x"), np.asarray(words)
    if words.shape[1] == 1 and given.dtype == words.dtype:
        return np.require(words[:, 0], requirements="W")
    return np.where(np.isnan(given), words.sum(1, np.result_type(given, words)), given)

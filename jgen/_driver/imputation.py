"""Filling the missing cells of a table from a fitted model."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jgen._classifiers import outputs
from jgen._classifiers.missing import Imputer
from jgen._classifiers.summary import Summary
from jgen._core.checks import is_traced
from jgen._driver.evaluation import Fitted, evaluate
from jgen._driver.sources import numbers
from jgen._driver.workers import precision_of
from jgen._families.gaussian import Gaussian
from jgen._families.product import map_parts, part_at, parts_of


def impute(model: Fitted, summary: Summary, x: Any) -> Any:
    """The other parts of a `Product` inform the class, and come back as they are."""
    family = model.rule.family
    gaussians = [keys for keys, part in parts_of(family) if isinstance(part, Gaussian)]
    if not gaussians:
        raise TypeError(f"Only Gaussian columns can be imputed, and this {type(family).__name__} model has none.")
    found = {keys: evaluate(model, outputs.projected, x, Imputer(model.rule, summary, keys)) for keys in gaussians}
    result = map_parts(lambda _, own: own, family, x)
    with precision_of(model.dtype):
        for keys, halves in found.items():
            if not keys:
                return _joined(halves, x)
            part_at(result, keys[:-1])[keys[-1]] = _joined(halves, part_at(x, keys))
    return result


def _joined(halves: Any, x: Any) -> Any:
    if isinstance(x, jax.Array) or is_traced(halves):
        return jnp.asarray(halves).sum(1)
    given = numbers(x, "x")
    high, low = np.asarray(halves).swapaxes(0, 1)
    return np.where(np.isnan(given), np.add(high, low, dtype=np.result_type(given, high)), given)

"""Labels and weights, checked where they are concrete."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int, Shaped

from jgen._data.block import SOFT_LABEL_TOLERANCE
from jgen._data.rows.placement import fetch
from jgen._data.rows.sources import numbers
from jgen._numerics.checks import is_traced
from jgen._numerics.errors import DataError
from jgen._programs import program

MOST_CLASSES = 2**20


def read_weights(weights: Any, num_rows: int) -> Any:
    if weights is None:
        return None
    weights = numbers(weights, "weights")
    if weights.shape != (num_rows,):
        raise DataError(f"weights must hold one number for each of the {num_rows} rows, but has shape {weights.shape}.")
    if not is_traced(weights) and num_rows and not _passes_on_device(_sound_weights, weights):
        values = fetch(weights)
        if not (values.min() >= 0 and values.max() < np.inf):
            _refuse(~_sound_weights(values), values, "weights", "weights must be finite and not negative.")
    return weights


def check_num_classes(num_classes: int) -> None:
    if not 1 <= operator.index(num_classes) <= MOST_CLASSES:
        raise ValueError(f"num_classes must be from 1 to {MOST_CLASSES:,}, not {num_classes}.")


def read_labels(y: Any, weights: Any, num_rows: int, num_classes: int | None) -> tuple[Any, int]:
    """The labels and the number of classes. A row of weight 0 may hold any label."""
    y = numbers(y, "y")
    if y.ndim not in (1, 2) or len(y) != num_rows:
        raise DataError(f"x has {num_rows} rows, so y must have shape ({num_rows},) or ({num_rows}, k), not {y.shape}.")
    if num_classes is not None:
        check_num_classes(num_classes)
    if y.ndim == 2:
        if num_classes not in (None, y.shape[1]):
            raise DataError(f"y holds soft labels for {y.shape[1]} classes, but num_classes is {num_classes}.")
        if not is_traced(y) and not is_traced(weights) and not _passes_on_device(_sound_soft_labels, y):
            _check_soft(fetch(y), weights)
        return y, y.shape[1]
    if not is_traced(y):
        return _checked_hard(y, weights, num_classes)
    if num_classes is None:
        raise ValueError("Under a transformation the labels cannot be read: pass num_classes.")
    return y, int(num_classes)


def _checked_hard(y: Any, weights: Any, num_classes: int | None) -> tuple[Any, int]:
    limit = num_classes or MOST_CLASSES
    if not isinstance(y, np.ndarray):
        with jax.core.eval_context():
            if 0 <= (largest := int(_largest_label(y))) < limit:
                return y, int(num_classes or largest + 1)
    values = fetch(y)
    if values.dtype.kind in "biu" and values.min(initial=0) >= 0 and (largest := int(values.max(initial=0))) < limit:
        return y, int(num_classes or largest + 1)
    valid = (values >= 0) & (values < limit) & (values == np.floor(values))
    if not is_traced(weights):
        advice = "For other labels use jgen.sklearn, or encode them with np.unique(y, return_inverse=True)."
        _refuse(~valid & _counted(weights), values, "y", f"labels must be integers from 0 to {limit - 1:,}. {advice}")
    labels = np.where(valid, values, np.int32(-1)).astype(np.int32)
    return labels, int(num_classes or labels.max(initial=0) + 1)


def _check_soft(y: np.ndarray, weights: Any) -> None:
    valid = abs(y @ np.ones(y.shape[1], np.result_type(y.dtype, np.float32)) - 1) <= SOFT_LABEL_TOLERANCE
    if not y.min(initial=0) >= 0:
        valid &= (y >= 0).all(1)
    advice = "soft labels must not be negative, and must sum to 1. Pass a column of labels as y.ravel()."
    _refuse(~valid & _counted(weights), y, "y", advice)


def _sound_weights(weights: Any) -> Any:
    return (weights >= 0) & (weights < np.inf)


@program
def _largest_label(y: Shaped[Array, " n"]) -> Int[Array, ""]:
    """Or −1 if any label is invalid. One number means one wait for the device."""
    labels = y.astype(np.int32)
    return jnp.where(((labels >= 0) & (y == labels.astype(y.dtype))).all(), labels.max(), -1)


def _sound_soft_labels(y: Shaped[Array, "n k"]) -> Bool[Array, " n"]:
    return (y >= 0).all(1) & (abs(y.sum(1, np.float32) - 1) <= SOFT_LABEL_TOLERANCE)


def _passes_on_device(test: Callable[[Any], Any], array: Any) -> bool:
    """An array on devices stays there unless something is wrong with it."""
    if isinstance(array, np.ndarray):
        return False
    with jax.core.eval_context():
        return bool(_holds(test, array))


@partial(program, static_argnums=0)
def _holds(test: Callable[[Any], Any], array: Array) -> Bool[Array, ""]:
    with jax.numpy_dtype_promotion("standard"):
        return test(array).all()


def _counted(weights: Any) -> Any:
    return True if weights is None else fetch(weights) > 0


def _refuse(bad: np.ndarray, values: np.ndarray, name: str, requirement: str) -> None:
    if bad.any():
        row = int(bad.argmax())
        raise DataError(f"{name} is {{value}} in row {{row}}, but {requirement}", {"row": row, "value": values[row]})

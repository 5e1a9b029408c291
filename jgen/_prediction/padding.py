"""Predicting at the few sizes that programs are compiled for."""

import weakref
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jgen._data.dataset import Dataset
from jgen._data.padding import Shape, cells_of, may_pad, with_shape
from jgen._data.rows.base import kernel
from jgen._numerics.padding import is_movable, placed
from jgen._prediction import outputs

# By the identity of each living rule: the shape that it was last padded to, and the result.
_padded: dict[int, tuple[Shape, outputs.Rule]] = {}


def padded_values(
    rule: Any, method: str, output: Callable[..., Any], data: Dataset, num_classes: int, fixed_cells: int
) -> tuple[Any, Any] | None:
    """What `Rows.map` gives for complete rows, or None where padding would change nothing or is not possible."""
    if not (hasattr(output, "ignores_padding") and isinstance(rule, outputs.Rule) and may_pad(data)):
        return None
    shape = rule.shape(num_classes, data.widths, method)
    if shape is None or (larger := _rounded_up(rule, shape, data)) == shape:
        return None
    if id(rule) not in _padded:
        weakref.finalize(rule, _padded.pop, id(rule), None)
    if (known := _padded.get(id(rule))) is None or known[0] != larger:
        known = _padded[id(rule)] = larger, placed(rule.with_shape(larger))
    values, failed = with_shape(data, larger).rows(fixed_cells, larger.classes).map(kernel(output, known[1]))
    if values.ndim == 2 and larger.classes > num_classes:
        values = np.ascontiguousarray(np.asarray(values)[:, :num_classes])
    return values, failed


def _rounded_up(rule: outputs.Rule, shape: Shape, data: Dataset) -> Shape:
    leaves = jax.tree.leaves(rule)
    if not is_movable(leaves[-1]):
        return shape
    return shape.rounded_up(cells_of(data, shape.classes), max(leaf.size for leaf in leaves))

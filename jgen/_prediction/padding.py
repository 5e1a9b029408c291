"""Predicting at the few sizes that programs are compiled for."""

import weakref
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import numpy as np

from jgen._data.dataset import Dataset
from jgen._data.padding import Shape, cells_of, may_pad, with_shape
from jgen._data.rows.base import kernel
from jgen._numerics.padding import is_movable, placed
from jgen._prediction import outputs
from jgen._programs import copying


@dataclass
class _Known:
    """Of one rule: what may be padded, the most numbers in one of its arrays, and its last padded form."""

    shape: Shape | None
    cells: int
    padded: tuple[Shape, outputs.Rule] | None = None


# By the identity of each living rule.
_known: dict[int, _Known] = {}


@partial(copying, static_argnums=1)
def cut_back(rule: Any, shape: Shape) -> Any:
    return placed(rule.with_shape(shape))


def padded_values(
    rule: Any, method: str, output: Callable[..., Any], data: Dataset, num_classes: int, fixed_cells: int
) -> tuple[Any, Any] | None:
    """What `Rows.map` gives for complete rows, or None where padding would change nothing or is not possible."""
    if not (hasattr(output, "ignores_padding") and isinstance(rule, outputs.Rule)):
        return None
    if (known := _known.get(id(rule))) is None:
        leaves = jax.tree.leaves(rule)
        can_pad = all(map(is_movable, leaves))
        shape = rule.shape(num_classes, data.widths, method) if can_pad else None
        known = _known[id(rule)] = _Known(shape, max(map(np.size, leaves)))
        weakref.finalize(rule, _known.pop, id(rule), None)
    if known.shape is None or not may_pad(data):
        return None
    if (larger := known.shape.rounded_up(cells_of(data, num_classes), known.cells)) == known.shape:
        return None
    if (padded := known.padded) is None or padded[0] != larger:
        padded = known.padded = larger, placed(rule.with_shape(larger))
    values, failed = with_shape(data, larger).rows(fixed_cells, larger.classes).map(kernel(output, padded[1]))
    if values.ndim == 2 and larger.classes > num_classes:
        values = np.ascontiguousarray(np.asarray(values)[:, :num_classes])
    return values, failed

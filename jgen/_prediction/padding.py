"""Predicting at the few sizes that programs are compiled for."""

import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from jgen._data.dataset import Dataset
from jgen._data.padding import Shape, cells_of, may_pad, with_shape
from jgen._data.rows.base import kernel
from jgen._numerics.growing import rounded_sizes
from jgen._numerics.padding import is_movable
from jgen._numerics.transfer import placed
from jgen._prediction.outputs import Rule


@dataclass
class _Forms:
    """Of one rule: its form with `rounded` levels, what else may be padded, and the form that was last `padded`."""

    rounded: Rule | None
    shape: Shape | None
    largest_array: int
    padded: tuple[Shape, Rule] | None = None


# By the identity of each living rule, so that a model that predicts again and again is padded once.
_forms: dict[int, _Forms] = {}


def cut_back(rule: Any, shape: Shape) -> Any:
    return placed(rule.with_shape(shape))


def map_complete_rows(
    output: Callable[..., Any], rule: Any, method: str, data: Dataset, num_classes: int, fixed_cells: int
) -> tuple[Any, Any]:
    """What `Rows.map` gives for `output`, at a padded size where that is possible."""
    classes = num_classes
    if isinstance(rule, Rule):
        forms = _forms.get(id(rule)) or _noted(rule, method, data, num_classes)
        rule = forms.rounded or rule
        if forms.shape is not None and hasattr(output, "ignores_padding") and may_pad(data):
            larger = forms.shape.rounded_up(cells_of(data, num_classes), forms.largest_array)
            if larger != forms.shape:
                if (padded := forms.padded) is None or padded[0] != larger:
                    padded = forms.padded = larger, placed(rule.with_shape(larger))
                rule, data, classes = padded[1], with_shape(data, larger), larger.classes
    values, failed = data.rows(fixed_cells, classes).map(kernel(output, rule))
    if values.ndim == 2 and classes > num_classes:
        values = np.ascontiguousarray(np.asarray(values)[:, :num_classes])
    return values, failed


def _noted(rule: Rule, method: str, data: Dataset, num_classes: int) -> _Forms:
    leaves, rounded = jax.tree.leaves(rule), rounded_sizes(rule)
    shape = rule.shape(num_classes, data.widths, method) if all(map(is_movable, leaves)) else None
    forms = _forms[id(rule)] = _Forms(None if rounded is rule else placed(rounded), shape, max(map(np.size, leaves)))
    weakref.finalize(rule, _forms.pop, id(rule), None)
    return forms

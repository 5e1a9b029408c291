"""Rounding classes and columns up to a few sizes, so that one program serves many problems.

Arguments are padded on the host just before a program runs, and its results are cut back at once. Nothing that
a user or a file sees is padded.
"""

from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np
from jaxtyping import PyTree

from jgen._numerics.checks import transforming
from jgen._numerics.platform.sizes import round_up

Tree = TypeVar("Tree")

Axes = dict[str, str]
"""What a module's `axes()` gives: for each field, "k" where an axis runs over the classes and "d" over the columns.

"dd" is two runs of columns, end to end. A "k" of length 1 after the first axis is shared by all classes.
New columns hold 0, or 1 if the axes end in "=1".
"""

# The more numbers a program works through, the finer its sizes. Beyond the last, padding costs more than it saves.
_DIGITS_UP_TO = (1, 2**17), (2, 2**19), (3, 2**22)
_COPIES_OF_A_MODEL = 4


class Size(NamedTuple):
    """Of one input. `columns` is None for one that is left as it is."""

    classes: int
    columns: int | None


def rounded(count: int, row_cells: int, model_cells: int) -> int:
    """The size for `count` classes or columns, given the numbers in all the rows and in the model."""
    work = max(row_cells, _COPIES_OF_A_MODEL * model_cells)
    return next((round_up(count, digits) for digits, most in _DIGITS_UP_TO if work <= most), count)


def is_movable(array: Any) -> bool:
    """Whether `array` has values, and no user has placed it on a device."""
    return not transforming() and not isinstance(array, jax.core.Tracer) and not getattr(array, "committed", False)


def resized(tree: Tree, size: PyTree[Size], *, repeat: str = "", axes: str = "k d") -> Tree:
    """`tree` cut or padded to `size`, in NumPy where it changes. The axes in `repeat` grow by copies of their last."""
    node: Any = tree
    if all(part.columns is None for part in _each(size)):
        return tree
    if isinstance(node, dict):
        parts = {name: size[name] if isinstance(size, dict) else size for name in node}
        return {name: resized(node[name], part, repeat=repeat, axes=axes) for name, part in parts.items()}  # type: ignore[return-value]
    if not hasattr(type(node), "axes"):
        return jax.tree.map(lambda array: _resized_array(array, size, repeat, axes), tree)
    copy, fields = object.__new__(type(node)), vars(node)
    changes = {
        name: resized(fields[name], size, repeat=repeat, axes=its) for name, its in type(node).axes(node).items()
    }
    vars(copy).update(fields, **changes)
    return copy


def _each(size: PyTree[Size]) -> list[Size]:
    return [size] if isinstance(size, Size) else [each for part in size.values() for each in _each(part)]


def _resized_array(array: Any, size: Size, repeat: str, axes: str) -> Any:
    names, _, fill = axes.partition("=")
    for axis, name in enumerate(names.split()[: array.ndim]):
        runs, length = len(name), size.classes if name == "k" else size.columns or 0
        before, held, after = array.shape[:axis], array.shape[axis] // runs, array.shape[axis + 1 :]
        if held == length or (name == "k" and held == 1 and axis):
            continue
        old = np.asarray(array).reshape(*before, runs, held, *after)
        new, start = np.empty((*before, runs, length, *after), old.dtype), (slice(None),) * (axis + 1)
        new[*start, :held] = old[*start, :length]
        new[*start, held:] = old[*start, -1:] if name[0] in repeat else int(fill or 0)
        array = new.reshape(*before, runs * length, *after)
    return array


def with_impossible(scores: Any, num_classes: int) -> Any:
    """A logarithm for each class, cut back or padded with −∞."""
    if len(scores) == num_classes:
        return scores
    return np.concatenate([np.asarray(scores), np.full(num_classes, -np.inf, scores.dtype)])[:num_classes]


def placed(tree: Tree) -> Tree:
    """`tree`, with its NumPy arrays on the device."""
    leaves, structure = jax.tree.flatten(tree)
    moved = iter(jax.device_put([leaf for leaf in leaves if type(leaf) is np.ndarray]))
    return structure.unflatten([next(moved) if type(leaf) is np.ndarray else leaf for leaf in leaves])

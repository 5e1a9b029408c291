"""Rounding classes and columns up to a few sizes, so that one program serves many problems.

Arguments are padded just before a program runs, and its results are cut back at once. Nothing that
a user or a file sees is padded.
"""

from typing import Any, NamedTuple, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from jgen._numerics.checks import is_traced, transforming
from jgen._numerics.platform.sizes import round_up

Tree = TypeVar("Tree")

Axes = dict[str, str]
"""What a module's `axes()` gives: for each field, "k" where an axis runs over the classes and "d" over the columns.

"dd" is two runs of columns, end to end. A "k" of length 1 after the first axis is shared by all classes.
What is added holds 0, or the number after a "=", as in "d=1".
"""

# The more numbers a program works through, the finer its sizes. Beyond the last, padding costs more than it saves.
_DIGITS_UP_TO = (1, 2**15), (2, 2**17), (3, 2**21)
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
    return not transforming() and not is_traced(array) and not getattr(array, "committed", False)


def resized(tree: Tree, size: PyTree[Size], *, repeat: str = "", axes: str = "k d") -> Tree:
    """`tree` cut or padded to `size`, in NumPy unless it is traced. The axes in `repeat` repeat their last."""
    node: Any = tree
    if type(node) is dict:
        sizes = size if type(size) is dict else dict.fromkeys(node, size)
        return cast(Tree, {name: resized(part, sizes[name], repeat=repeat, axes=axes) for name, part in node.items()})
    if node is None or _is_fixed(size):
        return tree
    if isinstance(node, np.ndarray | jax.Array):
        return cast(Tree, _resized_array(node, size, repeat, axes))
    # A module that names no axes, such as a `Wide`, has those of its owner in every field.
    fields, copy = vars(node), object.__new__(type(node))
    named = type(node).axes(node) if hasattr(type(node), "axes") else dict.fromkeys(fields, axes)
    vars(copy).update(fields)
    for name, its in named.items():
        vars(copy)[name] = resized(fields[name], size, repeat=repeat, axes=its)
    return copy


def _is_fixed(size: PyTree[Size]) -> bool:
    return size.columns is None if type(size) is Size else all(map(_is_fixed, size.values()))


def _resized_array(array: Any, size: Size, repeat: str, axes: str) -> Any:
    names, _, fill = axes.partition("=")
    xp: Any = jnp if is_traced(array) else np
    for axis, name in enumerate(names.split()[: array.ndim]):
        runs, length = len(name), size.classes if name == "k" else size.columns or 0
        before, held, after = array.shape[:axis], array.shape[axis] // runs, array.shape[axis + 1 :]
        if held == length or (name == "k" and held == 1 and axis):
            continue
        leading = (slice(None),) * (axis + 1)
        kept = xp.asarray(array).reshape(*before, runs, held, *after)[*leading, :length]
        if length > held:
            added = kept[*leading, -1:] if name[0] in repeat else np.asarray(float(fill or 0), array.dtype)
            kept = xp.concatenate([kept, xp.broadcast_to(added, (*before, runs, length - held, *after))], axis + 1)
        array = kept.reshape(*before, runs * length, *after)
    return array


def placed(tree: Tree) -> Tree:
    """`tree`, with its NumPy arrays on the device."""
    leaves, structure = jax.tree.flatten(tree)
    if not any(type(leaf) is np.ndarray for leaf in leaves):
        return tree
    moved = iter(jax.device_put([leaf for leaf in leaves if type(leaf) is np.ndarray]))
    return jax.tree.unflatten(structure, [next(moved) if type(leaf) is np.ndarray else leaf for leaf in leaves])

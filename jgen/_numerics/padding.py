"""Rounding classes and columns up to a few sizes, so that one program serves many problems.

Arguments are padded just before a program runs, and its results are cut back at once. Nothing that
a user or a file sees is padded.
"""

import operator
from functools import lru_cache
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
    if _is_array(type(node)):  # type: ignore[arg-type]
        return tree if _is_fixed(size) else cast(Tree, _resized_array(node, size, repeat, axes))
    if type(node) is dict:
        sizes = size if type(size) is dict else dict.fromkeys(node, size)
        return cast(Tree, {name: resized(part, sizes[name], repeat=repeat, axes=axes) for name, part in node.items()})
    if node is None or _is_fixed(size):
        return tree
    # A module that names no axes, such as a `Wide`, has those of its owner in every field.
    fields, copy = vars(node), object.__new__(type(node))
    named = node.axes() if hasattr(node, "axes") else dict.fromkeys(fields, axes)
    vars(copy).update(fields)
    for name, its in named.items():
        vars(copy)[name] = resized(fields[name], size, repeat=repeat, axes=its)
    return copy


@lru_cache(256)
def _is_array(kind: Any) -> bool:
    return issubclass(kind, np.ndarray | jax.Array | jax.core.Tracer)


def _is_fixed(size: PyTree[Size]) -> bool:
    return size.columns is None if type(size) is Size else all(map(_is_fixed, size.values()))


def _resized_array(array: Any, size: Size, repeat: str, axes: str) -> Any:
    if (plan := _plan(array.shape, size, repeat, axes)) is None:
        return array
    xp: Any = jnp if is_traced(array) else np
    kept = xp.asarray(array).reshape(plan.by_runs)[plan.kept]
    for axis, places in plan.repeated:
        kept = kept.take(places, axis)
    if kept.shape != plan.new_runs:
        blank, corner = xp.full(plan.new_runs, plan.fill, kept.dtype), tuple(map(slice, kept.shape))
        if xp is jnp:
            return blank.at[corner].set(kept).reshape(plan.shape)
        blank[corner], kept = kept, blank
    return kept.reshape(plan.shape)


class _Plan(NamedTuple):
    """How an array gets its new `shape`, with each axis split into its runs and their length."""

    by_runs: tuple[int, ...]
    kept: tuple[slice, ...]
    repeated: list[tuple[int, np.ndarray]]
    new_runs: tuple[int, ...]
    fill: float
    shape: tuple[int, ...]


@lru_cache(1024)
def _plan(shape: tuple[int, ...], size: Size, repeat: str, axes: str) -> _Plan | None:
    names, _, fill = axes.partition("=")
    by_runs, new_runs, repeated = [], [], []
    for axis, (total, name) in enumerate(zip(shape, names.split() + ["-"] * len(shape), strict=False)):
        held, length = total // len(name), size.classes if name == "k" else size.columns or 0
        if name == "-" or (name == "k" and held == 1 and axis):
            length = held
        if length > held and name[0] in repeat:
            repeated.append((2 * axis + 1, np.minimum(np.arange(length), held - 1)))
        by_runs += [len(name), held]
        new_runs += [len(name), length]
    if by_runs == new_runs:
        return None
    new_shape = tuple(map(operator.mul, new_runs[::2], new_runs[1::2]))
    return _Plan(tuple(by_runs), tuple(map(slice, new_runs)), repeated, tuple(new_runs), float(fill or 0), new_shape)

"""Where each level of each column lies in one flat table."""

from collections.abc import Iterator
from itertools import accumulate
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PyTree

from jgen._numerics.platform.kernels import scatter_sum
from jgen._numerics.platform.sizes import round_up

Levels = tuple[int, ...]

_LEAST_ROOM = 64
# Larger tables are rounded up more finely.
_DIGITS_UP_TO = (1, 2**12), (2, 2**16)


class Layout(NamedTuple):
    """The columns lie end to end, with so many `levels` each. Any further cells, up to `size`, are padding."""

    levels: Int[Array, " d"]
    size: int

    @staticmethod
    def of(levels: Levels) -> "Layout":
        return Layout(jnp.asarray(levels, jnp.int32), sum(levels))

    @property
    def starts(self) -> Int[Array, " d"]:
        return jnp.cumsum(self.levels, dtype=jnp.int32) - self.levels

    @property
    def filled(self) -> Bool[Array, " size"]:
        return jnp.arange(self.size, dtype=jnp.int32) < self.levels.sum(dtype=jnp.int32)

    def places(self) -> tuple[Int[Array, " size"], Int[Array, " size"]]:
        """The column and the code of each cell. Padding counts with the last column."""
        cells = jnp.arange(self.size, dtype=jnp.int32)
        columns = jnp.searchsorted(self.starts, cells, "right").astype(jnp.int32) - 1
        return columns, cells - self.starts[columns]

    def cells(self, x: Float[Array, "n d"]) -> tuple[Int[Array, "n d"], Float[Array, "n d"]]:
        """Each code's cell, and 1 where it has one."""
        known = (x >= 0) & (x < self.levels.astype(x.dtype)[None])
        return jnp.where(known, x, 0).astype(jnp.int32) + self.starts[None], known.astype(x.dtype)

    def totals(self, table: Float[Array, "k size"], columns: Int[Array, " size"]) -> Float[Array, "k d"]:
        """The sum over each column's levels. `columns` are those from `places`."""
        return scatter_sum(table.T, jnp.where(self.filled, columns, -1), len(self.levels)).T


def starts(levels: Levels) -> list[int]:
    """Where each column begins in the flat table."""
    return list(accumulate(levels[:-1], initial=0))


def in_batches(levels: Levels) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Columns of about equally many levels: their numbers, their cells padded to one length, and the real ones."""
    sizes, lengths = np.array(levels), np.array([round_up(size) for size in levels])
    for length in np.unique(lengths):
        columns = np.flatnonzero(lengths == length)
        codes, last = np.arange(sizes[columns].max()), sizes[columns, None] - 1
        yield columns, np.array(starts(levels))[columns, None] + np.minimum(codes, last), codes <= last


def room_for(levels: Levels) -> int:
    """The size of a rounded table. There are few, so that programs are reused."""
    total = max(sum(levels), _LEAST_ROOM)
    return round_up(total, next((digits for digits, most in _DIGITS_UP_TO if total <= most), 3))


def with_size(tables: PyTree, size: int, axis: int) -> PyTree:
    """The tables in NumPy, cut back or padded with zeros."""

    def of_table(table: Any) -> Any:
        shape = *table.shape[:axis], size, *table.shape[axis + 1 :]
        if isinstance(table, jax.ShapeDtypeStruct):
            return jax.ShapeDtypeStruct(shape, table.dtype)
        result, kept = np.zeros(shape, table.dtype), (slice(None),) * axis + (slice(min(size, table.shape[axis])),)
        result[kept] = np.asarray(table)[kept]
        return result

    return jax.tree.map(of_table, tables)


def as_array(levels: Levels) -> Any:
    return np.array(levels, np.int32)


def as_tuple(levels: Int[Array, " d"]) -> Levels:
    return tuple(np.asarray(levels).tolist())

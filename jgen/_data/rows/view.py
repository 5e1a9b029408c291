"""Rows of a host matrix that a CPU's program reads where they lie."""

from dataclasses import dataclass, field
from functools import partial

import jax
import numpy as np
from jax import lax
from jaxtyping import Array, Int, Shaped
from numpy.lib.stride_tricks import as_strided

from jgen._data.rows.sources import Dense, Source
from jgen._data.rows.staging import ALIGNMENT, Uncast


def can_view(source: Source, dtype: np.dtype) -> bool:
    if not isinstance(source, Dense) or not isinstance(array := source.array, np.ndarray) or source.zero_columns:
        return False
    laid_out = array.flags.c_contiguous and array.flags.aligned and array.dtype.isnative
    return laid_out and array.itemsize <= dtype.itemsize


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class View:
    """The rows start at `offset` in the flat `cells`, which are aligned, so that JAX does not copy them."""

    cells: Shaped[Array, " size"]
    offset: Int[Array, ""]
    width: int = field(metadata={"static": True})
    dtype: np.dtype = field(metadata={"static": True})
    wide: bool = field(metadata={"static": True})

    @staticmethod
    def of(source: Dense, start: int, count: int, dtype: np.dtype) -> "View":
        """The view may take in the rest of the matrix's first and last cache lines, but no other memory."""
        flat, width, step = source.array.reshape(-1), source.row_cells, source.dtype.itemsize
        line, before = ALIGNMENT // step, flat.ctypes.data % ALIGNMENT // step
        first, size = before + start * width, (-(-count * width // line) + 1) * line
        base = min(first // line * line, -(-(before + flat.size) // line) * line - size)
        cells = as_strided(as_strided(flat, (2,), ((base - before) * step,))[1:], (size,), (step,))
        return View(cells, np.array(first - base, np.int32), width, dtype, source.loses_digits(dtype))  # type: ignore[arg-type]

    def rows(self, start: Int[Array, ""], count: int) -> Uncast:
        first = self.offset + start * self.width
        take = partial(lax.dynamic_slice_in_dim, self.cells, slice_size=count * self.width)
        # A branch makes XLA copy the cells once and flat. Otherwise it would do so row by row, for each reader.
        cells = lax.cond(first > 0, lambda: take(first), lambda: take(0))
        return Uncast(cells.reshape(count, self.width), self.dtype, self.wide)

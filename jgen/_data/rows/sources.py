"""The user's `x`, checked for shape and ready to be cut into blocks."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import DTypeLike

from jgen._data.rows.staging import TILE_WIDTH, Packed, Uncast, aligned, joined, padded, tile_capacity
from jgen._families.contract import Input
from jgen._numerics.checks import is_traced
from jgen._numerics.errors import DataError
from jgen._numerics.forks import refuse_forked_process
from jgen._numerics.platform.sizes import round_up
from jgen._numerics.wide import Wide

Selection = slice | np.ndarray

_SPARSE_INPUTS = Input.COUNTS, Input.ADDENDS, Input.FEATURES


@dataclass
class Dense:
    """Blocks have `zero_columns` more than the array."""

    array: Any
    kind: Input
    zero_columns: int = 0

    def __len__(self) -> int:
        return len(self.array)

    @property
    def width(self) -> int | None:
        return None if self.kind is Input.SEQUENCES else self.row_cells

    @property
    def row_cells(self) -> int:
        return self.array.shape[1] + self.zero_columns

    @property
    def dtype(self) -> np.dtype:
        return self.array.dtype

    def stage(self, rows: Selection, size: int, dtype: np.dtype) -> Any:
        part = self._picked(rows, size)
        if self.kind in (Input.SEQUENCES, Input.CODES):
            width = part.shape[1] if self.kind is Input.CODES else round_up(max(part.shape[1], TILE_WIDTH), bits=3)
            if np.can_cast(part.dtype, np.int32):
                # The cast then fuses with the work, and float64 blocks are half the size.
                return Uncast(padded(part, (size, width), np.int32, -1), dtype, wide=False)  # type: ignore[arg-type]
            return padded(part, (size, width), dtype, -1)
        high = padded(part, (size, self.row_cells), dtype)
        if not self.loses_digits(dtype):
            return high
        low, given = aligned(high.shape, dtype), tuple(map(slice, part.shape))
        low[len(part) :] = low[:, part.shape[1] :] = 0
        underflows: list[str] = []
        with np.errstate(invalid="ignore", over="ignore", under="call", call=lambda kind, _: underflows.append(kind)):
            np.subtract(part, high[given], out=low[given], casting="same_kind")
        if underflows:
            # Or a column of such cells would pass for a constant one.
            high[given][(high[given] == 0) & (part != 0)] = np.finfo(dtype).smallest_subnormal
        return Wide(high, low)  # type: ignore[arg-type]

    def widened(self, width: int) -> "Dense":
        return replace(self, zero_columns=width - self.array.shape[1])

    def _picked(self, rows: Selection, size: int) -> np.ndarray:
        """Scattered rows go straight into a block, which spares two copies."""
        if isinstance(rows, slice) or not isinstance(self.array, np.ndarray) or not self.array.flags.c_contiguous:
            return np.asarray(self.array[rows])
        block = aligned((size, self.array.shape[1]), self.dtype)
        np.take(self.array, rows, 0, block[: len(rows)], "clip")
        block[len(rows) :] = 0
        return block

    def whole(self, dtype: np.dtype) -> Any:
        if isinstance(self.array, jax.Array):
            return Uncast(self.array, dtype, self.loses_digits(dtype))
        return self.stage(slice(None), len(self), dtype)

    def entry(self, row: int, column: int) -> Any:
        return self.array[row, column]

    def copy(self, start: int, stop: int) -> "Dense":
        return Dense(joined([np.asarray(self.array[start:stop])]), self.kind)

    @staticmethod
    def concatenate(parts: Sequence["Dense"]) -> "Dense":
        arrays = [part.array for part in parts]
        if len(lengths := {part.row_cells for part in parts}) > 1:
            # Sequences that were padded to different lengths.
            arrays = [padded(a, (len(a), max(lengths)), np.result_type(a.dtype, np.int8), -1) for a in arrays]
        return Dense(joined(arrays), parts[0].kind)

    def loses_digits(self, dtype: np.dtype) -> bool:
        precise = self.kind in (Input.MEASUREMENTS, Input.FEATURES)
        return precise and dtype == np.float32 and self.dtype != dtype and self.dtype.itemsize >= 4


@dataclass
class Ragged:
    """A sparse matrix, or sequences: then the matrix's columns mean nothing and `width` is None."""

    values: np.ndarray
    columns: np.ndarray | None
    starts: np.ndarray
    width: int | None

    def __len__(self) -> int:
        return len(self.starts) - 1

    @property
    def row_cells(self) -> int:
        return int(self.starts[-1]) // max(1, len(self)) + TILE_WIDTH // 2

    @property
    def dtype(self) -> np.dtype:
        return self.values.dtype

    def stage(self, rows: Selection, size: int, dtype: np.dtype) -> Packed:
        if self.columns is not None and not isinstance(rows, slice):
            picked = self.matrix[rows]
            return Ragged(picked.data, picked.indices, picked.indptr, self.width).stage(slice(None), size, dtype)
        firsts = self.starts[:-1][rows]
        lengths = (self.starts[1:][rows] - firsts).astype(np.int32)
        starts = np.zeros(size + 1, np.int32)
        np.cumsum(padded(lengths, (size,), np.int32), out=starts[1:])
        entries = slice(firsts[0], firsts[0] + starts[-1]) if isinstance(rows, slice) else _runs(firsts, lengths, 1)
        tiles = -(-lengths // TILE_WIDTH)
        tile_rows = np.repeat(np.arange(len(tiles), dtype=np.int32), tiles)
        capacity = tile_capacity(len(tile_rows) + 1)

        def take(array: np.ndarray, dtype: DTypeLike) -> np.ndarray:
            if isinstance(entries, slice):
                # Reading on into the next rows spares a padded copy; no tile points there.
                return padded(array[entries.start :][: capacity * TILE_WIDTH], (capacity * TILE_WIDTH,), dtype)
            return padded(array[entries], (capacity * TILE_WIDTH,), dtype)

        parts: tuple[Any, ...] = (
            take(self.values, dtype),
            None if self.columns is None else take(self.columns, np.int32),
            starts,
            padded(tile_rows, (capacity,), np.int32, size),
            padded(_runs(starts[: len(tiles)], tiles, TILE_WIDTH), (capacity,), np.int32, starts[-1]),
        )
        return Packed(*parts, width=self.width or 0)  # type: ignore[misc]

    def widened(self, width: int) -> "Ragged":
        return replace(self, width=width)

    @cached_property
    def matrix(self) -> Any:
        import scipy.sparse

        return scipy.sparse.csr_array((self.values, self.columns, self.starts), (len(self), self.width))

    def whole(self, dtype: np.dtype) -> Packed:
        return self.stage(slice(None), len(self), dtype)

    def entry(self, row: int, column: int) -> Any:
        entries = slice(self.starts[row], self.starts[row + 1])
        return (
            self.values[entries][column]
            if self.columns is None
            else self.values[entries][self.columns[entries] == column].sum()
        )

    def copy(self, start: int, stop: int) -> "Ragged":
        entries = slice(self.starts[start], self.starts[stop])
        columns = None if self.columns is None else self.columns[entries].copy()
        return Ragged(self.values[entries].copy(), columns, self.starts[start : stop + 1] - entries.start, self.width)

    @staticmethod
    def concatenate(parts: Sequence["Ragged"]) -> "Ragged":
        starts = np.cumsum(np.concatenate([[0], *(np.diff(part.starts) for part in parts)]))
        columns = [part.columns for part in parts if part.columns is not None]
        values = joined([part.values for part in parts])
        return Ragged(values, joined(columns) if columns else None, starts, parts[0].width)


Source = Dense | Ragged


def _runs(firsts: np.ndarray, lengths: np.ndarray, stride: int) -> np.ndarray:
    """The concatenation of `first + stride * arange(length)` for each pair."""
    ends = np.cumsum(lengths, dtype=firsts.dtype)
    return np.repeat(firsts - stride * (ends - lengths), lengths) + np.arange(
        0, stride * ends[-1], stride, dtype=firsts.dtype
    )


def read(inputs: Any, x: Any, *, whole_cells: bool = False, part: tuple[str, ...] = ()) -> Any:
    """A `Source` for each of `inputs`. With `whole_cells`, repeated sparse entries are always summed."""
    refuse_forked_process()
    place = {"part": part}
    if isinstance(inputs, dict):
        if not isinstance(x, Mapping) or x.keys() != inputs.keys():
            found = f"has the keys {list(x)}" if isinstance(x, Mapping) else f"is a {type(x).__name__}"
            raise DataError(f"{{x}} must be a dict with the keys {list(inputs)}, but it {found}.", place)
        return {name: read(kind, x[name], whole_cells=whole_cells, part=(*part, name)) for name, kind in inputs.items()}
    if not isinstance(x, np.ndarray | jax.Array):
        if is_sparse(x):
            return _sparse(inputs, x, whole_cells, place)
        if inputs is Input.SEQUENCES and isinstance(x, list | tuple):
            return _sequences(x, place)
    elif inputs is Input.SEQUENCES and x.dtype == object and x.ndim == 1:
        return _sequences(x, place)
    array = numbers(x, "{x}", place)
    if array.ndim != 2 or (array.shape[1] == 0 and inputs is not Input.SEQUENCES):
        raise DataError(
            f"{{x}} must be a matrix of rows by columns, but its shape is {array.shape}. "
            "Use x[:, None] for a single column, or x[None] for a single row.",
            place,
        )
    return Dense(array, inputs)


def is_sparse(x: object) -> bool:
    """Whoever made a sparse matrix has imported SciPy's module, which takes as long as a small fit."""
    return "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(x)


def numbers(x: Any, name: str, place: dict[str, Any] | None = None) -> Any:
    """`x` as real numbers: in NumPy, unless it is traced or belongs on its devices."""
    if isinstance(x, jax.Array):
        local = not is_traced(x) and len(x.devices()) == 1 and next(iter(x.devices())).platform == "cpu"
        array = np.asarray(x) if local else x
    elif isinstance(x, np.ma.MaskedArray):
        array = np.ma.filled(x.astype(np.result_type(x.dtype, np.float32)), np.nan)
    elif isinstance(x, list | tuple) and any(map(is_traced, jax.tree.leaves(x))):
        array = jnp.asarray(x)
    else:
        try:
            array = np.asarray(x)
            array = array.astype(np.float64) if array.dtype == object else array
        except (TypeError, ValueError) as error:
            raise DataError(f"{name} must be an array of numbers: {error}", place) from None
    if array.dtype.kind not in "biuf" and not jnp.issubdtype(array.dtype, jnp.floating):
        advice = "jgen.sklearn takes labels of any type and data frames."
        raise DataError(f"{name} must hold real numbers, not {array.dtype}. {advice}", place)
    return array


def _sparse(kind: Input, x: Any, whole_cells: bool, place: dict[str, Any]) -> Ragged:
    if kind not in _SPARSE_INPUTS:
        raise DataError("{x} is sparse, but this family needs every cell. Pass x.toarray().", place)
    if x.ndim != 2 or x.shape[1] == 0:
        raise DataError(f"{{x}} must be a matrix of rows by columns, but its shape is {x.shape}.", place)
    matrix = x.tocsr()
    if (whole_cells or kind is not Input.ADDENDS) and not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    return Ragged(numbers(matrix.data, "{x}", place), matrix.indices, matrix.indptr, matrix.shape[1])


def _sequences(x: Any, place: dict[str, Any]) -> Ragged:
    advice = "{x} must be a list of sequences of integer symbols. For text, use jgen.sklearn.MarkovClassifier."
    try:
        lengths = np.fromiter(map(len, x), np.int64, len(x))
        symbols = np.concatenate([sequence for sequence in x if len(sequence)] or [np.empty(0, np.int32)])
    except (TypeError, ValueError):
        raise DataError(advice, place) from None
    if symbols.ndim != 1:
        raise DataError(advice, place)
    return Ragged(numbers(symbols, "{x}", place), None, np.concatenate([[0], np.cumsum(lengths)]), None)

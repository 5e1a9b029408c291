"""The user's arguments, checked and placed as `Rows`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import DTypeLike, PyTree

from jgen._data.block import Block
from jgen._data.labels import read_labels, read_weights
from jgen._data.rows.base import Rows
from jgen._data.rows.device import DeviceRows
from jgen._data.rows.host import HostRows
from jgen._data.rows.in_place import FEWEST_CELLS, InPlaceRows
from jgen._data.rows.placement import fetch, spread_of
from jgen._data.rows.sharded import ShardedRows
from jgen._data.rows.sources import Dense, read
from jgen._data.rows.staging import joined
from jgen._families.contract import Family, Input, Reader, Widths, by_part
from jgen._numerics.checks import is_traced, transforming
from jgen._numerics.errors import DataError
from jgen._numerics.platform.sizes import resident_block_rows
from jgen._numerics.statistics import MOST_CELLS

_FLOAT32, _FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)


@dataclass
class Dataset:
    """`x` holds a `Source` for each input of `reader`."""

    reader: Reader
    x: PyTree
    num_rows: int
    widths: Widths
    dtype: np.dtype
    y: Any = None
    weights: Any = None
    num_classes: int = 0

    def rows(self, fixed_cells: int, output_cells: int = 0) -> Rows:
        """`fixed_cells` are the numbers that each block costs, and `output_cells` each row beyond itself."""
        if not transforming() and not self.on_devices():
            return self.on_host(fixed_cells, output_cells)
        return self.whole(fixed_cells, output_cells)

    def whole(self, fixed_cells: int, output_cells: int = 0) -> Rows:
        """The rows as the argument of one program."""
        sources = jax.tree.leaves(self.x)
        dense = [source.array for source in sources if isinstance(source, Dense)]
        spread = spread_of([*dense, self.y, self.weights], self.num_rows)
        if spread is not None and len(dense) < len(sources):
            if spread.mesh.explicit_axes or not transforming():
                raise DataError(
                    "Sparse rows and lists of sequences cannot be sharded like the other arrays. "
                    "Pass them all from the host, within jgen.local_devices()."
                )
            spread = None
        x = jax.tree.map(lambda source: source.whole(self.dtype), self.x)
        arrays = x, self._device_labels(), None if self.weights is None else jnp.asarray(self.weights, self.dtype)
        share = -(-self.num_rows // (spread.shares if spread else 1))
        size = resident_block_rows(share, self.row_cells(output_cells), fixed_cells)
        if spread is not None:
            return ShardedRows(arrays, self.num_rows, size, spread)
        return DeviceRows(Block(*arrays, np.array([0, self.num_rows], np.int32)), self.num_rows, size)  # type: ignore[arg-type]

    @property
    def family(self) -> Family:
        assert isinstance(self.reader, Family)
        return self.reader

    def summary_cells(self) -> tuple[int, int]:
        """The numbers in the summary of these rows, and in one class's. Too many are refused."""
        count_cells = partial(self.family.cells, jax.tree.map(lambda source: source.width, self.x))
        if (cells := count_cells(self.num_classes)) > MOST_CELLS:
            raise ValueError(
                f"A summary of {self.num_classes:,} classes would hold {cells:,} numbers, or "
                f"{cells * self.dtype.itemsize / 2**30:,.0f} GiB. The limit is {MOST_CELLS:,} numbers. "
                "Number labels and codes 0, 1, 2, …, or choose a smaller model."
            )
        return cells, count_cells(1)

    def largest_codes(self, family: Family) -> PyTree:
        """What sizes `family` for these rows, or None if it has no open sizes."""
        if Input.CODES not in jax.tree.leaves(family.inputs()):
            return None
        arrays = jax.tree.map(lambda source: getattr(source, "array", None), self.x)
        return family.largest_codes(arrays, None if is_traced(self.weights) else self.weights)

    def on_devices(self) -> bool:
        """Whether any of `x` is traced, sharded or on an accelerator."""
        return any(isinstance(getattr(source, "array", None), jax.Array) for source in jax.tree.leaves(self.x))

    def on_host(self, fixed_cells: int = 0, output_cells: int = 0) -> HostRows:
        y, weights = (None if a is None else fetch(a) for a in (self.y, self.weights))
        row_cells = self.row_cells(output_cells)
        kind = InPlaceRows if self.num_rows * row_cells > FEWEST_CELLS else HostRows
        return kind(self.x, y, weights, self.dtype, self.num_rows, row_cells, fixed_cells)

    def copy(self, start: int, stop: int) -> "Dataset":
        """Some of the rows, in host memory of their own."""
        x = jax.tree.map(lambda source: source.copy(start, stop), self.x)
        y, weights = (None if a is None else np.array(a[start:stop]) for a in (self.y, self.weights))
        return Dataset(self.reader, x, stop - start, self.widths, self.dtype, y, weights, self.num_classes)

    def row_cells(self, output_cells: int) -> int:
        soft = self.y.shape[1] if self.y is not None and self.y.ndim == 2 else 0
        return max(1, sum(source.row_cells for source in jax.tree.leaves(self.x)) + max(soft, output_cells))

    def _device_labels(self) -> Any:
        if self.y is None or self.y.ndim == 2:
            return None if self.y is None else jnp.asarray(self.y, self.dtype)
        y = jnp.asarray(self.y)
        labels = y.astype(jnp.int32)
        return labels if y.dtype == labels.dtype else jnp.where(labels.astype(y.dtype) == y, labels, -1)


def concatenate(parts: Sequence[Dataset]) -> Dataset:
    """Host data sets of one form, end to end. The last one's reader must suit them all."""
    if len(parts) == 1:
        return parts[0]
    x = jax.tree.map(lambda *sources: sources[0].concatenate(sources), *(part.x for part in parts))
    weights = None
    if any(part.weights is not None for part in parts):
        weights = joined([np.ones(part.num_rows, bool) if part.weights is None else part.weights for part in parts])
    y = joined([part.y for part in parts])
    return replace(parts[-1], x=x, y=y, weights=weights, num_rows=len(y))


def unlabelled(reader: Reader, x: PyTree, dtype: DTypeLike | None = None, *, whole_cells: bool = False) -> Dataset:
    sources = read(reader.inputs(), x, whole_cells=whole_cells)
    parts = by_part(reader, sources) if isinstance(sources, dict) else [((), sources)]
    if len({len(source) for _, source in parts}) > 1:
        lengths = ", ".join(f"{'.'.join(keys)} has {len(source)}" for keys, source in parts)
        raise DataError(f"The parts of x must have equally many rows, but {lengths}.")
    widths = tuple((keys, source.width) for keys, source in parts)
    return Dataset(reader, sources, len(parts[0][1]), widths, _working_dtype(parts, dtype))


def labelled(
    reader: Reader, x: PyTree, y: Any, weights: Any, num_classes: int | None, dtype: DTypeLike | None = None
) -> Dataset:
    data = unlabelled(reader, x, dtype)
    if data.num_rows == 0:
        raise DataError("x has no rows.")
    data.weights = read_weights(weights, data.num_rows)
    data.y, data.num_classes = read_labels(y, data.weights, data.num_rows, num_classes)
    return data


def check_widths(found: Widths, expected: Widths, owner: str) -> None:
    for (keys, width), (_, wanted) in zip(found, expected, strict=True):
        if width != wanted:
            raise DataError(f"{{x}} has {width} columns, but {owner} has {wanted}.", {"part": keys})


def _working_dtype(parts: list[tuple[Any, ...]], wanted: Any) -> np.dtype:
    """Float32, or with x64 on, float64 unless all floating-point input is narrower."""
    if not jax.enable_x64.value:
        return _FLOAT32
    if wanted is not None:
        return np.dtype(wanted)
    sizes = [source.dtype.itemsize for _, source in parts if source.dtype.kind not in "biu"]
    return _FLOAT32 if sizes and max(sizes) <= 4 else _FLOAT64

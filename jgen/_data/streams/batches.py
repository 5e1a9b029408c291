"""A user's batches, of any sizes, checked and regrouped into blocks of one size."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from jgen._data.dataset import Dataset, check_widths, labelled, unlabelled
from jgen._data.labels import check_num_classes
from jgen._data.rows.base import affordable_workers
from jgen._families.contract import Family, Input, Reader
from jgen._numerics.checks import transforming
from jgen._numerics.errors import DataError
from jgen._numerics.platform.sizes import block_rows
from jgen._numerics.statistics import Statistic

# Every block is padded to full size, so narrow rows must not make it very long.
_LEAST_ROW_CELLS = 32


class BatchError(DataError):
    """A batch of a stream cannot be used. `summary` covers the batches before it, if they held any rows.

    Arguments:

    - `template`: as for `DataError`.
    - `place`: it adds `batch`, counted from 0, and `first_row`, the number of rows before it. `row` is within
      the batch.

    >>> import jgen
    >>> try:
    ...     jgen.summarize_stream(jgen.Gaussian("tied"), [([[0]], [7])], num_classes=2)
    ... except BatchError as error:
    ...     print(error.place["batch"], error.summary)
    0 None
    """

    summary: Statistic | None = None

    @classmethod
    def of(cls, error: ValueError, batch: int, first_row: int) -> Self:
        cause = error if isinstance(error, DataError) else DataError("{reason}", {"reason": str(error)})
        return cls("In batch {batch}: " + cause.template, cause.place | {"batch": batch, "first_row": first_row})

    def reworded(self, **place: Any) -> Self:
        error = super().reworded(**place)
        error.summary = self.summary
        return error


class Piece(NamedTuple):
    """A copy of the rows of one batch from `start` on. The batch has `first_row` rows before it."""

    data: Dataset
    batch: int
    first_row: int
    start: int


Group = list[Piece]
"""The rows of one block."""


class Batches:
    """The first rows settle the columns, the precision and the block `size`, for this and any later pass."""

    def __init__(self, reader: Reader, num_classes: int) -> None:
        if transforming():
            raise ValueError("A stream cannot be read under a JAX transformation. Pass arrays instead.")
        check_num_classes(num_classes)
        self.reader, self.num_classes = reader, int(num_classes)
        self.first: Dataset | None = None
        self.size, self.workers, self._most_cells = 0, 1, 0
        self._open_ended = Input.CODES in jax.tree.leaves(reader.inputs())
        self._sized: Reader = reader
        self._maxima: Any = None

    def groups(self, batches: Iterable[Any], size: int | None = None) -> Iterator[Group]:
        """Before a `BatchError`, this gives all the rows of the batches before."""
        group: Group = []
        rows = cells = 0
        try:
            for whole in self._checked(batches):
                data, start, most_rows = whole.data, 0, size or self.size
                row_cells = data.row_cells(0)
                if group and _form(group[0].data) != _form(data):
                    yield group
                    group, rows, cells = [], 0, 0
                while start < data.num_rows:
                    # Sparse rows and sequences may grow longer than the first ones.
                    room = max(1, (self._most_cells * most_rows // self.size - cells) // row_cells)
                    count = min(data.num_rows - start, most_rows - rows, room)
                    group.append(whole._replace(data=data.copy(start, start + count), start=start))
                    start, rows, cells = start + count, rows + count, cells + count * row_cells
                    if rows == most_rows or count == room:
                        yield group
                        group, rows, cells = [], 0, 0
        except BatchError:
            if group:
                yield group
            raise
        if group:
            yield group

    def datasets(self, batches: Iterable[Any]) -> Iterator[Dataset]:
        """The checked batches as they come, for a pass that needs no blocks."""
        return (piece.data for piece in self._checked(batches, planning=False))

    def _checked(self, batches: Iterable[Any], planning: bool = True) -> Iterator[Piece]:
        first_row = 0
        for number, batch in enumerate(batches):
            try:
                data = self._read(batch, planning)
            except ValueError as error:
                raise BatchError.of(error, number, first_row) from None
            if data is not None:
                yield Piece(data, number, first_row, 0)
                first_row += data.num_rows

    def _read(self, batch: Any, planning: bool) -> Dataset | None:
        if not isinstance(batch, tuple | list) or len(batch) not in (2, 3):
            found = f"has {len(batch)} items" if isinstance(batch, tuple | list) else f"is a {type(batch).__name__}"
            raise DataError(f"a batch must be (x, y) or (x, y, weights), but this one {found}.")
        x, y, weights = (*map(_on_host, batch), None)[:3]
        if _is_empty(y) and (_is_empty(x) or unlabelled(self.reader, x).num_rows == 0):
            return None
        data = labelled(self.reader, x, y, weights, self.num_classes, self.first.dtype if self.first else None)
        if self.first is not None:
            check_widths(data.widths, self.first.widths, "the first batch")
        if not planning:
            self.first = self.first or data.copy(0, 1)
            return data
        if self._open_ended:
            self._grow(data)
        if self.first is None:
            self._plan(data)
        return data

    def _grow(self, data: Dataset) -> None:
        """Give `data` a family that is large enough for every code so far."""
        assert isinstance(self.reader, Family)
        maxima = data.largest_codes(self.reader)
        if self._maxima is not None:
            maxima = jax.tree.map(np.maximum, maxima, self._maxima)
        if self._maxima is None or not jax.tree.all(jax.tree.map(np.array_equal, maxima, self._maxima)):
            data.reader = self.reader.sized(maxima)
            data.summary_cells()
            self._sized, self._maxima = data.reader, maxima
        data.reader = self._sized

    def _plan(self, data: Dataset) -> None:
        if isinstance(self.reader, Family):
            fixed_cells, row_cells = data.summary_cells()[0], data.row_cells(0)
        else:
            fixed_cells = self.num_classes * sum(width or 1 for _, width in data.widths)
            row_cells = data.row_cells(2 * self.num_classes)
        row_cells = max(row_cells, _LEAST_ROW_CELLS)
        self.first, self.size = data.copy(0, 1), block_rows(row_cells, fixed_cells)
        self._most_cells = 2 * self.size * row_cells
        self.workers = affordable_workers(self.size * row_cells + fixed_cells)


def _on_host(part: Any) -> Any:
    if isinstance(part, dict):
        return {name: _on_host(inside) for name, inside in part.items()}
    return np.asarray(part) if isinstance(part, jax.Array) else part


def _is_empty(part: Any) -> bool:
    return not part if isinstance(part, list | tuple) else getattr(part, "shape", ())[:1] == (0,)


def _form(data: Dataset) -> list[Any]:
    """Batches can share a block if this is the same."""
    return [data.y.ndim, *map(type, jax.tree.leaves(data.x))]

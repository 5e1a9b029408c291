"""Streaming the cells of one file: Parquet through DuckDB, and .npy by memory map."""

import abc
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, cast

import numpy as np
import pyarrow as pa
from jaxtyping import Float

from jgen._numerics.errors import DataError
from jgen._tables.cells import Batch, Cells, Coded, code_array, coded
from jgen._tables.numerals import DecimalMark
from jgen._tables.paths import Partition
from jgen._tables.queries import query_file

BATCH_BYTES = 2**24
_BATCH_CELLS, _MOST_BATCH_ROWS = 2**21, 2**17
_SAMPLE_CELLS, _FEWEST_SAMPLE_ROWS = 2**16, 256


class Parsed(NamedTuple):
    """Text that DuckDB has read as numbers, and the cells that it could not."""

    numbers: Float[np.ndarray, " rows"]
    rest: Coded


RawBatch = Mapping[str, Cells | Parsed]


class FileReader(abc.ABC):
    """`rows` may be an estimate, or None."""

    path: str
    names: list[str]
    rows: int | None

    @abc.abstractmethod
    def read(self, numeric: Mapping[str, bool], size: int, decimal: DecimalMark = "") -> Iterator[RawBatch]:
        """The named columns, `size` rows at a time: as text, or if `numeric`, perhaps as floats or `Parsed`."""

    @abc.abstractmethod
    def verbatim(self, places: Sequence[int], typed: bool) -> Iterator[pa.RecordBatch]:
        """These columns as they are written: as text, or if `typed`, in the types that the file gives them."""

    @abc.abstractmethod
    def declared_numbers(self) -> list[bool]:
        """For each column, whether the file says that it holds numbers."""

    def sample(self) -> Batch:
        """The first rows: as floats where the file declares numbers, or else as text."""
        size = min(self.batch_rows, max(_FEWEST_SAMPLE_ROWS, _SAMPLE_CELLS // len(self.names)))
        return next(self.unparsed(dict(zip(self.names, self.declared_numbers(), strict=True)), size), {})

    def unparsed(self, numeric: Mapping[str, bool], size: int) -> Iterator[Batch]:
        """`read`, where only columns that are declared to hold numbers may be `numeric`."""
        return cast(Iterator[Batch], self.read(numeric, size))

    @property
    def batch_rows(self) -> int:
        return max(1, min(_MOST_BATCH_ROWS, _BATCH_CELLS // len(self.names)))


class Parquet(FileReader):
    """`partition` adds a constant column for each name that the file lacks."""

    _SOURCE = "read_parquet($path, hive_partitioning = false)"

    def __init__(self, path: str, partition: Partition) -> None:
        self.path = path
        (described,) = query_file(f"DESCRIBE FROM {self._SOURCE}", path, {}, _MOST_BATCH_ROWS)
        stored, self.types = (described[key].to_pylist() for key in ("column_name", "column_type"))
        added = [name for name in partition if name.lower() not in map(str.lower, stored)]
        self.names, self.types = stored + added, self.types + ["VARCHAR"] * len(added)
        self._constants = {i: partition[name] for i, name in enumerate(added, len(stored))}
        (counted,) = query_file(f"SELECT count(*) FROM {self._SOURCE}", path, {}, 1)
        self.rows = counted[0][0].as_py()

    def read(self, numeric: Mapping[str, bool], size: int, decimal: DecimalMark = "") -> Iterator[RawBatch]:
        import narwhals as nw

        from jgen._tables.frames import whole_cells

        place = {name: i for i, name in enumerate(self.names) if name in numeric}
        declared = self.declared_numbers()
        plain = re.compile(r"U?(TINY|SMALL|BIG)?INT(EGER)?|FLOAT|DOUBLE|BOOLEAN|.*\]")

        def output(name: str, i: int) -> str:
            if i in self._constants:
                return f"$folder{i}::VARCHAR AS c{i}"
            if plain.fullmatch(self.types[i]):
                return f"#{i + 1} AS c{i}"
            return f"#{i + 1}::{'DOUBLE' if numeric[name] and declared[i] else 'VARCHAR'} AS c{i}"

        query = f"SELECT {', '.join(output(name, i) for name, i in place.items())} FROM {self._SOURCE}"
        for record in self._records(query, size):
            frame = nw.from_native(pa.table(record), eager_only=True)
            yield {name: whole_cells(frame[f"c{i}"], numeric[name]) for name, i in place.items()}

    def verbatim(self, places: Sequence[int], typed: bool) -> Iterator[pa.RecordBatch]:
        def output(i: int) -> str:
            return f"$folder{i}::VARCHAR" if i in self._constants else f"#{i + 1}{'' if typed else '::VARCHAR'}"

        columns = ", ".join(f"{output(i)} AS c{i}" for i in places)
        return self._records(f"SELECT {columns} FROM {self._SOURCE}", self.batch_rows)

    def _records(self, query: str, size: int) -> Iterator[pa.RecordBatch]:
        return query_file(query, self.path, {f"folder{i}": text for i, text in self._constants.items()}, size)

    def declared_numbers(self) -> list[bool]:
        return [bool(re.fullmatch(r"\w*INT(EGER)?|FLOAT|DOUBLE|DECIMAL\(.*\)", stored)) for stored in self.types]

    @property
    def batch_rows(self) -> int:
        # Text takes several times more room once it is unpacked.
        return min(super().batch_rows, 1 + BATCH_BYTES * (self.rows or 0) // (2 * os.path.getsize(self.path)))


class Npy(FileReader):
    """A matrix, whose columns are named 0, 1, …, or an array of records. `labels` is a file with one more column."""

    def __init__(self, path: str, labels: str | None = None) -> None:
        self.path, self.labels = path, labels
        columns = self._columns()
        self.names, self.rows = list(columns), len(next(iter(columns.values())))

    def read(self, numeric: Mapping[str, bool], size: int, decimal: DecimalMark = "") -> Iterator[RawBatch]:
        def cells(column: np.ndarray, as_numbers: bool) -> Cells:
            return column.astype(np.float64) if as_numbers and column.dtype.kind in "biuf" else code_array(column)

        for start in range(0, self.rows or 0, size):
            # A fresh map for each batch lets the pages of the last one go.
            columns = dict(zip(self.names, self._columns().values(), strict=True))
            yield {name: cells(columns[name][start : start + size], wanted) for name, wanted in numeric.items()}

    def verbatim(self, places: Sequence[int], typed: bool) -> Iterator[pa.RecordBatch]:
        names = [self.names[i] for i in places]
        for batch in self.unparsed(dict.fromkeys(names, False), self.batch_rows):
            cells = [coded(batch, name) for name in names]
            yield pa.record_batch([pa.array(c.looked_up(c.values, None, object), pa.string()) for c in cells], names)

    def declared_numbers(self) -> list[bool]:
        return [column.dtype.kind in "iuf" for column in self._columns().values()]

    def _columns(self) -> dict[str, np.ndarray]:
        array = _mapped(self.path)
        if array.dtype.names and array.ndim == 1:
            columns = {name: array[name] for name in array.dtype.names}
        elif array.ndim == 2 and array.shape[1] and array.dtype.kind != "c":
            columns = {str(i): column for i, column in enumerate(array.T)}
        else:
            place = {"file": self.path, "shape": array.shape, "type": array.dtype}
            raise DataError("{file} must hold a real matrix of rows by columns, not {type} of shape {shape}.", place)
        if self.labels is not None:
            labels = columns[self.labels] = _mapped(self.labels)
            if labels.shape != array.shape[:1]:
                place = {"file": self.path, "rows": len(array), "labels": self.labels, "shape": labels.shape}
                raise DataError("{file} has {rows} rows, but the labels in {labels} have shape {shape}.", place)
        return columns


class Bundled(Npy):
    """One of scikit-learn's small data sets."""

    def _columns(self) -> dict[str, np.ndarray]:
        import sklearn.datasets

        bunch = getattr(sklearn.datasets, "load_" + self.path.removeprefix("sklearn:"))()
        columns = dict(zip(map(str, bunch.feature_names), bunch.data.T, strict=True))
        return columns | {"target": bunch.target_names[bunch.target]}


def _mapped(path: str) -> np.ndarray:
    try:
        return np.asarray(np.lib.format.open_memmap(path, "r"))
    except ValueError as error:
        place = {"file": path, "reason": error}
        raise DataError("{file} is not a whole .npy file of numbers: {reason}", place) from None

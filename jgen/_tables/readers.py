"""Streaming the cells of one file: CSV and Parquet through DuckDB, and .npy by memory map."""

import abc
import contextlib
import glob
import os
import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

import duckdb
import narwhals as nw
import numpy as np
import pyarrow as pa
from jaxtyping import Float

from jgen._core.errors import DataError
from jgen._tables.cells import Batch, Coded, Spelling, as_text, code
from jgen._tables.frames import whole_cells
from jgen._tables.header import WRONG_ENCODING, find_header

COMPRESSED = (".gz", ".zst")
PARQUET = (".parquet", ".pq")

_BATCH_CELLS, _BATCH_BYTES, _MOST_BATCH_ROWS = 2**21, 2**24, 2**17
_SAMPLE_CELLS, _FEWEST_SAMPLE_ROWS = 2**16, 256
_DUCKDB = {
    "threads": min(4, os.cpu_count() or 1),
    "temp_directory": "",
    "enable_external_file_cache": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
}
_PADDED_QUOTES = re.compile(r'\s+"(.*)"\s*', re.DOTALL)


class Parsed(NamedTuple):
    """Text that DuckDB has read as numbers, and the cells that it could not."""

    numbers: Float[np.ndarray, " rows"]
    rest: Coded


class Reader(abc.ABC):
    """`rows` may be an estimate, or None."""

    path: str
    names: list[str]
    rows: int | None

    @abc.abstractmethod
    def read(self, numeric: Mapping[str, bool], spelling: Spelling, size: int) -> Iterator[dict[str, Any]]:
        """The named columns, `size` rows at a time: as text, or if `numeric`, perhaps as floats or `Parsed`."""

    @abc.abstractmethod
    def declared_numbers(self) -> dict[str, bool]:
        """For each column, whether the file says that it holds numbers."""

    def sample(self) -> Batch:
        """The first rows: as floats where the file declares numbers, or else as text."""
        size = min(self.batch_rows, max(_FEWEST_SAMPLE_ROWS, _SAMPLE_CELLS // len(self.names)))
        return next(self.read(self.declared_numbers(), Spelling(), size), {})

    @property
    def batch_rows(self) -> int:
        return max(1, min(_MOST_BATCH_ROWS, _BATCH_CELLS // len(self.names)))


class Text(Reader):
    """DuckDB's sniffer stays off: it takes a file with one short row for a file of one column."""

    def __init__(self, path: str, wanted: Collection[str], delimiter: str | None, encoding: str) -> None:
        self.path, self.encoding = path, encoding
        self.header = find_header(path, wanted, delimiter, encoding)
        self.names = self.header.names
        self.rows = None if path.endswith(COMPRESSED) else round(os.path.getsize(path) / self.header.line_bytes)

    def read(self, numeric: Mapping[str, bool], spelling: Spelling, size: int) -> Iterator[dict[str, Any]]:
        place = {name: i for i, name in enumerate(self.names) if name in numeric}
        parsed, done = {i for name, i in place.items() if numeric[name]}, 0
        numbered_gaps = any(re.search(r"\d", marker) for marker in spelling.missing)
        if parsed and spelling.decimal == "." and not numbered_gaps:
            # Most files hold plain numbers, which are quickest read as such. At the first odd cell, text takes over.
            with contextlib.suppress(DataError):
                for record in self._records(
                    f"SELECT {', '.join(f'c{i}' for i in place.values())} FROM rows", parsed, size
                ):
                    done += len(record)
                    yield {name: (_floats if i in parsed else _text)(record[f"c{i}"]) for name, i in place.items()}
                return
        cell = "translate(c{i}, ',.', '.,')" if spelling.decimal == "," else "c{i}"
        if numbered_gaps:
            cell = f"CASE WHEN NOT list_contains($missing, trim(c{{i}})) THEN {cell} END"
        casts = ", ".join(["*", *(f"TRY_CAST({cell.format(i=i)} AS DOUBLE) AS n{i}" for i in parsed)])
        outputs = (f"n{i}, IF(n{i} IS NULL, c{i}, NULL) AS c{i}" if i in parsed else f"c{i}" for i in place.values())
        query = f"SELECT {', '.join(outputs)} FROM (SELECT {casts} FROM rows)"
        for whole in self._records(query, (), size, spelling.missing):
            record, done = whole[done:], max(0, done - len(whole))
            if len(record):
                text = {name: _text(record[f"c{i}"]) for name, i in place.items()}
                yield text | {
                    name: Parsed(_floats(record[f"n{i}"]), text[name]) for name, i in place.items() if i in parsed
                }

    def _records(
        self, query: str, numbers: Collection[int], size: int, missing: Collection[str] = ()
    ) -> Iterator[pa.RecordBatch]:
        """The result of a query on `rows`, whose columns c0, c1, … are text unless they are among `numbers`."""
        rows = """read_csv(
            $path, columns = $columns, delim = $delimiter, skip = $skip, encoding = $encoding,
            auto_detect = false, header = false, quote = '"', escape = '"', hive_partitioning = false)"""
        arguments = {
            "columns": {f"c{i}": "DOUBLE" if i in numbers else "VARCHAR" for i in range(len(self.names))},
            "delimiter": self.header.delimiter,
            "skip": self.header.lines,
            "encoding": self.encoding,
            "missing": list(missing),
        }
        try:
            yield from _query(query.replace("FROM rows", f"FROM {rows}"), self.path, arguments, size)
        except DataError as error:
            raise self._explained(error) from None

    def declared_numbers(self) -> dict[str, bool]:
        return dict.fromkeys(self.names, False)

    @property
    def batch_rows(self) -> int:
        return min(super().batch_rows, 1 + int(_BATCH_BYTES / self.header.line_bytes))

    def _explained(self, error: DataError) -> DataError:
        reason = error.place["whole"]
        line = re.search(r"CSV Error on Line: (\d+)", reason)
        start = "Line {line} of {file} " if line else "{file} "
        if re.search(r"^Original Line:\s*\nExpected", reason, re.MULTILINE):
            fault = "holds only spaces. Remove it."
        elif found := re.search(r"^Expected Number of Columns: (\d+) Found: (\d+)", reason, re.MULTILINE):
            amount = "more" if int(found[2]) > int(found[1]) else "fewer"
            fault = f"has {amount} cells than the {found[1]} of the header. Mend or remove it, or pass --delimiter."
        elif "unterminated quote" in reason:
            fault = 'has a stray quote. Put the cell in quotes, and double each " inside it.'
        elif re.search(r"is not \S+ encoded", reason):
            fault = WRONG_ENCODING
        elif "state machine" in reason:
            fault = "mixes kinds of line ending, or has a stray quote. Save it again with one kind."
        else:
            return error
        return DataError(start + fault, {"file": self.path, "line": line and line[1], "encoding": self.encoding})


class Parquet(Reader):
    """Folders named like `year=2020` add columns."""

    _SOURCE = "read_parquet($path, hive_types_autocast = false)"

    def __init__(self, path: str) -> None:
        self.path = path
        (described,) = _query(f"DESCRIBE FROM {self._SOURCE}", path, {}, _MOST_BATCH_ROWS)
        self.names, self.types = (described[key].to_pylist() for key in ("column_name", "column_type"))
        (counted,) = _query(f"SELECT count(*) FROM {self._SOURCE}", path, {}, 1)
        self.rows = counted[0][0].as_py()

    def read(self, numeric: Mapping[str, bool], spelling: Spelling, size: int) -> Iterator[dict[str, Any]]:
        place = {name: i for i, name in enumerate(self.names) if name in numeric}
        plain = re.compile(r"U?(TINY|SMALL|BIG)?INT(EGER)?|FLOAT|DOUBLE|BOOLEAN|.*\]")

        def output(name: str, i: int) -> str:
            if plain.fullmatch(self.types[i]):
                return f"#{i + 1} AS c{i}"
            return f"#{i + 1}::{'DOUBLE' if numeric[name] and self._is_number(i) else 'VARCHAR'} AS c{i}"

        query = f"SELECT {', '.join(output(name, i) for name, i in place.items())} FROM {self._SOURCE}"
        for record in _query(query, self.path, {}, size):
            frame = nw.from_native(pa.table(record), eager_only=True)
            yield {name: whole_cells(frame[f"c{i}"], numeric[name]) for name, i in place.items()}

    def declared_numbers(self) -> dict[str, bool]:
        return {name: self._is_number(i) for i, name in enumerate(self.names)}

    @property
    def batch_rows(self) -> int:
        # Text takes several times more room once it is unpacked.
        return min(super().batch_rows, 1 + _BATCH_BYTES * (self.rows or 0) // (2 * os.path.getsize(self.path)))

    def _is_number(self, column: int) -> bool:
        return bool(re.fullmatch(r"\w*INT(EGER)?|FLOAT|DOUBLE|DECIMAL\(.*\)", self.types[column]))


class Npy(Reader):
    """A matrix, whose columns are named 0, 1, …, or an array of records. `labels` is a file with one more column."""

    def __init__(self, path: str, labels: str | None = None) -> None:
        self.path, self.labels = path, labels
        columns = self._columns()
        self.names, self.rows = list(columns), len(next(iter(columns.values())))

    def read(self, numeric: Mapping[str, bool], spelling: Spelling, size: int) -> Iterator[dict[str, Any]]:
        def cells(column: np.ndarray, as_numbers: bool) -> Any:
            if as_numbers and column.dtype.kind in "biuf":
                return column.astype(np.float64)
            values, codes = np.unique(column.astype(str) if column.dtype.kind == "S" else column, return_inverse=True)
            distinct = code(list(map(as_text, values)))
            return Coded(distinct.values, distinct.codes[codes])

        for start in range(0, self.rows or 0, size):
            # A fresh map for each batch lets the pages of the last one go.
            columns = self._columns()
            yield {name: cells(columns[name][start : start + size], own) for name, own in numeric.items()}

    def declared_numbers(self) -> dict[str, bool]:
        return {name: own.dtype.kind in "iuf" for name, own in self._columns().items()}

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


def _mapped(path: str) -> np.ndarray:
    try:
        return np.asarray(np.lib.format.open_memmap(path, "r"))
    except ValueError as error:
        raise DataError(
            "{file} is not a whole .npy file of numbers: {reason}", {"file": path, "reason": error}
        ) from None


def _floats(column: pa.Array) -> Float[np.ndarray, " rows"]:
    return column.to_numpy(zero_copy_only=False)


def _text(column: pa.Array) -> Coded:
    if column.null_count == len(column):
        return Coded([], np.broadcast_to(np.int32(-1), len(column)))
    coded = column.dictionary_encode()
    # DuckDB leaves the quotes on a cell that has several spaces before them.
    values = [
        quoted[1].replace('""', '"') if (quoted := _PADDED_QUOTES.fullmatch(value)) else value.strip()
        for value in coded.dictionary.to_pylist()
    ]
    return Coded(values, coded.indices.fill_null(-1).to_numpy()).renamed(value or None for value in values)


def _query(query: str, path: str, arguments: dict[str, Any], batch_rows: int) -> Iterator[pa.RecordBatch]:
    """Paths and options are variables and columns are numbered, so no text of the user's is part of a query."""
    try:
        with duckdb.connect(config=_DUCKDB) as connection:  # type: ignore[arg-type]
            connection.execute("SET enable_progress_bar = false")
            # A query with parameters would be run to its end before the first batch.
            for name, value in (arguments | {"path": glob.escape(os.path.abspath(path))}).items():
                connection.execute(f"SET VARIABLE {name} = ?", [value])
            yield from connection.sql(re.sub(r"\$(\w+)", r"getvariable('\1')", query)).to_arrow_reader(batch_rows)
    except (duckdb.Error, pa.ArrowException, OSError, RuntimeError) as error:
        if "interrupt" in str(error)[:40].lower():
            raise KeyboardInterrupt from None
        reason = re.sub(r"^[\w ]+ Error: ", "", str(error).split("\n\n")[0].split("\nPossible")[0])
        place = {"file": path, "reason": " ".join(reason.split())[:300], "whole": str(error)}
        raise DataError("{file} cannot be read: {reason}", place) from None

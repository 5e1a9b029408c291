"""Streaming the cells of a CSV or TSV file, through DuckDB."""

import codecs
import contextlib
import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
from jaxtyping import Float

from jgen._numerics.errors import DataError
from jgen._tables.cells import Coded
from jgen._tables.header import find_header
from jgen._tables.numerals import DecimalMark
from jgen._tables.queries import query_file
from jgen._tables.readers import BATCH_BYTES, FileReader, Parsed, RawBatch
from jgen._tables.text_file import WRONG_ENCODING, Scratch, TextFile

_MOST_ROW_BYTES = 64_000_000
_LONG_ROWS = f"max_line_size = {_MOST_ROW_BYTES}, buffer_size = {_MOST_ROW_BYTES}"
_UNDECODABLE = re.compile(r"is not \S+ encoded")
_PADDED_QUOTES = re.compile(r'\s+"(.*)"\s*', re.DOTALL)
# For each decimal mark, a cell as DuckDB may safely read it.
_WITH_POINT = {",": "translate(c{i}, ',.', '.,')", "?": "IF(contains(c{i}, '.'), NULL, c{i})"}
# DuckDB's sniffer stays off: it takes a file with one short row for a file of one column.
_ROWS = """read_csv(
    $path, columns = $columns, delim = $delimiter, skip = $skip, {options},
    auto_detect = false, header = false, quote = '"', escape = '"', hive_partitioning = false)"""


class Delimited(FileReader):
    """DuckDB reads regular UTF-8 where it lies, and any other file from a plain copy."""

    def __init__(self, file: TextFile, wanted: Collection[str], delimiter: str | None) -> None:
        self.path, self._file = file.name, file
        self.header = find_header(self._file, wanted, delimiter)
        self.names = self.header.names
        self.rows = None if self._file.compression else round(os.path.getsize(self._file.path) / self.header.line_bytes)
        self._regular = self.header.regular and codecs.lookup(file.encoding).name in ("utf-8", "utf-8-sig")
        self._copy: Scratch | None = None

    def read(self, numeric: Mapping[str, bool], size: int, decimal: DecimalMark = "") -> Iterator[RawBatch]:
        place = {name: i for i, name in enumerate(self.names) if name in numeric}
        parsed, done = {i for name, i in place.items() if numeric[name]}, 0
        if parsed and decimal in ("", "."):
            # Most files hold plain numbers, which are quickest read as such. At the first odd cell, text takes over.
            columns = ", ".join(f"c{i}" for i in place.values())
            with contextlib.suppress(DataError):
                for record in self._records(f"SELECT {columns} FROM rows", parsed, size):
                    done += len(record)
                    yield {name: (_floats if i in parsed else _text)(record[f"c{i}"]) for name, i in place.items()}
                return
        cell = _WITH_POINT.get(decimal, "c{i}")
        casts = ", ".join(["*", *(f"TRY_CAST({cell.format(i=i)} AS DOUBLE) AS n{i}" for i in parsed)])
        outputs = (f"n{i}, IF(n{i} IS NULL, c{i}, NULL) AS c{i}" if i in parsed else f"c{i}" for i in place.values())
        for record in self._text_records(f"SELECT {', '.join(outputs)} FROM (SELECT {casts} FROM rows)", size, done):
            text = {name: _text(record[f"c{i}"]) for name, i in place.items()}
            yield {
                name: Parsed(_floats(record[f"n{i}"]), text[name]) if i in parsed else text[name]
                for name, i in place.items()
            }

    def verbatim(self, places: Sequence[int], typed: bool) -> Iterator[pa.RecordBatch]:
        columns = ", ".join(f"c{i}" for i in places)
        return self._text_records(f"SELECT {columns} FROM rows", self.batch_rows, 0)

    def declared_numbers(self) -> list[bool]:
        return [False] * len(self.names)

    @property
    def batch_rows(self) -> int:
        return min(super().batch_rows, 1 + int(BATCH_BYTES / self.header.line_bytes))

    def _text_records(self, query: str, size: int, done: int) -> Iterator[pa.RecordBatch]:
        """The rows after the first `done`. A file that turns out to be irregular is taken up again in its copy."""
        passed = 0
        try:
            for record in self._records(query, (), size):
                if passed + len(record) > done:
                    yield record[max(0, done - passed) :]
                passed += len(record)
        except DataError as error:
            if not self._regular or _UNDECODABLE.search(error.place.get("whole", "")):
                raise self._explained(error) from None
            self._regular = False
            yield from self._text_records(query, size, max(done, passed))

    def _records(self, query: str, numbers: Collection[int], size: int) -> Iterator[pa.RecordBatch]:
        """The result of a query on `rows`, whose columns c0, c1, … are text unless they are among `numbers`."""
        if not self._regular and self._copy is None:
            self._copy = self._file.plain_copy(self.header.lines, self.header.delimiter)
        source = self._copy or self._file
        arguments = {
            "columns": {f"c{i}": "DOUBLE" if i in numbers else "VARCHAR" for i in range(len(self.names))},
            "delimiter": self.header.delimiter,
            "skip": self.header.lines,
            "compression": self._file.compression or "none",
        }
        rows = _ROWS.format(options="compression = $compression" if self._regular else _LONG_ROWS)
        yield from query_file(query.replace("FROM rows", f"FROM {rows}"), source.path, arguments, size)
        # A folder may hold more files than can be open at once.
        self._copy = None

    def _explained(self, error: DataError) -> DataError:
        reason = error.place.get("whole", "")
        line = re.search(r"CSV Error on Line: (\d+)", reason)
        start = "Line {line} of {file} " if line else "{file} "
        if found := re.search(r"^Expected Number of Columns: (\d+) Found: (\d+)", reason, re.MULTILINE):
            amount = "more" if int(found[2]) > int(found[1]) else "fewer"
            fault = f"has {amount} cells than the {found[1]} of the header. Mend or remove it, or pass --delimiter."
        elif "unterminated quote" in reason or "state machine" in reason:
            fault = 'has a stray quote. Put the cell in quotes, and double each " inside it.'
        elif "Maximum line size" in reason:
            fault = f"has a row of over {_MOST_ROW_BYTES // 10**6} MB, or a quote that is never closed."
        elif _UNDECODABLE.search(reason):
            fault = WRONG_ENCODING
        else:
            return error.reworded(file=self.path)
        return DataError(start + fault, {"file": self.path, "line": line and line[1], "encoding": self._file.encoding})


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

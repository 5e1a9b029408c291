"""Writing a table in parts, as CSV, Parquet or an Excel workbook. Text stays text in a spreadsheet."""

import csv
import io
import tempfile
from collections.abc import Callable, Iterable
from itertools import chain
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from jgen._tables.numerals import PLAIN_NUMBER
from jgen._tables.paths import COMPRESSIONS, PARQUET, WORKBOOKS

Writer = Callable[[BinaryIO, Iterable[pa.Table]], None]

_FORMULA = r"^([\s\pZ]*[=+\-@＝＋－＠]|[\t\r])"
_HARMLESS = rf"^(\s*{PLAIN_NUMBER.pattern}\s*|[+\-]+)$"
_MOST_SHEET_ROWS, _MOST_SHEET_COLUMNS, _MOST_CELL_CHARACTERS = 2**20, 2**14, 32_767


def writer_for(path: str) -> Writer:
    name = path.lower()
    if name.endswith(".xlsx"):
        return write_workbook
    if name.endswith((*COMPRESSIONS, *WORKBOOKS, ".tsv", ".npy", ".json")):
        raise ValueError(f"Predictions are written as .csv, .parquet or .xlsx, not as {path}.")
    return write_parquet if name.endswith(PARQUET) else write_csv


def write_csv(file: BinaryIO, parts: Iterable[pa.Table]) -> None:
    """Data that fail at once leave no header behind."""
    for number, part in enumerate(parts):
        if not number:
            header = io.StringIO()
            csv.writer(header).writerow(_inert(pa.array(part.column_names)).to_pylist())
            file.write(header.getvalue().removesuffix("\r\n").encode() + b"\n")
        columns, quoting = part.columns, "none"
        for i, column in enumerate(columns):
            if column.type in (pa.string(), pa.large_string()):
                distinct = column.unique()
                columns[i] = _inert(column) if _any_match(distinct, _FORMULA) else column
                quoting = "needed" if _any_match(distinct, '[",;\t\r\n]') else quoting
        text, options = io.BytesIO(), pyarrow.csv.WriteOptions(include_header=False, quoting_style=quoting)
        pyarrow.csv.write_csv(pa.table(columns, part.column_names), text, options)
        file.write(text.getbuffer())


def write_parquet(file: BinaryIO, parts: Iterable[pa.Table]) -> None:
    import pyarrow.parquet

    first = next(parts := iter(parts))
    with pyarrow.parquet.ParquetWriter(file, first.schema) as writer:
        for part in chain([first], parts):
            writer.write_table(part)


def write_workbook(file: BinaryIO, parts: Iterable[pa.Table]) -> None:
    """A cell of text is marked as text, so Excel neither runs it nor drops its leading zeros."""
    import xlsxwriter

    with tempfile.TemporaryDirectory() as folder:
        options = {"constant_memory": True, "tmpdir": folder, "nan_inf_to_errors": True, "use_zip64": True}
        with xlsxwriter.Workbook(file, options) as book:
            sheet, first = book.add_worksheet("Predictions"), next(parts := iter(parts))
            rows = (row for part in chain([first], parts) for row in zip(*part.to_pydict().values(), strict=True))
            for number, row in enumerate(chain([first.column_names], rows)):
                longest = max(len(cell) for cell in (*row, "") if isinstance(cell, str))
                if number >= _MOST_SHEET_ROWS or len(row) > _MOST_SHEET_COLUMNS or longest > _MOST_CELL_CHARACTERS:
                    raise ValueError(f"Row {number:,} is beyond what an Excel sheet holds. Write .csv or .parquet.")
                for place, cell in enumerate(row):
                    if cell is not None:
                        (sheet.write_string if isinstance(cell, str) else sheet.write_number)(number, place, cell)


def _any_match(texts: pa.Array, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(texts, pattern)).as_py())


def _inert(texts: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """With an apostrophe in front, if a spreadsheet would run it. Numbers and bare signs are not formulas."""
    runs = pc.and_not(pc.match_substring_regex(texts, _FORMULA), pc.match_substring_regex(texts, _HARMLESS))
    return pc.if_else(runs, pc.utf8_replace_slice(texts, 0, 0, "'"), texts)

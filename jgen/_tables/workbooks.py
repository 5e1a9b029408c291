"""One sheet of an Excel or OpenDocument workbook, as CSV text. From there on it is read as any other table is."""

import csv
import io
from collections.abc import Collection, Iterator
from itertools import islice

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from jgen._numerics.errors import DataError
from jgen._tables.cells import as_text
from jgen._tables.header import MOST_TITLE_ROWS
from jgen._tables.names import folded, spelled_as
from jgen._tables.text_file import Scratch, TextFile


def sheet_as_text(path: str, sheet: str | None, wanted: Collection[str], decimal: str | None) -> TextFile:
    """Without a `sheet`, the visible one that has the `wanted` columns. Numbers are written with `decimal`."""
    try:
        with open(path, "rb") as file, CalamineWorkbook.from_filelike(file) as book:
            chosen = _with_columns(book, path, wanted) if sheet is None else _named(book, path, sheet)
            name = path if len(book.sheet_names) == 1 else f"{path} (sheet {chosen.name!r})"
    except CalamineError as error:
        raise DataError("{file} cannot be read as a workbook: {reason}", {"file": path, "reason": error}) from None
    return TextFile(name, "utf-8", Scratch(_lines(chosen, decimal or ".")))


def _named(book: CalamineWorkbook, path: str, sheet: str) -> CalamineSheet:
    names = {str(number): name for number, name in enumerate(book.sheet_names, 1)}
    names |= dict(zip(spelled_as([sheet], book.sheet_names), book.sheet_names, strict=True))
    if sheet not in names:
        place = {"file": path, "sheet": repr(sheet), "names": ", ".join(map(repr, book.sheet_names))}
        raise DataError("{file} has no sheet {sheet}. Its sheets are {names}.", place)
    return book.get_sheet_by_name(names[sheet], load_merged_cells=True)


def _with_columns(book: CalamineWorkbook, path: str, wanted: Collection[str]) -> CalamineSheet:
    sought, found = set(map(folded, wanted)), []
    for about in book.sheets_metadata:
        if about.typ == SheetTypeEnum.WorkSheet and about.visible == SheetVisibleEnum.Visible:
            sheet = book.get_sheet_by_name(about.name, load_merged_cells=True)
            rows = [{folded(str(cell)) for cell in row} - {""} for row in islice(_rows(sheet), MOST_TITLE_ROWS)]
            if any(rows):
                # A list of the columns, or a title, holds a name too. But not in a wide row.
                found.append((max((len(row & sought), len(row) > 1) for row in rows), sheet))
    if not found:
        raise DataError("{file} is empty.", {"file": path})
    most = max(rank for rank, _ in found)
    best = [sheet for rank, sheet in found if rank == most]
    if len(best) > 1:
        place = {"file": path, "names": ", ".join(repr(sheet.name) for sheet in best)}
        raise DataError("{file} has the sheets {names}. Choose one with --sheet.", place)
    return best[0]


def _rows(sheet: CalamineSheet) -> Iterator[list]:
    """A cell that is merged over several rows belongs to each of them."""
    if sheet.start is None:
        return
    ranges = sheet.merged_cell_ranges or ()
    continued = {(row, left) for (top, left), (bottom, _) in ranges for row in range(top + 1, bottom + 1)}
    above: list = []
    for number, row in enumerate(sheet.iter_rows()):
        cells = enumerate(row, sheet.start[1])
        above = [above[i - sheet.start[1]] if above and (number, i) in continued else cell for i, cell in cells]
        yield above


def _lines(sheet: CalamineSheet, decimal: str) -> Iterator[bytes]:
    for row in _rows(sheet):
        cells = [str(as_text(cell)).replace(".", decimal) if isinstance(cell, float) else as_text(cell) for cell in row]
        line = io.StringIO()
        csv.writer(line).writerow(cells if any(cells) else ())
        yield line.getvalue().removesuffix("\r\n").encode() + b"\n"

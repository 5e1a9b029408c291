"""From the cells of a column as they were stored, to the form that its kind calls for."""

import unicodedata
from functools import partial

import numpy as np
from jaxtyping import Float

from jgen._numerics.errors import DataError
from jgen._tables.cells import NUMERIC, Batch, Cells, Coded, Kind, as_coded, as_text, code_sequences
from jgen._tables.date_features import features
from jgen._tables.dates import is_date, moment
from jgen._tables.numerals import in_unit, parse
from jgen._tables.spelling import Spelling
from jgen._tables.words import words


class CellError(DataError):
    """A cell that does not suit its column's kind. Its place has the `doubt`, "decimal" or "order", if that is all."""


def interpret(name: str, kind: Kind, cells: Cells, spelling: Spelling) -> Batch:
    """Floats for numbers and counts, several features for dates, and otherwise levels, words or symbols."""
    if kind in NUMERIC:
        return {name: numbers(name, kind, spelling, *((None, cells) if isinstance(cells, Coded) else (cells, None)))}
    if kind == "date":
        return _dates(name, as_coded(cells), spelling)
    return {name: _worded(name, kind, as_coded(cells), spelling)}


def _dates(name: str, cells: Coded, spelling: Spelling) -> Batch:
    if cells.starts is not None:
        raise DataError("Column {column} holds lists, not dates.", {"column": repr(name)})
    order = spelling.date_orders.get(name, "")
    moments = [None if spelling.is_missing_number(text) else moment(text, order) for text in cells.values]
    unread = [not (when or spelling.is_missing_number(text)) for text, when in zip(cells.values, moments, strict=True)]
    if not (bad := cells.looked_up(unread, False, bool)).any():
        return features(name, cells, moments)
    text = cells.values[cells.codes[row := int(bad.argmax())]]
    if not is_date(text):
        raise _holding(name, text, row, "which is not a date")
    fault = f"but the other dates are in the order {order}" if order else "where day and month could be swapped"
    raise _holding(name, text, row, fault, "" if order else "order")


def _worded(name: str, kind: Kind, cells: Coded, spelling: Spelling) -> Coded:
    if cells.starts is not None:
        if kind in ("category", "text"):
            raise DataError("Column {column} holds lists, which can only be read as tokens.", {"column": repr(name)})
        return cells if spelling.text_version == 1 else cells.renamed(map(composed, cells.values))
    texts = [None if spelling.is_missing(text) else composed(text) for text in cells.values]
    if kind == "category":
        return cells.renamed(text and text.strip() for text in texts)
    if kind == "sequence":
        return code_sequences(cells.looked_up(texts, None, object).tolist())
    split = str.split if kind == "tokens" else partial(words, version=spelling.text_version)
    pieces = [*(split(text or "") for text in texts), []]
    return code_sequences([pieces[i] for i in cells.codes.tolist()])


def composed(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def numbers(
    name: str, kind: Kind, spelling: Spelling, floats: Float[np.ndarray, " rows"] | None, text: Coded | None
) -> Float[np.ndarray, " rows"]:
    """Checked numbers, from `text` where it has a cell and elsewhere from `floats`."""
    if text is not None and text.starts is not None:
        raise DataError("Column {column} holds lists, not numbers.", {"column": repr(name)})
    if floats is None or (text is not None and text.values):
        assert text is not None
        read = text.looked_up([spelling.number(cell, name) for cell in text.values], np.nan, float)
        floats = read if floats is None else np.where(text.codes < 0, floats, read)
    if spelling.missing_numbers:
        floats = np.where(np.isin(floats, spelling.missing_numbers), np.nan, floats)
    bad = np.isinf(floats) | (floats < 0) if kind == "count" else np.isinf(floats)
    if not bad.any():
        return floats
    row = int(bad.argmax())
    shown = str(as_text(floats[row])) if text is None or text.codes[row] < 0 else text.values[text.codes[row]]
    raise _cell_error(name, kind, spelling, shown, row)


def _cell_error(name: str, kind: Kind, spelling: Spelling, text: str, row: int) -> CellError:
    numeral, unit = parse(text), spelling.units.get(name, "")
    separators = numeral is not None and np.isinf(numeral.value(spelling.decimal)) and not numeral.digits.isdigit()
    if separators:
        fault = "where it is unclear what marks decimals and what thousands"
    elif numeral is not None and numeral.unit != unit:
        fault = f"but the other numbers are {in_unit(unit)}"
    else:
        fault = f"which is not {'a finite number' if kind == 'number' else 'a count'}"
    return _holding(name, text, row, fault, "decimal" if separators else "")


def _holding(name: str, text: str, row: int, fault: str, doubt: str = "") -> CellError:
    place = {"column": repr(name), "row": row, "value": f"{text!r:.80}", "doubt": doubt}
    return CellError(f"Column {{column}} holds {{value}} in row {{row}}, {fault}.", place)

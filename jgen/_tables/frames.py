"""Reading the columns of a pandas, Polars or Arrow table."""

from collections.abc import Mapping
from typing import Any

import narwhals as nw
import numpy as np
from narwhals.typing import IntoDataFrame

from jgen._numerics.errors import DataError
from jgen._tables.cells import NUMERIC, Batch, Cells, Coded, Kind, as_text, code, code_sequences
from jgen._tables.dates import is_ambiguous
from jgen._tables.interpretation import CellError, interpret
from jgen._tables.kinds import Reading, choose_kinds
from jgen._tables.names import require_columns, spelled_as
from jgen._tables.spelling import Spelling

_SAMPLE_ROWS = 50_000
_AS_IT_IS = Spelling()


def type_frame(frame: IntoDataFrame, overrides: Mapping[str, str] | None = None) -> dict[str, Reading]:
    """How to read each column of a data frame. `overrides` gives the kinds of some."""
    columns = _columns(frame)
    declared = [name for name, column in columns.items() if column.dtype in (nw.Categorical, nw.Enum, nw.Boolean)]
    sample: Batch = {}
    for name, column in columns.items():
        known, numeric = column.drop_nulls(), column.dtype.is_numeric()
        # Row numbers show only in an unbroken run, and levels best when spread over the table.
        rows = known.head(_SAMPLE_ROWS) if numeric else known.gather_every(len(known) // _SAMPLE_ROWS + 1)
        sample[name] = whole_cells(rows, numeric)
    readings = choose_kinds(sample, overrides or {}, _AS_IT_IS.with_decimal_of(sample), declared)
    for name, reading in readings.items():
        unsettled = reading.kind == "date" and not (reading.fixed or reading.date_order)
        if unsettled and (text := next(filter(is_ambiguous, _AS_IT_IS.written(sample[name])), None)):
            readings[name] = Reading("ignore", f"day and month could be swapped in {text!r}; convert it to dates")
    return readings


def read_frame(frame: IntoDataFrame, kinds: Mapping[str, Kind], fitted: Spelling = _AS_IT_IS) -> Batch:
    """The columns that `kinds` names, in any order in `frame`."""
    columns = _columns(frame)
    columns = dict(zip(spelled_as(kinds, list(columns)), columns.values(), strict=True))
    require_columns(kinds, columns, "the data frame")
    cells = {name: whole_cells(columns[name], kind in NUMERIC) for name, kind in kinds.items()}
    return read_cells(cells, kinds, fitted)


def read_cells(columns: Batch, kinds: Mapping[str, Kind], fitted: Spelling) -> Batch:
    """Columns in memory, as `kinds` calls for. Their numbers are spelled as `fitted`, unless they show otherwise."""
    measured = {name: columns[name] for name, kind in kinds.items() if kind in NUMERIC}
    spelling = fitted.with_decimal_of(measured).with_units_of(measured, "the table")
    spelling = spelling.with_date_orders_of({name: columns[name] for name, kind in kinds.items() if kind == "date"})
    batch: Batch = {}
    for name, kind in kinds.items():
        try:
            batch |= interpret(name, kind, columns[name], spelling)
        except CellError as error:
            wanted = "dates" if kind == "date" else "numbers, with NaN for gaps"
            raise DataError(f"{error.template} Convert the column to {wanted}.", error.place) from None
    return batch


def whole_cells(column: nw.Series[Any], numeric: bool) -> Cells:
    """Floats if they are wanted and the column's type has them, or else text."""
    dtype = column.dtype
    absent = column.is_null().to_numpy()
    known = column.drop_nulls() if absent.any() else column
    if numeric and (dtype.is_numeric() or dtype == nw.Boolean):
        # NumPy converts, because Arrow refuses to round a large integer.
        numbers = np.full(len(column), np.nan)
        numbers[~absent if absent.any() else ...] = known.to_numpy()
        return numbers
    codes = np.full(len(column), -1, np.int32)
    if len(known) and (dtype == nw.String or dtype.is_integer()):
        distinct = known.unique(maintain_order=True).to_list()
        codes[~absent] = known.replace_strict(distinct, range(len(distinct)), return_dtype=nw.Int32).to_numpy()
        return Coded(list(map(str, distinct)), codes)
    items = known.to_list()
    if any(isinstance(item, list | tuple | np.ndarray) for item in items):
        rows = iter(items)
        return code_sequences([None if gap else next(rows) for gap in absent])
    text = code(list(map(as_text, items)))
    codes[~absent] = text.codes
    return Coded(text.values, codes)


def _columns(frame: IntoDataFrame) -> dict[str, nw.Series[Any]]:
    try:
        table = nw.from_native(frame, eager_only=True)
    except TypeError:
        raise TypeError(f"Pass a pandas, Polars or Arrow data frame, not a {type(frame).__name__}.") from None
    except nw.exceptions.DuplicateError as error:
        raise DataError("Columns are matched by name. {reason}", {"reason": error}) from None
    return {str(column.name): column for column in table.iter_columns()}

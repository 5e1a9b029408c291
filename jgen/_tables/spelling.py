"""How one table writes its missing cells and its numbers."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from jgen._numerics.errors import DataError
from jgen._tables.cells import Batch, Cells, Coded
from jgen._tables.dates import DateOrder, order_of
from jgen._tables.levels import TRUTH_VALUES, canonical
from jgen._tables.numerals import (
    PLAIN_NUMBER,
    ZERO_PADDED,
    DecimalMark,
    comparable,
    decimal_marks,
    in_unit,
    read_number,
    unit_of,
)
from jgen._tables.words import TEXT_VERSION, TextVersion

USUAL_MISSING = ("NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>", "?")
# These could be categories, but never numbers.
_NOT_NUMBERS = {marker.lower() for marker in USUAL_MISSING} | {"", "none", "nat", "-", "–", "—", "."}


@dataclass(frozen=True)
class Spelling:
    """`units` are those of the columns of numbers, as far as they are known. A bare number has "".

    `date_orders` are those of the columns of dates.
    """

    missing: Collection[str] = ()
    decimal: DecimalMark = ""
    units: Mapping[str, str] = field(default_factory=dict)
    text_version: TextVersion = TEXT_VERSION
    date_orders: Mapping[str, DateOrder] = field(default_factory=dict)

    @cached_property
    def missing_numbers(self) -> list[float]:
        """The markers that are numbers, which mark a gap however they are written or stored."""
        return [float(text) for text in self._numeric_markers if not ZERO_PADDED.fullmatch(text)]

    @property
    def needs_text(self) -> bool:
        """Whether a marker such as `000` can be told from a number only as text."""
        return len(self.missing_numbers) < len(self._numeric_markers)

    @cached_property
    def _numeric_markers(self) -> set[str]:
        return {canonical(text) for text in self.missing if PLAIN_NUMBER.fullmatch(text)}

    def is_missing(self, text: str) -> bool:
        text = text.strip()
        if self._numeric_markers and PLAIN_NUMBER.fullmatch(text):
            return canonical(text) in self._numeric_markers
        return not text or text in self.missing

    def is_missing_number(self, text: str) -> bool:
        return self.is_missing(text) or text.strip().lower() in _NOT_NUMBERS

    def number(self, text: str, column: str) -> float:
        """NaN where the cell is missing, and infinity where it is not a number."""
        if self.is_missing_number(text):
            return math.nan
        if (truth := TRUTH_VALUES.get(text.strip().lower())) is not None:
            return truth
        return read_number(text, self.decimal, self.units.get(column, ""))

    def written(self, cells: Cells) -> list[str]:
        """The distinct texts that could be numbers."""
        return [text for text in cells.values if not self.is_missing_number(text)] if isinstance(cells, Coded) else []

    def with_decimal_of(self, sample: Batch) -> "Spelling":
        """With the decimal mark that `sample` shows, if it shows any."""
        marks = decimal_marks(map(self.written, sample.values()))
        return replace(self, decimal="," if marks == {","} else "." if marks == {"."} else "") if marks else self

    def with_date_orders_of(self, sample: Batch) -> "Spelling":
        """With the order that each of these columns shows. One that shows none follows the rest, or keeps its own."""
        shown = {name: order_of(self.written(cells)) for name, cells in sample.items()}
        usual = orders.pop() if len(orders := set(filter(None, shown.values()))) == 1 else ""
        found = {name: order or usual or self.date_orders.get(name, "") for name, order in shown.items()}
        return replace(self, date_orders={**self.date_orders, **found})

    def with_units_of(self, sample: Batch, source: str) -> "Spelling":
        """With the units of these columns of numbers, which must suit those known so far."""
        units = dict(self.units)
        for name, cells in sample.items():
            known = units.get(name, "")
            if isinstance(cells, Coded):
                unit = unit_of(self.written(cells))
            else:
                unit = "" if known and (abs(cells) > 0).any() else None
            if unit is not None and name in units and not comparable(known, unit):
                raise DataError(
                    "Column {column} of {source} is {found}, but it was {known} in the rows that were fitted. "
                    "Write it the same way in both.",
                    {"column": repr(name), "source": source, "found": in_unit(unit), "known": in_unit(known)},
                )
            units[name] = known if unit is None else unit
        return replace(self, units=units)

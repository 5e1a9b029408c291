"""Choosing how to read each column, from a sample of its cells."""

import re
from collections import Counter
from collections.abc import Collection, Mapping
from typing import NamedTuple, cast, get_args

import numpy as np
from jaxtyping import Float

from jgen._tables import identifiers
from jgen._tables.cells import NUMERIC, Batch, Cells, Coded, Kind
from jgen._tables.dates import DateOrder, is_date
from jgen._tables.identifiers import FEW_LEVELS, mostly_distinct
from jgen._tables.levels import TRUTH_VALUES
from jgen._tables.names import require_columns, spelled_as
from jgen._tables.numerals import PLAIN_NUMBER, ZERO_PADDED, DecimalMark, is_currency, parse, unit_of
from jgen._tables.spelling import Spelling
from jgen._tables.words import count_words

_DIGIT = re.compile(r"\d")
_FEWEST_WORDS = 3
_MOST_SHORT_CODES = 31
_MOST_UNITS = 3
_FEWEST_ROWS_OF_A_PAIR = 20


class Reading(NamedTuple):
    """A column's kind. If it is left out, `reason` says why, and `fallback` is its kind where nothing else is left.

    `fixed` says that the kind stays, whatever the values turn out to be. The other fields describe the sample.
    """

    kind: Kind
    reason: str = ""
    fallback: Kind = "ignore"
    fixed: bool = False
    constant: bool = False
    two_valued: bool = False
    unit: str = ""
    decimal: DecimalMark = ""
    date_order: DateOrder = ""

    @property
    def numeric(self) -> bool:
        """Whether the column holds numbers, or truth values that can stand for them."""
        return self.kind == "number" or (self.kind == "category" and self.two_valued)


def choose_kinds(
    sample: Batch,
    overrides: Mapping[str, str],
    spelling: Spelling,
    categorical: Collection[str] = (),
    *,
    named: bool = True,
) -> dict[str, Reading]:
    """A reading for each column. `categorical` names the columns whose type says that they are categories.

    Unless the columns are `named`, none that is stored as numbers is left out.
    """
    overrides = dict(zip(spelled_as(sample, list(overrides)), overrides.values(), strict=True))
    require_columns(overrides, sample, "the table")
    readings = {}
    for name, cells in sample.items():
        if name in overrides:
            if (kind := overrides[name]) not in get_args(Kind):
                raise ValueError(f"The kind of column {name!r} must be one of {get_args(Kind)}, not {kind!r}.")
            reading = Reading(cast(Kind, kind), "as asked" if kind == "ignore" else "", fixed=True)
        elif name in categorical:
            reading = Reading("category")
        else:
            reading = _choose(name, cells, spelling) if named or isinstance(cells, Coded) else Reading("number")
        readings[name] = _described(reading, name, cells, spelling)
    dates = {name: sample[name] for name, reading in readings.items() if reading.kind == "date"}
    for name, order in spelling.with_date_orders_of(dates).date_orders.items():
        readings[name] = readings[name]._replace(date_order=order)
    usable = any(reading.kind != "ignore" and not reading.constant for reading in readings.values())
    return readings if usable else with_fallbacks(readings)


def with_fallbacks(readings: dict[str, Reading]) -> dict[str, Reading]:
    return {
        name: reading if reading.fallback == "ignore" else reading._replace(kind=reading.fallback, reason="")
        for name, reading in readings.items()
    }


def two_value_tally(numbers: Float[np.ndarray, " rows"]) -> dict[float, int] | None:
    """The rows at each value, or None if there are more than two values."""
    tally, rest = dict[float, int](), numbers[~np.isnan(numbers)]
    while len(rest) and len(tally) < 2:
        same = rest == rest[0]
        tally[float(rest[0])], rest = int(same.sum()), rest[~same]
    return None if len(rest) else tally


def are_two_levels(values: Collection[float], rows: float) -> bool:
    """Whether a column of just these numbers is a category. In a few rows, measurements may repeat by chance."""
    return len(values) == 2 and (set(values) == {0, 1} or rows >= _FEWEST_ROWS_OF_A_PAIR)


def _described(reading: Reading, name: str, cells: Cells, spelling: Spelling) -> Reading:
    if not isinstance(cells, Coded):
        tally = two_value_tally(_present(cells, spelling)) or {}
        distinct, rows = list(tally), sum(tally.values())
    elif reading.kind in NUMERIC or reading.fallback == "number":
        texts = spelling.written(cells)
        reading = reading._replace(unit=unit_of(texts) or "", decimal=spelling.decimal)
        in_its_unit = Spelling(spelling.missing, spelling.decimal, {name: reading.unit})
        distinct = list({in_its_unit.number(text, name) for text in texts[:FEW_LEVELS]})
        rows = int((cells.codes >= 0).sum())
    else:
        levels = {text.strip().lower() for text in cells.values if not spelling.is_missing(text)}
        truth = reading.kind == "category" and levels == TRUTH_VALUES.keys()
        return reading._replace(constant=len(levels) == 1, two_valued=truth and not reading.fixed)
    two_valued = are_two_levels(distinct, rows) and not reading.fixed
    return reading._replace(constant=len(distinct) == 1, two_valued=two_valued)


def _present(numbers: Float[np.ndarray, " rows"], spelling: Spelling) -> Float[np.ndarray, " present"]:
    return numbers[~np.isnan(numbers) & ~np.isin(numbers, spelling.missing_numbers)]


def _choose(name: str, cells: Cells, spelling: Spelling) -> Reading:
    if not isinstance(cells, Coded):
        return _for_numbers(name, _present(cells, spelling))
    if cells.starts is not None:
        return Reading("tokens")
    counts = Counter[str]()
    for text, count in zip(cells.values, cells.counts().tolist(), strict=True):
        if count and not spelling.is_missing(text):
            counts[text.strip()] += count
    written = Counter({text: count for text, count in counts.items() if not spelling.is_missing_number(text)})
    if _mostly_dates(list(written)[:100]):
        return Reading("date")
    if mostly_distinct(len(written), written.total()) and identifiers.are_phones(list(written)[:100]):
        return Reading("ignore", "an identifier")
    if not _mostly_numbers(written) or _are_codes(written):
        return _for_text(counts)
    values = np.repeat([spelling.number(text, name) for text in written], list(written.values()))
    return _for_numbers(name, values)


def _mostly_dates(texts: list[str]) -> bool:
    """Eight digits are a date only on request."""
    return 5 * sum(not PLAIN_NUMBER.fullmatch(text) and is_date(text) for text in texts) > 4 * len(texts)


def _mostly_numbers(counts: Counter[str]) -> bool:
    """Also counts what only a person could read, such as `<5`, so that it is refused and not taken for a level."""
    if all(map(PLAIN_NUMBER.fullmatch, counts)):
        return bool(counts)
    numerals = {text: numeral for text in counts if (numeral := parse(text.lstrip("<>≤≥~ ").rstrip("-")))}
    units = {numeral.unit for numeral in numerals.values() if numeral.unit or numeral.value(".")}
    # A few values such as 2WD and 4WD, or many endings as in 1st and 2nd or seats 9A and 9B, are levels.
    one_unit = len(units) == 1 and len(numerals) == len(counts) > 2
    few_units = len(units) <= _MOST_UNITS and len(counts) > FEW_LEVELS and not any(map(_is_capital, units))
    numeric = sum(
        counts[text]
        for text, (digits, _, unit) in numerals.items()
        if one_unit or few_units or unit in ("", "%") or is_currency(unit) or not digits.isdigit()
    )
    return 2 * numeric > counts.total()


def _is_capital(unit: str) -> bool:
    return len(unit) == 1 and unit.isupper()


def _are_codes(counts: Counter[str]) -> bool:
    """Whether leading zeros are the column's habit. A stray `07` is a number, and so are ages from 00 to 99."""
    padded, lengths = sum(counts[text] for text in counts if ZERO_PADDED.fullmatch(text)), set(map(len, counts))
    if padded <= 1 + counts.total() / 50:
        return False
    return len(counts) <= _MOST_SHORT_CODES or (max(lengths) > 2 and (len(lengths) == 1 or 2 * padded > counts.total()))


def _for_numbers(name: str, values: Float[np.ndarray, " rows"]) -> Reading:
    if not len(values):
        return Reading("ignore", "empty")
    if np.isfinite(values).all() and (values == np.floor(values)).all():
        if identifiers.is_identifier(name, values):
            return Reading("ignore", "an identifier")
        if identifiers.are_row_numbers(values):
            return Reading("ignore", "an identifier", "number")
    return Reading("number")


def _for_text(counts: Counter[str]) -> Reading:
    distinct, total = len(counts), counts.total()
    if not distinct:
        return Reading("ignore", "empty")
    first = list(counts)[:100]
    wordy = sum(map(count_words, counts)) >= _FEWEST_WORDS * distinct
    if wordy and (2 * distinct > total or distinct > 200):
        return Reading("ignore", "a name", "text") if identifiers.are_titled_names(first) else Reading("text")
    if not mostly_distinct(distinct, total):
        return Reading("category")
    if 10 * sum(bool(_DIGIT.search(text)) for text in counts) > distinct:
        return Reading("ignore", "an identifier")
    alphabet, length = len(set("".join(counts))), sum(map(len, counts)) / distinct
    # Bases and amino acids. Names could as well be identifiers.
    if alphabet <= 5 or (alphabet <= 25 and length >= 20):
        return Reading("sequence")
    return Reading("ignore", "a name or identifier", "sequence")

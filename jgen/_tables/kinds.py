"""Choosing how to read each column, from a sample of its cells."""

import difflib
import math
import re
from collections.abc import Collection, Mapping
from typing import NamedTuple, get_args

import numpy as np
from jaxtyping import Float

from jgen._core.errors import DataError
from jgen._tables.cells import Batch, Cells, Coded, Kind, Spelling

# Also what only a person would read as a number, so that it is refused rather than taken for a category.
_NUMBER_LIKE = re.compile(
    r"[-+−(<>$€£¥ ]*(\d+([.,'’\s]\d{3})*([.,]\d*)?|[.,]\d+)([eE][+-]?\d+)?\s*[-%$€£¥)]?|[+-]?\d+[.,]\d+\s?[^\W\d]{1,3}"
)
_ZERO_PADDED = re.compile(r"0\d+")
_IDENTIFIER_NAME = re.compile(r"(?i:(.*[\W_])?(id|uid|key|idx)|index|row_?(names?)?|unnamed.*|__index.*)|.*[a-z]I[dD]")
_DIGIT = re.compile(r"\d")

_FEW_LEVELS = 12
_FEWEST_WORDS = 3


class Reading(NamedTuple):
    """A column's kind. If it is left out, `reason` says why, and `fallback` is its kind where nothing else is left."""

    kind: Kind
    reason: str = ""
    fallback: Kind = "ignore"


def choose_kinds(
    sample: Batch, overrides: Mapping[str, str], spelling: Spelling, categorical: Collection[str] = ()
) -> dict[str, Reading]:
    """A reading for each column. `categorical` names the columns whose type says that they are categories."""
    require_columns(overrides, sample, "the table")
    readings = {}
    for name, cells in sample.items():
        kind = overrides.get(name, "category" if name in categorical else None)
        if kind is not None and kind not in get_args(Kind):
            raise ValueError(f"The kind of column {name!r} must be one of {get_args(Kind)}, not {kind!r}.")
        given = Reading(kind, "as asked" if kind == "ignore" else "")  # type: ignore[arg-type]
        readings[name] = _choose(name, cells, spelling) if kind is None else given
    return readings if any(reading.kind != "ignore" for reading in readings.values()) else with_fallbacks(readings)


def with_fallbacks(readings: dict[str, Reading]) -> dict[str, Reading]:
    return {name: own if own.fallback == "ignore" else Reading(own.fallback) for name, own in readings.items()}


def require_columns(wanted: Collection[str], names: Collection[str], owner: str) -> None:
    for name in wanted:
        if name not in names:
            by_lower_case = {other.lower(): other for other in names if other not in wanted}
            close = difflib.get_close_matches(name.lower(), list(by_lower_case), 1, 0.75)
            listed = ", ".join(f"{other!r:.40}" for other in list(names)[:12]) + (", …" if len(names) > 12 else "")
            hint = f"Did you mean {by_lower_case[close[0]]!r}? " if close else ""
            place = {"column": repr(name), "owner": owner, "hint": hint, "names": listed}
            raise DataError("There is no column {column} in {owner}. {hint}Its columns are {names}.", place)


def _choose(name: str, cells: Cells, spelling: Spelling) -> Reading:
    if not isinstance(cells, Coded):
        return _for_numbers(name, cells)
    if cells.starts is not None:
        return Reading("tokens")
    counts = {}
    for text, count in zip(cells.values, cells.counts().tolist(), strict=True):
        if count and not spelling.is_missing(text):
            counts[text] = count
    numbers = {text: spelling.number(text) for text in counts}
    written = [text for text in counts if not math.isnan(numbers[text])]
    numeric = [text for text in written if math.isfinite(numbers[text]) or _NUMBER_LIKE.fullmatch(text.strip())]
    mostly = 2 * sum(counts[text] for text in numeric) > sum(counts[text] for text in written)
    if mostly and not any(_ZERO_PADDED.fullmatch(text.strip()) for text in numeric):
        return _for_numbers(name, np.repeat([numbers[text] for text in written], [counts[text] for text in written]))
    return _for_text(counts)


def _for_numbers(name: str, values: Float[np.ndarray, " rows"]) -> Reading:
    values = values[~np.isnan(values)]
    if not len(values):
        return Reading("ignore", "empty")
    if np.isfinite(values).all() and (values == np.floor(values)).all():
        distinct = len(np.unique(values))
        named = _IDENTIFIER_NAME.fullmatch(name) and _mostly_distinct(distinct, len(values))
        # Measurements this dense would repeat.
        numbered = distinct == len(values) >= 20 and np.ptp(values) < 2 * distinct
        if named or numbered:
            return Reading("ignore", "an identifier", "ignore" if named else "number")
    return Reading("number")


def _for_text(counts: dict[str, int]) -> Reading:
    distinct, total = len(counts), sum(counts.values())
    if not distinct:
        return Reading("ignore", "empty")
    wordy = sum(len(text.split()) for text in counts) >= _FEWEST_WORDS * distinct
    if wordy and (2 * distinct > total or distinct > 200):
        return Reading("text")
    if not _mostly_distinct(distinct, total):
        return Reading("category")
    if 10 * sum(bool(_DIGIT.search(text)) for text in counts) > distinct:
        return Reading("ignore", "an identifier")
    alphabet, length = len(set("".join(counts))), sum(map(len, counts)) / distinct
    # Bases and amino acids. Names could as well be identifiers.
    if alphabet <= 5 or (alphabet <= 25 and length >= 20):
        return Reading("sequence")
    return Reading("ignore", "a name or identifier", "sequence")


def _mostly_distinct(distinct: int, total: int) -> bool:
    return distinct > max(_FEW_LEVELS, total / 2) or distinct == total > _FEW_LEVELS / 2

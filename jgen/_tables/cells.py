"""The cells of one column in one batch of rows, whatever they were read from."""

import math
import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, Literal

import numpy as np
from jaxtyping import Bool, Float, Int

from jgen._core.errors import DataError

Kind = Literal["number", "count", "category", "text", "sequence", "tokens", "ignore"]
NUMERIC = ("number", "count")

USUAL_MISSING = ("NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>", "?")
# These could be categories, but never numbers.
_NOT_NUMBERS = {marker.lower() for marker in USUAL_MISSING} | {"", "none", "-", "."}
_WORD = re.compile(r"\b\w\w+\b")
_PLAIN_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
GROUPED_NUMBER = re.compile(r"[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?")
SWAP_MARKS = str.maketrans(",.", ".,")


@dataclass(frozen=True)
class Coded:
    """Text, as indices into its distinct `values`; −1 is missing. With `starts`, each row is a run of codes."""

    values: list[str]
    codes: Int[np.ndarray, " entries"]
    starts: Int[np.ndarray, " rows+1"] | None = None

    def __len__(self) -> int:
        return len(self.codes) if self.starts is None else len(self.starts) - 1

    def __getitem__(self, rows: Bool[np.ndarray, " rows"] | slice) -> "Coded":
        if self.starts is None:
            return Coded(self.values, self.codes[rows])
        lengths, chosen = np.diff(self.starts), np.zeros(len(self), bool)
        chosen[rows] = True
        return Coded(self.values, self.codes[np.repeat(chosen, lengths)], _starts(lengths[rows]))

    def counts(self) -> Int[np.ndarray, " values"]:
        return np.bincount(self.codes + 1, minlength=len(self.values) + 1)[1:]

    def present(self) -> list[str]:
        return [self.values[i] for i in np.flatnonzero(self.counts())]

    def looked_up(self, table: Sequence[Any], missing: Any, dtype: Any) -> np.ndarray:
        """For each code, the entry of `table` that belongs to its value."""
        return np.array([*table, missing], dtype)[self.codes]

    def renamed(self, names: Iterable[str | None]) -> "Coded":
        """With a new name for each value. Equal names join, and None is missing."""
        joined = code(list(names))
        return Coded(joined.values, self.looked_up(joined.codes.tolist(), -1, np.int32), self.starts)


Cells = Float[np.ndarray, " rows"] | Coded
Batch = dict[str, Cells]


@dataclass(frozen=True)
class Spelling:
    """How text stands for missing cells and numbers. Only with `grouped` may thousands be set apart."""

    missing: Collection[str] = ()
    decimal: str = "."
    grouped: bool = False

    def is_missing(self, text: str) -> bool:
        return not text.strip() or text.strip() in self.missing

    def number(self, text: str) -> float:
        """NaN where the cell is missing, and infinity where it is not a number."""
        if self.is_missing(text) or text.strip().lower() in _NOT_NUMBERS:
            return math.nan
        text = text.strip().replace("−", "-")
        text = text.translate(SWAP_MARKS) if self.decimal == "," else text
        if self.grouped and GROUPED_NUMBER.fullmatch(plain := re.sub(r"[\s'’]", ",", text)):
            text = plain.replace(",", "")
        return float(text) if _PLAIN_NUMBER.fullmatch(text) else math.inf


class CellError(DataError):
    """A cell that does not suit its column's kind."""


def as_text(value: Any) -> str | None:
    """One spelling for a value, whether a file or a data frame of any type holds it."""
    if isinstance(value, str):
        return str(value)
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    if isinstance(value, float | np.floating):
        return None if math.isnan(value) else str(int(value)) if value.is_integer() else str(value)
    return None if value is None else str(value)


def code(items: Sequence[str | None], starts: np.ndarray | None = None) -> Coded:
    values = [value for value in dict.fromkeys(items) if value is not None]
    index: dict[str | None, int] = {None: -1} | {value: i for i, value in enumerate(values)}
    return Coded(values, np.fromiter(map(index.__getitem__, items), np.int32, len(items)), starts)


def code_sequences(rows: Sequence[Any]) -> Coded:
    """Strings as sequences of characters, or lists of tokens. None is an empty row, and a gap inside one."""
    rows = ["" if row is None else row for row in rows]
    starts = _starts(np.fromiter(map(len, rows), np.int64, len(rows)))
    if not all(isinstance(row, str) for row in rows):
        tokens = code(list(chain.from_iterable(rows)), starts)
        return tokens.renamed(map(as_text, tokens.values))
    points = np.frombuffer("".join(rows).encode("utf-32-le", "surrogatepass"), np.int32)
    used = np.bincount(points) > 0
    return Coded(list(map(chr, np.flatnonzero(used))), (np.cumsum(used, dtype=np.int32) - 1)[points], starts)


def interpret(name: str, kind: Kind, cells: Cells, spelling: Spelling) -> Cells:
    """Whole cells, as floats for numbers and counts or else as text, in the form that `kind` calls for."""
    if kind in NUMERIC:
        return _numbers(name, kind, cells, spelling)
    assert isinstance(cells, Coded)
    if cells.starts is not None:
        if kind in ("category", "text"):
            raise DataError("Column {column} holds lists, which can only be read as tokens.", {"column": repr(name)})
        return cells
    texts = [None if spelling.is_missing(text) else unicodedata.normalize("NFC", text) for text in cells.values]
    if kind == "category":
        return cells.renamed(text and _level(text) for text in texts)
    if kind == "sequence":
        return code_sequences(cells.looked_up(texts, None, object).tolist())
    split = str.split if kind == "tokens" else lambda text: _WORD.findall(text.lower())
    pieces = [*(split(text or "") for text in texts), []]
    return code_sequences([pieces[i] for i in cells.codes.tolist()])


def _level(text: str) -> str:
    text = text.strip()
    # Each program has its own spelling of truth values and whole numbers.
    if text.endswith(".0") and text[:-2].isdigit():
        return text[:-2]
    return text.lower() if text.lower() in ("true", "false") else text


def _numbers(name: str, kind: Kind, cells: Cells, spelling: Spelling) -> Float[np.ndarray, " rows"]:
    if not isinstance(cells, Coded):
        return checked_numbers(name, kind, cells)
    if cells.starts is not None:
        raise DataError("Column {column} holds lists, not numbers.", {"column": repr(name)})
    return checked_numbers(name, kind, cells.looked_up(list(map(spelling.number, cells.values)), np.nan, float), cells)


def checked_numbers(
    name: str, kind: Kind, values: Float[np.ndarray, " rows"], text: Coded | None = None
) -> Float[np.ndarray, " rows"]:
    bad = np.isinf(values) | (values < 0) if kind == "count" else np.isinf(values)
    if not bad.any():
        return values
    row = int(bad.argmax())
    shown = as_text(values[row]) if text is None or text.codes[row] < 0 else text.values[text.codes[row]]
    wanted = "a finite number" if kind == "number" else "a count"
    place = {"column": repr(name), "text": shown, "row": row, "value": f"{shown!r:.80}"}
    raise CellError(f"Column {{column}} holds {{value}} in row {{row}}, which is not {wanted}.", place)


def missing_rows(cells: Cells) -> Bool[np.ndarray, " rows"]:
    if not isinstance(cells, Coded):
        return np.isnan(cells)
    return cells.codes < 0 if cells.starts is None else np.diff(cells.starts) == 0


def select(batch: Batch, rows: Bool[np.ndarray, " rows"]) -> Batch:
    return batch if rows.all() else {name: cells[rows] for name, cells in batch.items()}


def num_rows(batch: Batch) -> int:
    return len(next(iter(batch.values())))


def coded(batch: Batch, name: str) -> Coded:
    cells = batch[name]
    assert isinstance(cells, Coded)
    return cells


def _starts(lengths: Int[np.ndarray, " rows"]) -> Int[np.ndarray, " rows+1"]:
    return np.concatenate([[0], np.cumsum(lengths)])

"""The cells of one column in one batch of rows, whatever they were read from."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, Literal

import numpy as np
from jaxtyping import Bool, Float, Int

Kind = Literal["number", "count", "category", "date", "text", "sequence", "tokens", "ignore"]
NUMERIC = ("number", "count")
# The keys of a batch's row weights and row numbers, which no column's name can be mistaken for.
WEIGHTS, ROW_NUMBERS = "\0weights", "\0row numbers"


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

    def looked_up(self, table: Sequence[object], missing: object, dtype: type) -> np.ndarray:
        """For each code, the entry of `table` that belongs to its value."""
        return np.array([*table, missing], dtype)[self.codes]

    def renamed(self, names: Iterable[str | None]) -> "Coded":
        """With a new name for each value. Equal names join, and None is missing."""
        joined = code(list(names))
        return Coded(joined.values, self.looked_up(joined.codes.tolist(), -1, np.int32), self.starts)


Cells = Float[np.ndarray, " rows"] | Coded
Batch = dict[str, Cells]


def is_absent(value: object) -> bool:
    """None, NaN, NaT, or pandas' NA, which is neither equal nor unequal to itself."""
    return value is None or not (isinstance(same := value == value, np.ndarray) or same is True or same is np.True_)


def as_text(value: object) -> str | None:
    """One spelling for a value, whether a file or a data frame of any type holds it."""
    if isinstance(value, str):
        return str(value)
    if is_absent(value):
        return None
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    return str(int(value)) if isinstance(value, float | np.floating) and value.is_integer() else str(value)


def code(items: Sequence[str | None], starts: np.ndarray | None = None) -> Coded:
    values = [value for value in dict.fromkeys(items) if value is not None]
    index: dict[str | None, int] = {None: -1} | {value: i for i, value in enumerate(values)}
    return Coded(values, np.fromiter(map(index.__getitem__, items), np.int32, len(items)), starts)


def code_array(column: np.ndarray) -> Coded:
    """As text, from an array of any type but object."""
    values, codes = np.unique(column.astype(str) if column.dtype.kind == "S" else column, return_inverse=True)
    distinct = code(list(map(as_text, values)))
    return Coded(distinct.values, distinct.codes[codes])


def as_coded(cells: Cells) -> Coded:
    return cells if isinstance(cells, Coded) else code_array(cells)


def code_sequences(rows: Sequence[Any]) -> Coded:
    """Strings as sequences of characters, or lists of tokens. None is an empty row, and a gap inside one."""
    rows = [row if isinstance(row, str | list | np.ndarray) or not is_absent(row) else "" for row in rows]
    starts = _starts(np.fromiter(map(len, rows), np.int64, len(rows)))
    if not all(isinstance(row, str) for row in rows):
        tokens = code(list(chain.from_iterable(rows)), starts)
        return tokens.renamed(map(as_text, tokens.values))
    points = np.frombuffer("".join(rows).encode("utf-32-le", "surrogatepass"), np.int32)
    used = np.bincount(points) > 0
    return Coded(list(map(chr, np.flatnonzero(used))), (np.cumsum(used, dtype=np.int32) - 1)[points], starts)


def missing_rows(cells: Cells) -> Bool[np.ndarray, " rows"]:
    if not isinstance(cells, Coded):
        return np.isnan(cells)
    return cells.codes < 0 if cells.starts is None else np.diff(cells.starts) == 0


def select(batch: Batch, rows: Bool[np.ndarray, " rows"]) -> Batch:
    return batch if rows.all() else {name: cells[rows] for name, cells in batch.items()}


def num_rows(batch: Batch) -> int:
    return len(next(iter(batch.values())))


def weights_of(batch: Batch) -> Float[np.ndarray, " rows"] | None:
    weights = batch.get(WEIGHTS)
    assert not isinstance(weights, Coded)
    return weights


def coded(batch: Batch, name: str) -> Coded:
    cells = batch[name]
    assert isinstance(cells, Coded)
    return cells


def _starts(lengths: Int[np.ndarray, " rows"]) -> Int[np.ndarray, " rows+1"]:
    return np.concatenate([[0], np.cumsum(lengths)])

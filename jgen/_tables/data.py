"""A table in one or more files, as a stream of checked batches."""

import errno
import glob
import math
import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from jgen._core.errors import DataError
from jgen._tables.cells import (
    GROUPED_NUMBER,
    NUMERIC,
    SWAP_MARKS,
    USUAL_MISSING,
    Batch,
    CellError,
    Cells,
    Coded,
    Kind,
    Spelling,
    checked_numbers,
    interpret,
    num_rows,
)
from jgen._tables.header import ENCODINGS
from jgen._tables.kinds import Reading, choose_kinds, require_columns
from jgen._tables.readers import COMPRESSED, PARQUET, Npy, Parquet, Parsed, Reader, Text

_BUNDLED = ("digits", "iris", "wine", "breast_cancer")
_IN_FOLDERS = (*PARQUET, *(name + end for name in (".csv", ".tsv") for end in ("", *COMPRESSED)))
_NOT_TABLES = (".xlsx", ".xls", ".ods", ".zip", ".bz2", ".xz", ".lz4", ".npz", ".json", ".jsonl", ".jgen")
_DECIMAL = re.compile(r"[+-]?\d*\.\d+([eE][+-]?\d+)?")


class Data:
    """Files, folders or globs. Each file has a header of its own, which must hold the `wanted` names."""

    def __init__(
        self,
        patterns: Sequence[str],
        wanted: Collection[str],
        *,
        missing: Collection[str] | None = None,
        decimal: str | None = None,
        delimiter: str | None = None,
        encoding: str = "utf-8",
    ) -> None:
        delimiter = "\t" if delimiter in ("tab", r"\t") else delimiter
        if decimal not in (None, ".", ",") or len(delimiter or ",") != 1 or encoding not in ENCODINGS:
            raise ValueError(
                f"--decimal is . or , and --delimiter is one character, and --encoding one of {[*ENCODINGS]}."
            )
        self.paths = [path for pattern in patterns for path in _expand(pattern)]
        self.readers = [_open(path, wanted, delimiter, encoding) for path in self.paths]
        for reader in self.readers:
            require_columns(wanted, reader.names, reader.path)
        self.sample = next(filter(None, (reader.sample() for reader in self.readers)), {})
        if not self.sample:
            raise DataError("{file} has no rows.", {"file": self.paths[0]})
        self.missing = None if missing is None else tuple(missing)
        self.spelling = Spelling(USUAL_MISSING if missing is None else tuple(missing), decimal or ".", bool(decimal))
        self._marks = set() if decimal else _decimal_marks(self.sample)
        if self._marks == {","}:
            self.spelling = replace(self.spelling, decimal=",")

    @property
    def rows(self) -> int | None:
        """About how many rows there are, if that is known without reading them."""
        counts = [reader.rows for reader in self.readers]
        return None if None in counts else sum(count or 0 for count in counts)

    @property
    def notes(self) -> list[str]:
        """What was inferred about the layout."""
        titled = [own for own in self.readers if isinstance(own, Text) and own.header.title]
        notes = [f"{own.path}: the header is line {own.header.lines}; what is above it is skipped." for own in titled]
        return notes[:3] + ["Commas in numbers are read as decimal marks."] * (self._marks == {","})

    def readings(self, label: str, overrides: Mapping[str, str]) -> dict[str, Reading]:
        """How to read each column but the label, in the order of the first file."""
        for reader in self.readers:
            require_columns(self.sample, reader.names, reader.path)
            require_columns(reader.names, self.sample, self.paths[0])
        sample = {name: cells for name, cells in self.sample.items() if name != label}
        readings = choose_kinds(sample, overrides, self.spelling)
        if empty := [name for name, own in readings.items() if own.reason == "empty"]:
            readings = choose_kinds(sample | self._first_filled(empty), overrides, self.spelling)
        return readings

    def check_positions(self, known: Collection[str]) -> None:
        """The columns of a matrix have only their places, so one more may have shifted the others."""
        for reader in self.readers:
            if isinstance(reader, Npy) and any(name.isdigit() and name not in known for name in reader.names):
                raise DataError("{file} has more columns than the model was fitted on.", {"file": reader.path})

    def batches(self, kinds: Mapping[str, Kind], label: str | None = None) -> Iterator[Batch]:
        """The columns of `kinds`, and the `label` as it was typed."""
        numeric = {name: kind in NUMERIC for name, kind in kinds.items()} | ({} if label is None else {label: False})
        self._refuse_ambiguous([name for name in numeric if numeric[name]])
        for reader in self.readers:
            start = 1
            for raw in reader.read(numeric, self.spelling, reader.batch_rows):
                _refuse_second_header(raw, reader.path, start)
                try:
                    batch = {name: self._cells(name, kind, raw[name]) for name, kind in kinds.items()}
                except CellError as error:
                    raise _with_remedy(error, reader.path, start) from None
                yield batch if label is None else batch | {label: raw[label]}
                start += num_rows(batch)

    def _cells(self, name: str, kind: Kind, raw: Any) -> Cells:
        if not isinstance(raw, Parsed):
            return interpret(name, kind, raw, self.spelling)
        numbers, rest = raw
        if rest.values:
            others = rest.looked_up(list(map(self.spelling.number, rest.values)), np.nan, float)
            numbers = np.where(rest.codes < 0, numbers, others)
        return checked_numbers(name, kind, numbers, rest)

    def _first_filled(self, names: list[str]) -> Batch:
        """For each of these columns, the first batch in which it holds something."""
        found: Batch = {}
        for reader in self.readers:
            for raw in reader.read(dict.fromkeys(names, False), self.spelling, reader.batch_rows):
                filled = [name for name in names if not all(map(self.spelling.is_missing, raw[name].values))]
                found = {name: raw[name] for name in filled} | found
                if len(found) == len(names):
                    return found
        return found

    def _refuse_ambiguous(self, names: list[str]) -> None:
        """Semicolons suggest a country where 1.250 is over a thousand."""
        first = self.readers[0]
        if self._marks or self.spelling.grouped or not isinstance(first, Text) or first.header.delimiter != ";":
            return
        for name in names:
            dotted = [text for text in getattr(self.sample[name], "values", ()) if "." in text and len(text) > 1]
            if dotted and all(GROUPED_NUMBER.fullmatch(text.translate(SWAP_MARKS)) for text in dotted):
                raise DataError(
                    "Column {column} of {file} holds {value}, where the point may mark decimals or thousands. "
                    "Pass --decimal '.' or --decimal ',' to say which is the decimal mark.",
                    {"column": repr(name), "file": first.path, "value": dotted[0]},
                )


class _Bundled(Npy):
    def _columns(self) -> dict[str, np.ndarray]:
        import sklearn.datasets

        bunch = getattr(sklearn.datasets, "load_" + self.path.removeprefix("sklearn:"))()
        columns = dict(zip(map(str, bunch.feature_names), bunch.data.T, strict=True))
        return columns | {"target": bunch.target_names[bunch.target]}


def is_bundled(pattern: str) -> bool:
    return pattern in [f"sklearn:{name}" for name in _BUNDLED]


def _expand(pattern: str) -> list[str]:
    if is_bundled(pattern) or os.path.isfile(pattern):
        return [pattern]
    if os.path.isdir(pattern):
        inside = glob.glob(os.path.join(glob.escape(pattern), "**", "*"), recursive=True)
        paths = [path for path in inside if path.lower().endswith(_IN_FOLDERS)]
    elif os.path.exists(pattern):
        raise DataError(
            "{file} is a pipe or device, but it is read more than once. Save it to a file.", {"file": pattern}
        )
    else:
        paths = glob.glob(pattern, recursive=True)
    if not (paths := sorted(filter(os.path.isfile, paths))):
        reason = "No CSV, TSV or Parquet file in this folder" if os.path.isdir(pattern) else "No such file"
        raise FileNotFoundError(errno.ENOENT, reason, pattern)
    return paths


def _open(path: str, wanted: Collection[str], delimiter: str | None, encoding: str) -> Reader:
    name = path.lower()
    if is_bundled(path):
        return _Bundled(path)
    if name.endswith(_NOT_TABLES):
        raise DataError("{file} is not CSV, TSV (plain, .gz or .zst), Parquet or .npy. Convert it.", {"file": path})
    if name.endswith(".npy"):
        return Npy(path, next((own for own in wanted if own.endswith(".npy")), None))
    return Parquet(path) if name.endswith(PARQUET) else Text(path, wanted, delimiter, encoding)


def _decimal_marks(sample: Batch) -> set[str]:
    """The marks that some column of numbers uses in a way that cannot be for thousands."""
    marks = set()
    for cells in sample.values():
        values = cells.values[:1000] if isinstance(cells, Coded) else []
        for mark in ".,":
            texts = [text.translate(SWAP_MARKS) for text in values] if mark == "," else values
            decimals = [text for text in texts if _DECIMAL.fullmatch(text)]
            clear = any(not GROUPED_NUMBER.fullmatch(text.translate(SWAP_MARKS)) for text in decimals)
            if clear and 2 * sum(math.isfinite(Spelling().number(text)) for text in texts) > len(texts):
                marks.add(mark)
    return marks


def _refuse_second_header(raw: dict[str, Any], path: str, start: int) -> None:
    """Joined files repeat the header, which would pass for a row where no column holds numbers."""
    texts = {name: own.rest if isinstance(own, Parsed) else own for name, own in raw.items()}
    if len(texts) > 1 and all(getattr(own, "starts", 0) is None and name in own.values for name, own in texts.items()):
        rows = np.flatnonzero(np.all([own.codes == own.values.index(name) for name, own in texts.items()], 0))
        if len(rows):
            place = {"row": f"{start + rows[0]:,}", "file": path}
            raise DataError("Row {row} of {file} repeats the header. Remove it, or pass the files separately.", place)


def _with_remedy(error: CellError, path: str, start: int) -> DataError:
    remedy = "Pass --missing {value} if that marks a missing cell"
    if re.fullmatch(r"[+-]?\d*([.,'’\s]\d+)+", error.place["text"]):
        remedy = "Pass --decimal ',' or --decimal '.' to name the decimal mark, which lets others mark thousands"
    template = error.template.replace("{row}", "{row} of {file}") + f" {remedy}, or --category or --ignore {{column}}."
    return DataError(template, error.place | {"file": path, "row": f"{start + error.place['row']:,}"})

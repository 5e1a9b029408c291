"""A table in one or more files, as a stream of checked batches."""

import io
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from jgen._numerics.errors import DataError
from jgen._tables.cells import NUMERIC, Batch, Cells, Coded, Kind, coded, num_rows
from jgen._tables.delimited import Delimited
from jgen._tables.interpretation import CellError, interpret, numbers
from jgen._tables.kinds import Reading, choose_kinds
from jgen._tables.names import require_columns, spelled_as
from jgen._tables.numerals import DecimalMark
from jgen._tables.paths import PARQUET, Partition, expand, is_bundled, is_npy, partitions
from jgen._tables.readers import Bundled, FileReader, Npy, Parquet, Parsed, RawBatch
from jgen._tables.spelling import USUAL_MISSING, Spelling

_NOT_TABLES = (".xlsx", ".xls", ".ods", ".zip", ".bz2", ".xz", ".lz4", ".npz", ".json", ".jsonl", ".jgen")
_LONG_SAMPLE_ROWS = 2**15
_BARE = Spelling()


class TableFiles:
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
        _check_options(decimal, delimiter, encoding)
        self.paths = [path for pattern in patterns for path in expand(pattern)]
        self.readers: list[FileReader] = []
        for path, partition in zip(self.paths, partitions(self.paths, patterns, wanted), strict=True):
            reader = _open(path, wanted, partition, delimiter, encoding)
            reader.names = spelled_as(self.readers[0].names if self.readers else (), reader.names)
            reader.names = spelled_as(wanted, reader.names)
            require_columns(wanted, reader.names, reader.path)
            self.readers.append(reader)
        self._sampled, self.sample = next(
            ((reader, sample) for reader in self.readers if (sample := reader.sample())), (self.readers[0], {})
        )
        if not self.sample:
            raise DataError("{file} has no rows.", {"file": self.paths[0]})
        self.missing = None if missing is None else tuple(missing)
        self._given = Spelling(USUAL_MISSING if missing is None else tuple(missing), cast(DecimalMark, decimal or ""))
        self.spelling = self._with_decimal(self._sampled, self.sample)

    @property
    def rows(self) -> int | None:
        """About how many rows there are, if that is known without reading them."""
        counts = [reader.rows for reader in self.readers]
        return None if None in counts else sum(filter(None, counts))

    @property
    def notes(self) -> list[str]:
        """What was inferred about the layout."""
        notes = [
            f"{reader.path}: the header is line {reader.header.lines}; what is above it is skipped."
            for reader in self.readers
            if isinstance(reader, Delimited) and reader.header.title
        ]
        commas = self.spelling.decimal == "," and not self._given.decimal
        return notes[:3] + ["Commas in numbers are read as decimal marks."] * commas

    def readings(self, label: str, overrides: Mapping[str, str]) -> dict[str, Reading]:
        """How to read each column but the label, in the order of the first file."""
        for reader in self.readers:
            require_columns(self.sample, reader.names, reader.path)
            require_columns(reader.names, self.sample, self.paths[0])
        sample = {name: cells for name, cells in self.sample.items() if name != label}
        readings = choose_kinds(sample, overrides, self.spelling)
        if empty := [name for name, reading in readings.items() if reading.reason == "empty"]:
            readings = choose_kinds(sample | self._first_filled(empty), overrides, self.spelling)
        return readings

    def samples(self, name: str) -> Iterator[Cells]:
        """The sample of one column, and then a longer one: that of a wide table has few rows."""
        yield self.sample[name]
        yield next(self._sampled.unparsed({name: False}, _LONG_SAMPLE_ROWS))[name]

    def check_positions(self, known: Collection[str]) -> None:
        """The columns of a matrix have only their places, so one more may have shifted the others."""
        for reader in self.readers:
            if isinstance(reader, Npy) and any(name.isdigit() and name not in known for name in reader.names):
                raise DataError("{file} has more columns than the model was fitted on.", {"file": reader.path})

    def batches(self, kinds: Mapping[str, Kind], label: str | None = None, fitted: Spelling = _BARE) -> Iterator[Batch]:
        """The columns of `kinds`, and the `label` as it was typed. `fitted` is how the model's rows were written."""
        measured = [name for name, kind in kinds.items() if kind in NUMERIC]
        for reader in self.readers:
            spelling, start = self._spelling_of(reader, measured, fitted), 1
            units = {name: fitted.units.get(name) or unit for name, unit in spelling.units.items()}
            fitted = replace(fitted, units=units)
            numeric = dict.fromkeys([*kinds, *filter(None, [label])], False)
            numeric |= {name: not (spelling.units.get(name) or spelling.needs_text) for name in measured}
            for raw in reader.read(numeric, reader.batch_rows, spelling.decimal):
                _refuse_second_header(raw, reader.path, start)
                try:
                    batch = {name: _cells(name, kind, raw[name], spelling) for name, kind in kinds.items()}
                except CellError as error:
                    raise _with_remedy(error, reader.path, start) from None
                yield batch if label is None else batch | {label: cast(Coded, raw[label])}
                start += num_rows(batch)

    def _spelling_of(self, reader: FileReader, measured: list[str], fitted: Spelling) -> Spelling:
        """Each file may have been saved in another country."""
        if reader is self._sampled:
            sample, spelling = self.sample, self.spelling
        else:
            sample = reader.sample() if measured else {}
            spelling = self._with_decimal(reader, sample)
        spelling = replace(spelling, units=fitted.units, text_version=fitted.text_version)
        return spelling.with_units_of({name: sample[name] for name in measured if sample}, reader.path)

    def _with_decimal(self, reader: FileReader, sample: Batch) -> Spelling:
        if self._given.decimal:
            return self._given
        # Semicolons suggest a country where 1.250 is over a thousand.
        semicolons = isinstance(reader, Delimited) and reader.header.delimiter == ";"
        return replace(self._given, decimal="?" if semicolons else "").with_decimal_of(sample)

    def _first_filled(self, names: list[str]) -> Batch:
        """For each of these columns, the first batch in which it holds something."""
        found: Batch = {}
        for reader in self.readers:
            for raw in reader.unparsed(dict.fromkeys(names, False), reader.batch_rows):
                filled = [name for name in names if not all(map(self.spelling.is_missing, coded(raw, name).values))]
                found = {name: raw[name] for name in filled} | found
                if len(found) == len(names):
                    return found
        return found


def _check_options(decimal: str | None, delimiter: str | None, encoding: str) -> None:
    if decimal not in (None, ".", ","):
        raise ValueError(f"--decimal is '.' or ',', not {decimal!r}.")
    if len(delimiter or ",") != 1:
        raise ValueError(f"--delimiter is one character, or tab, not {delimiter!r}.")
    try:
        io.TextIOWrapper(io.BytesIO(), encoding)
    except LookupError:
        raise ValueError(
            f"--encoding is a text encoding that Python knows, such as cp1252, not {encoding!r}."
        ) from None


def _open(path: str, wanted: Collection[str], partition: Partition, delimiter: str | None, encoding: str) -> FileReader:
    name = path.lower()
    if is_bundled(path):
        return Bundled(path)
    if name.endswith(_NOT_TABLES):
        raise DataError("{file} is not CSV, TSV (plain, .gz or .zst), Parquet or .npy. Convert it.", {"file": path})
    if is_npy(path):
        return Npy(path, next(filter(is_npy, wanted), None))
    return Parquet(path, partition) if name.endswith(PARQUET) else Delimited(path, wanted, delimiter, encoding)


def _cells(name: str, kind: Kind, raw: Cells | Parsed, spelling: Spelling) -> Cells:
    return numbers(name, kind, spelling, *raw) if isinstance(raw, Parsed) else interpret(name, kind, raw, spelling)


def _refuse_second_header(raw: RawBatch, path: str, start: int) -> None:
    """Joined files repeat the header, which would pass for a row where no column holds numbers."""
    repeats = []
    for name, cells in raw.items():
        text = cells.rest if isinstance(cells, Parsed) else cells
        if not isinstance(text, Coded) or text.starts is not None or name not in text.values:
            return
        repeats.append(text.codes == text.values.index(name))
    if len(repeats) > 1 and len(rows := np.flatnonzero(np.all(repeats, 0))):
        place = {"row": f"{start + rows[0]:,}", "file": path}
        raise DataError("Row {row} of {file} repeats the header. Remove it, or pass the files separately.", place)


def _with_remedy(error: CellError, path: str, start: int) -> DataError:
    remedy = "Mend it, pass --missing {value} if that marks a missing cell"
    if error.place["separators"]:
        remedy = "Pass --decimal ',' or --decimal '.' to name the decimal mark"
    template = error.template.replace("{row}", "{row} of {file}") + f" {remedy}, or --category or --ignore {{column}}."
    return DataError(template, error.place | {"file": path, "row": f"{start + error.place['row']:,}"})

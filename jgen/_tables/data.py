"""A table in one or more files, as a stream of checked batches."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np
import pyarrow as pa

from jgen._numerics.errors import DataError
from jgen._tables.cells import NUMERIC, Batch, Cells, Coded, Kind, coded, num_rows
from jgen._tables.dates import DateOrder, is_ambiguous, order_of
from jgen._tables.delimited import Delimited
from jgen._tables.interpretation import CellError, interpret, numbers
from jgen._tables.kinds import Reading, choose_kinds
from jgen._tables.layout import Layout
from jgen._tables.names import require_columns, spelled_as
from jgen._tables.numerals import DecimalMark
from jgen._tables.paths import expand, partitions
from jgen._tables.readers import FileReader, Npy, Parquet, Parsed, RawBatch
from jgen._tables.spelling import USUAL_MISSING, Spelling

_LONG_SAMPLE_ROWS = 2**15
_BARE = Spelling()
_REMEDIES = {
    "": "Mend it, pass --missing {value} if that marks a missing cell",
    "decimal": "Pass --decimal ',' or --decimal '.' to name the decimal mark",
    "order": "Pass --date-order dmy, mdy or ymd",
}


class TableFiles:
    """Files, folders or globs. Each file has a header of its own, which must hold the `wanted` names."""

    def __init__(
        self, patterns: Sequence[str], wanted: Collection[str], *, missing: Collection[str] | None = None, **layout: Any
    ) -> None:
        self._layout = Layout(**layout)
        self.paths = [path for pattern in patterns for path in expand(pattern)]
        self.readers: list[FileReader] = []
        for path, partition in zip(self.paths, partitions(self.paths, patterns, wanted), strict=True):
            reader = self._layout.reader(path, wanted, partition)
            reader.names = spelled_as(self.readers[0].names if self.readers else (), reader.names)
            reader.names = spelled_as(wanted, reader.names)
            require_columns(wanted, reader.names, reader.path)
            self.readers.append(reader)
        self._sampled, self.sample = next(
            ((reader, sample) for reader in self.readers if (sample := reader.sample())), (self.readers[0], {})
        )
        if not self.sample:
            raise DataError("{file} has no rows.", {"file": self.paths[0]})
        self._later_orders: dict[str, DateOrder] = {}
        self.missing = None if missing is None else tuple(missing)
        decimal = cast(DecimalMark, self._layout.decimal or "")
        self._given = Spelling(USUAL_MISSING if missing is None else tuple(missing), decimal)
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
        sheets = [reader.path for reader, path in zip(self.readers, self.paths, strict=True) if reader.path != path]
        notes = [f"Reading {sheet}." for sheet in sheets] + notes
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
        dates = [name for name, reading in readings.items() if reading.kind == "date"]
        orders = self._with_date_orders(self.spelling, {name: sample[name] for name in dates}).date_orders
        return readings | {name: readings[name]._replace(date_order=orders[name]) for name in dates}

    def verbatim(self, names: Sequence[str], typed: bool) -> Iterator[pa.Table]:
        """These columns as they are written. With `typed`, they keep the types that Parquet files agree on."""
        places, types = [], set()
        for reader in self.readers:
            require_columns(names, own := spelled_as(names, reader.names), reader.path)
            places.append([own.index(name) for name in names])
            types.add(tuple(reader.types[i] for i in places[-1]) if isinstance(reader, Parquet) else ())
        for reader, columns in zip(self.readers, places, strict=True):
            for record in reader.verbatim(columns, typed and len(types) == 1):
                yield pa.table(record.columns, list(names))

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
        dates = [name for name, kind in kinds.items() if kind == "date"]
        for reader in self.readers:
            spelling, start = self._spelling_of(reader, measured, dates, fitted), 1
            units = {name: fitted.units.get(name) or unit for name, unit in spelling.units.items()}
            fitted = replace(fitted, units=units)
            numeric = dict.fromkeys([*kinds, *filter(None, [label])], False)
            numeric |= {name: not (spelling.units.get(name) or spelling.needs_text) for name in measured}
            for raw in reader.read(numeric, reader.batch_rows, spelling.decimal):
                _refuse_second_header(raw, reader.path, start)
                batch: Batch = {}
                try:
                    for name, kind in kinds.items():
                        batch |= _cells(name, kind, raw[name], spelling)
                except CellError as error:
                    raise _with_remedy(error, reader.path, start) from None
                yield batch if label is None else batch | {label: cast(Coded, raw[label])}
                start += num_rows(batch)

    def _spelling_of(self, reader: FileReader, measured: list[str], dates: list[str], fitted: Spelling) -> Spelling:
        """Each file may have been saved in another country."""
        if reader is self._sampled:
            sample, spelling = self.sample, self.spelling
        else:
            sample = reader.sample() if measured or dates else {}
            spelling = self._with_decimal(reader, sample)
        spelling = replace(
            spelling, units=fitted.units, text_version=fitted.text_version, date_orders=fitted.date_orders
        )
        spelling = self._with_date_orders(spelling, {name: sample[name] for name in dates if sample})
        return spelling.with_units_of({name: sample[name] for name in measured if sample}, reader.path)

    def _with_date_orders(self, spelling: Spelling, sample: Batch) -> Spelling:
        """The first rows of a sorted table may all lie before the 13th of a month. Then later ones decide."""
        if order := cast(DateOrder, self._layout.date_order):
            return replace(spelling, date_orders=dict.fromkeys(sample, order))
        orders = dict(spelling.with_date_orders_of(sample).date_orders)
        for name, texts in zip(sample, map(spelling.written, sample.values()), strict=True):
            if not order_of(texts) and (not texts or any(map(is_ambiguous, texts))):
                orders[name] = self._later_date_order(name) or orders[name]
        return replace(spelling, date_orders=orders)

    def _later_date_order(self, name: str) -> DateOrder:
        if name not in self._later_orders:
            batches = (raw for reader in self.readers for raw in reader.unparsed({name: False}, reader.batch_rows))
            self._later_orders[name] = next(filter(None, (order_of(coded(raw, name).values) for raw in batches)), "")
        return self._later_orders[name]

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


def _cells(name: str, kind: Kind, raw: Cells | Parsed, spelling: Spelling) -> Batch:
    if isinstance(raw, Parsed):
        return {name: numbers(name, kind, spelling, *raw)}
    return interpret(name, kind, raw, spelling)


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
    remedy = _REMEDIES[error.place["doubt"]]
    template = (
        error.template.replace("{row}", "{row} of {file}")
        + f" {remedy}, or fit with --category or --ignore {{column}}."
    )
    return DataError(template, error.place | {"file": path, "row": f"{start + error.place['row']:,}"})

"""Reading a frame or an array whose columns are of several kinds."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from datetime import date
from typing import Any

import narwhals as nw
import numpy as np
from sklearn.utils.validation import validate_data

from jgen._numerics.errors import DataError
from jgen._tables.cells import Cells, Kind, as_text, code, is_absent
from jgen._tables.encoder import Encoder
from jgen._tables.frames import read_cells, read_frame, type_frame
from jgen._tables.kinds import Reading, choose_kinds
from jgen._tables.spelling import Spelling
from jgen.sklearn._encoded import RawColumns
from jgen.sklearn._estimator import Estimator, MatrixLike

_MOST_WARNINGS = 5


class MixedColumns(Estimator):
    """With `reset`, `_read_table` sets `kinds_`, and `_encoder` to one that has seen no rows."""

    kinds: Mapping[Any, str] | None
    kinds_: dict[str, Kind]
    _encoder: Encoder

    def _read_table(self, X: MatrixLike, *, reset: bool) -> RawColumns:
        if not nw.dependencies.is_into_dataframe(X):
            return self._read_array(X, reset)
        if reset:
            validate_data(self, X, skip_check_array=True)
            self._begin(type_frame(X, self._overrides()))
        return RawColumns(read_frame(X, self._encoder.read_as, self._encoder.spelling()))

    def _read_array(self, X: MatrixLike, reset: bool) -> RawColumns:
        if isinstance(X, np.ma.MaskedArray):
            # A masked cell is missing, whatever lies under the mask.
            X = np.array(X.tolist(), object)
        matrix = validate_data(self, X, reset=reset, dtype=None, ensure_all_finite=False)
        names = map(str, range(matrix.shape[1])) if reset else self.kinds_
        columns = dict(zip(names, map(_cells, matrix.T), strict=True))
        if reset:
            self._begin(choose_kinds(columns, self._overrides(), Spelling().with_decimal_of(columns), named=False))
        return RawColumns(read_cells(columns, self._encoder.read_as, self._encoder.spelling()))

    def _note_changes(self, before: Encoder) -> None:
        """Once the encoder has seen more rows."""
        self.kinds_ = self.kinds_ | self._encoder.settled().columns
        if self._encoder.vocabularies != before.vocabularies:
            noted = before.look_alikes()
            for name, group in [found for found in self._encoder.look_alikes() if found not in noted][:_MOST_WARNINGS]:
                warnings.warn(f"In {name!r}, these look alike, but are different levels: {group[:5]}.", stacklevel=4)

    def _overrides(self) -> dict[str, str]:
        if not isinstance(self.kinds, Mapping | None):
            raise ValueError(f"kinds must be a dict from column to kind, not {self.kinds!r}.")
        return {str(name): kind for name, kind in (self.kinds or {}).items()}

    def _begin(self, readings: dict[str, Reading]) -> None:
        self._encoder = Encoder.of(readings, getattr(self, "order", 1))
        self.kinds_ = {name: reading.kind for name, reading in readings.items()}
        if unasked := [name for name, reading in readings.items() if reading.kind == "ignore" and not reading.fixed]:
            listed = ", ".join(f"{name!r} ({readings[name].reason})" for name in unasked)
            warnings.warn(
                f"{type(self).__name__} leaves out {listed}. To settle this, name them in kinds.", stacklevel=5
            )

    def _named(self, error: DataError) -> DataError:
        encoded = "part" in error.place and "_encoder" in vars(self)
        return super()._named(self._encoder.settled().explain(error) if encoded else error)


def _cells(column: np.ndarray) -> Cells:
    if column.dtype.kind in "biuf":
        return column.astype(np.float64)
    items = [None if is_absent(item) else item for item in column.tolist()]
    if column.dtype == object and not any(isinstance(item, str | date | np.datetime64) for item in items):
        return np.array(items, np.float64)
    return code(list(map(as_text, items)))

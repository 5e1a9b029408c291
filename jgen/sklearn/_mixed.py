"""Naive Bayes for a table with columns of several kinds."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from datetime import date
from typing import Any

import narwhals as nw
import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import validate_data

from jgen._numerics.errors import DataError
from jgen._registry import register
from jgen._tables.cells import Cells, Kind, as_text, code, is_absent
from jgen._tables.encoder import Encoder
from jgen._tables.frames import read_cells, read_frame, type_frame
from jgen._tables.kinds import Reading, choose_kinds
from jgen._tables.spelling import Spelling
from jgen.sklearn._encoded import Encoded, RawColumns
from jgen.sklearn._estimator import LabelledRows, MatrixLike
from jgen.sklearn._labels import Classes

_MOST_WARNINGS = 5


@register("jgen.sklearn.MixedNB")
@dataclass(eq=False, repr=False)
class MixedNB(Encoded):
    """Takes a pandas, Polars or Arrow frame as it comes, and matches its columns by name.

    Each column gets a family from its type and contents; `kinds_` says which. Missing cells, and levels or
    words never seen, are skipped. A column that looks like an identifier is left out, with a warning.

    In `partial_fit`, the first batch settles the kinds, except that a column of numbers is a category for as long as
    it has just two values.

    Arguments:

    - `kinds`: overrides, from a column's name or position in an array to `"number"` (Gaussian), `"count"` (Poisson),
      `"category"`, `"text"` (word counts), `"sequence"` or `"tokens"` (Markov), or `"ignore"`.
    - `alpha`: the prior's pseudo-count, a single number. 0 is maximum likelihood.
    - `order`: that of the Markov chains.
    - `fit_prior`: if false, the classes are equally probable, whatever their frequencies.
    - `class_prior`: class probabilities, [k], which override `fit_prior`.
    - `method`: `"ml"`, `"map"`, the posterior `"mean"` or the exact `"predictive"`.
    - `calibrate`: whether to calibrate the probabilities out of fold, as `jgen.fit_calibrated` does.

    >>> import pandas as pd
    >>> frame = pd.DataFrame({"mass": [1.0, 2.5, None, 9.0], "coat": ["fur", "fur", "scales", "scales"]})
    >>> MixedNB().fit(frame, ["a", "a", "b", "b"]).kinds_
    {'mass': 'number', 'coat': 'category'}
    """

    kinds: Mapping[Any, str] | None = None
    _: KW_ONLY
    alpha: float = 1.0
    order: int = 1
    force_alpha: bool = field(default=True, init=False)
    kinds_: dict[str, Kind] = field(init=False)

    def _read(self, X: MatrixLike, *, reset: bool) -> RawColumns:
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

    def _labelled(
        self, x: RawColumns, y: ArrayLike, sample_weight: ArrayLike | None, declared: Classes | None = None
    ) -> LabelledRows:
        before = self._encoder
        batch = super()._labelled(x, y, sample_weight, declared)
        self.kinds_ = self.kinds_ | self._encoder.settled().kinds
        if self._encoder.vocabularies != before.vocabularies:
            noted = before.look_alikes()
            for name, group in [found for found in self._encoder.look_alikes() if found not in noted][:_MOST_WARNINGS]:
                warnings.warn(f"In {name!r}, these look alike, but are different levels: {group[:5]}.", stacklevel=3)
        return batch

    def _overrides(self) -> dict[str, str]:
        if not isinstance(self.kinds, Mapping | None):
            raise ValueError(f"kinds must be a dict from column to kind, not {self.kinds!r}.")
        return {str(name): kind for name, kind in (self.kinds or {}).items()}

    def _begin(self, readings: dict[str, Reading]) -> None:
        self._encoder = Encoder.of(readings, self.order)
        self.kinds_ = {name: reading.kind for name, reading in readings.items()}
        if unasked := [name for name, reading in readings.items() if reading.kind == "ignore" and not reading.fixed]:
            listed = ", ".join(f"{name!r} ({readings[name].reason})" for name in unasked)
            warnings.warn(f"MixedNB leaves out {listed}. To settle this, name them in kinds.", stacklevel=4)

    def _named(self, error: DataError) -> DataError:
        return super()._named(self._encoder.settled().explain(error) if "part" in error.place else error)


def _cells(column: np.ndarray) -> Cells:
    if column.dtype.kind in "biuf":
        return column.astype(np.float64)
    items = [None if is_absent(item) else item for item in column.tolist()]
    if column.dtype == object and not any(isinstance(item, str | date | np.datetime64) for item in items):
        return np.array(items, np.float64)
    return code(list(map(as_text, items)))

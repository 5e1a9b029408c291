"""Naive Bayes for a table with columns of several kinds."""

import warnings
from collections.abc import Mapping
from typing import Any

import narwhals as nw
import numpy as np
from sklearn.utils.validation import validate_data

from jgen._core.errors import DataError
from jgen._tables.cells import NUMERIC, Cells, Coded, Spelling, as_text, code, interpret
from jgen._tables.encoder import Encoder
from jgen._tables.frames import read_frame, type_frame
from jgen._tables.kinds import Reading, choose_kinds
from jgen.sklearn._encoded import Encoded, Table


class MixedNB(Encoded):
    """Takes a pandas, Polars or Arrow frame as it comes, and matches its columns by name.

    Each column gets a family from its type and contents; `kinds_` says which. Missing cells, and levels or
    words never seen, are skipped. A column that looks like an identifier is left out, with a warning.

    - `kinds`: overrides, from a column's name or position in an array to `"number"` (Gaussian), `"count"`
      (Poisson), `"category"`, `"text"` (word counts), `"sequence"` or `"tokens"` (Markov), or `"ignore"`.
    - `order`: that of the Markov chains.

    The other parameters are those of `MultinomialNB`. In `partial_fit`, the first batch settles the kinds.

    >>> import pandas as pd
    >>> frame = pd.DataFrame({"mass": [1.0, 2.5, None, 9.0], "coat": ["fur", "fur", "scales", "scales"]})
    >>> MixedNB().fit(frame, ["a", "a", "b", "b"]).kinds_
    {'mass': 'number', 'coat': 'category'}
    """

    def __init__(
        self,
        kinds: Mapping[Any, str] | None = None,
        *,
        alpha: float = 1.0,
        order: int = 1,
        fit_prior: bool = True,
        class_prior: Any = None,
        method: str = "mean",
    ) -> None:
        self.kinds, self.alpha, self.order = kinds, alpha, order
        self.fit_prior, self.class_prior, self.method = fit_prior, class_prior, method

    def _read(self, X: Any, *, reset: bool) -> Table:
        if not nw.dependencies.is_into_dataframe(X):
            return self._read_array(X, reset)
        if reset:
            validate_data(self, X, skip_check_array=True)
            self._begin(type_frame(X, self._overrides()))
        return Table(read_frame(X, self._encoder.kinds))

    def _read_array(self, X: Any, reset: bool) -> Table:
        matrix = validate_data(self, X, reset=reset, dtype=None, ensure_all_finite=False)
        names = map(str, range(matrix.shape[1])) if reset else self.kinds_
        columns = dict(zip(names, map(_cells, matrix.T), strict=True))
        if reset:
            # With no names to go by, no column of numbers is taken for an identifier.
            numbers = {name: "number" for name, own in columns.items() if not isinstance(own, Coded)}
            self._begin(choose_kinds(columns, numbers | self._overrides(), Spelling()))
        return Table(
            {
                name: interpret(name, kind, columns[name] if kind in NUMERIC else _as_text(columns[name]), Spelling())
                for name, kind in self._encoder.kinds.items()
            }
        )

    def _overrides(self) -> dict[str, str]:
        if not isinstance(self.kinds, Mapping | None):
            raise ValueError(f"kinds must be a dict from column to kind, not {self.kinds!r}.")
        return {str(name): kind for name, kind in (self.kinds or {}).items()}

    def _begin(self, readings: dict[str, Reading]) -> None:
        self._encoder = Encoder.of(readings, self.order)
        self.kinds_ = {name: reading.kind for name, reading in readings.items()}
        unasked = readings.keys() - self._encoder.kinds.keys() - self._overrides().keys()
        if unasked:
            listed = ", ".join(f"{name!r} ({own.reason})" for name, own in readings.items() if name in unasked)
            warnings.warn(f"MixedNB leaves out {listed}. To settle this, name them in kinds.", stacklevel=4)

    def _named(self, error: DataError) -> DataError:
        return super()._named(self._encoder.explain(error) if "part" in error.place else error)


def _cells(column: np.ndarray) -> Cells:
    if column.dtype.kind in "biuf":
        return column.astype(np.float64)
    items = column.tolist()
    if column.dtype == object and not any(isinstance(item, str) for item in items):
        return column.astype(np.float64)
    return code(list(map(as_text, items)))


def _as_text(cells: Cells) -> Coded:
    if isinstance(cells, Coded):
        return cells
    values, codes = np.unique(cells, return_inverse=True)
    return Coded([""] * len(values), codes).renamed(map(as_text, values.tolist()))

"""The estimator that chooses its own families."""

from __future__ import annotations

import numbers
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Self

import jax
import narwhals as nw
import numpy as np
import scipy.sparse
from numpy.typing import ArrayLike
from sklearn.utils import check_random_state

from jgen._auto.fit import fit_auto
from jgen._registry import register
from jgen._tables import cells
from jgen._tables.auto import auto_kinds
from jgen._tables.cells import Kind
from jgen.sklearn._columns import MixedColumns
from jgen.sklearn._encoded import RawColumns
from jgen.sklearn._estimator import LabelledRows, MatrixLike, needs_float64
from jgen.sklearn._generative import checked_priors
from jgen.sklearn._state import State, fitted


@register("jgen.sklearn.AutoClassifier")
@dataclass(eq=False, repr=False)
class AutoClassifier(MixedColumns):
    """Chooses generative models that suit the data, and pools them into calibrated probabilities: `jgen.fit_auto`.

    A matrix of numbers is read as measurements, a sparse matrix as counts, and a frame as `MixedNB` reads it; `kinds_`
    then says how. Nothing needs scaling, and NaN is a missing cell.

    Arguments:

    - `kinds`: for a frame or a dense matrix, overrides as in `MixedNB`.
    - `class_prior`: class probabilities, [k], in place of the frequencies.
    - `random_state`: seeds the folds, and whatever the experts learn from a sample.

    >>> import pandas as pd
    >>> frame = pd.DataFrame({"coat": ["fur", "scales"] * 10})
    >>> AutoClassifier().fit(frame, ["cat", "eel"] * 10).predict(frame[:2]).tolist()
    ['cat', 'eel']
    """

    _accepts_sparse = True

    kinds: Mapping[Any, str] | None = None
    _: KW_ONLY
    class_prior: ArrayLike | None = None
    random_state: int | np.random.RandomState | None = 0
    kinds_: dict[str, Kind] = field(init=False)

    def fit(self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit from scratch.

        Arguments:

        - `X`: the rows, [n, d], as an array, a sparse matrix, or a pandas, Polars or Arrow frame.
        - `y`: the class of each row, [n]: labels of any one type that can be sorted.
        - `sample_weight`: how many times each row counts, [n], or one number for all.
        """
        with self._all_or_nothing():
            for name in ("_encoder", "kinds_"):
                self.__dict__.pop(name, None)
            x = self._read_table(X, reset=True) if self._is_table(X) else self._read(X, reset=True)
            batch = self._labelled(x, y, sample_weight)
            options: dict[str, Any] = {
                "weights": batch.weights,
                "num_classes": len(self.classes_),
                "class_prior": checked_priors(self.class_prior, "class_prior", len(self.classes_)),
                "seed": self._seed(),
            }
            with jax.enable_x64(needs_float64(x)):
                if isinstance(x, RawColumns):
                    x, options["kinds"] = self._encoded(batch), auto_kinds(self._encoder)
                self._state = State().with_calibrated(fit_auto(x, batch.codes, **options))
        return self

    @fitted
    def experts_(self) -> dict[str, float]:
        """The experts in the pool, and how much higher the held-out log-loss is without each."""
        return dict(zip(self.model_.names, self.model_.worth.tolist(), strict=True))

    def _is_table(self, X: Any) -> bool:
        if scipy.sparse.issparse(X):
            if self.kinds:
                raise ValueError("kinds is for frames and dense matrices. A sparse matrix is read as counts.")
            return False
        if self._overrides() or nw.dependencies.is_into_dataframe(X):
            return True
        dtype = X.dtype if isinstance(X, np.ndarray | jax.Array) else np.asarray(X).dtype
        return dtype.kind in "OUTM"

    def _encoded(self, batch: LabelledRows) -> Any:
        """Levels and words are those of the rows that have weight."""
        columns, before = batch.x.columns, self._encoder
        counted = columns if batch.weights is None else cells.select(columns, np.asarray(batch.weights) > 0)
        self._encoder = before.extended(counted).settled()
        self._note_changes(before)
        return self._encoder.encode(columns)

    def _query(self, X: MatrixLike) -> Any:
        if "_encoder" not in vars(self):
            return super()._query(X)
        return self._encoder.encode(self._read_table(X, reset=False).columns)

    def _seed(self) -> int:
        if isinstance(self.random_state, numbers.Integral):
            return int(self.random_state) % 2**31
        return int(check_random_state(self.random_state).randint(2**31))

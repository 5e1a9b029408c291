"""Naive Bayes for a table with columns of several kinds."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from numpy.typing import ArrayLike

from jgen._registry import register
from jgen._tables.cells import Kind
from jgen.sklearn._columns import MixedColumns
from jgen.sklearn._encoded import Encoded, RawColumns
from jgen.sklearn._estimator import LabelledRows, MatrixLike
from jgen.sklearn._labels import Classes


@register("jgen.sklearn.MixedNB")
@dataclass(eq=False, repr=False)
class MixedNB(Encoded, MixedColumns):
    """Takes a pandas, Polars or Arrow frame as it comes, and matches its columns by name.

    Each column gets a family from its type and contents; `kinds_` says which. Missing cells, and levels or
    words never seen, are skipped. A column that looks like an identifier is left out, with a warning.

    In `partial_fit`, the first batch settles the kinds, except that a column of numbers is a category for as long as
    it has just two values.

    Arguments:

    - `kinds`: overrides, from a column's name or position in an array to `"number"` (Gaussian), `"count"` (Poisson),
      `"category"`, `"date"`, `"text"` (word counts), `"sequence"` or `"tokens"` (Markov), or `"ignore"`.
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
        return self._read_table(X, reset=reset)

    def _labelled(
        self, x: RawColumns, y: ArrayLike, sample_weight: ArrayLike | None, declared: Classes | None = None
    ) -> LabelledRows:
        before = self._encoder
        batch = super()._labelled(x, y, sample_weight, declared)
        self._note_changes(before)
        return batch

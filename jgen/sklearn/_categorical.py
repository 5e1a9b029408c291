"""Naive Bayes for columns of category codes."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import jax
import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike
from sklearn.utils import Tags

from jgen._data.dataset import Dataset
from jgen._families.categorical import Categorical
from jgen._families.contract import Family
from jgen._generative.summary import Summary
from jgen._numerics.errors import DataError
from jgen._numerics.platform.sizes import round_up
from jgen._registry import register
from jgen.sklearn._counts import Discrete, PseudoCount, family_of
from jgen.sklearn._estimator import LabelledRows
from jgen.sklearn._generative import merged
from jgen.sklearn._state import Recipe, State, exact, fitted, log

_LEAST_ROOM = 16


@register("jgen.sklearn.CategoricalNB")
@dataclass(eq=False, repr=False, kw_only=True)
class CategoricalNB(Discrete):
    """Columns of codes 0, 1, …. NaN, −1 and, in a prediction, a code never seen are missing cells.

    Arguments:

    - `alpha`: the prior's pseudo-count, a single number. 0 is maximum likelihood.
    - `force_alpha`: if false, an `alpha` below 1e-10 is raised to that, with a warning.
    - `fit_prior`: if false, the classes are equally probable, whatever their frequencies.
    - `class_prior`: class probabilities, [k], which override `fit_prior`.
    - `min_categories`: the least number of levels, for all columns or for each.
    - `method`: `"ml"`, `"map"`, the posterior `"mean"` or the exact `"predictive"`.
    - `calibrate`: whether to calibrate the probabilities out of fold, as `jgen.fit_calibrated` does.

    >>> CategoricalNB().fit([[0, 0], [1, 1]], ["a", "b"]).predict_proba([[0, 2]]).round(3).tolist()
    [[0.667, 0.333]]
    """

    _accepts_negative, _alpha_by_column = False, False

    alpha: float = 1.0
    min_categories: ArrayLike | None = None
    n_categories_: Int[np.ndarray, " d"] = field(init=False)

    @fitted
    def category_count_(self) -> list[Float[np.ndarray, "k _"]]:
        return self._by_column(exact(self._state.summary.statistics.counts))

    @fitted
    def feature_log_prob_(self) -> list[Float[np.ndarray, "k _"]]:
        return self._by_column(log(self._generative.density.flat_probabilities))

    def _by_column(self, flat: Float[np.ndarray, "k size"]) -> list[Float[np.ndarray, "k _"]]:
        return np.split(flat, self.n_categories_.cumsum()[:-1], axis=1)

    def _family(self, alpha: PseudoCount) -> Family:
        return family_of(Categorical, alpha)

    def _data(self, recipe: Recipe, batch: LabelledRows) -> Dataset:
        data = super()._data(recipe, batch)
        self.n_categories_ = self._levels(data)
        if self.min_categories is not None:
            data.reader = Categorical(self.n_categories_.tolist())
            return data
        for column in np.flatnonzero(self.n_categories_ == 1).tolist():
            if (np.asarray(batch.x[:, column]) == -1).all():
                raise DataError(
                    "Column {column} of {x} is {value} in every row, so it has no categories. "
                    "Drop it, or set min_categories.",
                    {"column": column, "value": np.int8(-1)},
                )
        return data

    def _fit_calibrated(self, recipe: Recipe, batch: LabelledRows) -> State:
        family = recipe.family.sized(self._levels(self._data(recipe, batch)) - 1)
        return super()._fit_calibrated(recipe._replace(family=family), batch)

    def _add(self, recipe: Recipe, batch: LabelledRows, earlier: Summary | None) -> State:
        data = super()._data(recipe, batch)
        levels = self.n_categories_ = np.maximum(self._levels(data), 1 if earlier is None else self.n_categories_)
        # Each tuple of sizes is a new program, so batches are counted in tables with room to spare.
        room = tuple(round_up(max(size, _LEAST_ROOM)) for size in levels.tolist())
        data.reader = family_of(Categorical, 1.0, num_levels=room)
        summary = merged(None if earlier is None else _resized(earlier, room), data)
        return State(None, _resized(summary, tuple(levels.tolist())), recipe)

    def _levels(self, data: Dataset) -> Int[np.ndarray, " d"]:
        least = np.asarray(1 if self.min_categories is None else self.min_categories)
        if least.dtype.kind not in "iu" or least.shape not in ((), (self.n_features_in_,)) or least.min() < 1:
            raise ValueError(
                f"min_categories must be a whole number from 1, or one for each of {self.n_features_in_} columns, "
                f"not {self.min_categories!r}."
            )
        return np.maximum(data.reader.num_levels, least.astype(np.int64))  # type: ignore[attr-defined]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.categorical = True
        return tags


def _resized(summary: Summary, levels: tuple[int, ...]) -> Summary:
    """The summary with empty levels added or removed, on the host so that nothing compiles."""
    if summary.statistics.levels == levels:
        return summary
    return replace(summary, statistics=jax.tree.map(np.asarray, summary.statistics).resized(levels))

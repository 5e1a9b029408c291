"""`fit` and `partial_fit` for every estimator that is an estimate of a summary."""

from __future__ import annotations

import abc
import warnings
from collections.abc import Set
from dataclasses import dataclass
from typing import Any, Self

import jax
import numpy as np
from jaxtyping import Array, Bool, Float
from numpy.typing import ArrayLike
from sklearn.utils.metaestimators import available_if

from jgen._calibration.fit import fit_calibrated
from jgen._data.dataset import Dataset
from jgen._data.rows.workers import promptly
from jgen._families.contract import Method
from jgen._generative import scores
from jgen._generative.care import needs_care
from jgen._generative.fit import Draft, fit_draft
from jgen._generative.merging import merge, merge_and_ask
from jgen._generative.model import Classifier
from jgen._generative.padding import padded
from jgen._generative.pipeline import check_summary, training_data
from jgen._generative.summary import Summary
from jgen._numerics.checks import non_negative
from jgen._numerics.growing import rounded_sizes
from jgen._numerics.statistics import all_finite
from jgen._numerics.transfer import placed
from jgen._programs import program
from jgen.sklearn import _labels
from jgen.sklearn._estimator import Estimator, LabelledRows, MatrixLike, needs_float64
from jgen.sklearn._state import Recipe, State, exact, fitted


def _can_add_rows(estimator: Generative) -> bool:
    if estimator.calibrate:
        raise AttributeError("With calibrate=True there is no partial_fit: the calibration needs all the rows.")
    return True


@dataclass(eq=False, repr=False, kw_only=True)
class Generative(Estimator):
    calibrate: bool = False

    def fit(self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit from scratch.

        Arguments:

        - `X`: the rows, [n, d], as an array or a data frame. The class says what else it takes, such as sparse rows.
        - `y`: the class of each row, [n]: labels of any one type that can be sorted.
        - `sample_weight`: how many times each row counts, [n], or one number for all.
        """
        with self._all_or_nothing():
            self._require_one_of("calibrate", (True, False))
            x = self._read(X, reset=True)
            batch = self._labelled(x, y, sample_weight)
            with jax.enable_x64(needs_float64(x)):
                self._state = (self._fit_calibrated if self.calibrate else self._fit)(self._recipe(), batch)
        return self

    @available_if(_can_add_rows)
    def partial_fit(
        self,
        X: MatrixLike,
        y: ArrayLike,
        classes: ArrayLike | Set[object] | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Add rows, with the same result as one `fit` of them all.

        The first batch sets the precision. A batch that fails changes nothing.

        Arguments:

        - `X`: the rows, [n, d], in a form that `fit` takes.
        - `y`: the class of each row, [n]: labels of any one type that can be sorted.
        - `classes`: all the classes that will occur. The first call must pass them.
        - `sample_weight`: how many times each row counts, [n], or one number for all.

        >>> from jgen.sklearn import MultinomialNB
        >>> model = MultinomialNB().partial_fit([[5, 1], [1, 5]], ["ham", "spam"], classes=["ham", "spam"])
        >>> model.partial_fit([[4, 0], [3, 1]], ["ham", "ham"]).class_count_.tolist()
        [3.0, 1.0]
        """
        with self._all_or_nothing():
            earlier = self._state.summary if "_state" in vars(self) else None
            declared = self._declared(classes)
            x = self._read(X, reset=earlier is None)
            batch = self._labelled(x, y, sample_weight, declared)
            with jax.enable_x64(needs_float64(x) if earlier is None else earlier.dtype == np.float64):
                self._state = self._add(self._recipe(), batch, earlier)
        return self

    @fitted
    def class_count_(self) -> Float[np.ndarray, " k"]:
        """The total weight of each class."""
        return exact(self._state.summary.class_weights)

    @fitted
    def method_(self) -> Method:
        """The estimate in use: `"ml"` is maximum likelihood, and the others come from the prior."""
        return self._state.model.method

    @fitted
    def _generative(self) -> Classifier:
        """The model whose parameters the fitted attributes show."""
        return self._state.model

    @fitted
    def _log_prior(self) -> Float[np.ndarray, " k"]:
        return np.asarray((self._state.calibrated or self._generative).rule.log_prior)

    @abc.abstractmethod
    def _recipe(self) -> Recipe:
        """What the parameters ask for. `classes_` and `n_features_in_` are set."""

    def _data(self, recipe: Recipe, batch: LabelledRows) -> Dataset:
        return training_data(recipe.family, *batch, len(self.classes_))

    def _adjusted(self, recipe: Recipe, summary: Summary) -> Recipe:
        """The recipe, with any hyperparameter that depends on the data."""
        return recipe

    def _fit(self, recipe: Recipe, batch: LabelledRows) -> State:
        draft = Draft.ahead_of(self._data(recipe, batch), recipe.family, recipe.methods[0], recipe.class_prior)  # type: ignore[arg-type]
        recipe = self._adjusted(recipe, draft.summary)
        model = recipe.follow(fit_draft, draft)
        return State(model, model.summary, recipe)

    def _fit_calibrated(self, recipe: Recipe, batch: LabelledRows) -> State:
        """Held-out scores choose a prior's strength, so `"auto"` is the last of its methods."""
        options: dict[str, Any] = {"method": recipe.methods[-1], "class_prior": recipe.class_prior}
        family, num_classes = recipe.family, len(self.classes_)
        model = fit_calibrated(family, batch.x, batch.codes, weights=batch.weights, num_classes=num_classes, **options)
        return State(recipe=recipe).with_calibrated(model)

    def _add(self, recipe: Recipe, batch: LabelledRows, earlier: Summary | None) -> State:
        summary = merged(earlier, self._data(recipe, batch))
        return State(None, summary, self._adjusted(recipe, summary))

    def _declared(self, classes: ArrayLike | Set[object] | None) -> _labels.Classes:
        given = None if classes is None else _labels.encode(list(classes) if isinstance(classes, Set) else classes)[0]
        if "_state" not in vars(self):
            if given is None:
                raise ValueError("classes must be passed on the first call to partial_fit.")
            return given
        if given is not None and given.tolist() != self.classes_.tolist():
            raise ValueError(f"classes={given} is not the same as on the last call, which had {self.classes_}.")
        return self.classes_


class NaiveBayes(Generative):
    def predict_joint_log_proba(self, X: MatrixLike) -> Float[np.ndarray, "n k"]:
        """log p(x, class).

        Arguments:

        - `X`: the rows, [n, d], in a form that `fit` takes.
        """
        return self._evaluate(scores.log_joint, X, model=self._generative)


def merged(earlier: Summary | None, data: Dataset) -> Summary:
    """The checked summary of `data` and the rows before it, in the precision of those."""
    if earlier is not None:
        data.dtype = earlier.dtype
    draft = Draft(data)

    def is_sound(added: Summary, whole: Summary) -> Bool[Array, ""]:
        return _is_sound(*rounded_sizes((data.reader, added, whole)))

    # A small batch would spend most of its time waiting, so both questions share one program.
    if earlier is None:
        summary, sound = draft.summary, is_sound(*[padded(draft.summary)] * 2)
    else:
        summary, sound = merge_and_ask(is_sound, earlier, draft.summary)
    if not promptly(sound):
        summary = draft.refine() if earlier is None else merge(earlier, draft.refine())
        check_summary(summary, data)
    return placed(summary) if earlier is None else summary


@program
def _is_sound(family: Any, added: Summary, whole: Summary) -> Bool[Array, ""]:
    return all_finite(whole) & ~needs_care(family, added)


def checked_priors(
    priors: ArrayLike | None, name: str, num_classes: int, *, rescale: bool = True
) -> Float[np.ndarray, " k"] | None:
    if priors is None:
        return None
    priors = non_negative(priors, name)
    if priors.shape != (num_classes,):
        raise ValueError(f"Number of priors must match number of classes, {num_classes}, but {name} is {priors}.")
    if abs(priors.sum() - 1) > 1e-5:
        if not (rescale and priors.any()):
            raise ValueError(f"The sum of the priors should be 1, but {name} sums to {priors.sum()}.")
        warnings.warn("The priors do not sum to 1. Renormalizing", UserWarning, stacklevel=4)
    return priors / priors.sum()

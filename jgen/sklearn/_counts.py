"""Naive Bayes for counts and for yes-or-no columns."""

from __future__ import annotations

import abc
import functools
import numbers
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar, TypeAlias, get_args

import numpy as np
import scipy.sparse
from jaxtyping import Float
from numpy.typing import ArrayLike
from sklearn.utils import Tags

from jgen._families.bernoulli import Bernoulli
from jgen._families.complement import Complement
from jgen._families.contract import Family, Method
from jgen._families.multinomial import Multinomial
from jgen._generative import scores
from jgen._numerics.checks import first_index, non_negative
from jgen._numerics.errors import DataError
from jgen._registry import register
from jgen.sklearn._estimator import Matrix, MatrixLike
from jgen.sklearn._generative import NaiveBayes, checked_priors
from jgen.sklearn._state import Recipe, exact, fitted, log

PseudoCount: TypeAlias = float | Float[np.ndarray, " d"]

_SMALLEST_ALPHA = 1e-10


@dataclass(eq=False, repr=False, kw_only=True)
class Discrete(NaiveBayes):
    _alpha_by_column: ClassVar[bool] = True

    alpha: ArrayLike = 1.0
    force_alpha: bool = True
    fit_prior: bool = True
    class_prior: ArrayLike | None = None
    method: str = "mean"

    @fitted
    def class_log_prior_(self) -> Float[np.ndarray, " k"]:
        return self._log_prior

    @abc.abstractmethod
    def _family(self, alpha: PseudoCount) -> Family: ...

    def _recipe(self) -> Recipe:
        self._require_one_of("fit_prior", (True, False))
        self._require_one_of("method", get_args(Method))
        class_prior = checked_priors(self.class_prior, "class_prior", len(self.classes_))
        if class_prior is None and not self.fit_prior:
            class_prior = np.full(len(self.classes_), 1 / len(self.classes_))
        alpha = self._alpha()
        if not alpha.any() and self.method in ("mean", "ml"):
            return Recipe(self._family(1.0), ("ml",), class_prior)
        return Recipe(self._family(alpha if alpha.ndim else float(alpha)), (self.method,), class_prior)  # type: ignore[arg-type]

    def _alpha(self) -> Float[np.ndarray, "..."]:
        alpha = non_negative(self.alpha, "alpha")
        if alpha.ndim and not self._alpha_by_column:
            raise ValueError(f"alpha must be a single number, not {self.alpha!r}.")
        if alpha.ndim and alpha.shape != (self.n_features_in_,):
            raise ValueError(
                f"alpha must be a number, or one for each of {self.n_features_in_} columns, not of shape {alpha.shape}."
            )
        if not self.force_alpha and alpha.min() < _SMALLEST_ALPHA:
            warnings.warn(f"With force_alpha=False, alpha is raised to {_SMALLEST_ALPHA}.", stacklevel=5)
            return np.maximum(alpha, _SMALLEST_ALPHA)
        return alpha

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.poor_score = True
        return tags


def family_of(kind: Callable[..., Family], alpha: object, **options: object) -> Family:
    """Building a family takes a good part of a small fit, so those of plain numbers are kept."""
    return (_kept_family if isinstance(alpha, float) else _kept_family.__wrapped__)(kind, alpha, **options)


@functools.lru_cache(64)
def _kept_family(kind: Callable[..., Family], alpha: object, **options: object) -> Family:
    return kind(alpha=alpha, **options)


class Counting(Discrete):
    """One count for each class and column, under the name `_statistic` in the summary."""

    _accepts_sparse = True
    _statistic: ClassVar[str] = "counts"

    @fitted
    def feature_count_(self) -> Float[np.ndarray, "k d"]:
        return exact(self._state.summary.statistics[self._statistic])

    @fitted
    def feature_log_prob_(self) -> Float[np.ndarray, "k d"]:
        return log(self._generative.density.probabilities)


@register("jgen.sklearn.MultinomialNB")
class MultinomialNB(Counting):
    """Rows of counts, dense or sparse. NaN counts as nothing observed.

    Arguments:

    - `alpha`: the prior's pseudo-count, or one for each column. 0 is maximum likelihood.
    - `force_alpha`: if false, an `alpha` below 1e-10 is raised to that, with a warning.
    - `fit_prior`: if false, the classes are equally likely.
    - `class_prior`: class probabilities, [k], in place of the frequencies.
    - `method`: `"ml"`, `"map"`, the posterior `"mean"` or the exact `"predictive"`.
    - `calibrate`: whether to calibrate the probabilities out of fold, as `jgen.fit_calibrated` does.

    >>> MultinomialNB().fit([[5, 1], [1, 5]], ["ham", "spam"]).predict_proba([[2, 0]]).round(3).tolist()
    [[0.9, 0.1]]
    """

    _accepts_negative = False

    def predict_joint_log_proba(self, X: MatrixLike) -> Float[np.ndarray, "n k"]:
        """log p(x, class), without the multinomial coefficient.

        Arguments:

        - `X`: the rows, [n, d], in a form that `fit` takes.
        """
        return self._evaluate(scores.log_joint_of_tokens, X, model=self._generative)

    def _family(self, alpha: PseudoCount) -> Family:
        return family_of(Multinomial, alpha)


@register("jgen.sklearn.ComplementNB")
@dataclass(eq=False, repr=False, kw_only=True)
class ComplementNB(Counting):
    """Scores each class by the counts of all the others, which suits unbalanced text.

    Rows are counts, dense or sparse. As in scikit-learn, class probabilities play no part in a prediction.

    Arguments:

    - `alpha`: the prior's pseudo-count, or one for each column. 0 is maximum likelihood.
    - `force_alpha`: if false, an `alpha` below 1e-10 is raised to that, with a warning.
    - `fit_prior`: if false, `class_log_prior_` is uniform.
    - `class_prior`: class probabilities, [k], for `class_log_prior_`.
    - `norm`: whether each class's weights are scaled to sum to 1.
    - `calibrate`: whether to calibrate the probabilities out of fold, as `jgen.fit_calibrated` does.

    >>> ComplementNB().fit([[5, 1], [1, 5]], ["ham", "spam"]).predict_proba([[2, 0]]).round(3).tolist()
    [[0.9, 0.1]]
    """

    _accepts_negative = False

    norm: bool = False
    method: str = field(default="mean", init=False)

    def predict_joint_log_proba(self, X: MatrixLike) -> Float[np.ndarray, "n k"]:
        """`X @ feature_log_prob_.T`.

        Arguments:

        - `X`: the rows, [n, d], in a form that `fit` takes.
        """
        return self._evaluate(scores.log_likelihood, X, model=self._generative)

    @fitted
    def class_log_prior_(self) -> Float[np.ndarray, " k"]:
        prior = self._unused_prior
        return log(self.class_count_ / self.class_count_.sum() if prior is None else prior)

    @fitted
    def feature_all_(self) -> Float[np.ndarray, " d"]:
        return self.feature_count_.sum(0)

    @fitted
    def feature_log_prob_(self) -> Float[np.ndarray, "k d"]:
        return self._generative.density.weights

    def _family(self, alpha: PseudoCount) -> Family:
        self._require_one_of("norm", (True, False))
        return family_of(Complement, alpha, normalise=bool(self.norm))

    def _recipe(self) -> Recipe:
        recipe = super()._recipe()
        self._unused_prior = recipe.class_prior
        if self.calibrate:
            return recipe
        return recipe._replace(class_prior=np.full(len(self.classes_), 1 / len(self.classes_)))


@register("jgen.sklearn.BernoulliNB")
@dataclass(eq=False, repr=False, kw_only=True)
class BernoulliNB(Counting):
    """Yes-or-no columns, dense or sparse. NaN is a missing cell.

    Arguments:

    - `alpha`: the prior's pseudo-count, or one for each column. 0 is maximum likelihood.
    - `force_alpha`: if false, an `alpha` below 1e-10 is raised to that, with a warning.
    - `binarize`: a cell is 1 where it exceeds this. With None it must be 0 or 1 already.
    - `fit_prior`: if false, the classes are equally probable, whatever their frequencies.
    - `class_prior`: class probabilities, [k], which override `fit_prior`.
    - `method`: `"ml"`, `"map"`, the posterior `"mean"` or the exact `"predictive"`.
    - `calibrate`: whether to calibrate the probabilities out of fold, as `jgen.fit_calibrated` does.

    >>> BernoulliNB().fit([[1, 0], [0, 1]], ["ham", "spam"]).predict_proba([[1, 0]]).round(3).tolist()
    [[0.8, 0.2]]
    """

    _statistic = "ones"

    binarize: float | None = 0.0

    def _family(self, alpha: PseudoCount) -> Family:
        if not isinstance(self.binarize, numbers.Real | None):
            raise ValueError(f"binarize must be a number or None, not {self.binarize!r}.")
        return family_of(Bernoulli, alpha, threshold=float(self.binarize or 0))

    def _read(self, X: MatrixLike, *, reset: bool) -> Matrix:
        x = super()._read(X, reset=reset)
        if self.binarize is None and x.dtype != bool:
            _check_binary(x)
        return x


def _check_binary(x: Any) -> None:
    sparse = scipy.sparse.issparse(x)
    values = x.data[:, None] if sparse else np.asarray(x)
    step = max(1, 2**17 // values.shape[1])
    for start in range(0, len(values), step):
        block = values[start : start + step]
        other = (block != 0) & (block != 1) & (block == block)
        if other.any():
            row, column = first_index(other)
            value, row = block[row, column], row + start
            if sparse:
                row, column = int(x.indptr.searchsorted(row, "right")) - 1, int(x.indices[row])
            raise DataError(
                "{x} holds {value} in row {row}, column {column}, but binarize=None needs 0 or 1. Pass a threshold.",
                {"row": row, "column": column, "value": value},
            )

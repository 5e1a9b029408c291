"""Logistic regression."""

from __future__ import annotations

import math
import numbers
import warnings
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

import jax
import numpy as np
import sklearn.exceptions
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

from jgen._data.dataset import labelled
from jgen._logistic import fit as logistic
from jgen._logistic.options import LogisticOptions
from jgen._logistic.resuming import resume
from jgen._logistic.steps.rule import Features
from jgen._numerics.checks import fraction, non_negative
from jgen._numerics.errors import DataError
from jgen._prediction import outputs
from jgen._registry import register
from jgen.sklearn._estimator import LabelledRows, MatrixLike, Weights, needs_float64
from jgen.sklearn._linear import Linear
from jgen.sklearn._state import State, fitted

_SOLVERS = ("auto", "lbfgs", "liblinear", "newton-cg", "newton-cholesky", "sag", "saga")


class ConvergenceWarning(sklearn.exceptions.ConvergenceWarning, logistic.ConvergenceWarning):
    """Matches a filter for either library's warning."""


@register("jgen.sklearn.LogisticRegression")
@dataclass(eq=False, repr=False)
class LogisticRegression(Linear):
    """Binary or multinomial logistic regression, dense or sparse. Columns need no scaling.

    `converged_` says whether the optimum was reached.

    Arguments:

    - `penalty`: `"l1"`, `"l2"` or None override `l1_ratio`, and `"elasticnet"` follows it.
    - `alpha`: the strength of the penalty, 0 for none.
    - `C`: 1 / `alpha`. Pass only one of the two.
    - `l1_ratio`: the share of the penalty that is L1.
    - `dual`: has no effect.
    - `tol`: the tolerance at which the fit stops. Left out, it runs to the optimum that the precision allows.
    - `fit_intercept`: whether the scores have an intercept.
    - `intercept_scaling`: must be 1, as the intercept is never penalised.
    - `class_weight`: `"balanced"`, or a dict from class to a factor on the weights of its rows.
    - `random_state`: has no effect.
    - `solver`: `"auto"` or any of scikit-learn's. All lead to the same optimum, so it has no effect.
    - `max_iter`: the most steps to take.
    - `verbose`: if not 0, a fit that converges prints how it ended.
    - `warm_start`: whether a fit starts from `coef_` and `intercept_`, in place of the discriminant solution.
    - `n_jobs`: has no effect but a warning, as a fit uses every core.

    >>> model = LogisticRegression(C=np.inf).fit([[0], [0], [0], [1], [1], [1]], [-1, -1, 1, -1, 1, 1])
    >>> model.predict_proba([[1]]).round(3).tolist()
    [[0.333, 0.667]]
    """

    _accepts_sparse, _accepts_nan = True, False

    penalty: str | None = "deprecated"
    _: KW_ONLY
    # Estimators pickled by 0.1.0 have no `alpha`, and take this default.
    alpha: float = 1.0
    C: float = 1.0
    l1_ratio: float | None = 0.0
    dual: bool = False
    tol: float | None = None
    fit_intercept: bool = True
    intercept_scaling: float = 1
    class_weight: Mapping[Any, float] | str | None = None
    random_state: int | np.random.RandomState | None = None
    solver: str = "lbfgs"
    max_iter: int | None = None
    verbose: int = 0
    warm_start: bool = False
    n_jobs: int | None = None

    def fit(self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit from scratch, unless `warm_start` is set.

        Arguments:

        - `X`: the rows, [n, d], as an array, a data frame or a sparse matrix.
        - `y`: the class of each row, [n]: labels of any one type that can be sorted.
        - `sample_weight`: how many times each row counts, [n], or one number for all.
        """
        options = self._options()
        start = self._predictor() if self.warm_start and self.__sklearn_is_fitted__() else None
        with self._all_or_nothing():
            x = self._read(X, reset=True)
            batch = self._labelled(x, y, sample_weight)
            if len(self.classes_) < 2:
                raise DataError("Logistic regression needs two classes, but y has one class: {label}.", {"label": 0})
            ignoring = warnings.catch_warnings(action="ignore", category=logistic.ConvergenceWarning)
            with jax.enable_x64(needs_float64(x)), ignoring:
                model, info = self._solve(batch, options, start)
            self._state = State(model)
            self.n_iter_: Int[np.ndarray, " 1"] = np.array([int(info.steps)], np.int32)
            self.converged_ = bool(info.converged)
            if not self.converged_:
                warnings.warn(_why_not_converged(info), ConvergenceWarning, stacklevel=2)
            elif self.verbose:
                print(info.message)
        return self

    def decision_function(self, X: MatrixLike) -> Float[np.ndarray, "n ..."]:
        """`X @ coef_.T + intercept_`. For two classes, the log-odds of the second.

        Arguments:

        - `X`: the rows, [n, d], in a form that `fit` takes.
        """
        return self._decision(outputs.logits, X)

    @fitted
    def _linear(self) -> list[np.ndarray]:
        weights, bias = np.asarray(self._state.model.weights), np.asarray(self._state.model.bias)
        return [weights[1:], bias[1:] - bias[:1]] if len(bias) == 2 else [weights, bias]

    def _solve(self, batch: LabelledRows, options: dict[str, Any], start: Any) -> tuple[Any, logistic.LogisticInfo]:
        """A `start` for other columns or another number of classes is of no use."""
        weights, num_classes = self._weights(batch), len(self.classes_)
        if start is None or start.weights.shape != (num_classes, self.n_features_in_):
            return logistic.fit_logistic(batch.x, batch.codes, weights=weights, num_classes=num_classes, **options)
        # The first step only measures the start.
        limit, penalty = self.max_iter and self.max_iter + 1, (options["l2"], options["l1"], options["intercept"])
        settings = LogisticOptions.of(*penalty, None, None, None, limit, self.tol, False)
        data = labelled(Features(), batch.x, batch.codes, weights, num_classes)
        model, info = resume(start.rule, data, settings)
        return model, replace(info, steps=int(info.steps) - 1)  # type: ignore[arg-type]

    def _options(self) -> dict[str, Any]:
        self._require_one_of("solver", _SOLVERS)
        self._require_one_of("fit_intercept", (True, False))
        self._require_default("intercept_scaling", 1, "the intercept is never penalised")
        self._require_one_of("warm_start", (True, False))
        if self.n_jobs is not None:
            warnings.warn("n_jobs has no effect: a fit uses every core. Leave it out.", FutureWarning, stacklevel=3)
        if not (isinstance(self.C, numbers.Real) and self.C > 0):
            raise ValueError(f"C must be a number above 0, or np.inf for no penalty, not {self.C!r}.")
        if not (isinstance(self.alpha, numbers.Real) and 0 <= self.alpha < math.inf):
            raise ValueError(f"alpha must be a finite number from 0 up, not {self.alpha!r}.")
        if self.alpha != 1 and self.C != 1:
            raise ValueError(f"alpha={self.alpha} and C={self.C} both set the penalty. Leave one out.")
        if self.max_iter is not None and not (isinstance(self.max_iter, numbers.Integral) and self.max_iter >= 1):
            raise ValueError(f"max_iter must be a whole number from 1, not {self.max_iter!r}.")
        strength, share = 0.0 if self.penalty is None else self.alpha / self.C, self._l1_share()
        return {
            "l2": strength * (1 - share),
            "l1": strength * share,
            "intercept": bool(self.fit_intercept),
            "max_steps": self.max_iter,
            "tolerance": self.tol,
        }

    def _l1_share(self) -> float:
        self._require_one_of("penalty", ("deprecated", "l1", "l2", "elasticnet", None))
        if self.penalty == "elasticnet" and self.l1_ratio is None:
            raise ValueError("l1_ratio must be specified when penalty is elasticnet.")
        ratio = float(fraction(self.l1_ratio or 0, "l1_ratio"))
        share = {"l1": 1.0, "l2": 0.0, None: 0.0}.get(self.penalty, ratio)
        if ratio not in (0, share):
            warnings.warn(f"penalty={self.penalty!r} overrides l1_ratio={ratio}.", stacklevel=4)
        if self.penalty is None and self.alpha / self.C not in (0, 1):
            warnings.warn(f"penalty=None overrides C={self.C} and alpha={self.alpha}.", stacklevel=4)
        return share

    def _weights(self, batch: LabelledRows) -> Weights:
        if self.class_weight is None:
            return batch.weights
        weights = None if batch.weights is None else np.asarray(batch.weights)
        if isinstance(self.class_weight, Mapping):
            factors = self._listed_factors(self.class_weight)
        elif self.class_weight == "balanced":
            totals = np.bincount(batch.codes.astype(np.intp, copy=False), weights)
            factors = totals.sum() / (len(totals) * np.where(totals > 0, totals, np.inf))
        else:
            raise ValueError(f'class_weight must be None, "balanced" or a dict, not {self.class_weight!r}.')
        return factors[batch.codes] if weights is None else factors[batch.codes] * weights

    def _listed_factors(self, listed: Mapping[Any, float]) -> Float[np.ndarray, " k"]:
        classes = self.classes_.tolist()
        # A fold may lack a listed class, but a stray key beside an unlisted class is a slip.
        if (unlisted := [label for label in classes if label not in listed]) and listed.keys() - classes:
            raise ValueError(f"The classes, {unlisted}, are not in class_weight, which has {list(listed)}.")
        return non_negative([listed.get(label, 1) for label in classes], "class_weight")


def _why_not_converged(info: logistic.LogisticInfo) -> str:
    if info.separable:
        return "The classes are separable, wholly or in part, so no unpenalised fit exists. Use a finite C."
    if info.imprecise:
        return info.message
    return f"Not converged after {int(info.steps)} steps. Raise max_iter or tol, or lower C."

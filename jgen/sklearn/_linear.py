"""`coef_` and `intercept_` that can be assigned or changed in place, as in scikit-learn."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
import scipy.sparse
from jaxtyping import Float

from jgen._generative import scores
from jgen._logistic.model import LogisticClassifier
from jgen._logistic.steps.rule import LinearRule
from jgen._numerics.checks import finite
from jgen._numerics.platform.float64 import device_has_float64, precision_of
from jgen._numerics.wide import Wide
from jgen._prediction import outputs
from jgen._prediction.evaluation import Output
from jgen.sklearn._estimator import Estimator, MatrixLike

_NAMES = "coef_", "intercept_"


class _Assignable:
    """Reading it first leaves a copy on the estimator, which then hides this descriptor."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, estimator: Linear | None, owner: type | None = None) -> Any:
        if estimator is None:
            return self
        return estimator.__dict__.setdefault(self.name, np.array(estimator._linear[_NAMES.index(self.name)]))


class Linear(Estimator):
    """Predicts with the fitted model, which has more digits, until `coef_` or `intercept_` differs from its own."""

    coef_, intercept_ = _Assignable(), _Assignable()

    _linear: Any
    """The fitted model's `coef_` and `intercept_`."""

    def __sklearn_is_fitted__(self) -> bool:
        return super().__sklearn_is_fitted__() or vars(self).keys() >= {"classes_", *_NAMES}

    def _predictor(self) -> Any:
        return self._assigned_model() if self._is_assigned() else super()._predictor()

    def _decision(self, output: Output, X: MatrixLike) -> np.ndarray:
        if not self._is_assigned():
            return super()._decision(output, X)
        return self._evaluate(scores.log_odds if len(self.classes_) == 2 else outputs.logits, X)

    def _query(self, X: MatrixLike) -> Any:
        if "n_features_in_" not in vars(self):
            self.n_features_in_ = np.shape(self.coef_)[-1]
        return super()._query(X)

    @contextlib.contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        with super()._all_or_nothing():
            yield
            for name in _NAMES:
                self.__dict__.pop(name, None)

    def _is_assigned(self) -> bool:
        if not vars(self).keys() & set(_NAMES):
            return False
        if "_state" not in vars(self):
            return self.__sklearn_is_fitted__()
        try:
            fitted = self._linear
        except AttributeError:
            return True
        return not all(np.array_equal(getattr(self, name), part) for name, part in zip(_NAMES, fitted, strict=True))

    def _assigned_model(self) -> LogisticClassifier:
        weights, bias = self._checked_assignment()
        if len(self.classes_) == 2:
            weights, bias = np.concatenate([0 * weights, weights]), np.concatenate([0 * bias, bias])
        widest = np.dtype(np.float64 if device_has_float64() else np.float32)
        dtype = self._state.model.dtype if "_state" in vars(self) else widest
        origin = np.zeros(weights.shape[1], dtype)
        with precision_of(dtype):
            rule = LinearRule(Wide(origin, origin), weights.astype(dtype), bias.astype(dtype))  # type: ignore[arg-type]
            return LogisticClassifier(jax.device_put(rule))

    def _checked_assignment(self) -> tuple[Float[np.ndarray, "rows d"], Float[np.ndarray, " rows"]]:
        given = self.coef_.toarray() if scipy.sparse.issparse(self.coef_) else self.coef_
        weights, bias = np.atleast_2d(finite(given, "coef_")), finite(self.intercept_, "intercept_")
        rows = 1 if len(self.classes_) == 2 else len(self.classes_)
        shape = rows, vars(self).get("n_features_in_", weights.shape[-1])
        if weights.shape != shape or bias.shape not in ((), (1,), (rows,)):
            raise ValueError(
                f"For {len(self.classes_)} classes and n_features_in_={shape[1]}, coef_ must have the shape {shape} "
                f"and intercept_ {(rows,)}, not {weights.shape} and {bias.shape}."
            )
        return weights, np.broadcast_to(bias, rows)

"""What all the estimators share: reading input, predicting, and naming things in errors."""

from __future__ import annotations

import abc
import contextlib
import numbers
from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple, TypeAlias

import jax
import narwhals as nw
import numpy as np
import scipy.sparse
from jaxtyping import Array, Float, Shaped
from narwhals.typing import IntoDataFrame
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags
from sklearn.utils.validation import validate_data

from jgen._data.labels import read_weights
from jgen._data.rows import sources
from jgen._generative import scores
from jgen._numerics.errors import DataError
from jgen._numerics.platform.float64 import device_has_float64
from jgen._prediction import outputs
from jgen._prediction.evaluation import Output, evaluate
from jgen.sklearn import _labels
from jgen.sklearn._state import State

MatrixLike: TypeAlias = ArrayLike | IntoDataFrame | scipy.sparse.sparray | scipy.sparse.spmatrix
Matrix: TypeAlias = Shaped[np.ndarray, "n d"] | Shaped[Array, "n d"] | scipy.sparse.csr_array
Weights: TypeAlias = Float[np.ndarray, " n"] | Float[Array, " n"] | None


class LabelledRows(NamedTuple):
    x: Any
    codes: _labels.Codes
    weights: Weights


class Estimator(ClassifierMixin, BaseEstimator, abc.ABC):
    """The core checks the values of X as it reads them, so nothing here makes a pass over X.

    Subclasses declare their parameters as dataclass fields, and keep scikit-learn's `repr` and comparison by identity.
    """

    _accepts_sparse: ClassVar[bool] = False
    _accepts_nan: ClassVar[bool] = True
    _accepts_negative: ClassVar[bool] = True

    classes_: _labels.Classes
    n_features_in_: int
    _state: State

    def predict(self, X: MatrixLike) -> Shaped[np.ndarray, " n"]:
        """The likeliest class of each row.

        Arguments:

        - `X`: the rows, [n, d], in a form that `fit` takes.
        """
        codes = self._evaluate(outputs.labels, X, writable=False)
        return np.asarray(self.classes_).take(codes)

    def predict_proba(self, X: MatrixLike) -> Float[np.ndarray, "n k"]:
        """The probability of each of `classes_`.

        Arguments:

        - `X`: the rows, [n, d], in a form that `fit` takes.
        """
        return self._evaluate(outputs.probabilities, X)

    def predict_log_proba(self, X: MatrixLike) -> Float[np.ndarray, "n k"]:
        """Log-probabilities, exact where the probabilities themselves underflow.

        Arguments:

        - `X`: the rows, [n, d], in a form that `fit` takes.
        """
        return self._evaluate(outputs.log_probabilities, X)

    @property
    def model_(self) -> Any:
        """The jgen model that predicts. Its class i is `classes_[i]`."""
        with self._naming_errors():
            return self._predictor()

    def __sklearn_is_fitted__(self) -> bool:
        return "_state" in vars(self)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse, tags.input_tags.allow_nan = self._accepts_sparse, self._accepts_nan
        tags.input_tags.positive_only = not self._accepts_negative
        return tags

    def _fitted_state(self) -> State:
        if "_state" not in vars(self):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return self._state

    def _predictor(self) -> Any:
        state = self._fitted_state()
        return state.model if state.calibrated is None else state.calibrated

    def _evaluate(
        self, output: Output, X: MatrixLike, rule: object = None, *, model: Any = None, writable: bool = True
    ) -> np.ndarray:
        with self._naming_errors():
            values = np.asarray(evaluate(model or self._predictor(), output, self._query(X), rule))
        return values.copy() if writable and not values.flags.writeable else values

    def _decision(self, output: Output, X: MatrixLike) -> np.ndarray:
        output = output if self._fitted_state().calibrated is None else outputs.logits
        return self._evaluate(scores.log_odds if len(self.classes_) == 2 else output, X)

    def _query(self, X: MatrixLike) -> Any:
        return self._read(X, reset=False)

    def _read(self, X: Any, *, reset: bool) -> Any:
        """X as the core takes it. With `reset` its columns are noted, and otherwise checked."""
        if _is_plain(X) and "feature_names_in_" not in vars(self):
            if reset:
                self.n_features_in_ = X.shape[1]
            if X.shape[1] == self.n_features_in_:
                return X
        sparse = "csr" if self._accepts_sparse else False
        if isinstance(X, np.ma.MaskedArray):
            X = sources.numbers(X, "X")
        try:
            x = validate_data(self, X, reset=reset, accept_sparse=sparse, ensure_all_finite=False)
            return x.astype(np.float64) if x.dtype == object else x
        except ValueError as error:
            if "could not convert" in str(error) and nw.dependencies.is_into_dataframe(X):
                _raise_for_text(nw.from_native(X, eager_only=True))
            raise

    def _labelled(
        self, x: Any, y: ArrayLike, sample_weight: ArrayLike | None, declared: _labels.Classes | None = None
    ) -> LabelledRows:
        """Sets `classes_`, to the `declared` ones or else those of `y`."""
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        (classes, codes), num_rows = _labels.encode(y), x.shape[0]
        if len(codes) != num_rows:
            raise DataError(f"X and y have inconsistent numbers of samples: {num_rows} and {len(codes)}.")
        if declared is not None:
            classes, codes = declared, _labels.recode(classes, codes, declared)
        self.classes_ = classes
        if isinstance(sample_weight, numbers.Real):
            sample_weight = np.full(num_rows, sample_weight)
        return LabelledRows(x, codes, read_weights(sample_weight, num_rows))

    @contextlib.contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        """A fit that fails leaves the estimator as it was."""
        before = vars(self).copy()
        try:
            with self._naming_errors():
                yield
        except BaseException:
            self.__dict__ = before
            raise

    @contextlib.contextmanager
    def _naming_errors(self) -> Iterator[None]:
        try:
            yield
        except DataError as error:
            raise self._named(error) from None

    def _named(self, error: DataError) -> DataError:
        """The error, with the user's names for its class and column."""
        place, template = dict(error.place), error.template.replace("{x}", "X")
        if isinstance(place.get("label"), int):
            place["label"] = repr(self.classes_.tolist()[place["label"]])
        if isinstance(place.get("column"), int) and hasattr(self, "feature_names_in_"):
            place["column"] = repr(self.feature_names_in_[place["column"]])
        value = place.get("value")
        if "column" in place and not self._accepts_negative and isinstance(value, np.number) and value < 0:
            template = f"Negative values in data passed to {type(self).__name__}: {template}"
        return type(error)(template, place).with_traceback(error.__traceback__)

    def _require_default(self, name: str, default: object, reason: str) -> None:
        if getattr(self, name) != default:
            raise ValueError(f"{type(self).__name__} does not support {name}={getattr(self, name)!r}: {reason}.")

    def _require_one_of(self, name: str, options: tuple[object, ...]) -> None:
        if getattr(self, name) not in options:
            raise ValueError(f"{name} must be one of {options}, not {getattr(self, name)!r}.")


def _is_plain(X: Any) -> bool:
    """Whether X needs no conversion. scikit-learn's validation takes longer than a small prediction."""
    plain = type(X) in (np.ndarray, np.memmap) or isinstance(X, jax.Array)
    return plain and X.ndim == 2 and X.size > 0 and X.dtype.kind in "biuf"


def _raise_for_text(frame: nw.DataFrame[Any]) -> None:
    for column in frame.iter_columns():
        try:
            column.to_numpy().astype(np.float64)
        except (TypeError, ValueError) as error:
            message = "Column {name} of X must hold numbers: {reason}. Encode it, or use MixedNB."
            raise DataError(message, {"name": repr(column.name), "reason": error}) from None


def needs_float64(x: Matrix) -> bool:
    """Integers count as float64, as in scikit-learn. A TPU has none, so there their digits go in two words."""
    return (x.dtype.kind != "f" or x.dtype.itemsize > 4) and device_has_float64()

"""Linear and quadratic discriminant analysis."""

from __future__ import annotations

import numbers
from dataclasses import KW_ONLY, dataclass
from typing import Any

import jax
import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags

from jgen._families.gaussian.tied import Projection
from jgen._generative import scores
from jgen._generative.pipeline import estimate, summarize_data
from jgen._generative.summary import Summary
from jgen._numerics.checks import fraction
from jgen._numerics.errors import DataError
from jgen._programs import program
from jgen._registry import register
from jgen.sklearn._covariances import with_covariances
from jgen.sklearn._estimator import LabelledRows, MatrixLike
from jgen.sklearn._gaussian import gaussian, methods_for
from jgen.sklearn._generative import Generative, checked_priors
from jgen.sklearn._linear import Linear
from jgen.sklearn._state import Recipe, State, fitted

_TOL = 1e-4
_linear_form = program(lambda density, log_prior: density.centred_form(log_prior))


class Discriminant(Generative):
    shrinkage: float | str | None
    priors: ArrayLike | None
    method: str
    covariance_estimator: Any

    @fitted
    def means_(self) -> Float[np.ndarray, "k d"]:
        return self._generative.density.means

    @fitted
    def priors_(self) -> Float[np.ndarray, " k"]:
        return np.exp(np.asarray(self._log_prior))

    def _fit(self, recipe: Recipe, batch: LabelledRows) -> State:
        if self.covariance_estimator is None:
            return super()._fit(recipe, batch)
        if batch.weights is not None:
            raise ValueError("A covariance_estimator takes no sample_weight. Use shrinkage.")
        summary = with_covariances(summarize_data(self._data(recipe, batch)), self.covariance_estimator, batch)
        return State(recipe.follow(estimate, summary), summary, recipe)

    def _add(self, recipe: Recipe, batch: LabelledRows, earlier: Summary | None) -> State:
        self._require_default("covariance_estimator", None, "it needs all the rows at once, which only fit has")
        try:
            return super()._add(recipe, batch, earlier)
        except DataError as error:
            if error.place.get("value") != "NaN":
                raise
            raise DataError(
                "{x} holds NaN in row {row}, column {column}, but partial_fit needs complete rows. "
                "Use fit, which runs EM over all the rows.",
                error.place,
            ) from None

    def _recipe_for(self, covariance: str, shrinkage: float | None, target: float | None = None) -> Recipe:
        self._require_default("tol", _TOL, "the test of rank follows the precision, and ignores each column's units")
        if self.covariance_estimator is not None and (self.shrinkage not in (None, 0) or self.calibrate):
            raise ValueError(
                "Pass only one of covariance_estimator, shrinkage and calibrate: each sets the covariance."
            )
        self._require_one_of("solver", ("svd", "lsqr", "eigen"))
        family = gaussian(covariance, shrinkage=shrinkage, shrinkage_target=target)
        priors = checked_priors(self.priors, "priors", len(self.classes_))
        return Recipe(family, methods_for(self.method, self.shrinkage), priors)

    def _fixed_shrinkage(self) -> float | None:
        if isinstance(self.shrinkage, numbers.Real):
            return float(self.shrinkage)
        if not isinstance(self.shrinkage, str | None) or self.shrinkage not in (None, "auto"):
            raise ValueError(f'shrinkage must be None, "auto" or a number from 0 to 1, not {self.shrinkage!r}.')
        return None


@register("jgen.sklearn.LinearDiscriminantAnalysis")
@dataclass(eq=False, repr=False)
class LinearDiscriminantAnalysis(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Linear, Discriminant):
    """Gaussian classes that share one covariance. NaN is a missing cell.

    Arguments:

    - `solver`: `"svd"`, `"lsqr"` or `"eigen"`. It has no effect.
    - `shrinkage`: `"auto"` for the default prior, or a number s for (1 − s) C + s × mean variance × I.
    - `priors`: class probabilities, [k], in place of the frequencies.
    - `n_components`: how many discriminant directions `transform` keeps. Left out, all.
    - `store_covariance`: has no effect: `covariance_` is always there.
    - `tol`: must keep its default, as the test of rank follows the precision.
    - `covariance_estimator`: one of `sklearn.covariance`, or the like. A copy is fitted to each class's rows.
    - `method`: `"auto"` is maximum likelihood where that exists, and otherwise the posterior mean under the default
      prior; `method_` says which. Or `"ml"`, `"map"`, `"mean"` or `"predictive"`.
    - `calibrate`: whether to calibrate the probabilities out of fold, as `jgen.fit_calibrated` does.

    >>> lda = LinearDiscriminantAnalysis().fit([[0], [1], [2], [4], [5], [6]], list("aaabbb"))
    >>> lda.predict([[2.5], [3.5]]).tolist(), lda.coef_.round(3).tolist()
    (['a', 'b'], [[6.0]])
    """

    solver: str = "svd"
    shrinkage: float | str | None = None
    priors: ArrayLike | None = None
    n_components: int | None = None
    store_covariance: bool = False
    tol: float = _TOL
    covariance_estimator: Any = None
    _: KW_ONLY
    method: str = "auto"

    def decision_function(self, X: MatrixLike) -> Float[np.ndarray, "n ..."]:
        """`X @ coef_.T + intercept_`. For two classes, the log-odds of the second.

        Arguments:

        - `X`: the rows, [n, d], in a form that `fit` takes.
        """
        return self._decision(scores.linear_discriminants, X)

    def transform(self, X: MatrixLike) -> Float[np.ndarray, "n r"]:
        """The rows on Fisher's discriminant directions, best first.

        Arguments:

        - `X`: the rows, [n, d], in a form that `fit` takes.
        """
        model = self._generative
        return self._evaluate(scores.projected, X, (model.rule, self._projection), model=model)[
            :, : self._n_features_out
        ]

    @fitted
    def covariance_(self) -> Float[np.ndarray, "d d"]:
        return self._generative.density.covariance

    @fitted
    def scalings_(self) -> Float[np.ndarray, "d r"]:
        return self._projection.directions  # type: ignore[return-value]

    @fitted
    def xbar_(self) -> Float[np.ndarray, " d"]:
        return self._projection.centre.value  # type: ignore[return-value]

    @fitted
    def explained_variance_ratio_(self) -> Float[np.ndarray, " r"]:
        return np.asarray(self._projection.explained)[: self._n_features_out]

    @fitted
    def _projection(self) -> Projection:
        return self._generative.projection()

    @fitted
    def _linear(self) -> list[np.ndarray]:
        if self.method_ == "predictive" or self._state.calibrated is not None:
            raise AttributeError('A calibrated or "predictive" model is not linear, so it has no coef_ or intercept_.')
        parts = jax.device_get(_linear_form(self._generative.density, self._log_prior))
        return [part[1:] - part[:1] if len(part) == 2 else part for part in parts]

    def _recipe(self) -> Recipe:
        most = min(len(self.classes_) - 1, self.n_features_in_)
        wanted = self.n_components
        if wanted is not None and not (isinstance(wanted, numbers.Integral) and 1 <= int(wanted) <= most):
            raise ValueError(
                f"n_components cannot be larger than min(n_features, n_classes - 1), and must be a whole number "
                f"from 1. It is {wanted!r}, with {self.n_features_in_} feature(s) and {len(self.classes_)} class(es)."
            )
        self._n_features_out = most if wanted is None else wanted
        return self._recipe_for("tied", self._fixed_shrinkage())

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


@register("jgen.sklearn.QuadraticDiscriminantAnalysis")
@dataclass(eq=False, repr=False, kw_only=True)
class QuadraticDiscriminantAnalysis(Discriminant):
    """Gaussian classes, each with its own covariance. NaN is a missing cell.

    Arguments:

    - `solver`: `"svd"`, `"lsqr"` or `"eigen"`. It has no effect.
    - `shrinkage`: `"auto"` for the default prior, or a number s for (1 − s) C + s × mean variance × I.
    - `priors`: class probabilities, [k], in place of the frequencies.
    - `reg_param`: a number r that replaces each covariance C with (1 − r) C + r I.
    - `store_covariance`: has no effect: `covariance_` is always there.
    - `tol`: must keep its default, as the test of rank follows the precision.
    - `covariance_estimator`: one of `sklearn.covariance`, or the like. A copy is fitted to each class's rows.
    - `method`: `"auto"` is maximum likelihood where that exists, and otherwise the posterior mean under the default
      prior; `method_` says which. Or `"ml"`, `"map"`, `"mean"` or `"predictive"`.
    - `calibrate`: whether to calibrate the probabilities out of fold, as `jgen.fit_calibrated` does.

    >>> qda = QuadraticDiscriminantAnalysis().fit([[-1], [0], [1], [-9], [0], [9]], ["narrow"] * 3 + ["wide"] * 3)
    >>> qda.predict([[0.5], [5.0]]).tolist()
    ['narrow', 'wide']
    """

    solver: str = "svd"
    shrinkage: float | str | None = None
    priors: ArrayLike | None = None
    reg_param: float = 0.0
    store_covariance: bool = False
    tol: float = _TOL
    covariance_estimator: Any = None
    method: str = "auto"

    def decision_function(self, X: MatrixLike) -> Float[np.ndarray, "n ..."]:
        """log p(x, class), less the powers of 2π. For two classes, the log-odds of the second.

        Arguments:

        - `X`: the rows, [n, d], in a form that `fit` takes.
        """
        return self._decision(scores.quadratic_discriminants, X)

    @fitted
    def covariance_(self) -> list[Float[np.ndarray, "d d"]]:
        return list(np.asarray(self._generative.density.covariance))

    @fitted
    def scalings_(self) -> list[Float[np.ndarray, " d"]]:
        """Each class's variances along its principal axes, largest first."""
        return list(self._principal_axes.eigenvalues[:, ::-1])

    @fitted
    def rotations_(self) -> list[Float[np.ndarray, "d d"]]:
        """Each class's principal axes, as columns."""
        return list(self._principal_axes.eigenvectors[:, :, ::-1])

    @fitted
    def _principal_axes(self) -> Any:
        return np.linalg.eigh(np.asarray(self._generative.density.covariance))

    def _recipe(self) -> Recipe:
        shrinkage = self._fixed_shrinkage()
        if self.reg_param == 0:
            return self._recipe_for("full", shrinkage)
        if shrinkage is not None:
            raise ValueError("Pass reg_param or a number for shrinkage, not both.")
        return self._recipe_for("full", float(fraction(self.reg_param, "reg_param")), 1.0)

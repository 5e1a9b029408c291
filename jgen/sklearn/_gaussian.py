"""Gaussian naive Bayes, and the choice of family and method for all the Gaussian estimators."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any, get_args

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from jgen._families.contract import Method
from jgen._families.gaussian import Gaussian
from jgen._generative.fit import Draft
from jgen._generative.padding import padded
from jgen._generative.summary import Summary
from jgen._numerics.checks import non_negative
from jgen._numerics.columns import describe
from jgen._programs import program
from jgen._registry import register
from jgen.sklearn._estimator import LabelledRows
from jgen.sklearn._generative import NaiveBayes, checked_priors
from jgen.sklearn._state import Recipe, State, fitted

# Building a family takes a good part of a small fit.
gaussian = functools.lru_cache(64)(Gaussian)


def methods_for(method: Any, shrinkage: float | str | None = None) -> tuple[Method, ...]:
    if method not in ("auto", *get_args(Method)):
        raise ValueError(f"method must be one of {('auto', *get_args(Method))}, not {method!r}.")
    if shrinkage != "auto":
        return ("ml", "mean") if method == "auto" else (method,)
    if method == "ml":
        raise ValueError('shrinkage="auto" asks for the prior, but method="ml" for none. Leave one out.')
    return ("mean",) if method == "auto" else (method,)


@register("jgen.sklearn.GaussianNB")
@dataclass(eq=False, repr=False, kw_only=True)
class GaussianNB(NaiveBayes):
    """Independent Gaussian columns, dense or sparse. NaN is a missing cell.

    Arguments:

    - `priors`: class probabilities, [k], in place of the frequencies.
    - `var_smoothing`: adds this share of the largest column variance to every variance. By default nothing is added, so
      that one column's units never blur another.
    - `method`: `"auto"` is maximum likelihood where that exists, and otherwise the posterior mean under the default
      prior; `method_` says which. Or `"ml"`, `"map"`, `"mean"` or `"predictive"`.
    - `calibrate`: whether to calibrate the probabilities out of fold, as `jgen.fit_calibrated` does.

    >>> GaussianNB().fit([[0], [1], [2], [4], [5], [6]], list("aaabbb")).predict_proba([[3.25]]).round(3).tolist()
    [[0.182, 0.818]]
    """

    _accepts_sparse = True

    priors: ArrayLike | None = None
    var_smoothing: float | None = None
    method: str = "auto"

    @fitted
    def theta_(self) -> Float[np.ndarray, "k d"]:
        return self._generative.density.means

    @fitted
    def var_(self) -> Float[np.ndarray, "k d"]:
        """0 for a column that never varies, which predictions ignore."""
        density = self._generative.density
        return np.where(density.kept, density.covariance, 0)

    @fitted
    def class_prior_(self) -> Float[np.ndarray, " k"]:
        return np.exp(np.asarray(self._log_prior))

    @fitted
    def epsilon_(self) -> float:
        """What `var_smoothing` added to each variance."""
        return float(self._state.recipe.family.ridge or 0)

    def _recipe(self) -> Recipe:
        priors = checked_priors(self.priors, "priors", len(self.classes_), rescale=False)
        return Recipe(gaussian("diag"), methods_for(self.method), priors)

    def _fit_calibrated(self, recipe: Recipe, batch: LabelledRows) -> State:
        if self.var_smoothing is not None:
            recipe = self._adjusted(recipe, Draft(self._data(recipe, batch)).summary)
        return super()._fit_calibrated(recipe, batch)

    def _adjusted(self, recipe: Recipe, summary: Summary) -> Recipe:
        if self.var_smoothing is None:
            return recipe
        ridge = non_negative(self.var_smoothing, "var_smoothing") * float(_largest_variance(padded(summary)))
        return recipe._replace(family=Gaussian("diag", ridge=ridge))


@program
def _largest_variance(summary: Summary) -> Float[Array, ""]:
    """Finite even for a spoilt summary, whose estimate then names the cause."""
    columns = describe(summary.statistics.moments)
    variance = columns.variance / summary.statistics.scale / summary.statistics.scale
    return jnp.where(columns.varies & jnp.isfinite(variance), variance, 0).max()

"""Everything that can fit a `Problem`, behind one interface."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from importlib.util import find_spec
from typing import Any

import jax
import numpy as np
from sklearn import discriminant_analysis, impute, naive_bayes, pipeline

import jgen
from benchmarks.backends import NumPy
from benchmarks.baselines import Baseline
from benchmarks.case import Side
from benchmarks.problem import Problem

ESTIMATORS = {
    "tied": "LinearDiscriminantAnalysis",
    "full": "QuadraticDiscriminantAnalysis",
    "diag": "GaussianNB",
    "bernoulli": "BernoulliNB",
    "multinomial": "MultinomialNB",
    "categorical": "CategoricalNB",
    "markov": "MarkovClassifier",
}
_SOLVERS = {"tied": ("lsqr", "eigen", "svd"), "full": ("eigen", "svd")}


@dataclass(frozen=True)
class Contender:
    """`fit(x, y)` returns a model with `predict_proba`. `place` puts an array where it wants it, off the clock."""

    name: str
    fit: Callable[[Any, Any], Any]
    place: Callable[[Any], Any] = lambda array: array
    fetch: Callable[[Any], np.ndarray] = np.asarray

    def side(self, problem: Problem, operation: str) -> Side:
        """A fit leaves its model with the problem, for the row that predicts with it."""
        held: dict[str, Any] = {}

        def fit() -> Any:
            problem.fitted[self.name] = self.fit(held["x"], held["y"])
            return problem.fitted[self.name]

        def place_training_rows() -> None:
            held.update(x=self.place(problem.as_given(problem.x)), y=self.place(problem.labels_as_given()))

        def place_queries() -> None:
            if self.name not in problem.fitted:
                place_training_rows()
                fit()
            held.update(x=self.place(problem.as_given(problem.queries)), model=problem.fitted[self.name])

        def check_model(model: Any) -> np.ndarray:
            return self.fetch(model.predict_proba(self.place(problem.as_given(problem.queries[problem.checked]))))

        def check_probabilities(found: Any) -> np.ndarray:
            return self.fetch(found)[problem.checked]

        if operation == "fit":
            return Side(self.name, fit, check_model, prepare=place_training_rows)
        if operation != "probabilities":
            raise ValueError(f'operation must be "fit" or "probabilities", not {operation!r}.')
        return Side(
            self.name, lambda: held["model"].predict_proba(held["x"]), check_probabilities, prepare=place_queries
        )


def core(problem: Problem) -> Contender:
    return Contender("jgen", partial(jgen.fit, problem.family, weights=problem.weights, method=problem.method))


def default_prior(problem: Problem) -> Contender:
    return Contender("default prior", partial(jgen.fit, problem.family, weights=problem.weights))


def on_device(problem: Problem) -> Contender:
    return replace(core(problem), name="on device", place=lambda array: jax.block_until_ready(jax.device_put(array)))


def drop_in(problem: Problem) -> Contender:
    return Contender("jgen.sklearn", _fitter(problem, getattr(jgen.sklearn, ESTIMATORS[problem.model])))


def numpy(problem: Problem) -> Contender:
    return Contender("NumPy", lambda x, y: Baseline(problem.model, problem.classes, problem.levels, NumPy()).fit(x, y))


def scikit_learn(problem: Problem) -> list[Contender]:
    """Each solver, the usual winner first. Where scikit-learn lacks the job, the nearest that it offers."""
    if problem.model == "markov":
        return []
    estimator = scikit_learn_class(problem.model)
    if problem.form == "missing":
        imputing = partial(pipeline.make_pipeline, impute.SimpleImputer(), estimator())
        return [Contender("scikit-learn after imputing", _fitter(problem, imputing))]
    if problem.form == "soft labels":
        return [Contender("scikit-learn, a pass a class", partial(_fit_soft_labels, estimator))]
    if problem.model not in _SOLVERS:
        return [Contender("scikit-learn", _fitter(problem, estimator))]
    solvers = _SOLVERS[problem.model]
    return [Contender(f"scikit-learn {name}", _fitter(problem, partial(estimator, solver=name))) for name in solvers]


def scikit_learn_class(model: str) -> Any:
    return getattr(discriminant_analysis if model in _SOLVERS else naive_bayes, ESTIMATORS[model])


def pomegranate(problem: Problem, operation: str) -> list[Contender]:
    """It has no tied or multinomial model, and it scores a chain in a Python loop over rows, which takes hours."""
    models = ["full", "diag", "bernoulli", "categorical", *(["markov"] if operation == "fit" else [])]
    if not find_spec("pomegranate") or problem.model not in models or problem.form not in ("plain", "sorted"):
        return []
    return [Contender("pomegranate", partial(importlib.import_module("benchmarks.pomegranate_peer").fit, problem))]


def _fitter(problem: Problem, make: Callable[[], Any]) -> Callable[[Any, Any], Any]:
    options = {} if problem.weights is None else {"sample_weight": problem.weights}
    return lambda x, y: make().fit(x, y, **options)


def _fit_soft_labels(make: Callable[[], Any], x: np.ndarray, y: np.ndarray) -> Any:
    model, classes = make(), np.arange(y.shape[1])
    for label in classes:
        model.partial_fit(x, np.full(len(x), label), classes, sample_weight=y[:, label])
    return model

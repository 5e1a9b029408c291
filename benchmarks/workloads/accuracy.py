"""One family's probabilities against the float64 reference, from host arrays and from device arrays."""

from typing import Any

import jax
import numpy as np
from scipy import special
from sklearn.linear_model import LogisticRegression

import jgen
from benchmarks import reference
from benchmarks.case import Figures
from benchmarks.problem import Problem

_TOLERANCE = 1e-4


def build(model: str, **shape: Any) -> Figures:
    """`model` is one that `Problem` knows, or "product" or "logistic"."""
    fit, x, y, queries, expected = {"product": _product, "logistic": _logistic}.get(model, _family)(model, **shape)
    inputs = {"host": (x, y, queries)}
    if shape.get("form") != "sparse":
        inputs["device"] = jax.device_put(inputs["host"])
    errors = {
        f"error from {place} arrays": np.abs(np.asarray(fit(x, y).predict_proba(queries)) - expected).max()
        for place, (x, y, queries) in inputs.items()
    }
    correct = all(error <= _TOLERANCE for error in errors.values())
    return Figures(errors, f"within {_TOLERANCE:.0e}", correct, correct)


def _family(model: str, **shape: Any) -> tuple[Any, ...]:
    problem = Problem(model, **shape)

    def fit(x: Any, y: Any) -> Any:
        return jgen.fit(problem.family, x, y, weights=problem.weights, method=problem.method)

    return fit, problem.x, problem.y, problem.queries[problem.checked], problem.expected


def _product(model: str, **shape: Any) -> tuple[Any, ...]:
    parts = {name: Problem(name, **shape) for name in ("bernoulli", "poisson")}
    family = jgen.Product({name: part.family for name, part in parts.items()})
    x, y = {name: part.x for name, part in parts.items()}, parts["poisson"].y
    queries = {name: part.queries[part.checked] for name, part in parts.items()}
    scores = np.sum([reference.log_likelihood(name, x[name], y, queries[name]) for name in parts], 0)
    return lambda x, y: jgen.fit(family, x, y), x, y, queries, reference.bayes_rule(scores, y)


def _logistic(model: str, **shape: Any) -> tuple[Any, ...]:
    problem = Problem("tied", **shape)
    queries = problem.queries[problem.checked]
    exact = LogisticRegression(solver="newton-cholesky", tol=1e-10).fit(problem.x.astype(np.float64), problem.y)
    expected = special.softmax(queries @ exact.coef_.T + exact.intercept_, axis=1)
    return lambda x, y: jgen.fit_logistic(x, y)[0], problem.x, problem.y, queries, expected

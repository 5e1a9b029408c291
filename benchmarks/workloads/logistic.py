"""Logistic regression with the default L2 penalty, judged by the objective that each side reaches."""

import importlib
from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any

import jax
import numpy as np
from sklearn.linear_model import LogisticRegression

import jgen
from benchmarks import data, reference
from benchmarks.case import Case, Side

_MOST_ITERATIONS = 10_000


def build(solvers: Sequence[str], beside: bool = True, letter: bool = False, **shape: Any) -> Case:
    """The other keys go to `data.gaussian`. With `letter`, the data are the first `rows` of that set, unscaled."""
    x, y = _letter(shape["rows"]) if letter else data.gaussian(**shape)

    def core(name: str, x_given: Any, y_given: Any) -> Side:
        def objective(model: Any) -> float:
            return reference.logistic_objective(x, y, model.weights, model.bias)

        return Side(name, lambda: jgen.fit_logistic(x_given, y_given)[0], objective)

    def estimator(name: str, make: Any, **options: Any) -> Side:
        def objective(model: Any) -> float:
            return reference.logistic_objective(x, y, model.coef_, model.intercept_)

        return Side(name, lambda: make(max_iter=_MOST_ITERATIONS, **options).fit(x, y), objective)

    peers = [estimator(f"scikit-learn {solver}", LogisticRegression, solver=solver) for solver in solvers]
    if find_spec("sklearnex"):
        peers.append(estimator("intelex", importlib.import_module("sklearnex.linear_model").LogisticRegression))
    return Case(
        ours=[core("jgen", x, y), estimator("jgen.sklearn", jgen.sklearn.LogisticRegression)],
        peers=peers,
        beside=[core("on device", *jax.device_put((x, y)))] if beside else [],
        objective=True,
        tolerance=1e-5,
        peer_tolerance=1e-3,
        # No solver does less than one gradient.
        bytes_moved=x.nbytes,
        flops=4 * x.size * int(y.max()),
    )


def _letter(rows: int) -> tuple[np.ndarray, np.ndarray]:
    table = np.loadtxt(data.reference_file("letter"), str, delimiter=",", quotechar='"', max_rows=rows + 1)
    is_label = table[0] == "lettr"
    x = np.ascontiguousarray(table[1:, ~is_label], np.float32)
    return x, np.unique(table[1:, is_label].ravel(), return_inverse=True)[1]

"""Cross-validation, leave-one-out and gradients through a fit, beside the obvious way to get each."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from scipy import optimize, special
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, LeaveOneOut, PredefinedSplit, cross_val_predict
from sklearn.naive_bayes import MultinomialNB

import jgen
from benchmarks import data, reference
from benchmarks.case import Case, Side


def build(task: str, **shape: Any) -> Case:
    tasks: dict[str, Callable[..., Case]] = {"grid": _grid, "leave-one-out": _leave_one_out, "gradient": _gradient}
    return tasks[task](**shape)


def _grid(rows: int, columns: int, classes: int, folds: int, candidates: int) -> Case:
    """The held-out log-loss of each shrinkage of LDA."""
    (x, y), fold = data.gaussian(rows, columns, classes), np.arange(rows) % folds
    shrinkages = np.linspace(0, 0.95, candidates).tolist()

    def ours() -> Any:
        grid = [jgen.Gaussian("tied", shrinkage=shrinkage) for shrinkage in shrinkages]
        return jgen.cross_validate(grid, x, y, folds=fold, method="ml")

    def search(solver: str) -> Side:
        model, grid = LinearDiscriminantAnalysis(solver=solver), {"shrinkage": shrinkages}
        search = GridSearchCV(model, grid, scoring="neg_log_loss", cv=PredefinedSplit(fold), refit=False)
        return Side(f"GridSearchCV {solver}", lambda: search.fit(x, y), lambda s: -s.cv_results_["mean_test_score"])

    return Case([Side("jgen", ours, lambda scores: scores.fold_log_loss.mean(1))], [search("lsqr"), search("eigen")])


def _leave_one_out(model: str, rows: int, columns: int, classes: int) -> Case:
    choices: dict[str, tuple[Any, ...]] = {
        "tied": (data.gaussian, jgen.Gaussian("tied"), "ml", LinearDiscriminantAnalysis(solver="lsqr")),
        "multinomial": (data.documents, jgen.Multinomial(), "mean", MultinomialNB()),
    }
    draw, family, method, peer = choices[model]
    x, y = draw(rows, columns, classes)

    def refit() -> np.ndarray:
        return cross_val_predict(peer, x, y, cv=LeaveOneOut(), method="predict_proba")

    ours = Side("jgen", lambda: jgen.leave_one_out(family, x, y, method=method), np.exp)
    return Case([ours], [Side("scikit-learn refits", refit)])


def _gradient(model: str, rows: int, columns: int, classes: int) -> Case:
    """The gradient of the mean loss on as many other rows, with respect to each training row's weight."""
    (x, queries), (y, truth) = (np.split(part, 2) for part in data.gaussian(2 * rows, columns, classes))
    exact, exact_queries, own = x.astype(np.float64), queries.astype(np.float64), (np.arange(rows), truth)

    @jax.jit
    @jax.grad
    def ours(weights: Any, x: Any, y: Any, queries: Any) -> Any:
        if model == "tied":
            summary = jgen.summarize(jgen.Gaussian("tied"), x, y, weights=weights, num_classes=classes)
            fitted: Any = jgen.estimate(jgen.Gaussian("tied"), summary, method="ml")
        else:
            fitted = jgen.fit_logistic(x, y, weights=weights, num_classes=classes)[0]
        return -fitted.predict_log_proba(queries)[own].mean()

    def loss(weights: np.ndarray) -> float:
        if model == "tied":
            found = np.log(reference.probabilities("tied", exact, y, exact_queries, weights))
        else:
            fitted = LogisticRegression(solver="newton-cholesky", tol=1e-12).fit(exact, y, weights)
            found = special.log_softmax(fitted.decision_function(exact_queries), axis=1)
        return -found[own].mean()

    peer = "NumPy" if model == "tied" else "scikit-learn"
    return Case(
        [Side("jgen", lambda: ours(np.ones(rows, np.float32), x, y, queries))],
        [Side(f"{peer} finite differences", lambda: optimize.approx_fprime(np.ones(rows), loss, 1e-5))],
        # One row's say in a mean loss falls as 1 / rows.
        tolerance=1e-2 / rows,
        peer_tolerance=1e-2 / rows,
    )

"""Each model's textbook formulas in float64, one class at a time. Slow, and independent of jgen."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import scipy.sparse
from jaxtyping import Float
from scipy import linalg, special, stats

Scores = Float[np.ndarray, "m k"]
Classes = Iterator[tuple[Any, Float[np.ndarray, " n"]]]


def probabilities(model: str, x: Any, y: np.ndarray, queries: Any, weights: Any = None, **options: Any) -> Scores:
    return bayes_rule(log_likelihood(model, x, y, queries, weights, **options), y, weights)


def bayes_rule(scores: Scores, y: np.ndarray, weights: Any = None) -> Scores:
    return special.softmax(scores + np.log(y.sum(0, np.float64) if y.ndim == 2 else np.bincount(y, weights)), axis=1)


def log_likelihood(model: str, x: Any, y: np.ndarray, queries: Any, weights: Any = None, **options: Any) -> Scores:
    """Up to a constant in each row. Gaussians are ML, and the other models add 1 to each count."""
    classes, queries = _classes(x, y, weights), queries.astype(np.float64)
    if model == "tied":
        return _tied(classes, queries)
    return np.stack([_CLASS_SCORES[model](rows, own, queries, **options) for rows, own in classes], 1)


def logistic_objective(x: np.ndarray, y: np.ndarray, weights: Any, bias: Any) -> float:
    """Σ loss + ‖W‖²/2. A single row of weights is class 1 against class 0."""
    weights = np.asarray(weights, np.float64)
    logits = x @ weights.T + np.asarray(bias, np.float64)
    logits = np.hstack([0 * logits, logits]) if len(weights) == 1 else logits
    return (weights**2).sum() / 2 - special.log_softmax(logits, axis=1)[np.arange(len(y)), y].sum()


def _classes(x: Any, y: np.ndarray, weights: Any) -> Classes:
    weights = np.ones(len(y)) if weights is None else weights.astype(np.float64)
    for label in range(y.shape[1] if y.ndim == 2 else y.max() + 1):
        own = np.flatnonzero(y[:, label] if y.ndim == 2 else y == label)
        yield x[own].astype(np.float64), weights[own] * (y[own, label] if y.ndim == 2 else 1)


def _moments(rows: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    mean = weights @ rows / weights.sum()
    centred = (rows - mean) * np.sqrt(weights)[:, None]
    return mean, centred.T @ centred


def _column_moments(rows: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    seen = ~np.isnan(rows)
    count = weights @ seen
    mean = weights @ np.where(seen, rows, 0) / count
    return mean, weights @ np.where(seen, rows - mean, 0) ** 2 / count


def _tied(classes: Classes, queries: np.ndarray) -> Scores:
    means, scatter, count = [], np.zeros((queries.shape[1],) * 2), 0.0
    for rows, weights in classes:
        mean, own = _moments(rows, weights)
        means.append(mean)
        scatter, count = scatter + own, count + weights.sum()
    slopes = linalg.solve(scatter / count, np.transpose(means), assume_a="pos")
    return queries @ slopes - (np.transpose(means) * slopes).sum(0) / 2


def _student(rows: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """The predictive's location, shape and degrees of freedom under NormalInverseWishart(0, 1, d + 2, I)."""
    (mean, scatter), n = _moments(rows, weights), weights.sum()
    scale = np.eye(len(mean)) + scatter + n / (n + 1) * np.outer(mean, mean)
    return n * mean / (n + 1), scale * (n + 2) / (n + 1) / (n + 3), n + 3


def _full(rows: np.ndarray, weights: np.ndarray, queries: np.ndarray, predictive: bool = False) -> np.ndarray:
    if predictive:
        return stats.multivariate_t.logpdf(queries, *_student(rows, weights))
    mean, scatter = _moments(rows, weights)
    # NumPy alone: switching between its BLAS and SciPy's makes their threads fight.
    covariance, centred = scatter / weights.sum(), (queries - mean).T
    return -((centred * np.linalg.solve(covariance, centred)).sum(0) + np.linalg.slogdet(covariance)[1]) / 2


def _diag(rows: np.ndarray, weights: np.ndarray, queries: np.ndarray, predictive: bool = False) -> np.ndarray:
    if predictive:
        location, shape, dof = _student(rows, weights)
        return stats.t.logpdf(queries, dof, location, np.sqrt(shape.diagonal())).sum(1)
    mean, variance = _column_moments(rows, weights)
    return -np.nansum((queries - mean) ** 2 / variance + np.log(variance), 1) / 2


def _spherical(rows: np.ndarray, weights: np.ndarray, queries: np.ndarray) -> np.ndarray:
    mean, variance = _column_moments(rows, weights)
    return stats.norm.logpdf(queries, mean, np.sqrt(variance.mean())).sum(1)


def _bernoulli(rows: np.ndarray, weights: np.ndarray, queries: np.ndarray) -> np.ndarray:
    chance = (weights @ (rows > 0) + 1) / (weights.sum() + 2)
    return (queries > 0) @ special.logit(chance) + np.log1p(-chance).sum()


def _multinomial(rows: Any, weights: np.ndarray, queries: Any, predictive: bool = False) -> np.ndarray:
    alpha = weights @ rows + 1
    if predictive:
        dense = queries.toarray() if scipy.sparse.issparse(queries) else queries
        return stats.dirichlet_multinomial.logpmf(dense, alpha, dense.sum(1))
    return queries @ np.log(alpha / alpha.sum())


def _poisson(rows: np.ndarray, weights: np.ndarray, queries: np.ndarray) -> np.ndarray:
    return stats.poisson.logpmf(queries, (weights @ rows + 1) / (weights.sum() + 1)).sum(1)


def _categorical(rows: np.ndarray, weights: np.ndarray, queries: np.ndarray, levels: int) -> np.ndarray:
    table = np.stack([np.bincount(column, weights, levels) for column in rows.T.astype(int)]) + 1
    return np.log(table / table.sum(1, keepdims=True))[np.arange(len(table)), queries.astype(int)].sum(1)


def _markov(rows: np.ndarray, weights: np.ndarray, queries: np.ndarray, levels: int) -> np.ndarray:
    rows, queries, steps = rows.astype(int), queries.astype(int), np.ones((levels, levels))
    np.add.at(steps, (rows[:, :-1], rows[:, 1:]), weights[:, None])
    transitions = np.log(steps / steps.sum(1, keepdims=True))[queries[:, :-1], queries[:, 1:]]
    return _categorical(rows[:, :1], weights, queries[:, :1], levels) + transitions.sum(1)


_CLASS_SCORES: dict[str, Callable[..., np.ndarray]] = {
    "full": _full,
    "diag": _diag,
    "spherical": _spherical,
    "bernoulli": _bernoulli,
    "multinomial": _multinomial,
    "poisson": _poisson,
    "categorical": _categorical,
    "markov": _markov,
}

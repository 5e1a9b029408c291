"""From log-probabilities that are already on the host to decisions, and to the odds behind them."""

import numpy as np
from jaxtyping import Float, Int

Scores = Float[np.ndarray, "n k"]


def with_prior(log_probabilities: Scores, fitted: Float[np.ndarray, " k"], wanted: Float[np.ndarray, " k"]) -> Scores:
    """Bayes' rule for classes that occur in the `wanted` shares: p(c | x) × wanted / fitted, normalised."""
    scores = log_probabilities + np.log(wanted / fitted)
    return scores - np.logaddexp.reduce(scores, 1, keepdims=True)


def log_odds(scores: Scores, classes: Int[np.ndarray, " n"]) -> Float[np.ndarray, " n"]:
    """log p / (1 − p) of one class in each row. `scores` are log-probabilities up to a constant in each row."""
    own = np.arange(scores.shape[1]) == classes[:, None]
    return scores[own] - np.logaddexp.reduce(np.where(own, -np.inf, scores), 1)


def all_log_odds(log_probabilities: Scores) -> Scores:
    """Only the likeliest class can be so near 1 that 1 − p loses its digits."""
    top = log_probabilities.argmax(1)
    odds = log_probabilities - np.log1p(-np.minimum(np.exp(log_probabilities), 0.5))
    odds[np.arange(len(top)), top] = log_odds(log_probabilities, top)
    return odds


def by_threshold(log_probabilities: Scores, event: int, threshold: float) -> Int[np.ndarray, " n"]:
    """`event` where its probability reaches `threshold`, and elsewhere the likeliest other class."""
    others = np.delete(np.arange(log_probabilities.shape[1]), event)
    likeliest = others[log_probabilities[:, others].argmax(1)]
    return np.where(np.exp(log_probabilities[:, event]) >= threshold, event, likeliest)


def by_costs(log_probabilities: Scores, costs: Float[np.ndarray, "k k"]) -> Int[np.ndarray, " n"]:
    """The class of least expected cost, where `costs[c, a]` is that of predicting a for a row of class c."""
    return (np.exp(log_probabilities) @ costs).argmin(1)

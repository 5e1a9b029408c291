"""Maximum-likelihood Gaussian classifiers in float64. QR of the rows keeps digits that a covariance would lose."""

import numpy as np
from scipy import linalg, special


def reference_log_proba(covariance, x, y, queries):
    x, queries, counts = np.asarray(x, float), np.asarray(queries, float), np.bincount(y)
    means = np.array([x[y == label].mean(0) for label in range(len(counts))])
    shared = _root("tied", x - means[y]) if covariance == "tied" else None
    scores = []
    for label, mean in enumerate(means):
        root = _root(covariance, x[y == label] - mean) if shared is None else shared
        distances = (linalg.solve_triangular(root, (queries - mean).T, trans="T") ** 2).sum(0)
        scores.append(np.log(counts[label]) - distances / 2 - np.log(abs(np.diag(root))).sum())
    return special.log_softmax(np.transpose(scores), 1)


def _root(covariance, gaps):
    if covariance in ("tied", "full"):
        return np.linalg.qr(gaps, mode="r") / np.sqrt(len(gaps))
    variances = (gaps**2).mean(0)
    return np.diag(np.sqrt(variances if covariance == "diag" else np.full_like(variances, variances.mean())))


def log_loss(log_probabilities, labels):
    """Capped at 36 a row, so that one far row does not decide."""
    return np.minimum(-np.asarray(log_probabilities)[np.arange(len(labels)), labels], 36).mean()

"""Spoiled logistic problems, and their optima by float64 SciPy. scikit-learn stops short on many of them."""

from typing import NamedTuple

import numpy as np
import scipy.linalg
import scipy.optimize
from scipy.special import log_softmax, softmax

ROWS, COLUMNS = 2000, 6


class Case(NamedTuple):
    """Held-out rows have the columns of `x`, and none of its outliers."""

    x: np.ndarray
    y: np.ndarray
    held_out: np.ndarray
    truth: np.ndarray

    def rounded(self, dtype):
        return self._replace(x=self.x.astype(dtype), held_out=self.held_out.astype(dtype))


def draw(rng, classes, spoilers=()):
    """Noisy linear labels. Each spoiler changes the columns of all rows, or the training rows alone, in place."""
    x = rng.normal(size=(2 * ROWS, COLUMNS))
    y = (x @ rng.normal(size=(COLUMNS, classes)) + rng.gumbel(size=(len(x), classes))).argmax(1)
    for spoil in spoilers:
        spoil(rng, x, y)
    return Case(x[:ROWS], y[:ROWS], x[ROWS:], y[ROWS:])


def _some_columns(rng):
    return rng.permutation(COLUMNS)[: rng.choice([1, 2, COLUMNS])]


def sentinel_rows(rng, x, y):
    rows = np.flatnonzero(rng.random(ROWS) < rng.choice([0.005, 0.02, 0.2]))
    # A value may be missing in one class only.
    rows = rows[y[rows] == y[rows[0]]] if rng.random() < 0.3 else rows
    x[np.ix_(rows, _some_columns(rng))] = rng.choice([-9999, 999_999, 1e9])


def lone_outlier(rng, x, y):
    x[rng.integers(ROWS), _some_columns(rng)] = rng.choice([-1, 1]) * 10 ** rng.uniform(3, 12)


def near_duplicates(rng, x, y):
    """Start and end times, whose difference is what the labels depend on."""
    x[:, 0] = rng.uniform(0, 10 ** rng.uniform(3, 6), len(x))
    x[:, 1] = x[:, 0] + 60 + 10 * x[:, 1]


def heavy_tails(rng, x, y):
    columns = _some_columns(rng)
    normal = x[:, columns]
    x[:, columns] = normal / abs(rng.normal(size=normal.shape)) if rng.random() < 0.5 else np.exp(4 * normal)


def distant_means(rng, x, y):
    x[:, _some_columns(rng)] += 10 ** rng.uniform(2, 5)


def extreme_scales(rng, x, y):
    # What came before must stay within float32's range.
    x *= np.minimum(10 ** rng.uniform(-30, 30, COLUMNS), 1e33 / abs(x).max(0))[None]


SPOILERS = heavy_tails, near_duplicates, distant_means, sentinel_rows, lone_outlier, extreme_scales


def log_loss(log_probabilities, y):
    return -np.asarray(log_probabilities, np.float64)[np.arange(len(y)), y].sum()


def penalty_of(weights, l2, l1):
    weights = np.asarray(weights, np.float64)
    return l2 / 2 * (weights**2).sum() + l1 * abs(weights).sum()


class Optimum(NamedTuple):
    objective: float
    held_out_loss: float


def optimum(case, l2=0.0, l1=0.0):
    """Newton's method by least squares, on rows whose length is capped ever higher and an L1 term ever sharper."""
    x, y, classes = case.x.astype(np.float64), case.y, case.y.max() + 1
    centre = np.median(x, 0)
    unit = np.maximum(np.median(abs(x - centre), 0), np.sqrt(l2 / len(x)) + l1 / len(x))

    def design(rows):
        return np.column_stack([(rows - centre) / unit, np.ones(len(rows))])

    z, moving = design(x), np.eye(classes)[:, int(classes == 2) :]
    ridge, lasso = (np.tile(np.append(part, 0), moving.shape[1]) for part in (l2 / unit**2, l1 / unit))

    def scores(rows, point):
        return rows @ (moving @ point.reshape(moving.shape[1], -1)).T

    def objective(point):
        return log_loss(log_softmax(scores(z, point), 1), y) + ridge @ point**2 / 2 + lasso @ abs(point)

    def gradient(rows, point, smoothing):
        residuals = softmax(scores(rows, point), 1)
        residuals[np.arange(len(y)), y] = 0
        residuals[np.arange(len(y)), y] = -residuals.sum(1)
        of_penalty = ridge * point + lasso**2 * point / (smoothing + np.hypot(smoothing, lasso * point))
        return (moving.T @ residuals.T @ rows).ravel() + of_penalty

    def newton_step(rows, point, smoothing):
        p, root = softmax(scores(rows, point), 1), np.hypot(smoothing, lasso * point)
        spread = np.sqrt(p)[:, :, None] * (moving[None] - (p @ moving)[:, None])
        of_penalty = np.diag(np.sqrt(ridge + lasso**2 * smoothing / (root * (smoothing + root))))
        factor = np.vstack([np.einsum("nkc,nj->nkcj", spread, rows).reshape(-1, len(point)), of_penalty])
        norms = np.linalg.norm(factor, axis=0) + 1e-100
        inverse = scipy.linalg.pinv(np.linalg.qr(factor / norms, "r"), rtol=1e-12) / norms[:, None]
        return -inverse @ (inverse.T @ gradient(rows, point, smoothing))

    def minimum(rows, point, smoothing):
        for _ in range(40):
            step = newton_step(rows, point, smoothing)

            def slope(length, point=point, step=step):
                return gradient(rows, point + length * step, smoothing) @ step

            if slope(0) > -1e-7:
                break
            point = point + step * (1 if slope(1) <= 0 else scipy.optimize.brentq(slope, 0, 1, xtol=1e-30, disp=False))
        return point

    lengths, points = abs(z).max(1, keepdims=True), [np.zeros(len(ridge))]
    for stage in range(1, max(int(np.log10(lengths.max())) + 2, 8 if l1 else 0)):
        points.append(minimum(z * np.minimum(1, 10.0**stage / lengths), points[-1], max(0.1**stage, 1e-7)))
    best = min(points, key=objective)
    return Optimum(objective(best), log_loss(log_softmax(scores(design(case.held_out), best), 1), case.truth))

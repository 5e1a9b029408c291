"""Textbook float64 computations, one row at a time, and the data that they share."""

import numpy as np
from scipy import special, stats

ROWS, COLUMNS, CLASSES = 200, 4, 3


def correlated_rows(seed=0, rows=ROWS):
    rng = np.random.default_rng(seed)
    y = np.arange(rows) % CLASSES
    mixing = np.eye(COLUMNS) + 0.5 * rng.normal(size=(CLASSES, COLUMNS, COLUMNS)) / 2 + 0.4
    means = 1.5 * rng.normal(size=(CLASSES, COLUMNS))
    return means[y] + np.einsum("nij,nj->ni", mixing[y], rng.normal(size=(rows, COLUMNS))), y


def with_holes(x, share=0.25, seed=1):
    return np.where(np.random.default_rng(seed).random(x.shape) < share, np.nan, x).astype(x.dtype)


def parameters(model):
    """Each class's mean and matrix."""
    density = model.density
    means, matrix = np.asarray(density.means, float), np.asarray(density.covariance, float)
    if model.family.layout == "diag":
        return means, np.array([np.diag(variances) for variances in matrix])
    matrices = np.broadcast_to(matrix, (len(means), *matrix.shape[-2:]))
    inflation = getattr(density, "inflation", None)
    return means, matrices if inflation is None else matrices * np.asarray(inflation)[:, None, None]


def log_densities(x, means, matrices, dof=None):
    found = np.zeros((len(x), len(means)))
    for i, row in enumerate(x):
        seen = ~np.isnan(row)
        for c in range(len(means) if seen.any() else 0):
            own = means[c, seen], matrices[c][np.ix_(seen, seen)]
            law = stats.multivariate_normal(*own) if dof is None else stats.multivariate_t(*own, df=float(dof[c]))
            found[i, c] = law.logpdf(row[seen])
    return found


def conditional(row, mean, matrix):
    """The row with its missing cells at their conditional mean, and their conditional covariance."""
    lost = np.isnan(row)
    slopes = np.linalg.solve(matrix[np.ix_(~lost, ~lost)], matrix[np.ix_(~lost, lost)]).T
    row, spread = row.copy(), np.zeros_like(matrix)
    row[lost] = mean[lost] + slopes @ (row[~lost] - mean[~lost])
    spread[np.ix_(lost, lost)] = matrix[np.ix_(lost, lost)] - slopes @ matrix[np.ix_(~lost, lost)]
    return row, spread


def em_step(x, shares, means, matrices, tied):
    """Maximum likelihood means and covariances, from each row's weight in each class."""
    new_means, scatters = np.zeros_like(means), np.zeros_like(matrices)
    for c, weights in enumerate(shares.T):
        used = weights > 0
        rows, spreads = map(np.array, zip(*(conditional(row, means[c], matrices[c]) for row in x[used]), strict=True))
        new_means[c] = np.average(rows, 0, weights[used])
        gaps = rows - new_means[c]
        scatters[c] = (gaps.T * weights[used]) @ gaps + np.tensordot(weights[used], spreads, 1)
    if tied:
        return new_means, np.broadcast_to(scatters.sum(0) / shares.sum(), scatters.shape).copy()
    return new_means, scatters / shares.sum(0)[:, None, None]


def posterior(log_likelihood, prior):
    return special.softmax(log_likelihood + np.log(np.asarray(prior, float)), axis=1)

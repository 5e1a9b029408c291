"""Files of every format version must load for ever. Never write those in `version1/` and `version2/` again.

Each was fitted to the rows below, with the settings that its expected probabilities spell out.
"""

from pathlib import Path

import numpy as np
import pytest
from scipy import special, stats

import jgen
from jgen._data import storage

FOLDER = Path(__file__).parent / "version1"
LATEST = FOLDER.with_name("version2")

Y = np.array([0, 0, 0, 0, 1, 1, 1])
POINTS = np.array([[0, 1], [1, 0.5], [2, 3], [1, 2], [3, 1], [5, 4], [4, 0]])
COUNTS = np.array([[3, 0], [1, 1], [2, 0], [4, 1], [0, 2], [1, 5], [0, 1]])
CODES = np.array([[0, 0], [0, 1], [0, 2], [1, 0], [1, 2], [1, 2], [0, 1]])
CHAINS = np.array([[0, 0, 0], [0, 0, 1], [0, 1, -1], [1, -1, -1], [1, 1, 0], [1, 1, 1], [0, 1, 1]])
POINT, COUNT, CODE, CHAIN = [2.5, 1.5], [1, 2], [1, 2], [0, 1, 1]

FREQUENCIES = np.array([4, 3]) / 7
BY_CLASS = [POINTS[Y == 0], POINTS[Y == 1]]
SCATTERS = [np.cov(rows.T, ddof=0) * len(rows) for rows in BY_CLASS]
TOTALS = np.array([[10, 2], [1, 8]])


def normal(covariances):
    pairs = zip(BY_CLASS, covariances, strict=True)
    return np.array([stats.multivariate_normal(rows.mean(0), own).pdf(POINT) for rows, own in pairs])


def student(rows, mean, strength, dof, scale):
    n, gap = len(rows), rows.mean(0) - mean
    scale = scale + np.cov(rows.T, ddof=0) * n + strength * n / (strength + n) * np.outer(gap, gap)
    location, df = mean + gap * n / (strength + n), dof + n - 1
    return stats.multivariate_t(location, scale * (1 + 1 / (strength + n)) / df, df).pdf(POINT)


def default_diagonal():
    pooled = np.diag(sum(SCATTERS)) / 5
    return normal([(np.diag(scatter) + pooled) / n for scatter, n in zip(SCATTERS, (4, 3), strict=True)])


# Alpha 2 and beta 1, with a one wherever a count exceeds 1: the classes hold (3, 0) and (0, 2) ones.
BERNOULLI = np.array([(1 - 5 / 7) * 2 / 7, (1 - 2 / 6) * 4 / 6])
CATEGORICAL = np.array([2 / 6 * 2 / 7, 3 / 5 * 3 / 6])
# Start in 0, then 0 → 1, then 1 → 1.
MARKOV = np.array([4 / 6 * 3 / 7 * 1 / 2, 2 / 5 * 2 / 3 * 5 / 7])
MULTINOMIAL = np.array([stats.dirichlet_multinomial(total + np.array([0.5, 2]), 3).pmf(COUNT) for total in TOTALS])
POISSON = stats.poisson((TOTALS + 2 - 1) / np.array([[4.5], [3.5]])).pmf([COUNT]).prod(1)

CASES = {
    "gaussian-tied": (POINT, normal([sum(SCATTERS) / 5] * 2) * [0.3, 0.7], np.float32),
    "gaussian-full": (POINT, FREQUENCIES * [student(rows, 2, 0.5, 5, np.eye(2)) for rows in BY_CLASS], np.float64),
    "gaussian-diag": (POINT, FREQUENCIES * default_diagonal(), np.float32),
    "bernoulli": (COUNT, BERNOULLI * [4 + 1, 3 + 4], np.float32),
    "categorical": (CODE, FREQUENCIES * CATEGORICAL, np.float32),
    "markov": (CHAIN, FREQUENCIES * MARKOV, np.float32),
    "multinomial": (COUNT, FREQUENCIES * MULTINOMIAL, np.float64),
    "poisson": (COUNT, FREQUENCIES * POISSON, np.float32),
    "product": ({"word": CHAIN, "inner": {"name": CODE}}, FREQUENCIES * MARKOV * CATEGORICAL, np.float32),
    # Unpenalised, on four rows at 10,000 of which one is positive, and four at 10,001 of which three are.
    "logistic": ([10_002.0], special.softmax([0, 3 * np.log(3)]), np.float64),
}


def one_row(x):
    return {key: one_row(part) for key, part in x.items()} if isinstance(x, dict) else np.array([x])


@pytest.mark.parametrize("folder", [FOLDER, LATEST], ids=["1", "2"])
@pytest.mark.parametrize("name", CASES)
def test_stored_model_predicts(name, folder):
    x, joint, dtype = CASES[name]
    found = np.asarray(jgen.load(folder / f"{name}.jgen").predict_proba(one_row(x)))
    assert found.dtype == dtype
    np.testing.assert_allclose(found[0], joint / joint.sum(), rtol=1e-5 if dtype is np.float32 else 1e-7)


def test_stored_summary_holds_its_totals():
    summary = jgen.load(FOLDER / "summary.jgen")
    np.testing.assert_array_equal(summary.counts, [4, 3])
    np.testing.assert_array_equal(summary.statistics["counts"].value, TOTALS)


@pytest.mark.parametrize("name", [*CASES, "summary"])
def test_saving_still_writes_version_2(name, tmp_path):
    jgen.save(tmp_path / "again.jgen", jgen.load(LATEST / f"{name}.jgen"))
    np.testing.assert_equal(storage.read(tmp_path / "again.jgen"), storage.read(LATEST / f"{name}.jgen"))

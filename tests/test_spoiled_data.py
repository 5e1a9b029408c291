"""Well-behaved problems, spoiled at random: a default float32 fit is as good as one in float64, or it raises."""

import numpy as np
import pytest

import jgen
from tests.gaussian_reference import log_loss, reference_log_proba

pytestmark = pytest.mark.exhaustive

ROWS, COLUMNS, CLASSES = 3600, 7, 3


def some_columns(rng, least=1):
    return rng.permutation(COLUMNS)[: rng.integers(least, COLUMNS + 1)]


def unequal_spreads(rng, x, y):
    x[np.ix_(y == rng.integers(CLASSES), some_columns(rng))] *= 10 ** rng.uniform(-4, 5)


def near_duplicate(rng, x, y):
    """What one column said is now in its difference from another, of which float32 cells keep two digits or more."""
    first, second = some_columns(rng, 2)[:2]
    x[:, first] = (
        rng.normal(size=len(x)) * min(x[y == c, second].std() for c in range(CLASSES)) * 10 ** rng.uniform(1, 5)
    )
    x[:, second] += x[:, first]


def sentinel_rows(rng, x, y):
    rows = rng.choice(ROWS, rng.integers(5, ROWS // 10), replace=False)
    x[np.ix_(rows, some_columns(rng))] = rng.choice([-99, -9999, 99999, 999999, 2**31 - 1, 1e20])


def lone_outlier(rng, x, y):
    columns = some_columns(rng)
    x[rng.integers(ROWS), columns] = rng.normal(size=len(columns)) * 10 ** rng.uniform(2, 12)


def extreme_scales(rng, x, y):
    columns = some_columns(rng)
    x[:, columns] *= 10 ** rng.uniform(-30, 30, len(columns)) / abs(x[:, columns]).max(0)


# Sentinels and outliers spoil only the training rows, which come first.
SPOILERS = [unequal_spreads, near_duplicate, sentinel_rows, lone_outlier, extreme_scales]


def spoiled_problem(seed):
    rng, y = np.random.default_rng(seed), np.arange(2 * ROWS) % CLASSES
    mixing = (
        np.eye(COLUMNS)
        + rng.normal(size=(CLASSES, COLUMNS, COLUMNS)) * rng.choice([0, 0.1])
        + rng.normal(size=(COLUMNS, COLUMNS)) / 5
    )
    x = np.einsum("ni,nij->nj", rng.normal(size=(len(y), COLUMNS)), mixing[y]) + rng.normal(size=(CLASSES, COLUMNS))[y]
    chosen = [SPOILERS[i] for i in sorted(rng.choice(len(SPOILERS), rng.integers(1, 4), replace=False))]
    for spoil in chosen:
        spoil(rng, x, y)
    x = x.astype(np.float32)
    return x[:ROWS], y[:ROWS], x[ROWS:], y[ROWS:], [spoil.__name__ for spoil in chosen]


@pytest.mark.parametrize("covariance", ["tied", "full", "diag"])
def test_a_default_fit_matches_float64_or_raises(covariance):
    worse, refused, seeds = [], [], range(300)
    for seed in seeds:
        x, y, queries, labels, spoilers = spoiled_problem(seed)
        try:
            found = log_loss(jgen.fit(jgen.Gaussian(covariance), x, y).predict_log_proba(queries), labels)
        except jgen.NoEstimateError:
            refused.append(seed)
            assert {"sentinel_rows", "lone_outlier"} & set(spoilers), (seed, spoilers)
            continue
        expected = log_loss(reference_log_proba(covariance, x, y, queries), labels)
        # The prior may move a variance by three standard errors, which the reference does not.
        if not found < 1.1 * expected + 0.01:
            worse.append((seed, spoilers, found, expected))
    assert worse == []
    assert len(refused) < len(seeds) / 3

"""Many host rows, which a CPU reads where they lie, in a loop that hopes to need no rare branch."""

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB

import jgen
from jgen._data import dataset
from jgen._data.rows import in_place
from jgen._data.rows.staging import aligned
from jgen._numerics.platform import sizes
from tests.scale.cases import assert_identical, assert_moments, gaussian_rows

X, Y = gaussian_rows(1001)
TIED, DIAG = jgen.Gaussian("tied"), jgen.Gaussian("diag")


@pytest.fixture
def few_are_many(monkeypatch):
    """Makes stretches of 512 rows and blocks of 64, and refuses to copy any."""
    monkeypatch.setattr(dataset, "FEWEST_CELLS", 0)
    monkeypatch.setattr(in_place, "cached_block_rows", lambda *_: 64)
    monkeypatch.setattr(in_place.HostRows, "reduce", None)


def at_offset(x, cells):
    """`x` at so many cells past an aligned place, with NaN all around it."""
    room = aligned((x.size + 32,), x.dtype)
    room[:] = np.nan
    room[cells : cells + x.size] = x.ravel()
    return room[cells : cells + x.size].reshape(x.shape)


def test_results_do_not_depend_on_where_the_rows_lie(few_are_many, compilations):
    first = jgen.fit(TIED, at_offset(X, 0), Y, method="ml")
    probabilities = first.predict_proba(at_offset(X, 0))
    assert_moments(first.summary, X, Y)
    expected = LinearDiscriminantAnalysis("lsqr").fit(np.float64(X), Y).predict_proba(np.float64(X))
    np.testing.assert_allclose(probabilities, expected, atol=1e-5)
    compilations.clear()
    for cells in 1, 4, 15:
        assert_identical(jgen.fit(TIED, at_offset(X, cells), Y, method="ml"), first)
        np.testing.assert_array_equal(first.predict_proba(at_offset(X, cells)), probabilities)
    for rows in 577, 640, 1000:
        assert_moments(jgen.fit(TIED, X[-rows:], Y[-rows:], method="ml").summary, X[-rows:], Y[-rows:])
    assert compilations == []


@pytest.mark.parametrize("row", [0, 700, 1000])
def test_one_row_that_needs_a_rare_branch_gets_it(few_are_many, row):
    x = X.copy()
    x[row, 2] = np.nan
    model = jgen.fit(DIAG, x, Y, method="ml")
    means, deviations = (np.array([of(np.float64(x[c == Y]), 0) for c in range(3)]) for of in (np.nanmean, np.nanstd))
    scores = np.nansum(stats.norm.logpdf(x[:, None], means, deviations), 2) + np.log(np.bincount(Y))
    np.testing.assert_allclose(model.predict_proba(x), special.softmax(scores, 1), atol=1e-5)
    x[row, 2] = np.inf
    for call in lambda: jgen.fit(DIAG, x, Y), lambda: model.predict(x):
        with pytest.raises(jgen.DataError) as caught:
            call()
        assert (caught.value.place["row"], caught.value.place["column"]) == (row, 2)


def test_a_statistic_whose_zeros_are_not_empty(few_are_many):
    class Least(jgen.Statistic):
        values: jnp.ndarray
        merge_across = take_classes = None

        def merge(self, other):
            return Least(jnp.minimum(self.values, other.values))

    class Lowest(jgen.Family):
        estimate = None

        def faults(self, x, *, fitting):
            return {}

        def summarize(self, x, members):
            return Least(-members.largest(-x).max(0))

    np.testing.assert_array_equal(jgen.summarize(Lowest(), X, Y).statistics.values, X.min(0))


@pytest.mark.exhaustive
@pytest.mark.parametrize("origin", [0, 1e4])
def test_two_classes_at_full_size(origin):
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=70_001)
    x = (rng.normal(size=(len(y), 33)) + y[:, None] / 5 + origin).astype(np.float32)
    assert x.size > in_place.FEWEST_CELLS > sizes._CACHED_BLOCK
    exact = np.float64(x) - origin
    models = jgen.fit(TIED, x, y, method="ml"), jgen.fit_logistic(x, y)[0]
    for model, peer in zip(models, (LinearDiscriminantAnalysis("lsqr"), LogisticRegression(tol=1e-9)), strict=True):
        np.testing.assert_allclose(model.predict_proba(x), peer.fit(exact, y).predict_proba(exact), atol=3e-5)
    x[-1, 5] = -np.inf
    for model in models:
        with pytest.raises(jgen.DataError, match="70000"):
            model.predict(x)


@pytest.mark.parametrize("outlier", [0, 1e12])
def test_student_columns_of_many_rows(outlier):
    x, y = gaussian_rows(20_000)
    x = np.c_[x, x[::-1, 0]]
    peer, model = (
        GaussianNB().fit(np.float64(x[:200]), y[:200]),
        jgen.fit(jgen.Gaussian("diag", tail_dof=3), x[:200], y[:200], method="ml"),
    )
    x[7] += outlier
    expected = stats.t.logpdf(x[:, None], 3, peer.theta_, np.sqrt(peer.var_)).sum(2)
    np.testing.assert_allclose(model.log_likelihood(x), expected, rtol=1e-5)


@pytest.mark.parametrize("spread", [1, 1000])
def test_distances_to_many_classes(spread):
    rng, y = np.random.default_rng(0), np.arange(400) % 40
    x = (rng.normal(size=(400, 4)) + spread * rng.normal(size=(40, 4))[y]).astype(np.float32)
    peer = LinearDiscriminantAnalysis("lsqr").fit(np.float64(x), y)
    expected = np.transpose([stats.multivariate_normal.logpdf(x, mean, peer.covariance_) for mean in peer.means_])
    np.testing.assert_allclose(jgen.fit(TIED, x, y, method="ml").log_likelihood(x), expected, rtol=1e-4)


@pytest.mark.parametrize("unusual", [3, 2.5, 300])
def test_the_multinomial_coefficient_of_many_counts(unusual):
    x = np.random.default_rng(0).poisson(2, size=(2000, 4)).astype(np.float32)
    x[5, 1] = unusual
    model = jgen.fit(jgen.Multinomial(), x[:200], Y[:200])
    counts = np.eye(3)[Y[:200]].T @ x[:200] + 1
    ways = special.gammaln(np.float64(x).sum(1) + 1) - special.gammaln(np.float64(x) + 1).sum(1)
    expected = x @ np.log(counts / counts.sum(1, keepdims=True)).T + ways[:, None]
    np.testing.assert_allclose(model.log_likelihood(x), expected, rtol=1e-5, atol=1e-5)

"""The fast forms that only large or wide blocks reach, against NumPy and SciPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import threadpoolctl
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special, stats

import jgen
from jgen._data.rows.workers import one_blas_thread
from jgen._numerics import linalg
from jgen._numerics.platform import gram, rowwise
from jgen._numerics.special import log_rising
from tests.research import references
from tests.test_gaussian import by_the_evidence


def test_log_rising_matches_a_sum_of_logarithms(dtype):
    a = np.array([1e-30, 1e-3, 0.5, 1, 3.9, 4, 19.9, 20, 1e3, 1e12], dtype)[:, None]
    terms = np.log(a.astype(np.float64) + np.arange(60)[None])
    found = jax.jit(log_rising)(a, np.arange(61, dtype=dtype)[None])
    assert not found[:, 0].any()
    errors = abs(np.asarray(found[:, 1:], np.float64) - terms.cumsum(1)) / (10 + abs(terms).cumsum(1))
    assert errors.max() < 8 * np.finfo(dtype).eps
    n = np.array([[0.25, 1e6, 1e30]], dtype)
    small, exact = a[:8], a[:8].astype(np.float64)
    expected = special.gammaln(exact + n) - special.gammaln(exact)
    assert_allclose(
        jax.jit(log_rising)(small, n), expected, rtol=8 * np.finfo(dtype).eps, atol=100 * np.finfo(dtype).eps
    )


@pytest.mark.parametrize("classes", [3, 20])
def test_rows_have_one_winner_however_the_scores_are_fused(classes):
    a, b, c = np.random.default_rng(0).normal(size=(3, 2048, classes)).astype(np.float32)
    for part in (a, b, c):
        part[:100, 2] = part[:100, 1]

    def outputs(a, b, c):
        scores = a * b + c
        return rowwise.row_argmax(scores), rowwise.log_softmax(scores), rowwise.row_softmax(scores)[0]

    winners, logarithms, probabilities = jax.jit(outputs)(a, b, c)
    exact = a.astype(np.float64) * b + c
    assert_array_equal(winners, exact.argmax(1))
    assert_allclose(logarithms, special.log_softmax(exact, 1), atol=3e-6)
    assert_allclose(probabilities, special.softmax(exact, 1), atol=1e-6)


@pytest.mark.parametrize("largest", [7, 1000, 2.5], ids=["listed", "too large", "fractional"])
def test_many_counts_match_scipy_with_or_without_the_table(largest):
    rng = np.random.default_rng(0)
    x, y = rng.poisson(1, (1024, 3)).astype(np.float32), np.arange(1024) % 2
    x[5, 1] = largest
    model = jgen.fit(jgen.Multinomial(), x, y, method="predictive")
    alpha, exact = np.array([1 + x[y == c].sum(0, np.float64) for c in range(2)]), x.astype(np.float64)[:, None]
    lengths, gammaln = exact.sum(2), special.gammaln
    expected = (gammaln(alpha + exact) - gammaln(alpha) - gammaln(exact + 1)).sum(2)
    expected += gammaln(lengths + 1) + gammaln(alpha.sum(1)) - gammaln(alpha.sum(1) + lengths)
    assert_allclose(model.log_likelihood(x), expected, rtol=1e-5, atol=2e-5)
    if largest == 7:
        slopes = special.digamma(alpha[0] + x) - special.digamma(alpha[0].sum() + lengths)
        slopes += special.digamma(lengths + 1) - special.digamma(exact[:, 0] + 1)
        assert_allclose(jax.jit(jax.grad(lambda x: model.log_likelihood(x)[:, 0].sum()))(x), slopes, atol=2e-5)


@pytest.mark.parametrize(("rows", "spread"), [(60, 0.1), (400, 0.3), (400, 0.1)])
def test_the_default_prior_of_wide_classes_maximises_the_evidence(rows, spread):
    rng, y = np.random.default_rng(0), np.arange(1200) % 3
    x = (rng.normal(size=(1200, 131)) * np.exp(spread * rng.normal(size=(3, 131)))[y]).astype(np.float32)
    # Without a correlation, the pooled evidence has a plateau in place of a peak.
    x += rng.normal(size=(1200, 1)).astype(np.float32) / 2
    x[:, 7] = 1
    kept, used = np.arange(131) != 7, np.arange(1200) < 3 * rows
    found = jgen.fit(jgen.Gaussian("full"), x, y, weights=used).density.covariance
    assert_allclose(
        np.asarray(found)[:, kept][:, :, kept], by_the_evidence(x[used][:, kept], y[used])["full"], atol=1e-5
    )


def test_the_float64_step_survives_transformations():
    rows, weights = np.random.default_rng(0).normal(size=(2, 2, 400, 130)).astype(np.float32), np.ones((2, 400), "f")

    def log_determinants(rows):
        return linalg.whiten_firmly(gram.careful_gram(rows, weights), jnp.ones(130, bool)).log_determinant.sum()

    value, gradient = jax.jit(jax.vmap(jax.value_and_grad(log_determinants)))(rows)
    exact = rows.astype(np.float64)
    assert value.dtype == np.float32
    assert_allclose(value, np.linalg.slogdet(exact.mT @ exact)[1].sum(1), rtol=3e-7)
    assert_allclose(gradient, 2 * exact @ np.linalg.inv(exact.mT @ exact), atol=1e-7)
    assert not jax.enable_x64.value


@pytest.mark.parametrize("covariance", ["full", "diag"])
def test_draws_in_several_blocks_are_fresh_and_of_their_own_class(covariance):
    rng, y = np.random.default_rng(0), np.arange(600) % 2
    model = jgen.fit(jgen.Gaussian(covariance), rng.normal(size=(600, 32)) * (1 + y[:, None]) + 9 * y[:, None], y)
    labels = rng.integers(2, size=20_001)
    drawn = np.asarray(model.sample(jax.random.key(0), labels))
    assert len(np.unique(drawn, axis=0)) == len(labels)
    for c, spread in enumerate(np.asarray(model.density.covariance, np.float64)):
        gaps = drawn[labels == c] - np.asarray(model.density.means)[c]
        distances = (gaps @ np.linalg.inv(spread if spread.ndim == 2 else np.diag(spread)) * gaps).sum(1)
        assert stats.kstest(distances, stats.chi2(32).cdf).pvalue > 1e-3


def test_overlapping_limits_on_blas_threads_restore_the_original():
    def threads():
        return {pool["num_threads"] for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas"}

    first, second = one_blas_thread(), one_blas_thread()
    with threadpoolctl.threadpool_limits(2, "blas"):
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        assert threads() == {1}
        second.__exit__(None, None, None)
        assert threads() == {2}


def test_a_large_vocabulary_is_counted_a_class_at_a_time():
    rng, y = np.random.default_rng(0), np.arange(300) % 3
    x = sparse.random_array((300, 2**15), density=0.002, rng=rng, format="csr", dtype=np.float32)
    x.data = np.ceil(3 * x.data)
    x.data[0] = np.nan
    dense, members = x.toarray().astype(np.float64), np.eye(3)[y].T
    sums, present, observed = (members @ own for own in (np.nan_to_num(dense), dense > 0, ~np.isnan(dense)))
    parts = {"words": jgen.Multinomial(), "present": jgen.Bernoulli(), "events": jgen.Poisson(beta=1)}
    found = jgen.fit(jgen.Product(parts), dict.fromkeys(parts, x), y).density.parts
    chances = (sums + 1) / (sums + 1).sum(1, keepdims=True)
    assert_allclose(found["words"].probabilities, chances, rtol=1e-6)
    assert_allclose(found["present"].probabilities, (present + 1) / (observed + 2), rtol=1e-6)
    assert_allclose(found["events"].rates, (sums + 1) / (observed + 1), rtol=1e-6)
    model, scores = jgen.fit(parts["words"], x, y), np.nan_to_num(dense) @ np.log(chances).T
    assert_allclose(model.predict_log_proba(x), special.log_softmax(scores, 1), atol=1e-3)
    x.data[x.indptr[200]] = -1
    with pytest.raises(jgen.DataError, match="row 200"):
        jgen.fit(parts["words"], x, y)


@pytest.mark.parametrize("soft", [False, True])
def test_many_steps_of_an_odd_width_are_all_counted(soft):
    x, y = np.random.default_rng(0).integers(3, size=(4096, 11), dtype=np.int8), np.arange(4096) % 2
    steps = np.zeros((2, 3, 3))
    np.add.at(steps, (y[:, None], x[:, :-1], x[:, 1:]), 1)
    found = jgen.fit(jgen.Markov(3), x, np.eye(2)[y] if soft else y, method="ml").density.transitions
    assert_allclose(found, steps / steps.sum(2, keepdims=True), rtol=1e-6)


def test_float32_rows_of_many_patterns_are_imputed_in_their_own_places():
    rng, y = np.random.default_rng(0), np.arange(3000) % 2
    x = (rng.normal(size=(3000, 30)) + rng.normal(size=(3000, 1)) + y[:, None] / 2).astype(np.float32)
    model, masks = jgen.fit(jgen.Gaussian("tied"), x, y), np.r_[np.eye(30)[[0, 23, 24, 29]], np.zeros((1, 30))] > 0
    holed = np.where(masks[rng.integers(5, size=3000)], np.nan, x)
    (means, matrices), few = references.parameters(model), holed[::50]
    shares = references.posterior(references.log_densities(few, means, matrices), model.class_prior)
    by_class = [[references.conditional(row, means[c], matrices[c])[0] for c in range(2)] for row in few]
    for found in (model.impute(holed), jax.jit(model.impute)(holed)):
        assert_allclose(found[::50], np.einsum("nk,nkd->nd", shares, by_class), atol=1e-5)
        assert_array_equal(np.asarray(found)[~np.isnan(holed)], x[~np.isnan(holed)])

"""What is particular to the low-rank Gaussian. The laws hold it to SciPy on narrow rows, where its sketch is exact."""

from functools import partial

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import jgen
from jgen._numerics.members import HardMembers
from tests.laws.cases import CLASSES, LOW_RANK, low_rank_covariances

slow = pytest.mark.exhaustive
WIDTH, RANK = 80, 2
FAMILY = jgen.Gaussian("low-rank", rank=RANK)


def spiked(rows, seed=0):
    """Classes of one mean, each broad along two columns of its own."""
    y = np.arange(rows) % CLASSES
    spreads = np.where(np.arange(WIDTH) // 2 == 7 * y[:, None], 8, 1)
    return (np.random.default_rng(seed).normal(size=(rows, WIDTH)) * spreads + 50).astype(np.float32), y


@pytest.mark.exhaustive
def test_wide_rows_show_each_class_its_directions_and_merge_exactly():
    (x, y), (new, labels) = spiked(1000), spiked(1000, 1)
    model = jgen.fit(FAMILY, x, y)
    assert model.summary.statistics.sketch.shape == (CLASSES, 32, WIDTH + 32)
    exact = [stats.multivariate_normal(x[y == c].mean(0), m) for c, m in enumerate(low_rank_covariances(x, y, RANK))]
    # The sketch sees each direction through probes that also hold other columns, which costs a little.
    best = (np.argmax([density.logpdf(new) for density in exact], 0) == labels).mean()
    assert (model.predict(new) == labels).mean() > best - 0.05 > 0.7
    for label, loadings in enumerate(np.asarray(model.density.loadings)):
        assert set(np.argsort((loadings**2).sum(0))[-2:]) == {14 * label, 14 * label + 1}
    parts = [jgen.summarize(FAMILY, x[rows], y[rows]) for rows in np.split(np.argsort(x[:, 0]), [600])]
    merged = jgen.estimate(FAMILY, jgen.merge(*parts))
    assert_allclose(merged.predict_proba(new), model.predict_proba(new), atol=2e-4)


@slow
def test_classes_of_fewer_rows_than_probes_are_exact(x64):
    x, y = spiked(400)[0].astype(np.float64), np.arange(400) % 16
    model = jgen.fit(FAMILY, x, y, method="ml")
    assert_allclose(model.density.covariance, low_rank_covariances(x, y, RANK), atol=1e-7)


@slow
@pytest.mark.parametrize("gap", [0, 100, 1e5])
def test_tails_marginals_and_imputation_match_the_dense_covariance(gap):
    x, y = LOW_RANK.data(0, np.float64)
    x += gap * y[:, None] * np.array([1, -2, 0.5])
    model = jgen.fit(jgen.Gaussian("low-rank", rank=1, tail_dof=6), x, y, method="ml")
    holes, matrices = np.where(np.arange(3) == 0, np.nan, x), low_rank_covariances(x, y, 1)
    whole, marginal, chances = model.log_likelihood(x), model.log_likelihood(holes), model.predict_proba(holes)
    filled = 0
    for label, matrix in enumerate(matrices):
        mean = x[y == label].mean(0)
        assert_allclose(whole[:, label], stats.multivariate_t(mean, matrix, 6).logpdf(x), rtol=1e-4)
        assert_allclose(marginal[:, label], stats.multivariate_t(mean[1:], matrix[1:, 1:], 6).logpdf(x[:, 1:]), 1e-4)
        slopes = np.linalg.solve(matrix[1:, 1:], matrix[1:, 0])
        filled += np.asarray(chances)[:, label] * (mean[0] + (x[:, 1:] - mean[1:]) @ slopes)
    assert_allclose(model.impute(holes)[:, 0], filled, rtol=1e-5, atol=1e-4)


@slow
def test_samples_have_the_covariance():
    x, y = LOW_RANK.data(0, np.float32)
    model = jgen.fit(LOW_RANK.family, x, y, method="ml")
    drawn = model.sample(jax.random.key(0), np.full(20000, 2))
    expected = low_rank_covariances(x, y, 1)[2]
    assert_allclose(np.cov(drawn.T), expected, atol=0.04 * expected.max())


@slow
def test_missing_cells_in_a_fit_cost_little():
    x, y = LOW_RANK.data(0, np.float32, rows=3000)
    x += 3 * np.eye(3, dtype=x.dtype)[y] * np.random.default_rng(2).standard_normal((len(y), 1), x.dtype)
    holes = np.where(np.random.default_rng(1).random(x.shape) < 0.05, np.nan, x)
    whole, found = (jgen.fit(LOW_RANK.family, rows, y).density.covariance for rows in (x, holes))
    assert_allclose(found, whole, atol=0.06 * whole.max())


def test_origins_and_units_change_nothing():
    x, y = LOW_RANK.data(0, np.float32)
    moved = x * np.float32([2.0**-20, 1, 2.0**30]) + np.float32([0, 8, 0])
    found, expected = (jgen.fit(LOW_RANK.family, rows, y).predict_proba(rows) for rows in (moved, x))
    assert_allclose(found, expected, atol=2e-5)


@slow
def test_cells_too_small_to_square_are_refused_only_if_all_are():
    x, y = LOW_RANK.data(0, np.float32)
    with pytest.raises(jgen.NoEstimateError, match="too small"):
        jgen.fit(LOW_RANK.family, x * np.float32(1e-25), y)
    expected = (jgen.fit(LOW_RANK.family, x, y).predict(x) == y).mean()
    for size in (1e-20, 1e-33):
        small = x * np.float32([1, size, 1])
        assert (jgen.fit(LOW_RANK.family, small, y).predict(small) == y).mean() > expected - 0.05


@slow
def test_summaries_serve_other_covariance_types():
    x, y = LOW_RANK.data(0, np.float32)
    own, full, tied = (jgen.summarize(jgen.Gaussian(kind), x, y) for kind in ("low-rank", "full", "tied"))
    for family, one, other in (LOW_RANK.family, own, full), (jgen.Gaussian("tied"), own, tied):
        assert_allclose(*(jgen.estimate(family, summary).predict_proba(x) for summary in (one, other)), atol=1e-5)
    with pytest.raises(ValueError, match="own directions"):
        jgen.estimate(LOW_RANK.family, tied)
    with pytest.raises(ValueError, match="cannot merge"):
        jgen.merge(own, tied)


@slow
def test_gradients_match_finite_differences(x64):
    x, y = LOW_RANK.data(0, np.float64)
    step = np.random.default_rng(0).normal(size=x.shape)

    def loss(t):
        members = HardMembers(np.ones(len(y)), jax.numpy.asarray(y, np.int32), CLASSES)
        family = jgen.Gaussian("low-rank", rank=1, strength=2).quick()
        density = family.estimate(family.summarize(x + t * step, members), "mean")[0]
        return jax.nn.log_softmax(density.log_likelihood(jax.numpy.asarray(x)))[np.arange(len(y)), y].sum()

    both = jax.jit(jax.value_and_grad(loss))
    assert_allclose(both(0.0)[1], (both(1e-6)[0] - both(-1e-6)[0]) / 2e-6, rtol=1e-5)


def test_a_thousand_wide_classes_take_under_200_megabytes():
    def fitted(family, x, y):
        return jgen.estimate(family, jgen.summarize(family, x, y, num_classes=1000))

    for family in (jgen.Gaussian("low-rank", strength=1), jgen.Gaussian("low-rank", rank=32, strength=1)):
        shapes = jax.ShapeDtypeStruct((4096, 768), np.float32), jax.ShapeDtypeStruct((4096,), np.int32)
        model = jax.eval_shape(partial(fitted, family), *shapes)
        assert sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(model)) < 200e6
        assert (model.summary is None) == (family.rank == 32)


@pytest.mark.parametrize(("covariance", "rank"), [("low-rank", 0), ("low-rank", 2.5), ("full", 2)])
def test_a_bad_rank_is_named(covariance, rank):
    with pytest.raises(ValueError, match="rank"):
        jgen.Gaussian(covariance, rank=rank)

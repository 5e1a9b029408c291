"""Mixtures, against scikit-learn's and against the laws that apply to them."""

import pickle
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import logsumexp
from sklearn.datasets import load_digits
from sklearn.mixture import GaussianMixture

import jgen

ROWS, CLASSES = 240, 2
FULL, DIAG = (jgen.Mixture(jgen.Gaussian(covariance), 2, tolerance=1e-6) for covariance in ("full", "diag"))
exhaustive = pytest.mark.exhaustive


def corners(seed=0, gap=4.0):
    """Each class lies at two opposite corners of a square, with unequal shares, so no one Gaussian suits it."""
    rng = np.random.default_rng(seed)
    y, upper = np.arange(ROWS) % CLASSES, rng.random(ROWS) < 0.4
    x = gap * np.stack([upper, upper ^ y], 1) + rng.normal(size=(ROWS, 2)) @ [[1, 0.3], [0, 0.8]]
    return x.astype(np.float32), y


X, Y = corners()


def close(found, expected, tolerance=2e-4):
    assert_allclose(found, expected, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("family", [FULL, DIAG], ids=["full", "diag"])
def test_maximum_likelihood_matches_scikit_learn(family):
    model = jgen.fit(family, X, Y, method="ml")
    for label in range(CLASSES):
        peer = GaussianMixture(2, covariance_type=family.family.covariance, tol=1e-10, reg_covar=0, random_state=0)
        own = X[label == Y].astype(np.float64)
        close(np.sort(model.density.proportions[label]), np.sort(peer.fit(own).weights_), 1e-3)
        close(model.log_likelihood(X)[label == Y, label].mean(), peer.score(own), 1e-5)


def test_the_density_is_the_sum_of_its_components():
    model = jgen.fit(FULL, X, Y, method="ml")
    inner = jax.device_get((model.density.components.means, model.density.components.covariance))
    scores = np.stack([stats.multivariate_normal(*pair).logpdf(X) for pair in zip(*inner, strict=True)], 1)
    close(model.log_likelihood(X), logsumexp(scores.reshape(ROWS, 2, 2), 2, np.asarray(model.density.proportions)))


def test_summaries_merge_only_if_their_components_have_one_start():
    family, first = jgen.learn(DIAG, X, Y), np.arange(ROWS) < 100
    parts = [jgen.summarize(family, X, Y, weights=weights) for weights in (first, ~first, np.ones(ROWS))]
    merged, whole = (jgen.estimate(DIAG, summary) for summary in (jgen.merge(*parts[:2]), parts[2]))
    close(merged.predict_log_proba(X), whole.predict_log_proba(X))
    assert (np.asarray(whole.predict(X)) == Y).mean() > 0.9
    with pytest.raises(ValueError, match="learned apart"):
        jgen.merge(parts[0], jgen.summarize(DIAG, X, Y, weights=~first))


def test_a_seed_fixes_the_result_and_units_do_not_matter():
    first, again, moved = (jgen.fit(DIAG, x, Y) for x in (X, X.copy(), X * np.float32([1024, 1 / 64]) + 1))
    assert (np.asarray(first.log_likelihood(X)) == np.asarray(again.log_likelihood(X))).all()
    close(moved.predict_proba(X * np.float32([1024, 1 / 64]) + 1), first.predict_proba(X), 1e-3)
    other = jgen.learn(jgen.Mixture(jgen.Gaussian("diag"), 2, seed=1), *corners(gap=0))
    assert not np.array_equal(other.start.centres, jgen.learn(DIAG, *corners(gap=0)).start.centres)


def test_small_classes_get_fewer_components():
    weights = np.where(Y == 0, 1, 0.5)
    family = jgen.Mixture(jgen.Gaussian("diag"), 2, rows_per_component=40, tolerance=1e-6)
    assert (np.asarray(jgen.fit(family, X, Y, weights=weights).density.proportions) > 0).sum(1).tolist() == [2, 1]


@pytest.mark.parametrize("method", ["ml", "mean"])
def test_a_component_that_collapses_or_has_no_rows_does_no_harm(method):
    x = X.copy()
    x[:40:2] = 30
    x[Y == 1] = np.where(method == "ml", x[Y == 1], 2)
    model = jgen.fit(DIAG, x, Y, method=method)
    assert np.isfinite(model.log_likelihood(X)).all()
    # Maximum likelihood cannot keep the copies of one row, and a class of such copies has no second centre.
    assert sorted(model.density.proportions[0 if method == "ml" else 1].tolist()) == [0, 1]
    if method == "ml":
        close(model.log_likelihood(x)[:, 0], stats.norm(x[Y == 0].mean(0), x[Y == 0].std(0)).logpdf(x).sum(1))


def test_a_stream_gives_the_model_that_arrays_give():
    batches = [(X[start : start + 70], Y[start : start + 70]) for start in range(0, ROWS, 70)]
    summary = jgen.summarize_mixture(DIAG, lambda family: jgen.summarize_stream(family, batches, num_classes=CLASSES))
    close(jgen.estimate(DIAG, summary).predict_proba(X), jgen.fit(DIAG, X, Y).predict_proba(X), 1e-3)


def test_a_model_is_stored_and_updated(tmp_path):
    model = jgen.fit(DIAG, X, Y)
    jgen.save(tmp_path / "model.jgen", pickle.loads(pickle.dumps(model)))
    loaded = jgen.load(tmp_path / "model.jgen")
    close(loaded.log_likelihood(X), model.log_likelihood(X), 0)
    twice = jgen.fit(model.family, X, Y, weights=np.full(ROWS, 2))
    close(jgen.update(loaded, X, Y).predict_proba(X), twice.predict_proba(X), 5e-3)


def test_bad_settings_and_rows_are_named():
    with pytest.raises(ValueError, match="components must be a whole number from 1"):
        jgen.Mixture(jgen.Poisson(), 0)
    with pytest.raises(TypeError, match="takes a family"):
        jgen.Mixture("full", 2)
    with pytest.raises(jgen.DataError, match="row 17, column 1"):
        jgen.fit(DIAG, np.where(np.arange(2 * ROWS).reshape(-1, 2) == 35, np.inf, X), Y)


def exclusive_or(kind):
    """Rows whose class is the exclusive or of two hidden bits, which naive Bayes cannot learn."""
    rng = np.random.default_rng(0)
    bits = np.stack([upper := rng.integers(2, size=ROWS), upper ^ Y], 1).repeat(4, 1)
    if kind == "codes":
        return jgen.Categorical(), np.where(rng.random(bits.shape) < 0.05, 2, bits)
    if kind == "sequences":
        return jgen.Markov(4), [rng.choice([a, 2 + b], rng.integers(15, 30)) for a, b in bits[:, [0, 4]]]
    counts = scipy.sparse.csr_array(rng.poisson(0.1 + 3 * np.hstack([bits, 1 - bits])))
    if kind == "words":
        return jgen.Multinomial(), scipy.sparse.hstack([counts, scipy.sparse.csr_array((ROWS, 300))]).tocsr()
    family = jgen.Product({"counts": jgen.Poisson(), "numbers": jgen.Gaussian("tied")})
    return family, {"counts": counts, "numbers": rng.normal(size=(ROWS, 1))}


@pytest.mark.parametrize(
    "kind", ["words", *(pytest.param(k, marks=exhaustive) for k in ("codes", "sequences", "both"))]
)
def test_any_family_can_be_mixed(kind):
    family, x = exclusive_or(kind)
    assert (np.asarray(jgen.fit(jgen.Mixture(family, 2), x, Y).predict(x)) == Y).mean() > 0.97


@exhaustive
def test_a_mixture_inside_another_family_is_fitted_by_em():
    model = jgen.fit(jgen.Product({"a": jgen.Wrapper(DIAG)}), {"a": X}, Y)
    close(model.predict_proba({"a": X}), jgen.fit(DIAG, X, Y).predict_proba(X))


@exhaustive
def test_weights_repeat_rows_and_soft_labels_equal_hard_ones():
    family, weights = jgen.learn(DIAG, X, Y), np.random.default_rng(0).integers(3, size=ROWS)
    rows = np.repeat(np.arange(ROWS), weights)
    expected = jgen.fit(family, X[rows], Y[rows]).predict_proba(X)
    spoiled = np.where(weights[:, None] > 0, X, np.inf)
    for y in (Y, np.eye(CLASSES)[Y]):
        close(jgen.fit(family, spoiled, y, weights=weights).predict_proba(X), expected, 1e-3)


@exhaustive
def test_sharded_rows_give_the_same_model():
    rows = NamedSharding(Mesh(jax.devices(), "rows"), PartitionSpec("rows"))
    model = jgen.fit(FULL, *jax.device_put((X, Y), rows), method="ml")
    close(model.predict_proba(X), jgen.fit(FULL, X, Y, method="ml").predict_proba(X), 1e-3)


@exhaustive
def test_the_gradient_is_that_of_the_fixed_point(x64):
    x = X.astype(np.float64)
    family = jgen.learn(jgen.Mixture(jgen.Gaussian("diag"), 2, tolerance=1e-13, max_steps=500), x, Y)
    direction = np.random.default_rng(0).normal(size=x.shape)

    def score(step):
        return jgen.fit(family, x + step * direction, Y, method="ml").predict_log_proba(x[:8])[:, 0].sum()

    value, slope = jax.jit(jax.value_and_grad(score))(0.0)
    close((value, slope), (score(0.0), (score(1e-4) - score(-1e-4)) / 2e-4), 1e-4)


@exhaustive
def test_missing_cells_and_labels_and_what_else_a_model_answers():
    rng, family = np.random.default_rng(1), jgen.Mixture(jgen.Gaussian("tied"), 2)
    holes = np.where((rng.random(ROWS) < 0.2)[:, None] & np.array([True, False]), np.nan, X)
    model, complete = jgen.fit(family, holes, Y), jgen.fit(family, X, Y)
    assert abs(np.asarray(model.predict_proba(X)) - np.asarray(complete.predict_proba(X))).mean() < 0.02
    # The second column does not say which corner a row is at, so its first is imputed between them.
    assert np.ptp(model.impute(holes)[np.isnan(holes)]) < 2
    drawn = model.sample(jax.random.key(0), jnp.asarray(Y))
    assert (np.asarray(model.predict(drawn)) == Y).mean() > 0.9


@exhaustive
def test_unlabelled_rows_are_shared_among_classes_and_components():
    model, info = jgen.fit_em(DIAG, X, np.where(np.arange(ROWS) < 60, Y, -1))
    assert (np.diff(info.objective) > -1e-3).all()
    assert (np.asarray(model.predict(X)) == Y).mean() > 0.9


@exhaustive
def test_too_few_steps_warn_and_none_do_not():
    with pytest.warns(jgen.ConvergenceWarning, match="max_steps"):
        jgen.fit(jgen.Mixture(jgen.Gaussian("diag"), 2, max_steps=1), X, Y)
    with warnings.catch_warnings(action="error"):
        jgen.fit(jgen.Mixture(jgen.Gaussian("diag"), 2, max_steps=0), X, Y)


@exhaustive
def test_sparse_numbers_give_the_model_that_dense_ones_give():
    family, x = jgen.learn(DIAG, X, Y), np.where(abs(X) < 0.3, 0, X)
    close(
        jgen.fit(family, scipy.sparse.csr_array(x), Y).predict_proba(x), jgen.fit(family, x, Y).predict_proba(x), 1e-3
    )


@exhaustive
def test_components_do_not_shrink_onto_pixels_that_are_nearly_always_blank():
    x, y = load_digits(return_X_y=True)
    with warnings.catch_warnings(action="error"):
        model = jgen.fit(jgen.Mixture(jgen.Gaussian("diag"), 4), x[::2], y[::2])
    alone = jgen.fit(jgen.Gaussian("diag"), x[::2], y[::2])
    assert (np.asarray(model.predict(x[1::2])) == y[1::2]).sum() > (np.asarray(alone.predict(x[1::2])) == y[1::2]).sum()

"""Ordinary data that once gave a Gaussian model wrong answers: sentinels, extreme units, dependent columns."""

import copy
import pickle

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import jgen
from jgen.sklearn import GaussianNB, LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from tests.gaussian_reference import log_loss, reference_log_proba

ROWS = 3000
correlated = pytest.mark.parametrize("covariance", ["tied", "full"])
ESTIMATORS = {"tied": LinearDiscriminantAnalysis, "full": QuadraticDiscriminantAnalysis, "diag": GaussianNB}


def shifted_classes(seed):
    rng, y = np.random.default_rng(seed), np.arange(ROWS) % 3
    return (rng.normal(size=(ROWS, 6)) + y[:, None] * [2, 1, 0, 0, 0, 0.3]).astype(np.float32), y


def start_and_end(seed, span=3e7):
    """Four more columns keep the shape of `shifted_classes`, and so its programs."""
    rng, y = np.random.default_rng(seed), np.arange(ROWS) % 3
    start = rng.uniform(0, span, ROWS)
    return np.column_stack([start, start + rng.normal(60 + 60 * y, 10), rng.normal(size=(ROWS, 4))]), y


def temperatures(seed):
    x, y = shifted_classes(seed)
    x[:, 0] = 20 + 5 * y + np.random.default_rng(seed).normal(size=ROWS)
    x[:, 2] = x[:, 0] * np.float32(1.8) + 32
    return x, y


@jax.jit
def traced(family, x, y, queries):
    return jgen.estimate(family, jgen.summarize(family, x, y, num_classes=3)).predict_log_proba(queries)


def by_fit(family, x, y, queries):
    return jgen.fit(family, x, y).predict_log_proba(queries)


def by_stream(family, x, y, queries):
    batches = [(x[start : start + 700], y[start : start + 700]) for start in range(0, ROWS, 700)]
    return jgen.estimate(family, jgen.summarize_stream(family, batches, num_classes=3)).predict_log_proba(queries)


def by_merging(family, x, y, queries):
    """Sorted rows leave each part harmless by itself."""
    parts = np.split(np.argsort(x[:, 0]), [60, 130, 200])
    summaries = [jgen.summarize(family, x[rows], y[rows], num_classes=3) for rows in parts]
    return jgen.estimate(family, jgen.merge(*summaries)).predict_log_proba(queries)


def by_estimator(family, x, y, queries):
    return ESTIMATORS[family.covariance]().fit(x, y).predict_log_proba(queries)


every_way = pytest.mark.parametrize("run", [by_fit, traced, by_stream, by_merging, by_estimator])


def assert_as_good_as_float64(run, covariance, x, y, queries, labels):
    found = np.asarray(run(jgen.Gaussian(covariance), x, y, queries))
    expected = reference_log_proba(covariance, x, y, queries)
    assert log_loss(found, labels) < 1.02 * log_loss(expected, labels) + 0.003
    return np.mean(found.argmax(1) == labels)


@correlated
@every_way
@pytest.mark.parametrize(("rows", "value"), [(60, -9999), (60, 999999), (1, 1e5)])
def test_huge_rows_hide_no_column(covariance, run, rows, value):
    x, y = shifted_classes(0)
    x[:rows] = value
    accuracy = assert_as_good_as_float64(run, covariance, x, y, *shifted_classes(1))
    assert accuracy > 0.72 or covariance == "full"


@correlated
@every_way
def test_an_end_time_is_not_its_start(covariance, run, dtype):
    (x, y), (queries, labels) = start_and_end(0), start_and_end(1)
    assert assert_as_good_as_float64(run, covariance, x.astype(dtype), y, queries.astype(dtype), labels) > 0.995


@correlated
@pytest.mark.parametrize("value", [1e9, 1e20, -3.4e38])
def test_rows_so_huge_that_no_digits_are_left_are_refused(covariance, value):
    x, y = shifted_classes(0)
    x[:60] = value
    for run in (by_fit, by_stream, by_merging, by_estimator):
        with pytest.raises(jgen.NoEstimateError, match="mark missing cells, make them NaN"):
            run(jgen.Gaussian(covariance), x, y, x)
    assert np.isnan(traced(jgen.Gaussian(covariance), x, y, x)).all()


@correlated
def test_a_difference_too_fine_for_any_covariance_is_refused(covariance, dtype):
    with pytest.raises(jgen.NoEstimateError, match=r"Column 1 .* their difference"):
        jgen.fit(jgen.Gaussian(covariance), *start_and_end(0, span=3e10))


@correlated
@pytest.mark.parametrize("kind", ["sum", "dummies", "shares", "cents"])
def test_true_combinations_are_dropped_and_change_nothing(covariance, kind):
    x, y = shifted_classes(0)
    if kind == "dummies":
        x[:, 3:] = np.eye(3)[np.digitize(x[:, 5], [-0.3, 0.8])]
    elif kind == "shares":
        x[:, 3:] = special.softmax(12 * x[:, 3:], 1)
    else:
        x[:, 4] = np.exp(3 * x[:, 4]).round(2) if kind == "cents" else x[:, 4]
        x[:, 5] = x[:, 3] + x[:, 4]
    model = jgen.fit(jgen.Gaussian(covariance), x, y, method="ml")
    assert model.density.kept.tolist() == [True] * 5 + [False]
    assert_allclose(model.predict_proba(x), np.exp(reference_log_proba(covariance, x[:, :5], y, x[:, :5])), atol=1e-4)


@pytest.mark.parametrize("covariance", ["tied", "full", "diag"])
@every_way
def test_no_scale_of_a_column_changes_a_probability(covariance, run):
    (x, y), queries, scale = shifted_classes(0), shifted_classes(1)[0], np.float32([1e-36, 1e30, 1e-20, 1, 1e19, 1e-33])
    plain, moved = (np.exp(run(jgen.Gaussian(covariance), x * s, y, queries * s)) for s in (1, scale))
    assert_allclose(moved, plain, atol=2e-5)


@pytest.mark.parametrize("covariance", ["tied", "full", "diag", "spherical"])
@pytest.mark.parametrize("unit", [2.0**-60, 2.0**55])
def test_everything_comes_back_in_the_columns_own_units(covariance, unit, tmp_path):
    (x, y), key = shifted_classes(0), jax.random.key(0)
    plain, moved = (jgen.fit(jgen.Gaussian(covariance), x * np.float32(u), y) for u in (1, unit))
    jgen.save(tmp_path / "model.jgen", moved)
    moved, holed = jgen.load(tmp_path / "model.jgen"), np.where(np.eye(6, dtype=bool), np.nan, x[:6])
    assert_allclose(moved.density.means, plain.density.means * unit, atol=1e-5 * unit)
    assert_allclose(np.asarray(moved.density.covariance, float) / unit**2, plain.density.covariance, atol=2e-2)
    assert_allclose(moved.sample(key, y[:6]), plain.sample(key, y[:6]) * unit, atol=1e-4 * unit)
    assert_allclose(moved.impute(holed * np.float32(unit)), plain.impute(holed) * unit, atol=1e-4 * unit)
    assert_allclose(
        moved.log_likelihood(holed * np.float32(unit)), plain.log_likelihood(holed) - 5 * np.log(unit), 1e-5
    )
    assert_allclose(moved.log_evidence(), plain.log_evidence() - 6 * (ROWS - 3) * np.log(unit), rtol=1e-5)


def test_tiny_cells_that_average_to_zero_still_count():
    x, y = np.float32([[1e-30], [-1e-30], [5e-30], [-5e-30]]), [0, 0, 1, 1]
    expected = special.softmax(stats.norm.logpdf([[1], [5]], scale=[[1, 5]]), 1)
    assert_allclose(jgen.fit(jgen.Gaussian("diag"), x, y, method="ml").predict_proba(x[::2]), expected, atol=1e-5)


def test_classes_summarized_apart_share_one_scale():
    rng, y = np.random.default_rng(0), 2 * (np.arange(1500) % 2)
    x = (rng.normal(size=(1500, 260)) * (1 + 3 * y[:, None])).astype(np.float32)
    scale = np.float32([1e-33, 1e25] + [1] * 258)
    plain, moved = (jgen.fit(jgen.Gaussian("full"), x * s, y).logits(x[:9] * s) for s in (1, scale))
    assert_allclose(moved[:, 2] - moved[:, 0], plain[:, 2] - plain[:, 0], rtol=1e-4)


@correlated
@pytest.mark.parametrize("lacking", [0, 2], ids=["celsius", "fahrenheit"])
def test_a_dropped_column_stands_in_for_the_one_it_follows(covariance, lacking):
    model, (queries, _) = jgen.fit(jgen.Gaussian(covariance), *temperatures(0)), temperatures(1)
    holed = np.where(np.arange(6) == lacking, np.nan, queries)
    assert model.density.kept.tolist() == [True, True, False, True, True, True]
    assert_allclose(model.predict_proba(holed), model.predict_proba(queries), atol=1e-4)
    assert_allclose(model.impute(holed), queries, atol=1e-4)


@correlated
@pytest.mark.parametrize("make", [temperatures, start_and_end])
@pytest.mark.exhaustive
def test_em_keeps_what_nearly_dependent_columns_say(covariance, make):
    (x, y), (queries, labels) = make(0), make(1)
    x, queries = x.astype(np.float32), queries.astype(np.float32)
    holed = np.where(np.random.default_rng(0).random(x.shape) < 0.05, np.nan, x)
    whole, incomplete = (jgen.fit(jgen.Gaussian(covariance), rows, y) for rows in (x, holed))
    assert incomplete.density.kept.tolist() == whole.density.kept.tolist()
    assert (
        log_loss(incomplete.predict_log_proba(queries), labels)
        < log_loss(whole.predict_log_proba(queries), labels) + 0.005
    )


def test_sharded_and_long_traced_rows_get_their_digits():
    x, y = shifted_classes(0)
    x[:60], (queries, labels), family = -9999, shifted_classes(1), jgen.Gaussian("tied")
    expected = log_loss(reference_log_proba("tied", x, y, queries), labels)
    sharded = jax.device_put(x, jax.NamedSharding(jax.make_mesh((4,), ("rows",)), jax.P("rows")))
    assert_allclose(log_loss(by_fit(family, sharded, y, queries), labels), expected, rtol=2e-3)
    assert_allclose(log_loss(traced(family, np.tile(x, (60, 1)), np.tile(y, 60), queries), labels), expected, rtol=2e-3)


@pytest.mark.parametrize("covariance", ["tied", "full", "diag"])
def test_a_model_that_jit_closes_over_keeps_both_words_of_its_means(covariance):
    x, y = shifted_classes(0)
    x = (1e6 + 0.1 * x).astype(np.float32)
    model = jgen.fit(jgen.Gaussian(covariance), x, y)
    # The folding is a rewrite of the optimising compiler.
    predict = jax.jit(lambda row: model.predict_proba(row), compiler_options={"xla_backend_optimization_level": 3})
    assert_allclose([predict(row[None])[0] for row in x[:20]], model.predict_proba(x[:20]), atol=1e-5)


@pytest.mark.parametrize("again", [copy.copy, copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_float64_models_stay_float64_when_pickled_with_x64_off(again):
    x, y = shifted_classes(0)
    x = x + np.float64(1.7e9)
    with jax.enable_x64(True):
        models = jgen.fit(jgen.Gaussian("tied"), x, y), jgen.fit_logistic(x, y)[0]
    for model in models:
        assert np.array_equal(again(model).predict_proba(x), model.predict_proba(x))
    assert np.array_equal(jgen.estimate(models[0].family, again(models[0].summary)).logits(x), models[0].logits(x))
    assert np.array_equal(again(models[0].density).means, models[0].density.means)


@pytest.mark.parametrize("covariance", ["tied", "full", "diag", "spherical"])
@pytest.mark.exhaustive
def test_sentence_embeddings_fit_as_they_are(data_folder, covariance):
    """The encoder makes two columns about 1e-33."""
    data, family = np.load(data_folder / "banking77_minilm.npz"), jgen.Gaussian(covariance)
    x, y, queries, labels = (data[name] for name in ("x_train", "y_train", "x_test", "y_test"))
    # A class has too few rows for a covariance of its own, so "full" must do as well as a shared one.
    reference = reference_log_proba("tied" if covariance == "full" else covariance, x, y, queries)
    accuracy = np.mean(reference.argmax(1) == labels) - 0.005
    found = np.asarray(jgen.fit(family, x, y).predict(queries))
    assert np.mean(found == labels) > accuracy
    under_jit = jax.jit(lambda x, y, queries: jgen.fit(family, x, y, num_classes=77).predict(queries))(x, y, queries)
    assert np.mean(np.asarray(under_jit) == found) > 0.999
    if covariance in ESTIMATORS:
        assert ESTIMATORS[covariance]().fit(x, y).score(queries, labels) > accuracy


def test_a_float64_model_keeps_its_digits_under_jit_with_x64_off():
    x, y = shifted_classes(0)
    with jax.enable_x64(True):
        models = jgen.fit(jgen.Gaussian("tied"), x + np.float64(1e6), y), jgen.fit_logistic(x + np.float64(1e6), y)[0]
    queries = x[:9] + np.float32(1e6)
    for model in models:
        assert_allclose(jax.jit(model.predict_proba)(queries), model.predict_proba(queries), atol=1e-6)
        assert np.array_equal(jax.jit(lambda model, rows: model.predict(rows))(model, queries), model.predict(queries))


@pytest.mark.parametrize("covariance", ["tied", "diag"])
def test_a_float64_column_below_all_of_float32_is_refused_and_not_dropped(covariance):
    x, y = shifted_classes(0)
    with pytest.raises(jgen.DataError, match="Column 0 of x is too small for float32"):
        jgen.fit(jgen.Gaussian(covariance), x * np.array([1e-60, 1, 1, 1, 1, 1]), y)
    assert jgen.fit(jgen.Gaussian(covariance), x * np.float32([1e-41, 1, 1, 1, 1, 1]), y).density.kept.all()


def test_a_large_batch_of_fits_gets_its_digits_in_parts():
    x, y = shifted_classes(0)
    stack = np.stack([np.where(np.arange(ROWS)[:, None] < 5 * member, np.float32(-9999), x) for member in range(16)])
    found = jax.vmap(traced, (None, 0, None, None))(jgen.Gaussian("tied"), stack, y, x[-50:])
    for member in (1, 7, 15):
        assert_allclose(
            np.exp(found[member]), np.exp(reference_log_proba("tied", stack[member], y, x[-50:])), atol=0.01
        )


@pytest.mark.parametrize("covariance", ["full", "diag"])
def test_a_class_that_vanishes_beside_one_enormous_cell_is_refused(covariance):
    x, y = shifted_classes(0)
    x[2, 0] = 3e38
    with pytest.raises(jgen.NoEstimateError, match="Column 0 of x is too small in class 0"):
        jgen.fit(jgen.Gaussian(covariance), x, y)

import jax
import numpy as np
import pytest
from scipy import optimize

import jgen
from jgen._calibration.conformal import thresholds
from tests.calibration.rows import flags

X, Y, _ = flags(2000)
HELD, HELD_Y, _ = flags(2000, seed=3)
NEW, NEW_Y, TRUTH = flags(2000, seed=1)


@pytest.fixture(scope="module")
def plain():
    return jgen.fit(jgen.Bernoulli(alpha=1), X, Y)


def test_calibrate_mends_an_overconfident_model_and_leaves_it_as_it_was(plain):
    model = jgen.calibrate(plain, HELD, HELD_Y)
    assert np.abs(model.predict_proba(NEW) - TRUTH).mean() < 0.02
    assert model.experts[0] is plain


def test_a_class_that_the_held_out_rows_lack_stays_possible(plain):
    model = jgen.calibrate(plain, HELD, HELD_Y, weights=HELD_Y < 2)
    assert 0 < np.asarray(model.predict_proba(NEW))[:, 2].min() < 0.01


@pytest.mark.exhaustive
def test_a_logistic_model_joins_a_pool(plain):
    pool = jgen.calibrate({"bayes": plain, "logistic": jgen.fit_logistic(X, Y)[0]}, HELD, HELD_Y)
    assert np.abs(pool.predict_proba(NEW) - TRUTH).mean() < 0.025


@pytest.mark.parametrize("by_class", [False, True])
def test_conformal_thresholds_reach_their_coverage_and_no_more_than_the_theory_allows(by_class):
    random, covered = np.random.default_rng(0), []
    for _ in range(2000):
        scores, y = np.log(random.dirichlet([1, 3], 60)), np.arange(60) % 2
        found = thresholds(scores[:38], y[:38], 0.9, by_class)
        covered.append([np.mean(scores[38 + label :: 2, label] >= found[label]) for label in (0, 1)])
    # With n rows, the coverage is ⌈0.9 (n + 1)⌉ / (n + 1).
    if by_class:
        np.testing.assert_allclose(np.mean(covered, 0), 18 / 20, atol=0.008)
    else:
        assert np.mean(covered) == pytest.approx(36 / 39, abs=0.008)


def test_conformal_sets_cover_new_rows_though_the_model_is_overconfident(plain, tmp_path):
    sets = jgen.fit_conformal(plain, HELD, HELD_Y, coverage=0.8)
    found = np.asarray(sets.predict(NEW))
    assert found[np.arange(len(NEW_Y)), NEW_Y].mean() >= 0.78
    assert found.sum(1).mean() < 2
    jgen.save(tmp_path / "sets.jgen", sets)
    np.testing.assert_array_equal(jax.jit(jgen.load(tmp_path / "sets.jgen").predict)(NEW), found)


def test_too_few_rows_for_the_coverage_give_full_sets(plain):
    assert np.asarray(jgen.fit_conformal(plain, HELD, HELD_Y, coverage=0.9999).predict(NEW)).all()
    with pytest.raises(ValueError, match="coverage must be"):
        jgen.fit_conformal(plain, HELD, HELD_Y, coverage=90)


def test_the_estimated_class_prior_is_the_likeliest_and_near_the_truth(plain):
    model, shares = jgen.calibrate(plain, HELD, HELD_Y), (0.2, 0.7, 0.1)
    x = flags(2000, seed=4, shares=shares)[0]
    found = jgen.estimate_class_prior(model, x)
    ratios = np.asarray(model.predict_proba(x), np.float64) / np.asarray(model.class_prior)
    best = optimize.minimize(
        lambda z: np.logaddexp.reduce(z) - np.log(ratios @ np.exp(z)).mean(), np.zeros(3), tol=1e-9
    )
    np.testing.assert_allclose(found, np.exp(best.x) / np.exp(best.x).sum(), atol=1e-3)
    np.testing.assert_allclose(found, shares, atol=0.06)

"""The default Gaussian prior yields to the data, and charges a row for each mean."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg
from sklearn import discriminant_analysis

import jgen
from jgen.sklearn import QuadraticDiscriminantAnalysis
from tests.gaussian_reference import log_loss

# Three standard errors of a variance from 1,000 rows, and a little for the first few rows.
CHANCE = np.exp(3 * np.sqrt(2 / 1000) + 0.02)


def variances_of(model):
    covariance = np.asarray(model.density.covariance)
    return covariance if covariance.ndim == 2 else np.diagonal(covariance, axis1=1, axis2=2)


@pytest.mark.parametrize("covariance", ["full", "diag", "spherical"])
@pytest.mark.parametrize("broad", [1e3, 1e9])
@pytest.mark.parametrize("rows", [100, 1000])
def test_a_broad_class_does_not_blur_the_narrow_ones(covariance, dtype, broad, rows):
    rng, y = np.random.default_rng(0), np.arange(3 * rows) % 3
    x = (rng.normal(size=(len(y), 4)) * np.array([1, 1, broad])[y, None] + 4 * (y == 1)[:, None]).astype(dtype)
    model = jgen.fit(jgen.Gaussian(covariance), x, y)
    sample = np.array([x[y == label].var(0, dtype=float, ddof=1) for label in range(3)])
    sample = np.broadcast_to(sample.mean(1, keepdims=True), sample.shape) if covariance == "spherical" else sample
    assert_allclose(variances_of(model), sample, rtol=3 * np.sqrt(2 / rows))
    assert np.mean(np.asarray(model.predict(x)) == y) > 0.995


def test_a_class_with_a_constant_column_still_keeps_its_other_variances():
    rng, y = np.random.default_rng(0), np.arange(3000) % 3
    x = (rng.normal(size=(3000, 4)) * np.array([1, 1, 1e3])[y, None]).astype(np.float32)
    x[y == 0, 3] = 7
    assert_allclose(variances_of(jgen.fit(jgen.Gaussian("full"), x, y))[0, :3], x[y == 0, :3].var(0), rtol=CHANCE - 1)


def test_one_odd_class_among_many_alike_keeps_its_own_spread():
    rng, y = np.random.default_rng(0), np.arange(30_030) % 30
    x = rng.normal(size=(len(y), 20))
    x[y == 0, 0] *= 0.6
    x[y == 1, 0] *= 1.6
    x[y == 2, 1] = x[y == 2, 0] * 0.98 + x[y == 2, 1] * 0.2
    model = jgen.fit(jgen.Gaussian("full"), x.astype(np.float32), y)
    assert model.density.strength > 1000
    samples = np.array([np.cov(x[y == label].T) for label in range(3)])
    assert (abs(np.log(variances_of(model)[:3] / np.diagonal(samples, axis1=1, axis2=2))) < np.log(CHANCE) * 1.2).all()
    # Among all directions, the narrowest of a sample is narrower than the truth by about this much.
    ratios = linalg.eigvalsh(samples[2], model.density.covariance[2])
    assert ratios.min() > (1 - np.sqrt(20 / 1000)) ** 2 / CHANCE * 0.999


@pytest.mark.parametrize("columns", [100, 300])
def test_one_tight_pair_among_many_loose_columns_stays_tight(columns):
    rng, y = np.random.default_rng(0), np.arange(3000) % 2
    x = rng.normal(size=(3000, columns))
    x[:, 1] = x[:, 0] + 0.05 * x[:, 1] + 0.3 * y
    model = jgen.fit(jgen.Gaussian("tied"), x.astype(np.float32), y)
    covariance = np.asarray(model.density.covariance, float)
    assert_allclose(covariance[0, 0] + covariance[1, 1] - 2 * covariance[0, 1], 0.05**2, rtol=0.15)
    assert np.mean(np.asarray(model.predict(x.astype(np.float32))) == y) > 0.995


@pytest.mark.parametrize("covariance", ["tied", "full", "diag", "spherical"])
@pytest.mark.parametrize("ddof", [0, 1])
def test_each_mean_costs_a_row(covariance, ddof):
    rng, y = np.random.default_rng(0), np.arange(1000) // 2
    x = (rng.normal(size=(1000, 3)) + 5 * rng.normal(size=(500, 3))[y]).astype(np.float32)
    found = np.asarray(jgen.fit(jgen.Gaussian(covariance, ddof), x, y).density.covariance)
    found = found if covariance in ("diag", "spherical") else np.diagonal(found, axis1=-2, axis2=-1)
    assert_allclose(found.mean(), ((x[::2] - x[1::2]) ** 2 / 2).mean(), rtol=0.01)


@pytest.mark.parametrize("seed", range(3))
def test_independent_columns_shrink_toward_each_classs_own_variances(seed):
    rng, y = np.random.default_rng(seed), np.arange(10_100) % 2
    x = rng.normal(size=(len(y), 25)) * np.sqrt([rng.uniform(2, 3, 25), rng.uniform(0.2, 1, 25)])[y]
    peer = discriminant_analysis.QuadraticDiscriminantAnalysis(solver="eigen", shrinkage="auto")
    found, expected = (
        log_loss(estimator.fit(x[:100], y[:100]).predict_log_proba(x[100:]), y[100:])
        for estimator in (QuadraticDiscriminantAnalysis(shrinkage="auto"), peer)
    )
    assert found < 2 * expected


def test_weights_that_add_up_to_one_row_leave_the_spread_as_it_is():
    x, y = np.random.default_rng(0).normal(size=(200, 3)).astype(np.float32), np.arange(200) % 2
    model = jgen.fit(jgen.Gaussian("tied"), x, y, weights=np.full(200, 1 / 200))
    assert_allclose(np.diag(model.density.covariance), 1, rtol=2.5)


def test_the_model_says_which_strength_it_used():
    x, y = np.random.default_rng(0).normal(size=(200, 3)).astype(np.float32), np.arange(200) % 2
    x = x @ np.triu(np.ones((3, 3), np.float32))
    chosen = jgen.fit(jgen.Gaussian("tied"), x, y)
    given = jgen.fit(jgen.Gaussian("tied", strength=chosen.density.strength), x, y)
    assert_allclose(given.density.covariance, chosen.density.covariance, rtol=1e-6)
    assert jgen.fit(jgen.Gaussian("full", strength=3), x, y).density.strength == 3
    assert jgen.fit(jgen.Gaussian("tied"), x, y, method="ml").density.strength is None


@pytest.mark.exhaustive
def test_gradients_hold_where_the_target_gives_way(x64):
    rng, y = np.random.default_rng(0), np.arange(120) % 6
    x, direction = rng.normal(size=(2, 120, 3))
    x[y == 0, 1] = x[y == 0, 0] + 0.01 * x[y == 0, 1]
    x[y == 1, 2] = 1

    @jax.jit
    def size(step):
        rows, family = x + step * np.where(y[:, None] == 1, 0, direction), jgen.Gaussian("full")
        summary = jgen.summarize(family, rows, y, weights=np.full(120, 100), num_classes=6)
        return jgen.estimate(family, summary).density.log_determinant[0]

    assert_allclose(size(0.0), np.linalg.slogdet(np.cov(x[y == 0].T, bias=True))[1], atol=0.5)
    assert_allclose(jax.grad(size)(0.0), (size(1e-7) - size(-1e-7)) / 2e-7, rtol=1e-5)

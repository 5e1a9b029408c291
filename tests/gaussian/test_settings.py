"""Student-t tails, the spherical target, and the settings that held-out scores choose."""

import itertools

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import jgen
from tests.laws.cases import CLASSES, COLUMNS, GAUSSIANS

X, Y = GAUSSIANS[0].data(0, np.float32)
slow = pytest.mark.exhaustive


def student(covariance, mean, matrix, dof, rows):
    if covariance == "diag":
        return stats.t(dof, mean, np.sqrt(matrix)).logpdf(rows).sum(1)
    return stats.multivariate_t(mean, np.diag(matrix) if matrix.ndim == 1 else matrix, df=dof).logpdf(rows)


@pytest.mark.parametrize(
    "covariance", ["diag", "tied", pytest.param("full", marks=slow), pytest.param("spherical", marks=slow)]
)
def test_tails_give_a_student_t_on_the_same_covariance(covariance):
    model = jgen.fit(jgen.Gaussian(covariance, tail_dof=4), X, Y, method="ml")
    holes = np.where(np.arange(COLUMNS) == 0, np.nan, X)
    whole, marginal = model.log_likelihood(X), model.log_likelihood(holes)
    scatters = [np.cov(X[label == Y].T, bias=True) for label in range(CLASSES)]
    for label, own in enumerate(scatters):
        variances = np.diag(own) if covariance == "diag" else np.full(COLUMNS, np.diag(own).mean())
        matrix, mean = {"tied": np.mean(scatters, 0), "full": own}.get(covariance, variances), X[label == Y].mean(0)
        assert_allclose(whole[:, label], student(covariance, mean, matrix, 4, X), rtol=2e-5)
        rest = matrix[(slice(1, None),) * matrix.ndim]
        assert_allclose(marginal[:, label], student(covariance, mean[1:], rest, 4, X[:, 1:]), rtol=2e-5)
    with pytest.raises(ValueError, match="tail_dof"):
        jgen.leave_one_out(model.family, X, Y, method="ml")


@slow
def test_samples_have_the_tails():
    model = jgen.fit(jgen.Gaussian("tied", tail_dof=4), X, Y, method="ml")
    distances = model.mahalanobis(model.sample(jax.random.key(0), np.zeros(2000, int)))[:, 0]
    assert stats.kstest(distances / COLUMNS, stats.f(COLUMNS, 4).cdf).pvalue > 0.01


@slow
def test_em_climbs_as_it_does_without_tails():
    partly = np.where(np.arange(len(Y)) % 2, Y, -1)
    (_, plain), (model, heavy) = (jgen.fit_em(jgen.Gaussian("diag", tail_dof=dof), X, partly) for dof in (None, 3))
    assert np.diff(heavy.objective).min() > -1e-4
    assert_allclose(heavy.objective[-1], plain.objective[-1], rtol=1e-3)
    assert (model.density.dof == 3).all()


@pytest.mark.parametrize("covariance", ["tied", *(pytest.param(c, marks=slow) for c in ("diag", "full", "spherical"))])
def test_settings_share_one_program_and_match_the_arguments(covariance, compilations):
    family, x = jgen.Gaussian(covariance), X * np.float32([1, 3, 10])
    summary, options = jgen.summarize(family, x, Y), family.open_settings()
    found = {}
    for values in itertools.product(*(values[:2] for values in options.values())):
        found[values] = jgen.estimate(family.with_settings(dict(zip(options, values, strict=True))), summary)
        if len(found) == 1:
            compilations.clear()
    assert not compilations
    assert not found[values].family.open_settings()
    first, last = found[next(iter(found))].density, found[values].density
    assert_allclose(first.covariance, jgen.estimate(family, summary).density.covariance, rtol=1e-5)
    given = jgen.Gaussian(covariance, **dict(zip(options, values, strict=True)))
    assert_allclose(last.covariance, jgen.estimate(given, summary).density.covariance, rtol=1e-5)
    if covariance == "tied":
        within = np.mean([np.cov(x[label == Y].T) for label in range(CLASSES)], 0)
        free, target = len(Y) - CLASSES, np.diag(within).mean() * np.eye(COLUMNS)
        assert_allclose(last.covariance, (free * within + 4 * target) / (free + 4), rtol=1e-5)


def test_what_the_user_fixes_is_not_open():
    assert set(jgen.Gaussian("full").open_settings()) == {"tail_dof", "strength", "target"}
    assert set(jgen.Gaussian("full", strength=3, tail_dof=9).open_settings()) == {"target"}
    assert set(jgen.Gaussian("tied", ridge=1).open_settings()) == {"tail_dof"}


@pytest.mark.parametrize("options", [{"tail_dof": 0}, {"tail_dof": [1, 2]}, {"target": "identity"}])
def test_bad_settings_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        jgen.Gaussian(**options)

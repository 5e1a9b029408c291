import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jgen
from tests.research import references as ref

X, Y = ref.correlated_rows()
OLD = Y < 2


@pytest.fixture(scope="module")
def model():
    return jgen.fit(jgen.Gaussian("tied"), X, Y, method="ml")


def test_a_new_class_prior_reweights_by_bayes_rule(model):
    prior = [0.7, 0.05, 0.25]
    expected = ref.posterior(ref.log_densities(X, *ref.parameters(model)), prior)
    assert_allclose(jgen.with_class_prior(model, prior).predict_proba(X), expected, atol=1e-5)


def test_decisions_minimise_the_expected_cost(model):
    costs = np.array([[0, 1, 1, 0.1], [20, 0, 1, 0.1], [1, 1, 0, 0.1]])
    expected = (ref.posterior(ref.log_densities(X, *ref.parameters(model)), model.class_prior) @ costs).argmin(1)
    assert set(expected) == {0, 1, 2, 3}
    assert_array_equal(model.decide(X, costs), expected)
    with pytest.raises(ValueError, match="3 classes by actions"):
        model.decide(X, costs.T)


def test_update_adds_a_class():
    grown = jgen.update(jgen.fit(jgen.Gaussian("tied"), X[OLD], Y[OLD], method="ml"), X[~OLD], Y[~OLD])
    means = np.array([X[c == Y].mean(0) for c in range(3)])
    assert_allclose(grown.density.means, means, atol=1e-5)
    assert_allclose(grown.density.covariance, np.cov((X - means[Y]).T, ddof=0), atol=1e-5)
    assert_allclose(grown.class_prior, np.bincount(Y) / len(Y), atol=1e-6)


def test_update_completes_new_rows_with_the_help_of_the_old():
    holed = np.r_[X[:150], ref.with_holes(X[150:])]
    holed[150:, 0] = np.nan
    old = jgen.fit(jgen.Gaussian("tied"), X[:150], Y[:150], method="ml")
    found = ref.parameters(jgen.update(old, holed[150:], Y[150:]))
    for own, after in zip(found, ref.em_step(holed, np.eye(3)[Y], *found, tied=True), strict=True):
        assert_allclose(own, after, atol=2e-4)


def test_update_refuses_what_does_not_fit_the_model(model):
    with pytest.raises(jgen.DataError, match="3 columns, but the model has 4"):
        jgen.update(model, X[:, :3], Y)
    with pytest.raises(ValueError, match="class_prior must have one entry for each of 4 classes"):
        jgen.update(jgen.with_class_prior(model, [0.5, 0.3, 0.2]), X, Y + 1)

"""Warm starts, assigned coefficients and covariance estimators, against scikit-learn's."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import discriminant_analysis, linear_model
from sklearn.covariance import OAS, LedoitWolf
from sklearn.datasets import load_iris
from sklearn.exceptions import ConvergenceWarning

import jgen.sklearn
from jgen.sklearn import LinearDiscriminantAnalysis, LogisticRegression

X, Y = load_iris(return_X_y=True)


def test_a_warm_start_goes_on_from_the_last_fit():
    def objective(model):
        return (model.coef_**2).sum() / 2 - model.predict_log_proba(X)[np.arange(len(Y)), Y].sum()

    cold = LogisticRegression().fit(X, Y)
    model = LogisticRegression(warm_start=True, max_iter=1)
    with pytest.warns(ConvergenceWarning):
        objectives = [objective(model.fit(X, Y)) for _ in range(20)]
    assert (np.diff(objectives) < 0).all()
    assert_allclose(model.set_params(max_iter=None).fit(X, Y).coef_, cold.coef_, atol=1e-6)
    assert model.fit(X, Y).n_iter_[0] <= 1 < cold.n_iter_[0]
    expected = linear_model.LogisticRegression(C=0.1, tol=1e-10, solver="newton-cholesky").fit(X, Y)
    assert_allclose(model.set_params(C=0.1).fit(X, Y).predict_proba(X), expected.predict_proba(X), atol=1e-6)


@pytest.mark.parametrize("theirs", [linear_model.LogisticRegression, discriminant_analysis.LinearDiscriminantAnalysis])
def test_changed_coefficients_change_the_predictions_as_in_scikit_learn(theirs):
    model, peer = getattr(jgen.sklearn, theirs.__name__)().fit(X, Y), theirs()
    before = model.predict_proba(X)
    model.coef_[:, 2] = 0
    model.intercept_ = model.intercept_ + np.array([1, 2, 3])
    peer.classes_, peer.coef_, peer.intercept_ = model.classes_, model.coef_, model.intercept_
    model = pickle.loads(pickle.dumps(model))
    assert_allclose(model.decision_function(X), X @ model.coef_.T + model.intercept_, atol=1e-10)
    assert_allclose(model.predict_proba(X), peer.predict_proba(X), atol=1e-10)
    assert_allclose(model.fit(X, Y).predict_proba(X), before)


def test_a_model_can_be_made_of_coefficients_alone():
    model = LogisticRegression()
    model.classes_, model.coef_, model.intercept_ = ["no", "yes"], np.array([[0, 0, 1, 0]]), -2.5
    assert_allclose(model.predict_proba(X)[:, 1], 1 / (1 + np.exp(2.5 - X[:, 2])))
    assert (model.predict(X) == np.where(Y == 0, "no", "yes")).all()
    model.coef_ = np.ones((3, 4))
    with pytest.raises(ValueError, match=r"coef_ must have the shape \(1, 4\)"):
        model.predict(X)
    model.coef_ = np.full((1, 4), np.nan)
    with pytest.raises(ValueError, match="coef_ must be finite"):
        model.predict(X)


@pytest.mark.parametrize("name", ["LinearDiscriminantAnalysis", "QuadraticDiscriminantAnalysis"])
@pytest.mark.parametrize("estimator", [OAS(), LedoitWolf()], ids=str)
def test_a_covariance_estimator_gives_scikit_learns_probabilities(name, estimator):
    options, rows = {"solver": "eigen", "covariance_estimator": estimator}, slice(20, None)
    found, expected = (
        getattr(home, name)(**options).fit(X[rows], Y[rows]) for home in (jgen.sklearn, discriminant_analysis)
    )
    assert_allclose(found.predict_proba(X), expected.predict_proba(X), atol=1e-9)


def test_a_covariance_estimator_needs_all_the_rows_unweighted():
    model = LinearDiscriminantAnalysis(covariance_estimator=OAS())
    with pytest.raises(ValueError, match="takes no sample_weight"):
        model.fit(X, Y, np.ones(len(Y)))
    with pytest.raises(ValueError, match="only fit has"):
        model.partial_fit(X, Y, classes=[0, 1, 2])
    with pytest.raises(ValueError, match="only one of"):
        model.set_params(shrinkage=0.5).fit(X, Y)

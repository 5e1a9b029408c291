"""`calibrate=True` on the generative estimators."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from sklearn import naive_bayes
from sklearn.datasets import load_iris
from sklearn.metrics import log_loss

import jgen.sklearn
from jgen.sklearn import GaussianNB, MixedNB

X, Y = load_iris(return_X_y=True)
OTHERS = ["LinearDiscriminantAnalysis", "BernoulliNB", "CategoricalNB", "ComplementNB", "MarkovClassifier"]


def repeated_column(seed):
    """Naive Bayes counts the one column four times. The true log-odds of class 1 are that column less a half."""
    rng = np.random.default_rng(seed)
    y = np.arange(600) % 2
    return (rng.normal(size=(600, 1)) + y[:, None]).repeat(4, 1), y


def test_calibration_undoes_what_repeated_columns_do_to_naive_bayes():
    (x, y), (queries, labels) = repeated_column(0), repeated_column(1)
    plain, model = GaussianNB().fit(x, y), pickle.loads(pickle.dumps(GaussianNB(calibrate=True).fit(x, y)))
    best = log_loss(labels, 1 / (1 + np.exp(0.5 - queries[:, 0])))
    assert log_loss(labels, model.predict_proba(queries)) < 1.02 * best
    assert log_loss(labels, plain.predict_proba(queries)) > 1.3 * best
    assert isinstance(model.model_, jgen.CalibratedClassifier) and not hasattr(model, "partial_fit")
    assert_allclose(model.theta_, plain.theta_)
    shifted = GaussianNB(calibrate=True, priors=[0.2, 0.8]).fit(x, y)
    assert_allclose(np.diff(shifted.predict_log_proba(x) - model.predict_log_proba(x)), np.log(4))
    assert_allclose(shifted.class_prior_, [0.2, 0.8])


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", OTHERS)
def test_every_kind_of_estimator_calibrates(name):
    x = (np.median(X, 0) < X).astype(int) + (np.quantile(X, 0.7, 0) < X)
    model = getattr(jgen.sklearn, name)(calibrate=True).fit(x, Y)
    assert log_loss(Y, model.predict_proba(x)) < 0.8 * np.log(3)
    assert model.class_count_.tolist() == [50, 50, 50]
    if hasattr(model, "decision_function"):
        assert_allclose(np.diff(model.decision_function(x)), np.diff(model.predict_log_proba(x)), atol=1e-9)
        assert model.transform(x).shape == (150, 2) and not hasattr(model, "coef_")


@pytest.mark.exhaustive
def test_a_frame_with_a_two_valued_column_calibrates():
    frame = pd.DataFrame({"length": X[:, 2], "wide": (X[:, 3] > 1.7).astype(int)})
    model = MixedNB(calibrate=True).fit(frame, Y)
    assert model.kinds_ == {"length": "number", "wide": "category"} and model.score(frame, Y) > 0.9


def test_gaussian_naive_bayes_takes_sparse_rows():
    x = np.where(np.random.default_rng(0).random(X.shape) < 0.5, X, 0)
    rows = scipy.sparse.csr_array(x)
    expected = naive_bayes.GaussianNB(var_smoothing=1e-3).fit(x, Y).predict_proba(x)
    assert_allclose(GaussianNB(var_smoothing=1e-3).fit(rows, Y).predict_proba(rows), expected, atol=1e-9)

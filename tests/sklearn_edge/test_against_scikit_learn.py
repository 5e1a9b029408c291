"""Outputs and fitted attributes equal scikit-learn's, in float64."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import discriminant_analysis, linear_model, naive_bayes
from sklearn.datasets import load_iris

import jgen.sklearn

# Iris's shape is also that of the conformance checks, so most programs are compiled once.
X, Y = load_iris(return_X_y=True)
COUNTS = np.floor(X)
WEIGHTS = np.random.default_rng(0).uniform(0.2, 3, len(X))
UNEQUAL = np.where(np.arange(len(Y)) % 3 == 0, 1, Y)
LABELS = {"three": np.array(["c", "a", "b"])[UNEQUAL], "two": np.where(Y == 1, 1, -1)}
PRIORS = [0.2, 0.7, 0.1]
OUTPUTS = ["predict_proba", "predict_log_proba", "predict_joint_log_proba", "decision_function"]
DISCRETE = ["class_count_", "class_log_prior_", "feature_log_prob_"]


def compare(name, options, attributes, x, y, weights=None, tolerance=1e-8, **their_options):
    module = next(m for m in (discriminant_analysis, linear_model, naive_bayes) if hasattr(m, name))
    fit = {} if weights is None else {"sample_weight": weights}
    ours = getattr(jgen.sklearn, name)(**options).fit(x, y, **fit)
    theirs = getattr(module, name)(**options | their_options).fit(x, y, **fit)
    assert_array_equal(ours.classes_, theirs.classes_, strict=True)
    for output in OUTPUTS:
        assert hasattr(ours, output) == hasattr(theirs, output)
        if hasattr(theirs, output) and (output in ("predict_proba", "decision_function") or not their_options):
            found = getattr(ours, output)(x)
            assert type(found) is np.ndarray and found.flags.writeable and found.dtype == np.float64
            if output != "decision_function" or "solver" not in their_options or found.ndim == 1:
                assert_allclose(found, getattr(theirs, output)(x), rtol=tolerance, atol=tolerance, err_msg=output)
    assert_array_equal(ours.predict(x), theirs.predict(x), strict=True)
    for attribute in attributes:
        found, expected = getattr(ours, attribute), getattr(theirs, attribute)
        assert isinstance(found, float if np.isscalar(expected) else type(expected)), attribute
        for own, other in zip(found, expected, strict=True) if isinstance(found, list) else [(found, expected)]:
            assert np.shape(own) == np.shape(other), attribute
            assert_allclose(own, other, rtol=10 * tolerance, atol=10 * tolerance, err_msg=attribute)
    return ours, theirs


@pytest.mark.parametrize("labels", LABELS)
def test_lda(labels):
    attributes = ["coef_", "intercept_", "means_", "priors_", "xbar_", "covariance_", "explained_variance_ratio_"]
    ours, theirs = compare("LinearDiscriminantAnalysis", {"store_covariance": True}, attributes, X, LABELS[labels])
    signs = np.sign(ours.scalings_[0] * theirs.scalings_[0])
    assert_allclose(ours.scalings_ * signs, theirs.scalings_, atol=1e-8)
    assert_allclose(ours.transform(X) * signs, theirs.transform(X), atol=1e-8)
    assert_array_equal(ours.get_feature_names_out(), theirs.get_feature_names_out())
    assert ours.method_ == "ml"


def test_lda_with_priors_and_fewer_components():
    attributes = ["coef_", "intercept_", "priors_", "xbar_", "explained_variance_ratio_"]
    options = {"priors": PRIORS, "n_components": 1}
    ours, theirs = compare("LinearDiscriminantAnalysis", options, attributes, X, LABELS["three"])
    assert_allclose(abs(ours.transform(X)), abs(theirs.transform(X)), atol=1e-8, strict=True)


def test_lda_with_shrinkage():
    compare("LinearDiscriminantAnalysis", {"shrinkage": 0.3}, ["covariance_"], X, LABELS["three"], solver="lsqr")


@pytest.mark.parametrize(
    ("labels", "options"),
    [
        ("three", {"priors": PRIORS}),
        ("two", {}),
        ("three", {"reg_param": 0.2}),
        ("three", {"shrinkage": 0.4, "solver": "eigen"}),
    ],
)
def test_qda(labels, options):
    attributes = ["means_", "priors_", "covariance_", "scalings_"]
    options = options | {"store_covariance": True}
    ours, theirs = compare("QuadraticDiscriminantAnalysis", options, attributes, X, LABELS[labels])
    assert_allclose(np.abs(ours.rotations_), np.abs(theirs.rotations_), atol=1e-8)


def test_gaussian_nb():
    attributes = ["theta_", "var_", "class_count_", "class_prior_", "epsilon_"]
    compare("GaussianNB", {}, attributes, X, LABELS["three"], WEIGHTS, var_smoothing=0)
    compare("GaussianNB", {"var_smoothing": 0.01, "priors": PRIORS}, attributes, X, LABELS["three"])


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("MultinomialNB", {}),
        ("MultinomialNB", {"alpha": [0.1, 2, 3, 0.5], "fit_prior": False}),
        ("MultinomialNB", {"alpha": 0.3, "class_prior": PRIORS}),
        ("BernoulliNB", {"binarize": 2.0, "alpha": 0.5}),
        ("ComplementNB", {"class_prior": PRIORS}),
        ("ComplementNB", {"norm": True, "alpha": 2}),
    ],
)
def test_count_models(name, options):
    attributes = [*DISCRETE, "feature_count_"] + ["feature_all_"] * (name == "ComplementNB")
    compare(name, options, attributes, COUNTS, LABELS["three"], WEIGHTS)


def test_sparse_counts():
    compare("MultinomialNB", {}, ["feature_count_"], scipy.sparse.csc_matrix(COUNTS), LABELS["three"])


@pytest.mark.parametrize("options", [{}, {"min_categories": [9, 2, 8, 3], "alpha": 0.5}])
def test_categorical_nb(options):
    attributes = [*DISCRETE, "category_count_", "n_categories_"]
    compare("CategoricalNB", options, attributes, COUNTS.astype(np.uint8), LABELS["three"])


@pytest.mark.parametrize(
    ("labels", "options"),
    [
        ("three", {}),
        ("three", {"C": 0.05, "class_weight": "balanced"}),
        ("three", {"class_weight": {"a": 3, "b": 0.5}}),
        ("two", {"C": np.inf}),
        ("two", {"fit_intercept": False}),
    ],
)
def test_logistic_regression(labels, options):
    exactly = {"solver": "newton-cholesky", "tol": 1e-12}
    ours, _ = compare(
        "LogisticRegression", options, ["coef_", "intercept_"], X, LABELS[labels], WEIGHTS, 1e-6, **exactly
    )
    scores = X @ ours.coef_.T + ours.intercept_
    assert_allclose(ours.decision_function(X), scores.squeeze(), atol=1e-10)
    assert ours.converged_ and ours.n_iter_.shape == (1,)


@pytest.mark.parametrize(("penalty", "ratio"), [("l1", 1.0), ("elasticnet", 0.6)])
def test_logistic_regression_with_l1(penalty, ratio):
    x, y = (X - X.mean(0)) / X.std(0), LABELS["two"]
    exactly = {"solver": "saga", "tol": 1e-12, "max_iter": 10_000, "random_state": 0}
    ours, theirs = compare("LogisticRegression", {"C": 0.2, "l1_ratio": ratio}, ["coef_"], x, y, None, 1e-6, **exactly)
    assert_array_equal(ours.coef_ == 0, theirs.coef_ == 0)
    assert (ours.coef_ == 0).any()
    named = jgen.sklearn.LogisticRegression(penalty, C=0.2, l1_ratio=ratio if penalty == "elasticnet" else 0)
    assert_array_equal(named.fit(x, y).coef_, ours.coef_)

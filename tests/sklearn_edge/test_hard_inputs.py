"""Small inputs of kinds that break classifiers. The expected values are worked by hand."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.exceptions import ConvergenceWarning

import jgen
from jgen.sklearn import (
    BernoulliNB,
    CategoricalNB,
    GaussianNB,
    LinearDiscriminantAnalysis,
    LogisticRegression,
    MultinomialNB,
    QuadraticDiscriminantAnalysis,
)

B, Y = np.array([0.0, 1, 2, 4, 5, 6]), np.array([0, 0, 0, 1, 1, 1])
# Means 1 and 5 and variance 2/3 give log-odds of 6 (x − 3).
P = [expit([-1.5, 1.5])]
GAUSSIANS = [LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis, GaussianNB]

gaussians = pytest.mark.parametrize("kind", GAUSSIANS)
# The estimators choose their own precision, so these leave x64 off.
precisions = pytest.mark.parametrize("precision", [np.float32, np.float64])


def columns(*values, precision=np.float64):
    return np.column_stack(values).astype(precision)


def assert_probabilities(model, query, expected, precision=np.float64):
    found = model.predict_proba(np.array([query], precision))
    assert found.dtype == precision
    assert_allclose(found, expected, atol=1e-5 if precision == np.float32 else 1e-9)


@gaussians
@precisions
@pytest.mark.parametrize(
    ("first", "second", "query"),
    [
        (B, 0 * B, [3.25, 1]),
        (B, np.tile([1e6, -2e6, 1e6], 2), [3.25, 0]),
        (B * 0.01, 0 * B, [0.0325, 0]),
        (B * 1e-6, 0 * B, [3.25e-6, 0]),
        (B + 30000, 0 * B, [30003.25, 0]),
    ],
    ids=["constant", "large units", "small units", "tiny units", "far from zero"],
)
def test_units_and_origins_change_nothing(kind, precision, first, second, query):
    model = kind().fit(columns(first, second, precision=precision), Y)
    assert model.method_ == "ml"
    assert_probabilities(model, query, P, precision)


@precisions
def test_a_large_column_sets_no_variance_floor(precision):
    model = GaussianNB().fit(columns(B, np.tile([-1e6, 0, 1e6], 2), precision=precision), Y)
    assert_probabilities(model, [3.25, 0], P, precision)


@gaussians
def test_timestamps_keep_their_digits(kind):
    assert_probabilities(kind().fit(columns(B + 1.7e9, 0 * B), Y), [1.7e9 + 3.25, 0], P)
    assert_probabilities(kind().fit(columns(B + 1.7e9, 0 * B, precision=np.int64), Y), [1.7e9 + 3.25, 0], P)


@precisions
@pytest.mark.parametrize("kind", GAUSSIANS[:2])
def test_a_repeated_column_counts_once(kind, precision):
    assert_probabilities(kind().fit(columns(B, B, precision=precision), Y), [3.25, 3.25], P, precision)


@precisions
def test_thousands_of_columns_do_not_swamp_the_difference(precision):
    model = GaussianNB().fit(columns(*[B] * 2000, precision=precision), Y)
    assert_probabilities(model, [3.25] + [3] * 1999, P, precision)


@gaussians
@precisions
@pytest.mark.parametrize("second", [[0, 0, 0, 0], [0.1, 0.9, 0.8, 0.2]])
def test_a_column_with_no_variance_within_classes_separates_them(kind, precision, second):
    x = columns([2, 2, 5, 5], second, precision=precision)
    model = kind().fit(x, [0, 0, 1, 1])
    assert model.method_ == "mean"
    assert model.predict(x).tolist() == [0, 0, 1, 1]


@precisions
@pytest.mark.parametrize("kind", GAUSSIANS[1:])
def test_a_class_with_one_row_falls_back_to_the_prior(kind, precision):
    x, y = columns([0, 1, 2, 6], [1, 0, 3, 7], precision=precision), ["common"] * 3 + ["rare"]
    assert kind().fit(x, y).predict(x).tolist() == y
    with pytest.raises(jgen.NoEstimateError, match="class 'rare'"):
        kind(method="ml").fit(x, y)


def test_fewer_rows_than_columns():
    x = np.random.default_rng(0).normal(size=(6, 4)) + 4 * Y[:, None]
    model = QuadraticDiscriminantAnalysis().fit(x, Y)
    assert model.method_ == "mean"
    assert (model.predict_proba(x)[np.arange(6), Y] > 0.9).all()


@gaussians
def test_one_row_at_a_time_equals_one_fit(kind):
    x, model = columns(B, [0, 0, 0, 0, 1, 2]), kind()
    for row in range(6):
        model.partial_fit(x[row : row + 1], Y[row : row + 1], classes=[0, 1])
    whole = kind().fit(x, Y)
    assert model.method_ == whole.method_
    assert_allclose(model.predict_log_proba(x), whole.predict_log_proba(x), rtol=1e-9)


def test_float32_counts_do_not_stall():
    x = columns(B, 0 * B, precision=np.float32)
    model = GaussianNB().fit(x, Y, sample_weight=[2**24 - 2, 1, 1, 1, 1, 1])
    for _ in range(11):
        model.partial_fit(x[:1], [0])
    assert model.class_count_.tolist() == [2**24 + 11, 3]


@precisions
def test_priors_do_not_change_the_pooled_covariance(precision):
    model = LinearDiscriminantAnalysis(priors=[0.9, 0.1]).fit(
        columns([0, 1, 2, 2, 5, 8], 0 * B, precision=precision), Y
    )
    # Means 1 and 5, and a pooled variance of 20/6.
    log_odds = 1.2 * (4 - 3) + np.log(1 / 9)
    assert_probabilities(model, [4, 0], [expit([-log_odds, log_odds])], precision)


@gaussians
def test_a_prior_of_zero_gives_exactly_zero(kind):
    x = columns(np.arange(12), np.zeros(12))
    found = kind(priors=[0.7, 0.2, 0.1, 0]).fit(x, np.arange(12) // 3).predict_proba(x)
    assert_array_equal(found[:, 3], 0)
    assert_allclose(found.sum(1), 1)


@precisions
def test_a_zero_count_of_an_impossible_word_costs_nothing(precision):
    model = MultinomialNB(alpha=0).fit(np.array([[3, 1, 0], [1, 1, 2]], precision), [0, 1])
    assert model.method_ == "ml"
    assert_probabilities(model, [1, 0, 0], [[0.75, 0.25]], precision)


@precisions
def test_impossible_and_unseen_categories(precision):
    x = np.array([[0, 0], [1, 1]], precision)
    with pytest.raises(ValueError, match=r"Row 1 .* alpha"):
        CategoricalNB(alpha=0).fit(x, [0, 1]).predict([[0, 0], [0, 1]])
    model = CategoricalNB().fit(x, [0, 1])
    for absent in (2, -1, np.nan):
        assert_probabilities(model, [0, absent], [[2 / 3, 1 / 3]], precision)


def test_bad_codes_and_counts_name_the_column():
    with pytest.raises(ValueError, match=r"0\.2 in row 0, column 1"):
        CategoricalNB().fit([[0, 0.2], [1, 0.8]], [0, 1])
    with pytest.raises(ValueError, match="-1 in row 1, column 2"):
        MultinomialNB().fit([[3, 1, 0], [1, 1, -1]], [0, 1])
    with pytest.raises(ValueError, match=r"0\.5 in row 1, column 0, but binarize=None"):
        BernoulliNB(binarize=None).fit([[1], [0.5]], [0, 1])


@precisions
def test_the_threshold_applies_in_prediction(precision):
    model = BernoulliNB().fit(columns([5, 5, 5, 0, 0], precision=precision), [0, 0, 1, 1, 2])
    assert_probabilities(model, [8], [np.array([9, 6, 2]) / 17], precision)


def test_narrow_integers_do_not_wrap():
    assert MultinomialNB().fit(np.full((2, 3), 200, np.uint8), [0, 0]).feature_count_.tolist() == [[400] * 3]
    assert BernoulliNB().fit(np.ones((300, 1), bool), [0] * 300).feature_count_.tolist() == [[300]]


@precisions
def test_one_class_a_batch(precision):
    model = MultinomialNB()
    for label, row in enumerate([[5, 1], [1, 5], [3, 3]]):
        model.partial_fit(np.array([row], precision), [label], classes=[0, 1, 2])
    assert_probabilities(model, [2, 0], [np.array([9, 1, 4]) / 14], precision)
    with pytest.raises(ValueError, match="3 in row 0, which is not among the classes"):
        model.partial_fit([[1, 1]], [3])
    assert_probabilities(model, [2, 0], [np.array([9, 1, 4]) / 14], precision)


@precisions
@pytest.mark.parametrize("levels", [[10000, 10001], [0, 1e-4]])
def test_logistic_regression_needs_no_scaling(precision, levels):
    x = columns(np.repeat(levels, 4), precision=precision)
    model = LogisticRegression(C=np.inf).fit(x, [1, 0, 0, 0, 1, 1, 1, 0])
    assert_allclose(model.predict_proba(x)[:, 1], np.repeat([0.25, 0.75], 4), atol=1e-5)


@precisions
def test_separable_classes_are_reported(precision):
    with pytest.warns(ConvergenceWarning, match="separable.*finite C"):
        model = LogisticRegression(penalty=None).fit(columns(B, precision=precision), Y)
    assert not model.converged_


def test_a_class_without_weight_gets_no_probability():
    x = columns([*B, 9, 10])
    model = LogisticRegression().fit(x, [*Y, 2, 2], sample_weight=[1] * 6 + [0, 0])
    assert_array_equal(model.predict_proba(x)[:, 2], 0)
    assert model.predict(x).tolist() == [*Y, 1, 1]

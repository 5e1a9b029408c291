"""Labels, data frames, pickles, meta-estimators, partial fits and refusals."""

import datetime
import io
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from scipy.stats import multivariate_normal
from sklearn import discriminant_analysis
from sklearn.datasets import load_iris
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import jgen
from jgen.sklearn import (
    BernoulliNB,
    CategoricalNB,
    ComplementNB,
    GaussianNB,
    LinearDiscriminantAnalysis,
    LogisticRegression,
    MultinomialNB,
    QuadraticDiscriminantAnalysis,
)

X, Y = load_iris(return_X_y=True)
NAMES = ["sepal length", "sepal {width}", "petal length", "petal width"]
SPECIES = np.array(["setosa", "versicolor", "virginica"])[Y]


@pytest.mark.parametrize(
    "classes",
    [
        np.array([-1, 0, 1]),
        np.array([-128, 5, 127], np.int8),
        np.array([1, 2**32 + 1, 2**33 + 1]),
        np.array([2**64 - 3, 2**64 - 2, 2**64 - 1], np.uint64),
        np.array([1.0, 2.0, 30.0]),
        np.array(["007", "010", "7"]),
        np.array(["maybe", "no", "yes"], object),
        np.array([datetime.date(2000, 1, day) for day in (1, 2, 3)]),
    ],
    ids=lambda classes: str(classes[-1]),
)
def test_labels_come_back_as_given(classes):
    model = GaussianNB().fit(X, classes[2 - Y])
    assert_array_equal(model.classes_, classes, strict=True)
    assert_array_equal(model.predict(X), classes[2 - GaussianNB().fit(X, Y).predict(X)], strict=True)


@pytest.mark.parametrize(
    "labels",
    [
        list(SPECIES),
        pd.Series(SPECIES),
        pd.Series(pd.Categorical(SPECIES, ["virginica", "unused", "setosa", "versicolor"])),
        pl.Series(SPECIES),
        pl.Series(SPECIES, dtype=pl.Categorical),
    ],
    ids=["list", "pandas", "pandas categories", "polars", "polars categories"],
)
def test_labels_in_any_container(labels):
    model = GaussianNB().fit(X, labels)
    assert model.classes_.tolist() == ["setosa", "versicolor", "virginica"]
    assert_allclose(model.theta_, [X[label == Y].mean(0) for label in range(3)])


@pytest.mark.parametrize("classes", [[0, 1, 2], [0, 7, 10**12], ["a", "b", "c"]])
def test_a_rare_label_among_many_rows_is_found(classes):
    codes = np.arange(20_000) // 10_000 * 2
    codes[12_345] = 1
    model = MultinomialNB().fit(np.ones((len(codes), 1)), np.array(classes)[codes])
    assert model.classes_.tolist() == classes
    assert model.class_count_.tolist() == [10_000, 1, 9_999]


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["a", None, "b"], "None in row 1"),
        ([0, 1, np.nan], "nan in row 2"),
        (pd.Series(["a", "b", pd.NA], dtype="string"), "<NA> in row 2"),
        ([0, 0.5, 1], "0.5 in row 1.*continuous"),
        (np.array([1, "a", 2], object), "mixes int and str"),
        ([0, 1], "3 and 2"),
    ],
)
def test_bad_labels_are_refused(labels, message):
    with pytest.raises(ValueError, match=message):
        GaussianNB().fit(X[:3], labels)


@pytest.mark.parametrize("library", [pd, pl])
def test_frames(library):
    def frame(values):
        return library.DataFrame(dict(zip(NAMES, values.T, strict=True)))

    model = GaussianNB().fit(frame(X), SPECIES)
    assert model.feature_names_in_.tolist() == NAMES
    assert_allclose(model.predict_proba(frame(X)), GaussianNB().fit(X, Y).predict_proba(X), atol=1e-12)
    with pytest.raises(ValueError, match="same order"):
        model.predict(frame(X)[NAMES[::-1]])
    spoilt = X.copy()
    spoilt[7, 1] = np.inf
    for call in (model.predict, lambda x: GaussianNB().fit(x, Y)):
        with pytest.raises(ValueError, match=r"X holds inf in row 7, column 'sepal \{width\}'"):
            call(frame(spoilt))
    with pytest.raises(ValueError, match=r"Column 'coat' of X must hold numbers.*MixedNB"):
        model.fit(library.DataFrame({"mass": [1.0, 2.0], "coat": ["fur", "scales"]}), [0, 1])
    assert not hasattr(model.fit(X, Y), "feature_names_in_")


@pytest.mark.parametrize("kind", [GaussianNB, LinearDiscriminantAnalysis, LogisticRegression])
def test_a_pickle_keeps_float64(kind):
    model = kind().fit(X + 1.7e9, Y)
    loaded = pickle.loads(pickle.dumps(model))
    assert_array_equal(loaded.predict_proba(X + 1.7e9), model.predict_proba(X + 1.7e9), strict=True)


@pytest.mark.parametrize("kind", [GaussianNB, BernoulliNB, MultinomialNB, ComplementNB, CategoricalNB])
def test_batches_equal_one_fit_across_a_pickle(kind):
    x, model = np.floor(X), kind()
    for start in range(0, len(x), 50):
        model.partial_fit(x[start : start + 50], SPECIES[start : start + 50], classes=set(SPECIES))
        model = pickle.loads(pickle.dumps(model))
    assert_allclose(model.predict_log_proba(x), kind().fit(x, SPECIES).predict_log_proba(x), rtol=1e-9)


def test_single_rows_of_new_categories_compile_nothing(compilations):
    x, model = np.floor(X), CategoricalNB()
    for row in range(len(x)):
        model.partial_fit(x[row : row + 1], Y[row : row + 1], classes=[0, 1, 2])
        if row == 1:
            compilations.clear()
    assert compilations == []
    assert model.category_count_[3].tolist() == [
        np.bincount(x[k == Y, 3].astype(int), None, 3).tolist() for k in range(3)
    ]


def test_a_later_batch_takes_the_precision_of_the_first():
    model = GaussianNB().partial_fit(X, Y, classes=[0, 1, 2]).partial_fit(X.astype(np.float32), Y)
    both = np.concatenate([X, X.astype(np.float32)])
    assert_allclose(model.theta_[0], both[np.tile(Y, 2) == 0].mean(0), rtol=1e-13)


def test_a_failed_fit_changes_nothing():
    model = GaussianNB().fit(X, SPECIES)
    before = model.predict_proba(X)
    spoilt = X.copy()
    spoilt[-1, 0] = np.inf
    for message, call in {
        "row 149": lambda: model.partial_fit(spoilt, SPECIES),
        "overflow": lambda: model.partial_fit(X, SPECIES, sample_weight=1e308),
        "not negative": lambda: model.partial_fit(X, SPECIES, sample_weight=-1),
        "not the same": lambda: model.partial_fit(X, SPECIES, classes=["setosa"]),
        "inf in row": lambda: model.fit(pd.DataFrame(spoilt, columns=NAMES), Y),
    }.items():
        with pytest.raises(ValueError, match=message):
            call()
        assert_array_equal(model.predict_proba(X), before)
    assert model.classes_.tolist() == sorted(set(SPECIES))
    assert not hasattr(model, "feature_names_in_")


def test_grid_search_over_a_pipeline_agrees_with_scikit_learn():
    def scores(estimator):
        grid = {"lineardiscriminantanalysis__shrinkage": [0.1, 0.9]}
        search = GridSearchCV(make_pipeline(StandardScaler(), estimator), grid, scoring="neg_log_loss", cv=3)
        return search.fit(X, SPECIES).cv_results_["mean_test_score"]

    theirs = discriminant_analysis.LinearDiscriminantAnalysis("lsqr")
    assert_allclose(scores(LinearDiscriminantAnalysis()), scores(theirs), rtol=1e-9)


def test_automatic_shrinkage_is_the_default_prior(x64):
    model = LinearDiscriminantAnalysis(shrinkage="auto").fit(X, Y)
    assert model.method_ == "mean"
    assert_allclose(model.covariance_, jgen.fit(jgen.Gaussian("tied"), X, Y).density.covariance)


def test_missing_cells_under_a_shared_covariance():
    holed = X.copy()
    holed[::7, 3] = np.nan
    model = LinearDiscriminantAnalysis().fit(holed, Y)
    assert_allclose(model.means_[:, :3], [X[label == Y, :3].mean(0) for label in range(3)])
    marginal = [multivariate_normal(mean[:3], model.covariance_[:3, :3]).logpdf(X[::7, :3]) for mean in model.means_]
    assert_allclose(model.predict_proba(holed)[::7], softmax(np.transpose(marginal), 1), atol=1e-9)
    with pytest.raises(ValueError, match="NaN in row 0, column 3"):
        model.partial_fit(holed, Y)


def test_fitted_attributes_cannot_be_changed_in_vain():
    with pytest.raises(NotFittedError):
        _ = GaussianNB().theta_
    model = GaussianNB().fit(X, Y)
    with pytest.raises(AttributeError, match="cannot be set"):
        model.theta_ = np.zeros((3, 4))
    with pytest.raises(ValueError, match="read-only"):
        model.var_[0] = 1


def test_stopping_early_warns():
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        assert not LogisticRegression(max_iter=2).fit(X, Y).converged_


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (LinearDiscriminantAnalysis, {"tol": 1e-2}),
        (LinearDiscriminantAnalysis, {"covariance_estimator": StandardScaler()}),
        (LinearDiscriminantAnalysis, {"solver": "qr"}),
        (LinearDiscriminantAnalysis, {"shrinkage": "oas"}),
        (LinearDiscriminantAnalysis, {"shrinkage": 1.5}),
        (LinearDiscriminantAnalysis, {"shrinkage": "auto", "method": "ml"}),
        (LinearDiscriminantAnalysis, {"n_components": 3}),
        (LinearDiscriminantAnalysis, {"priors": [0.5, 0.5]}),
        (QuadraticDiscriminantAnalysis, {"reg_param": 0.1, "shrinkage": 0.1}),
        (QuadraticDiscriminantAnalysis, {"reg_param": 2}),
        (GaussianNB, {"var_smoothing": -1}),
        (GaussianNB, {"priors": [1, 1, 1]}),
        (GaussianNB, {"method": "best"}),
        (GaussianNB, {"calibrate": "sigmoid"}),
        (MultinomialNB, {"alpha": -1}),
        (MultinomialNB, {"alpha": [1, 1]}),
        (MultinomialNB, {"class_prior": [0.5, 0.5]}),
        (BernoulliNB, {"binarize": "auto"}),
        (CategoricalNB, {"alpha": [1, 1, 1, 1]}),
        (CategoricalNB, {"min_categories": 2.5}),
        (LogisticRegression, {"C": 0}),
        (LogisticRegression, {"alpha": -1}),
        (LogisticRegression, {"alpha": 2, "C": 2}),
        (LogisticRegression, {"penalty": "l0"}),
        (LogisticRegression, {"l1_ratio": 2}),
        (LogisticRegression, {"warm_start": "yes"}),
        (LogisticRegression, {"intercept_scaling": 10}),
        (LogisticRegression, {"class_weight": {0: 1, 5: 2}}),
    ],
    ids=lambda value: getattr(value, "__name__", None) or str(value),
)
def test_a_parameter_that_cannot_be_honoured_raises(kind, options):
    model = kind(**options)
    with pytest.raises(ValueError, match=next(iter(options))):
        model.fit(np.floor(X), Y)
    assert vars(model) == vars(kind(**options))


def test_alpha_is_the_reciprocal_of_c_and_may_be_absent_from_a_pickle():
    by_c = LogisticRegression(C=0.25).fit(X, Y)
    np.testing.assert_array_equal(LogisticRegression(alpha=4, solver="auto").fit(X, Y).coef_, by_c.coef_)
    del by_c.alpha
    assert pickle.loads(pickle.dumps(by_c)).get_params()["alpha"] == 1


@pytest.mark.parametrize("kind", ["LinearDiscriminantAnalysis", "CategoricalNB", "LogisticRegression", "MixedNB"])
def test_a_pickle_names_no_private_class(kind):
    named = set()

    class Watching(pickle.Unpickler):
        def find_class(self, module, name):
            named.add(f"{module}.{name}")
            return super().find_class(module, name)

    x = [[0, 1], [1, 0], [2, 2], [1, 1], [3, 0], [2, 3]]
    model = getattr(jgen.sklearn, kind)().fit(x, [0, 0, 0, 1, 1, 1])
    loaded = Watching(io.BytesIO(pickle.dumps(model))).load()
    np.testing.assert_array_equal(loaded.predict_proba(x), model.predict_proba(x))
    assert {name for name in named if name.startswith("jgen")} == {"jgen._registry.restore", "jgen._registry.on_device"}

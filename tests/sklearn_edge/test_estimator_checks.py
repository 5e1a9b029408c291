"""scikit-learn's own conformance checks."""

import os

import numpy as np
import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

import jgen.sklearn

pytestmark = pytest.mark.exhaustive

APART = "AutoClassifier", "MarkovClassifier"
ESTIMATORS = [getattr(jgen.sklearn, name)() for name in jgen.sklearn.__all__ if name not in APART]
CALIBRATED = [jgen.sklearn.AutoClassifier(), jgen.sklearn.GaussianNB(calibrate=True)]

# Each new shape compiles a whole pool, so unless JGEN_ALL_CHECKS is set only the checks that share one are run.
ONE_SHAPE = ("params", "cloneable", "tags", "init", "unfitted", "returns_self", "readonly", "empty_data", "complex")
# The copies of a row fall into several folds, and a weighted row into one.
UNEQUAL_FOLDS = {f"check_sample_weight_equivalence_on_{form}_data": "folds differ" for form in ("dense", "sparse")}

# These ignore the categorical tag and pass fractions as codes, which CategoricalNB refuses.
FRACTIONAL = [
    "check_sample_weight_equivalence_on_dense_data",
    "check_classifiers_one_label_sample_weights",
    "check_positive_only_tag_during_fit",
]


class BinnedCategoricalNB(jgen.sklearn.CategoricalNB):
    def _read(self, X, *, reset):
        return super()._read(np.floor(2 * X), reset=reset)


@parametrize_with_checks(ESTIMATORS)
def test_conforms(estimator, check):
    if isinstance(estimator, jgen.sklearn.CategoricalNB) and check.func.__name__ in FRACTIONAL:
        estimator = BinnedCategoricalNB()
    check(estimator)


@parametrize_with_checks(CALIBRATED, expected_failed_checks=lambda _: UNEQUAL_FOLDS)
def test_a_calibrated_estimator_conforms(estimator, check):
    if not (os.environ.get("JGEN_ALL_CHECKS") or any(word in check.func.__name__ for word in ONE_SHAPE)):
        pytest.skip("set JGEN_ALL_CHECKS=1")
    check(estimator)

"""scikit-learn's own conformance checks."""

import numpy as np
import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

import jgen.sklearn

pytestmark = pytest.mark.exhaustive

ESTIMATORS = [getattr(jgen.sklearn, name)() for name in jgen.sklearn.__all__ if name != "MarkovClassifier"]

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

"""scikit-learn's own conformance checks."""

from sklearn.utils.estimator_checks import parametrize_with_checks

import jgen.sklearn

ESTIMATORS = [getattr(jgen.sklearn, name)() for name in jgen.sklearn.__all__ if name != "MarkovClassifier"]


@parametrize_with_checks(ESTIMATORS)
def test_conforms(estimator, check):
    check(estimator)

"""`fit`: the whole pipeline in one call."""

from typing import Any

import numpy as np

from jgen._families.contract import Family, Method
from jgen._generative.incomplete import expected_summary
from jgen._generative.missing import correlated_parts
from jgen._generative.model import Classifier
from jgen._generative.pipeline import Draft, check_summary, checked_options, estimate_checked, training_data
from jgen._numerics.checks import transforming
from jgen._numerics.errors import DataError


def fit(
    family: Family,
    x: Any,
    y: Any,
    *,
    weights: Any = None,
    num_classes: int | None = None,
    method: Method = "mean",
    class_prior: Any = None,
) -> Classifier:
    """Fit a classifier in closed form: `estimate(family, summarize(family, x, y))`.

    Under tied or full covariance, missing cells have no closed form, and the summary comes from EM.

    >>> import jgen
    >>> model = fit(jgen.Gaussian("tied"), [[0], [1], [2], [4], [5], [6]], [0, 0, 0, 1, 1, 1])
    >>> model.predict([[2.5], [3.5]]).tolist()
    [0, 1]
    """
    data = training_data(family, x, y, weights, num_classes)
    class_prior = checked_options(method, class_prior, data.num_classes)
    if transforming():
        return estimate_checked(family, expected_summary(data, method), method, class_prior, data)
    draft = Draft(data)
    # Complete rows are never searched for missing cells, and their estimate is launched without waiting.
    try:
        return estimate_checked(family, draft, method, class_prior)
    except DataError:
        if not np.isnan(draft.summary.class_weights.high).any():
            raise
    if not correlated_parts(family):
        # No missing cell can be the cause, so this raises without another pass.
        check_summary(draft.summary, data)
    return estimate_checked(family, expected_summary(data, method), method, class_prior, data)

"""`fit`: the whole pipeline in one call."""

from typing import Any

from jgen._driver.models import Classifier
from jgen._driver.pipeline import checked_options, estimate_checked, summarize_unchecked, training_data
from jgen._families.base import Family, Method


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

    >>> import jgen
    >>> model = fit(jgen.Gaussian("tied"), [[0], [1], [2], [4], [5], [6]], [0, 0, 0, 1, 1, 1])
    >>> model.predict([[2.5], [3.5]]).tolist()
    [0, 1]
    """
    data = training_data(family, x, y, weights, num_classes)
    class_prior = checked_options(method, class_prior, data.num_classes)
    return estimate_checked(family, summarize_unchecked(data), method, class_prior, data)

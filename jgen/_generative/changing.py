"""New models from a fitted one, without the rows that it was fitted to."""

from typing import Any

from jgen._data.dataset import check_widths
from jgen._generative.incomplete import expected_summary
from jgen._generative.model import Classifier
from jgen._generative.pipeline import estimate, training_data
from jgen._numerics.checks import is_traced
from jgen._numerics.platform.float64 import precision_of


def with_class_prior(model: Classifier, class_prior: Any) -> Classifier:
    """`model` with other class probabilities: fixed ones, a `Dirichlet`, or `None` for the training frequencies."""
    _check_generative(model)
    return estimate(model.family, model.summary, method=model.method, class_prior=class_prior)


def update(
    model: Classifier, x: Any, y: Any, *, weights: Any = None, num_classes: int | None = None, class_prior: Any = None
) -> Classifier:
    """The model of the old rows and these. A label beyond the model's last adds a class.

    A `class_prior` given at the fit is kept unless a new one is passed, as it must be for a new class.

    >>> import jgen
    >>> model = jgen.fit(jgen.Gaussian("tied"), [[0], [1], [4], [5]], [0, 0, 1, 1])
    >>> update(model, [[9], [10]], [2, 2]).predict([[0], [4], [9]]).tolist()
    [0, 1, 2]
    """
    _check_generative(model)
    if num_classes is None and is_traced(y) and y.ndim == 1:
        num_classes = model.num_classes
    with precision_of(model.dtype):
        data = training_data(model.family, x, y, weights, num_classes)
        check_widths(data.widths, model.widths, "the model")
        data.dtype, data.num_classes = model.dtype, max(data.num_classes, model.num_classes)
        if data.y.ndim == 2 and data.y.shape[1] < model.num_classes:
            raise ValueError(
                f"y holds soft labels for {data.y.shape[1]} classes, but the model has {model.num_classes}."
            )
        summary = expected_summary(data, model.method, model.summary)
    class_prior = model.given_class_prior if class_prior is None else class_prior
    return estimate(model.family, summary, method=model.method, class_prior=class_prior)


def _check_generative(model: Any) -> None:
    if not isinstance(model, Classifier):
        raise TypeError(f"Only a jgen.Classifier keeps the summary that this needs, not a {type(model).__name__}.")

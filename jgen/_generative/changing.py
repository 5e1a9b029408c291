"""New models from a fitted one, without the rows that it was fitted to."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import TypeVar

import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree
from numpy.typing import ArrayLike

from jgen._data.dataset import check_widths
from jgen._families.contract import Method
from jgen._generative.bayes import BayesRule, ClassPrior, class_probabilities
from jgen._generative.incomplete import expected_summary
from jgen._generative.model import Classifier
from jgen._generative.pipeline import checked_options, estimate, training_data
from jgen._generative.summary import Summary
from jgen._numerics.checks import cast_floats, is_traced, poison
from jgen._numerics.platform.float64 import precision_of
from jgen._numerics.special import log
from jgen._prediction.model import Model
from jgen._programs import program
from jgen.conjugate import Dirichlet

Fitted = TypeVar("Fitted", bound=Model)


def with_class_prior(model: Fitted, class_prior: ArrayLike | Dirichlet | None) -> Fitted:
    """`model` with other class probabilities. Its density stays as it is.

    Arguments:

    - `model`: a generative or a calibrated classifier.
    - `class_prior`: fixed probabilities [k], a `Dirichlet`, or `None` for the training frequencies.

    >>> import jgen
    >>> model = jgen.fit(jgen.Gaussian("tied"), [[0], [1], [2], [4], [5], [6]], [0, 0, 0, 1, 1, 1])
    >>> with_class_prior(model, [0.99, 0.01]).predict([[2.5], [3.5]]).tolist()
    [0, 0]
    """
    if hasattr(model, "with_class_prior"):
        return model.with_class_prior(class_prior)
    return _with_class_prior(_generative(model), class_prior)  # type: ignore[return-value]


def _with_class_prior(model: Classifier, class_prior: ArrayLike | Dirichlet | None) -> Classifier:
    with precision_of(model.dtype):
        prior = checked_options(model.method, class_prior, model.num_classes)
        counted = prior is None or isinstance(prior, Dirichlet)
        rule = _reweighted(model.rule, model.summary_for("This class_prior") if counted else None, prior, model.method)
    if not is_traced(rule.log_prior) and np.isnan(rule.log_prior).any():
        # This says which class has no estimate.
        return estimate(
            model.family, model.summary_for("A class that had no rows"), method=model.method, class_prior=prior
        )
    return replace(model, rule=rule, given_class_prior=prior)


@partial(program, static_argnums=3)
def _reweighted(rule: BayesRule, summary: Summary | None, prior: ClassPrior, method: Method) -> BayesRule:
    counts = jnp.ones_like(rule.log_prior) if summary is None else summary.counts
    probabilities = class_probabilities(counts, cast_floats(prior, counts.dtype), method)
    failed = (jnp.isnan(rule.log_prior + probabilities) | (~rule.known & (probabilities != 0))).any()
    return replace(rule, log_prior=poison(log(probabilities), failed))


def update(
    model: Classifier,
    x: PyTree,
    y: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    num_classes: int | None = None,
    class_prior: ArrayLike | Dirichlet | None = None,
) -> Classifier:
    """The model of the old rows and these. A label beyond the model's last adds a class.

    Arguments:

    - `model`: a generative classifier that has its summary.
    - `x`, `y`, `weights`, `num_classes`: the new rows, as for `fit`.
    - `class_prior`: in place of the one given at the fit. A new class needs a new one, if one was given.

    >>> import jgen
    >>> model = jgen.fit(jgen.Gaussian("tied"), [[0], [1], [4], [5]], [0, 0, 1, 1])
    >>> update(model, [[9], [10]], [2, 2]).predict([[0], [4], [9]]).tolist()
    [0, 1, 2]
    """
    _generative(model)
    if num_classes is None and is_traced(y) and np.ndim(y) == 1:
        num_classes = model.num_classes
    with precision_of(model.dtype):
        data = training_data(model.family, x, y, weights, num_classes)
        check_widths(data.widths, model.widths, "the model")
        data.dtype, data.num_classes = model.dtype, max(data.num_classes, model.num_classes)
        if data.y.ndim == 2 and data.y.shape[1] < model.num_classes:
            raise ValueError(
                f"y holds soft labels for {data.y.shape[1]} classes, but the model has {model.num_classes}."
            )
        summary = expected_summary(data, model.method, model.summary_for("update"))
    class_prior = model.given_class_prior if class_prior is None else class_prior
    return estimate(model.family, summary, method=model.method, class_prior=class_prior)


def _generative(model: object) -> Classifier:
    if not isinstance(model, Classifier):
        raise TypeError(f"Only a jgen.Classifier keeps the summary that this needs, not a {type(model).__name__}.")
    return model

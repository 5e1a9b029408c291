"""Split conformal prediction: sets of classes that hold the true one with a stated probability."""

from __future__ import annotations

import math
from fractions import Fraction

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PyTree
from numpy.typing import ArrayLike

from jgen._calibration.fit import refuse_transformation
from jgen._calibration.held_out import check_model
from jgen._data.rows.placement import fetch
from jgen._numerics.platform.float64 import precision_of
from jgen._prediction import outputs
from jgen._prediction.evaluation import evaluate
from jgen._prediction.metrics import class_numbers
from jgen._prediction.model import Model, transformable
from jgen._programs import program
from jgen._registry import register


@register("jgen.ConformalSets")
class ConformalSets(eqx.Module):
    """A model, and how probable a class must be to enter a row's set. `fit_conformal` makes it.

    Arguments:

    - `model`: any fitted model.
    - `thresholds`: the least log-probability of each class, [k].
    - `coverage`: the probability with which a set holds the true class, at the least.

    >>> import jgen
    >>> model = jgen.fit(jgen.Bernoulli(), [[1], [0]], [0, 1])
    >>> ConformalSets(model, jnp.log(jnp.array([0.5, 0.1])), 0.9).predict([[1], [0]]).tolist()
    [[True, True], [False, True]]
    """

    model: Model
    thresholds: Float[Array, " k"]
    coverage: float = eqx.field(static=True)

    @transformable
    def predict(self, x: PyTree) -> Bool[Array, "n k"]:
        """Whether each class is in each row's set. Under a transformation, an invalid row gets every class.

        Arguments:

        - `x`: the rows, in the form that the fit took.
        """
        with precision_of(self.dtype):
            return _reaches(self.model.predict_log_proba(x), self.thresholds)

    @property
    def dtype(self) -> jnp.dtype:
        """The precision of the model."""
        return self.model.dtype


@program
def _reaches(log_probabilities: Float[Array, "... k"], thresholds: Float[Array, " k"]) -> Bool[Array, "... k"]:
    return ~(log_probabilities < jnp.broadcast_to(thresholds, log_probabilities.shape))


def fit_conformal(
    model: Model, x: PyTree, y: ArrayLike, *, coverage: float = 0.9, by_class: bool = False
) -> ConformalSets:
    """Prediction sets that hold the true class with probability at least `coverage`, however wrong the model is.

    That is so for new rows that are drawn as these were. A better model gives smaller sets.

    Arguments:

    - `model`: any fitted model.
    - `x`, `y`: rows that the model has not seen, and their classes.
    - `coverage`: between 0 and 1. It takes `coverage / (1 − coverage)` rows for any class to be left out of a set.
    - `by_class`: reach the coverage within every class. Each class then needs that many rows.

    >>> import jgen
    >>> model = jgen.fit(jgen.Bernoulli(), [[1], [0]], [0, 1])
    >>> x, y = [[1]] * 10 + [[0]] * 10, [0] * 9 + [1] * 11
    >>> [fit_conformal(model, x, y, coverage=c).predict([[1]]).tolist() for c in (0.9, 0.95)]
    [[[True, False]], [[True, True]]]
    """
    refuse_transformation()
    check_model(model)
    found = thresholds(fetch(evaluate(model, outputs.log_probabilities, x)), y, coverage, by_class)
    with precision_of(model.dtype):
        return ConformalSets(model, jax.device_put(found), float(coverage))


def thresholds(
    log_probabilities: Float[np.ndarray, "n k"], y: ArrayLike, coverage: float, by_class: bool = False
) -> Float[np.ndarray, " k"]:
    """The least log-probability with which each class enters a set."""
    labels, num_classes = class_numbers(y, "y", *log_probabilities.shape), log_probabilities.shape[1]
    own = log_probabilities[np.arange(len(labels)), labels]
    if by_class:
        return np.array([threshold(own[labels == label], coverage) for label in range(num_classes)], own.dtype)
    return np.full(num_classes, threshold(own, coverage), own.dtype)


def threshold(own: Float[np.ndarray, " n"], coverage: float) -> float:
    """The ⌈(n + 1) × coverage⌉-th largest of the true classes' log-probabilities."""
    if not 0 < coverage < 1:
        raise ValueError(f"coverage must be above 0 and below 1, not {coverage}.")
    # In floating point, 0.9 is a little more than nine tenths.
    rank = math.ceil((len(own) + 1) * Fraction(str(coverage)))
    if rank > len(own):
        return -math.inf
    found = float(np.partition(own, len(own) - rank)[len(own) - rank])
    # Another block size rounds differently, and a tie must stay in the set.
    return found * (1 + float(np.finfo(own.dtype).eps) ** 0.75)

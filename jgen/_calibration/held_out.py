"""`calibrate`: the same pool, for models that are already fitted."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import PyTree
from numpy.typing import ArrayLike

from jgen._calibration.fit import by_name, pooled, refuse_transformation
from jgen._calibration.inputs import SharedReader, parts_for, shared_form
from jgen._calibration.model import CalibratedClassifier
from jgen._calibration.pooling import Pooling
from jgen._calibration.scoring import class_totals
from jgen._data.dataset import labelled
from jgen._data.diagnosis import no_weight
from jgen._data.rows.placement import fetch
from jgen._numerics.platform.float64 import precision_of
from jgen._prediction import outputs
from jgen._prediction.evaluation import evaluate
from jgen._prediction.model import Model

# So that a class that the held-out rows happen to lack stays possible.
_PSEUDO_ROWS = 0.5


def calibrate(
    models: Model | Sequence[Model] | Mapping[str, Model], x: PyTree, y: ArrayLike, *, weights: ArrayLike | None = None
) -> CalibratedClassifier:
    """Calibrate a fitted model, or pool several, on rows that they have not seen.

    The result takes its class prior from these rows.

    Arguments:

    - `models`: a generative, logistic or calibrated model, a list, or a dict of them by name.
    - `x`: the held-out rows. Of a dict, each model takes the keys that it names.
    - `y`: the class of each row, as integers in [0, k), or soft labels [n, k].
    - `weights`: how many times each row counts, [n].

    >>> import jgen
    >>> sure = jgen.fit(jgen.Bernoulli(), [[1]] * 99 + [[0]] * 99, [0] * 99 + [1] * 99)
    >>> x, y = [[1]] * 80 + [[0]] * 20 + [[0]] * 80 + [[1]] * 20, [0] * 100 + [1] * 100
    >>> [round(float(model.predict_proba([[1]])[0, 0]), 2) for model in (sure, calibrate(sure, x, y))]
    [0.99, 0.8]
    """
    refuse_transformation()
    named = by_name(models, _model_name)
    first = next(iter(named.values()))
    if len({(model.num_classes, model.dtype) for model in named.values()}) > 1:
        raise ValueError("The models must have the same number of classes and the same precision.")
    with precision_of(first.dtype):
        reader = SharedReader((), shared_form([model.reader for model in named.values()]))
        data = labelled(reader, x, y, weights, first.num_classes)
        row_weights = np.ones(data.num_rows) if data.weights is None else fetch(data.weights).astype(np.float64)
        if not (counted := row_weights > 0).any():
            raise no_weight()
        labels = fetch(data.y)
        counts = class_totals(labels[counted], row_weights[counted], first.num_classes)
        counts = counts + (counts == 0) * _PSEUDO_ROWS * row_weights[counted].mean()
        scores = [
            fetch(evaluate(model, outputs.log_probabilities, parts_for(model.reader, x))) for model in named.values()
        ]
        pooling = Pooling(scores, labels, row_weights, counts / counts.sum())
        return pooled({name: lambda model=model: model for name, model in named.items()}, pooling, counts, data)  # type: ignore[misc]


def _model_name(model: Model) -> str:
    check_model(model)
    return model.reader.kind() if hasattr(model.reader, "kind") else type(model).__name__


def check_model(model: object) -> None:
    if not isinstance(model, Model):
        raise TypeError(f"The first argument must be a fitted model, not a {type(model).__name__}.")

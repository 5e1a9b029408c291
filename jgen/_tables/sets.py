"""Prediction sets for a table model, from labelled rows that it has not seen."""

import warnings

import numpy as np
from jaxtyping import Float

from jgen._calibration.conformal import threshold
from jgen._tables.cells import coded
from jgen._tables.classifier import TableClassifier
from jgen._tables.labels import LabelledBatches
from jgen._tables.vocabulary import encode, numbered


def set_thresholds(
    table: TableClassifier, rows: LabelledBatches, coverage: float, by_class: bool
) -> Float[np.ndarray, " k"]:
    """The least log-probability with which each class enters a set. A label that the model lacks is never covered."""
    known, labels, scores = numbered(table.classes), [], []
    for batch in rows:
        for piece, found in table.pieces(batch, rows.rows - len(coded(batch, rows.label)) + 1):
            labels.append(y := encode(known, coded(piece, rows.label)))
            scores.append(np.where(y < 0, -np.inf, found[np.arange(len(y)), y]))
    y, own = np.concatenate(labels), np.concatenate(scores)
    if by_class:
        least = np.array([threshold(own[y == i], coverage) for i in known.values()])
    else:
        least = np.full(len(known), threshold(own, coverage))
    if always := [repr(name) for name, i in known.items() if least[i] == -np.inf]:
        names = ", ".join(always[:5]) + ", …" * (len(always) > 5)
        message = f"Too few held-out rows are predicted well enough for that coverage, so every set holds {names}."
        warnings.warn(message, stacklevel=2)
    return least

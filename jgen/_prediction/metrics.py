"""Totals that say how good some predictions are. Those of separate batches add up."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from jgen._data.labels import MOST_CLASSES
from jgen._data.rows.sources import numbers
from jgen._numerics.checks import require


def class_numbers(values: Any, name: str, num_rows: int | None, num_classes: int | None) -> Int[np.ndarray, " n"]:
    """`values` as one class for each row."""
    values, limit = np.asarray(numbers(values, name)), num_classes or MOST_CLASSES
    if values.ndim != 1 or num_rows not in (None, len(values)):
        rows = "row" if num_rows is None else f"of {num_rows} rows"
        raise ValueError(f"{name} must hold one class for each {rows}, but has shape {values.shape}.")
    valid = (values >= 0) & (values < limit) & (values == np.floor(values))
    return require(values, valid, name, f"integers from 0 to {limit - 1:,}").astype(np.int64)


def confusion(y: Any, predicted: Any, num_classes: int) -> Int[np.ndarray, "k k"]:
    """How many rows of each true class, along the first axis, got each prediction."""
    y = class_numbers(y, "y", None, num_classes)
    cells = y * num_classes + class_numbers(predicted, "predicted", len(y), num_classes)
    return np.bincount(cells, minlength=num_classes**2).reshape(num_classes, num_classes)


@dataclass(frozen=True)
class Calibration:
    """Rows in equally wide bins, by the probability of their predicted class. An empty bin's means are NaN."""

    count: Int[np.ndarray, " bins"]
    confidence_sum: Float[np.ndarray, " bins"]
    correct: Int[np.ndarray, " bins"]

    @staticmethod
    def of(y: Any, probabilities: Any, bins: int = 10) -> "Calibration":
        probabilities = np.asarray(numbers(probabilities, "probabilities"))
        if probabilities.ndim != 2 or probabilities.shape[1] < 1:
            raise ValueError(f"probabilities must be rows by classes, but has shape {probabilities.shape}.")
        if bins < 1:
            raise ValueError(f"bins must be at least 1, not {bins}.")
        valid = (probabilities >= 0).all(1) & (abs(probabilities.sum(1) - 1) <= 1e-2)
        require(probabilities.sum(1), valid, "probabilities.sum(1)", "1, with no entry negative")
        right = class_numbers(y, "y", *probabilities.shape) == probabilities.argmax(1)
        confidence = probabilities.max(1).astype(np.float64)
        place = np.searchsorted(np.linspace(0, 1, bins + 1)[1:-1], confidence)
        return Calibration(
            np.bincount(place, minlength=bins),
            np.bincount(place, confidence, bins),
            np.bincount(place[right], minlength=bins),
        )

    def __add__(self, other: "Calibration") -> "Calibration":
        return Calibration(
            self.count + other.count, self.confidence_sum + other.confidence_sum, self.correct + other.correct
        )

    @property
    def confidence(self) -> Float[np.ndarray, " bins"]:
        return self.confidence_sum / np.where(self.count > 0, self.count, np.nan)

    @property
    def accuracy(self) -> Float[np.ndarray, " bins"]:
        return self.correct / np.where(self.count > 0, self.count, np.nan)

    @property
    def error(self) -> float:
        """The expected calibration error: the gap between confidence and accuracy, averaged over the rows."""
        return float(abs(self.confidence_sum - self.correct).sum() / self.count.sum())

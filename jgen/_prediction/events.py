"""How often something happens, by the probability that it was given."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from jgen._prediction.metrics import Calibration

Edges = Float[np.ndarray, " bins+1"]

TENTHS = np.arange(11) / 10
# Narrow near 0, where one wide bin would hide the difference between one row in twenty and one in a million.
EVENT_EDGES = np.array([0, 0.001, 0.003, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 0.8, 0.9, 0.95, 0.99, 0.999, 1])


def binned(
    probabilities: Float[np.ndarray, " n"],
    happened: Bool[np.ndarray, " n"],
    weights: Float[np.ndarray, " n"],
    edges: Edges,
) -> Calibration:
    """A bin holds its lower edge."""
    place = np.searchsorted(edges[1:-1], probabilities, "right")
    return Calibration(*(np.bincount(place, weights * each, len(edges) - 1) for each in (1, probabilities, happened)))


class Threshold(NamedTuple):
    """The share of rows that reach a `threshold`, how many of those are events, and how many events are among them."""

    threshold: float
    flagged: float
    precision: float
    recall: float


def thresholds(bins: Calibration, edges: Edges = EVENT_EDGES) -> list[Threshold]:
    """One for each inner edge that parts the rows. Recall is NaN where the event never happened."""
    rows, events = (np.cumsum(totals[::-1])[::-1].tolist() for totals in (bins.count, bins.correct))
    return [
        Threshold(edge, flagged / rows[0], found / flagged, found / (events[0] or np.nan))
        for edge, flagged, found in zip(edges[1:-1].tolist(), rows[1:], events[1:], strict=True)
        if 0 < flagged < rows[0]
    ]

"""Scoring predictions against the labels of their rows, a batch at a time."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from jaxtyping import Float

from jgen._prediction.decisions import all_log_odds
from jgen._prediction.events import EVENT_EDGES, TENTHS, binned
from jgen._prediction.metrics import Calibration
from jgen._prediction.ranking import Ranking
from jgen._tables.cells import Coded
from jgen._tables.labels import in_order
from jgen._tables.policy import Policy
from jgen._tables.vocabulary import encode, numbered

# A probability counts as at least float64's epsilon, so that one impossible row leaves the mean finite.
MOST_LOSS = -np.log(np.finfo(np.float64).eps)

Figures = dict[str, float]

_MOST_RANKED_SCORES = 2**21


class Assessment:
    """Weighted totals over rows. A label that the policy does not know has probability 0."""

    def __init__(self, policy: Policy) -> None:
        self.policy, self.rows = policy, 0
        self.pairs: Counter[tuple[str, str]] = Counter()
        self.calibration = Calibration(*np.zeros((3, len(TENTHS) - 1)))
        self.event_bins = Calibration(*np.zeros((3, len(EVENT_EDGES) - 1)))
        # Of each figure that is a mean over rows: the sums of the values, and of their squares.
        self._sums: dict[str, Float[np.ndarray, " 2"]] = {}
        # Two classes have the same curve.
        size = len(policy.classes)
        self._rankings = {i: Ranking(_MOST_RANKED_SCORES // size) for i in range(size == 2, size)}

    @staticmethod
    def of_guessing(policy: Policy, shares: Float[np.ndarray, " k"], totals: Mapping[str, float]) -> "Assessment":
        """The scores of giving the same `shares` to every row, where each label has these `totals` of weight.

        It predicts the commonest class, or that of least cost. A threshold could only make it worse.
        """
        scores, labels, weights = (
            Assessment(replace(policy, threshold=None)),
            list(totals),
            np.array(list(totals.values())),
        )
        with np.errstate(divide="ignore"):
            scores.add(Coded(labels, np.arange(len(labels))), np.tile(np.log(shares), (len(labels), 1)), weights)
        return scores

    def add(self, labels: Coded, log_probabilities: Float[np.ndarray, "n k"], weights: np.ndarray | None) -> None:
        policy, (rows, size) = self.policy, log_probabilities.shape
        y, predicted = encode(numbered(policy.classes), labels), policy.decide(log_probabilities)
        weights = np.ones(rows) if weights is None else weights
        self.rows += rows

        losses = np.where(y < 0, MOST_LOSS, np.minimum(-log_probabilities[np.arange(rows), y], MOST_LOSS))
        values = {"accuracy": predicted == y, "log_loss": losses}
        if policy.costs is not None:
            values["cost"] = np.where(y < 0, 1, policy.costs[y, predicted])
        self._add_sums({key: np.array([weights @ value, weights @ value**2]) for key, value in values.items()})

        cells, place = np.unique(labels.codes.astype(np.int64) * size + predicted, return_inverse=True)
        for cell, weight in zip(cells.tolist(), np.bincount(place, weights).tolist(), strict=True):
            self.pairs[labels.values[cell // size], policy.classes[cell % size]] += weight

        self.calibration += binned(np.exp(log_probabilities.max(1)), log_probabilities.argmax(1) == y, weights, TENTHS)
        if (event := policy.event) is not None:
            self.event_bins += binned(np.exp(log_probabilities[:, event]), y == event, weights, EVENT_EDGES)
        odds = all_log_odds(log_probabilities)
        for i, ranking in self._rankings.items():
            ranking.add(odds[:, i], y == i, weights)

    def absorb(self, other: "Assessment") -> None:
        """Add the rows that another model has scored. Its scores rank only among themselves, so AUC is left out."""
        self.rows += other.rows
        self.pairs.update(other.pairs)
        self.calibration += other.calibration
        self.event_bins += other.event_bins
        self._add_sums(other._sums)

    def _add_sums(self, sums: Mapping[str, Float[np.ndarray, " 2"]]) -> None:
        self._sums = {key: self._sums.get(key, 0) + added for key, added in sums.items()}

    @property
    def totals(self) -> Counter[str]:
        """The weight of each true label."""
        totals = Counter[str]()
        for (truth, _), weight in self.pairs.items():
            totals[truth] += weight
        return totals

    @property
    def classes(self) -> list[str]:
        return in_order({*self.policy.classes, *self.totals})

    @property
    def confusion(self) -> Float[np.ndarray, "k k"]:
        """The truth is in rows. Whole weights give integers."""
        place = numbered(self.classes)
        counts = np.zeros((len(place), len(place)))
        for (truth, predicted), count in self.pairs.items():
            counts[place[truth], place[predicted]] = count
        return counts.astype(np.int64) if all(count == int(count) for count in self.pairs.values()) else counts

    def overall(self) -> tuple[Figures, Figures]:
        """The figures, and their standard errors over rows. AUC is the mean of each class's against the rest."""
        total, figures, errors = self.totals.total(), {}, {}
        for key, sums in self._sums.items():
            figures[key], square = (sums / total).tolist()
            errors[key] = (max(0, square - figures[key] ** 2) / (total - 1)) ** 0.5 if total > 1 else np.nan
        areas = [found for ranking in self._rankings.values() if not np.isnan((found := ranking.area())[0])]
        figures["auc"] = float(np.mean([area for area, _ in areas])) if areas else np.nan
        errors["auc"] = areas[0][1] if len(areas) == len(self._rankings) == 1 else np.nan
        return figures | {"calibration_error": self.calibration.error}, errors

    def by_class(self) -> dict[str, Figures]:
        """Precision is NaN for a class that is never predicted, and recall for one that never occurs."""
        totals, predicted = self.totals, Counter[str]()
        for (_, name), weight in self.pairs.items():
            predicted[name] += weight
        return {
            name: {
                "rows": totals[name],
                "precision": self.pairs[name, name] / (predicted[name] or np.nan),
                "recall": self.pairs[name, name] / (totals[name] or np.nan),
            }
            for name in self.classes
        }

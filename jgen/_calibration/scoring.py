"""An expert's out-of-fold scores on the sample, under the settings that make them best."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from jgen._calibration.pooling import Pool, Pooling
from jgen._calibration.settings import Chosen, best_settings
from jgen._calibration.training import Training
from jgen._families.contract import Family
from jgen._generative.validation.folded import Folded, Folds, check_fold_names, read_folds
from jgen._numerics.errors import NoEstimateError
from jgen._prediction import outputs

# Settings are compared on as many folds as hold this many rows.
_ROWS_FOR_SETTINGS = 1500
_ROWS_TO_TRUST = 50


class HeldOut:
    """The folds of a sample, and of each the rows that are `scored`: at most `most_rows` in all."""

    def __init__(self, training: Training, folds: Any, most_rows: int, seed: int) -> None:
        sample = training.scaled
        self.y, self.weights = sample.y, sample.weights
        self.labels = self.y.astype(np.intp) if self.y.ndim == 1 else self.y.argmax(1)
        self.counts = class_totals(self.y, self.weights, sample.num_classes)
        self.shares, self.dtype = self.counts / self.counts.sum(), sample.dtype
        self.rows_per_sampled = training.num_weighted / sample.num_rows
        self.folds: Folds = {}
        if np.ndim(folds):
            check_fold_names(np.asarray(folds), training.num_rows)
            self.folds = read_folds(np.asarray(folds)[training.places], sample)
        elif np.asarray(folds).dtype.kind not in "iu" or folds < 2:
            raise ValueError(f"folds must be a whole number from 2 up, or the fold of each row, not {folds!r}.")
        elif sample.num_rows > 1:
            # With more folds than a class has rows, its own rows would find it weaker than the other classes.
            self.folds = read_folds(min(folds, max(2, np.bincount(self.labels).max())), sample, seed)
        unsampled = self.counts - class_totals(self.y, training.sample.weights, sample.num_classes) > 1e-6 * self.counts
        step = -(-sample.num_rows // most_rows)
        scored = {name: self._answerable(rows, unsampled)[::step] for name, rows in self.folds.items()}
        self.scored: Folds = {name: rows for name, rows in scored.items() if len(rows)}

    def sharpening(self) -> float:
        """What the weights gain when each class has all its rows, and not just those outside a fold.

        A new row varies about the mean of c others by 1 + 1/c. This matters for many classes of few rows.
        """
        if not self.scored:
            return 1.0
        rows, sizes = len(self.labels), np.bincount(self.labels)[self.labels] * self.rows_per_sampled
        whole = np.mean(1 + 1 / sizes)
        outside = np.mean(1 + 1 / np.maximum(sizes * (1 - 1 / len(self.folds)), 1))
        return float(outside / whole) ** (rows / (rows + _ROWS_TO_TRUST))

    def _answerable(self, rows: Int[np.ndarray, " n"], unsampled: np.ndarray) -> Int[np.ndarray, " _"]:
        """A row says nothing about a model that has never seen its class."""
        elsewhere = np.bincount(np.delete(self.labels, rows), minlength=len(self.counts)) > 0
        return rows[(elsewhere | unsampled)[self.labels[rows]]]

    def pooling(self, scores: Sequence[np.ndarray]) -> Pooling:
        """The problem for each expert's `scores` of the first folds. A row that an expert cannot score is left out."""
        rows = np.concatenate([np.empty(0, np.intp), *self.scored.values()])[: len(scores[0])]
        return Pooling(scores, self.y[rows], self.weights[rows], self.shares)

    def tuned(self, family: Family, folded: Folded) -> tuple[Family, Float[np.ndarray, "n k"]]:
        """`family` with the best of its open settings, and its scores of all the scored rows."""
        names, sizes = list(self.scored), np.cumsum([len(rows) for rows in self.scored.values()])
        few = int(np.searchsorted(sizes, _ROWS_FOR_SETTINGS)) + 1
        best: tuple[Pool, Chosen, np.ndarray] | None = None

        def loss(chosen: Chosen) -> float:
            nonlocal best
            try:
                scores = self._scores(family.with_settings(chosen), folded, names[:few])
            except NoEstimateError:
                return np.inf
            if np.isnan(scores).any():
                return np.inf
            pool = self.pooling([scores]).fit(start=best and best[0])
            if best is None or pool.objective < best[0].objective:
                best = pool, chosen, scores
            return pool.objective

        options = family.open_settings()
        family = family.with_settings(chosen := best_settings(options, loss))
        if best is None or best[1] != chosen:
            return family, self._scores(family, folded, names)
        return family, np.concatenate([best[2], self._scores(family, folded, names[few:])])

    def _scores(self, family: Family, folded: Folded, names: list[Any]) -> Float[np.ndarray, "n k"]:
        parts = [np.empty((0, len(self.counts)), self.dtype)]
        for name in names:
            rule, rows = folded.rule(family, name, None), self.scored[name]
            # A fold's own class shares lean away from the rows that it lacks.
            seen = np.asarray(rule.log_prior) > -np.inf
            log_shares = np.log(self.shares, where=seen, out=np.full(len(seen), -np.inf)).astype(self.dtype)
            blocks = folded.blocks(outputs.log_probabilities, replace(rule, log_prior=log_shares), rows)
            parts.append(np.concatenate(blocks)[: len(rows)])
        return np.concatenate(parts)


def class_totals(y: np.ndarray, weights: np.ndarray | None, num_classes: int) -> Float[np.ndarray, " k"]:
    weights = np.ones(len(y)) if weights is None else weights
    return np.bincount(y.astype(np.intp), weights, num_classes) if y.ndim == 1 else weights @ y

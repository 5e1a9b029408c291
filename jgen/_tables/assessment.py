"""Scoring a table model on labelled rows, and cross-validating it, a batch at a time."""

import statistics
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
from jaxtyping import Int

from jgen._generative.validation.folds import FoldDealer
from jgen._prediction.metrics import Calibration
from jgen._tables.cells import Batch, coded, select
from jgen._tables.classifier import TableClassifier
from jgen._tables.fitting import fit_table
from jgen._tables.kinds import Reading
from jgen._tables.labels import in_order, with_labels
from jgen._tables.options import ModelOptions
from jgen._tables.spool import Spool
from jgen._tables.vocabulary import Vocabulary, encode, extend, numbered

# A probability counts as at least float64's epsilon, so that one impossible row leaves the mean finite.
MOST_LOSS = -np.log(np.finfo(np.float64).eps)

Folds = Spool[tuple[Batch, Int[np.ndarray, " rows"]]]


@dataclass
class Assessment:
    """Totals over rows. A label that the model does not know has probability 0."""

    seen: Vocabulary = field(default_factory=dict)
    pairs: Counter[tuple[str, str]] = field(default_factory=Counter)
    rows: int = 0
    unknown: int = 0
    loss: float = 0.0
    calibration: Calibration = field(default_factory=lambda: Calibration.of(np.zeros(0, int), np.zeros((0, 1))))

    def add(self, table: TableClassifier, batches: Iterable[Batch], label: str) -> None:
        known, size = numbered(table.classes), len(table.classes)
        self.seen = extend(self.seen, known)
        for batch in batches:
            self.seen = with_labels(self.seen, coded(batch, label), label)
            for piece, log_probabilities in table.pieces(batch, self.rows + 1):
                labels = coded(piece, label)
                y = encode(known, labels) % (size + 1)
                padded = np.pad(log_probabilities, ((0, 0), (0, 1)), constant_values=-np.inf)
                self.loss += float(np.minimum(-padded[np.arange(len(y)), y], MOST_LOSS).sum())
                self.calibration += Calibration.of(y, np.exp(padded))
                self.rows, self.unknown = self.rows + len(y), self.unknown + int((y == size).sum())
                cells, counts = np.unique(labels.codes.astype(np.int64) * size + padded.argmax(1), return_counts=True)
                for cell, count in zip(cells.tolist(), counts.tolist(), strict=True):
                    self.pairs[labels.values[cell // size], table.classes[cell % size]] += count

    @property
    def classes(self) -> list[str]:
        return in_order(self.seen)

    @property
    def confusion(self) -> Int[np.ndarray, "k k"]:
        """The truth is in rows."""
        place = numbered(self.classes)
        counts = np.zeros((len(place), len(place)), np.int64)
        for (truth, predicted), count in self.pairs.items():
            counts[place[truth], place[predicted]] = count
        return counts

    @property
    def accuracy(self) -> float:
        return sum(count for (truth, predicted), count in self.pairs.items() if truth == predicted) / self.rows

    @property
    def log_loss(self) -> float:
        return self.loss / self.rows


def split(batches: Iterable[Batch], label: str, folds: int, seed: int) -> Folds:
    """Each batch with the folds of its rows: every class is shuffled and dealt out in turn."""
    dealer, result = FoldDealer(folds, seed), Folds()
    for batch in batches:
        labels = coded(batch, label)
        result.append((batch, dealer.deal(labels.codes, labels.values)))
    if dealer.rows < folds:
        raise ValueError(f"{folds} folds need as many labelled rows, but there are {dealer.rows}.")
    return result


@dataclass
class _FoldRows:
    data: Folds
    fold: int
    held_out: bool

    def __iter__(self) -> Iterator[Batch]:
        for batch, folds in self.data:
            if (rows := (folds == self.fold) == self.held_out).any():
                yield select(batch, rows)


def cross_validate(
    data: Folds, folds: Iterable[int], label: str, readings: Mapping[str, Reading], options: ModelOptions
) -> tuple[Assessment, float]:
    """The scores of all held-out rows, and the median seconds of a fold. No fold's fit sees its words or levels."""
    scores, seconds = Assessment(), []
    for fold in folds:
        start = time.perf_counter()
        table = fit_table(_FoldRows(data, fold, held_out=False), label, readings, options)
        scores.add(table, _FoldRows(data, fold, held_out=True), label)
        seconds.append(time.perf_counter() - start)
    return scores, statistics.median(seconds)

"""Dealing the rows of a table into folds: by class, and keeping groups together."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np
from jaxtyping import Int

from jgen._generative.validation.folds import FoldDealer
from jgen._tables.cells import Batch, Coded, coded, select, weights_of
from jgen._tables.levels import canonical
from jgen._tables.spool import Spool

_MOST_BALANCED_GROUPS = 50_000


@dataclass
class Folds:
    """Each batch with the folds of its rows. `totals` has, for each fold, the weight of each label."""

    totals: list[Counter[str]]
    batches: Spool[tuple[Batch, Int[np.ndarray, " rows"]]] = field(default_factory=Spool)

    def __iter__(self) -> Iterator[tuple[Batch, Int[np.ndarray, " rows"]]]:
        return iter(self.batches)


@dataclass
class FoldRows:
    data: Folds
    fold: int
    held_out: bool

    def __iter__(self) -> Iterator[Batch]:
        for batch, folds in self.data:
            if (rows := (folds == self.fold) == self.held_out).any():
                yield select(batch, rows)


def split(batches: Iterable[Batch], label: str, folds: int, seed: int, group: str | None = None) -> Folds:
    """Every class is shuffled and dealt out in turn. The rows of one `group` all go to the same fold."""
    by_row, by_group = FoldDealer(folds, seed), _GroupDealer(folds, seed)
    result, rows = Folds([Counter() for _ in range(folds)]), 0
    for batch in batches:
        labels = coded(batch, label)
        dealt = np.full(len(labels), -1, np.int32) if group is None else by_group.deal(coded(batch, group), labels)
        dealt[dealt < 0] = by_row.deal(labels.codes[dealt < 0], labels.values)
        size, rows = len(labels.values), rows + len(labels)
        weights = np.bincount(dealt * size + labels.codes, weights_of(batch), folds * size).reshape(folds, size)
        for totals, own in zip(result.totals, weights.tolist(), strict=True):
            totals.update({name: weight for name, weight in zip(labels.values, own, strict=True) if weight})
        result.batches.append((batch, dealt))
    if group is not None and not all(result.totals):
        raise ValueError(f"{folds} folds need as many groups, but {group!r} has {len(by_group.known)}. Lower --folds.")
    if rows < folds:
        raise ValueError(f"{folds} folds need as many labelled rows, but there are {rows}.")
    return result


class _GroupDealer:
    """Larger groups first, each to the fold that has least of its classes. Very many groups even out by a hash."""

    def __init__(self, folds: int, seed: int) -> None:
        self.folds, self.seed, self._random = folds, seed, np.random.default_rng(seed)
        self.known: dict[str, int] = {}
        self._rows: dict[str, Int[np.ndarray, " folds"]] = {}

    def deal(self, groups: Coded, labels: Coded) -> Int[np.ndarray, " rows"]:
        """The fold of each row, or −1 where it has no group."""
        groups, size = groups.renamed(map(canonical, groups.values)), len(labels.values)
        cells, counts = np.unique(groups.codes.astype(np.int64) * size + labels.codes, return_counts=True)
        starts = np.searchsorted(cells, np.arange(len(groups.values) + 1) * size)
        rows = np.array([self._rows.get(name, np.zeros(self.folds, int)) for name in labels.values])
        # A rare class counts for as much as a common one.
        worth = 1 / np.maximum(rows.sum(1) + labels.counts(), 1) ** 2.0

        sizes, folds = groups.counts(), np.full(len(groups.values), -1)
        shuffled = self._random.permutation(np.flatnonzero(sizes))
        for i in shuffled[np.argsort(-sizes[shuffled], kind="stable")].tolist():
            name, own = groups.values[i], slice(starts[i], starts[i + 1])
            if name not in self.known and len(self.known) >= _MOST_BALANCED_GROUPS:
                digest = hashlib.blake2b(f"{self.seed} {name}".encode(), digest_size=8).digest()
                folds[i] = int.from_bytes(digest) % self.folds
                continue
            classes = cells[own] % size
            if name not in self.known:
                crowding = counts[own] * worth[classes] @ rows[classes]
                self.known[name] = int(np.lexsort((rows.sum(0), crowding))[0])
            folds[i] = self.known[name]
            rows[classes, folds[i]] += counts[own]
        self._rows |= dict(zip(labels.values, rows, strict=True))
        return groups.looked_up(folds.tolist(), -1, np.int32)

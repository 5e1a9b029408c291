"""A bounded random sample of rows that arrive in any order, by priority sampling (Duffield, Lund and Thorup, 2007).

A row's priority is its weight over a uniform number. The sample holds the rows of highest priority, and each class's
own few highest besides. A row in it then weighs at least the highest priority that its class has lost, so that sums
over the sample estimate sums over all the rows.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec
from jaxtyping import Bool, Float, Int

from jgen._data.dataset import Dataset, concatenate
from jgen._data.diagnosis import no_weight
from jgen._data.rows.placement import fetch
from jgen._data.rows.sources import Dense, Ragged, Source
from jgen._numerics.errors import DataError

_MOST_ROWS_AT_ONCE = 2**20


def sample_of(parts: Iterable[Dataset], size: int) -> Dataset:
    """At most `size` of the rows, on the host and in their order. How they are cut into `parts` does not matter."""
    reservoir = None
    for data in parts:
        reservoir = reservoir or _Reservoir(size, data.num_classes)
        reservoir.add(data)
    if reservoir is None:
        raise DataError("The stream has no rows. Has its iterator been used up?")
    return reservoir.sample()


class _Reservoir:
    def __init__(self, size: int, num_classes: int) -> None:
        self.size, self.reserved = size, max(1, size // (2 * num_classes))
        self.random = np.random.default_rng(0)
        self.totals, self.highest_lost = np.zeros(num_classes), np.zeros(num_classes)
        self.parts: list[Dataset] = []
        self.classes, self.priorities = np.empty(0, np.intp), np.empty(0)

    def add(self, data: Dataset) -> None:
        y, weights = (None if a is None else fetch(a) for a in (data.y, data.weights))
        assert y is not None
        data, start = replace(data, y=y, weights=weights), 0
        while start < data.num_rows:
            # The more rows have been seen, the fewer of the next ones need a second look.
            stop = min(data.num_rows, start + min(max(start, 2 * self.size), _MOST_ROWS_AT_ONCE))
            self._add_rows(data, np.arange(start, stop))
            start = stop

    def _add_rows(self, data: Dataset, rows: Int[np.ndarray, " n"]) -> None:
        # A row of weight 0 draws no random number, so the sample is the same without it.
        rows = rows if data.weights is None else rows[data.weights[rows] > 0]
        weights = np.ones(len(rows)) if data.weights is None else data.weights[rows].astype(np.float64)
        classes = data.y[rows].astype(np.intp) if data.y.ndim == 1 else data.y[rows].argmax(1)
        priorities = weights / (1 - self.random.random(len(rows)))
        self.totals += np.bincount(classes, weights, len(self.totals))
        if (hopeful := priorities > self.highest_lost[classes]).any():
            self.parts.append(replace(_taken(data, rows[hopeful]), weights=weights[hopeful]))
            self.classes = np.concatenate([self.classes, classes[hopeful]])
            self.priorities = np.concatenate([self.priorities, priorities[hopeful]])
        if len(self.classes) >= 2 * self.size:
            self._thin()

    def _thin(self) -> None:
        kept = _foremost(self.priorities, self.classes, self.reserved, self.size)
        np.maximum.at(self.highest_lost, self.classes[~kept], self.priorities[~kept])
        self.parts = [_taken(concatenate(_alike(self.parts)), np.flatnonzero(kept))]
        self.classes, self.priorities = self.classes[kept], self.priorities[kept]

    def sample(self) -> Dataset:
        if not self.parts:
            raise no_weight()
        self._thin()
        data, lost = self.parts[0], self.highest_lost[self.classes]
        weights = np.maximum(data.weights, lost)
        # The weight of each class is known exactly.
        shortfall = self.totals[self.classes] / np.bincount(self.classes, weights)[self.classes]
        return replace(data, weights=np.where(lost > 0, weights * shortfall, weights))


def _foremost(
    priorities: Float[np.ndarray, " n"], classes: Int[np.ndarray, " n"], reserved: int, size: int
) -> Bool[np.ndarray, " n"]:
    """The `size` rows to keep: first the `reserved` highest of each class, and then the highest of the rest."""
    if len(priorities) <= size:
        return np.ones(len(priorities), bool)
    order = np.argsort(-priorities)
    by_class = np.argsort(classes[order], kind="stable")
    grouped, ranks = classes[order][by_class], np.empty(len(order), np.intp)
    ranks[by_class] = np.arange(len(order)) - np.searchsorted(grouped, grouped)
    kept = np.zeros(len(order), bool)
    kept[np.concatenate([order[ranks < reserved], order[ranks >= reserved]])[:size]] = True
    return kept


def _taken(data: Dataset, rows: Int[np.ndarray, " n"]) -> Dataset:
    x = jax.tree.map(lambda source: _rows_of(source, rows), data.x)
    weights = None if data.weights is None else data.weights[rows]
    return replace(data, x=x, y=data.y[rows], weights=weights, num_rows=len(rows))


def _rows_of(source: Source, rows: Int[np.ndarray, " n"]) -> Source:
    if isinstance(source, Dense):
        return Dense(_dense_rows(source.array, rows), source.kind)
    lengths = source.starts[rows + 1] - source.starts[rows]
    starts = np.concatenate([[0], np.cumsum(lengths)])
    entries = np.repeat(source.starts[rows] - starts[:-1], lengths) + np.arange(starts[-1])
    columns = None if source.columns is None else source.columns[entries]
    return Ragged(source.values[entries], columns, starts, source.width)


def _dense_rows(array: Any, rows: Int[np.ndarray, " n"]) -> np.ndarray:
    if not isinstance(array, jax.Array):
        return np.asarray(array[rows])
    sharding = array.sharding
    explicit = isinstance(sharding, NamedSharding) and sharding.mesh.explicit_axes
    options = {"out_sharding": NamedSharding(sharding.mesh, PartitionSpec())} if explicit else {}  # type: ignore[attr-defined]
    # Each number of rows is another program.
    padded = np.resize(rows, 1 << (len(rows) - 1).bit_length())
    return fetch(array.at[padded].get(**options))[: len(rows)]  # type: ignore[arg-type]


def _alike(parts: list[Dataset]) -> list[Dataset]:
    """A stream may mix hard labels with soft ones, and dense batches with sparse ones."""
    if len({part.y.ndim for part in parts}) > 1:
        parts = [p if p.y.ndim == 2 else replace(p, y=p.y[:, None] == np.arange(p.num_classes)) for p in parts]
    mixed = jax.tree.map(lambda *sources: len(set(map(type, sources))) > 1, *(part.x for part in parts))
    return [replace(p, x=jax.tree.map(lambda s, mix: _ragged(s) if mix else s, p.x, mixed)) for p in parts]


def _ragged(source: Source) -> Ragged:
    if isinstance(source, Ragged):
        return source
    filled = source.array >= 0 if source.width is None else source.array != 0
    columns = None if source.width is None else np.nonzero(filled)[1]
    return Ragged(source.array[filled], columns, np.concatenate([[0], np.cumsum(filled.sum(1))]), source.width)

"""What most tells the classes of a table model apart, by name."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from jgen._families.categorical import LevelCounts
from jgen._families.categorical.counts import association
from jgen._families.gaussian.statistics import ScaledMoments
from jgen._generative.model import Classifier
from jgen._numerics.platform.sizes import round_up
from jgen._numerics.wide import Wide
from jgen._tables.classifier import TableClassifier

_MOST_SIGNS, _FEWEST_OUTCOMES = 6, 32


class Contrast(NamedTuple):
    """`strength` runs from 0 to 1: the correlation ratio for numbers, and Cramér's V for the rest."""

    column: str
    strength: float
    detail: str


class Signs(NamedTuple):
    """For each class, the features of `source` that speak most for it."""

    source: str
    features: list[list[str]]


def contrasts(table: TableClassifier) -> tuple[list[Contrast], list[Signs]]:
    """The columns of numbers, counts and categories, strongest first, and the signs of each class in the others."""
    if not isinstance(table.model, Classifier):
        return [], [] if table.design is None else [_from_weights(table)]
    ranked: list[Contrast] = []
    signs = []
    with jax.enable_x64(True):
        for part, names in table.encoder.parts.items():
            statistics, kind = (
                table.model.summary_for("A report of the columns").statistics[part],
                table.encoder.kinds[names[0]],
            )
            if kind == "number":
                ranked += _numbers(table, names, statistics)
            elif kind == "count":
                ranked += _counts(table, names, statistics)
            elif kind == "category":
                ranked += _categories(table, names, statistics)
            else:
                signs.append(_from_counts(table, names[0], statistics))
    return sorted(ranked, key=lambda contrast: -contrast.strength), signs


def _numbers(table: TableClassifier, names: list[str], moments: ScaledMoments) -> Iterator[Contrast]:
    *_, strengths, offsets = jax.device_get(moments.by_column())
    for name, strength, by_class in zip(names, strengths.tolist(), offsets.T, strict=True):
        yield Contrast(name, strength, _extremes(table.classes, by_class))


def _counts(table: TableClassifier, names: list[str], statistics: Mapping[str, Wide]) -> Iterator[Contrast]:
    events, exposure = (np.asarray(statistics[key].high).T for key in ("events", "exposure"))
    for name, totals, rows in zip(names, events, exposure, strict=True):
        strength, shares = _association(np.stack([totals, rows], 1))
        yield Contrast(name, strength, _extremes(table.classes, shares[:, 0]))


def _categories(table: TableClassifier, names: list[str], levels: LevelCounts) -> Iterator[Contrast]:
    counts = np.asarray(levels.counts.high)
    for name, (start, stop) in zip(names, pairwise(accumulate(levels.levels, initial=0)), strict=True):
        strength, shares = _association(counts[:, start:stop])
        label, level = np.unravel_index(shares.argmax(), shares.shape)
        detail = f"{list(table.encoder.vocabularies[name])[level]} in {table.classes[label]}" if strength > 0 else ""
        yield Contrast(name, strength, detail)


def _association(counts: Float[np.ndarray, "k c"]) -> tuple[float, Float[np.ndarray, "k c"]]:
    """Outcomes that never occur change nothing, and let columns of many sizes share a program."""
    size = counts.shape[1]
    padded: Any = np.pad(counts, ((0, 0), (0, round_up(max(size, _FEWEST_OUTCOMES), 1) - size)))
    strength, shares = jax.device_get(association(padded))
    return float(strength), shares[:, :size]


def _extremes(classes: Sequence[str], values: Float[np.ndarray, " k"]) -> str:
    high, low = int(values.argmax()), int(values.argmin())
    return f"high in {classes[high]}, low in {classes[low]}" if np.ptp(values) > 0 else ""


def _from_counts(table: TableClassifier, name: str, statistics: Mapping[str, Wide]) -> Signs:
    values, kind = list(table.encoder.vocabularies[name]), table.encoder.kinds[name]
    (counts,) = (np.asarray(total.high) for total in statistics.values())

    def spelled(cell: int) -> str:
        """A word, or a step of a chain after its context, where ^ is the start."""
        context, last = divmod(cell, len(values))
        symbols = [values[last]]
        while context:
            context, symbol = divmod(context - 1, len(values))
            symbols.insert(0, values[symbol])
        start = ["^"] if kind != "text" and len(symbols) <= table.encoder.order else []
        return (" " if kind == "tokens" else "").join(start + symbols)

    shares = _association(counts.reshape(len(counts), -1))[1]
    return Signs(name, [[spelled(cell) for cell in _largest(row) if row[cell] > 0] for row in shares])


def _from_weights(table: TableClassifier) -> Signs:
    assert table.design is not None
    names, sizes = zip(*table.design.features(table.encoder), strict=True)
    weights = np.asarray(table.model.weights)
    effects = (weights - weights.mean(0)) * sizes
    is_number = np.arange(len(names)) < len(table.design.means)

    def signs(effect: Float[np.ndarray, " d"]) -> list[str]:
        pull = np.where(is_number, abs(effect), effect)
        level = np.where(is_number, np.where(effect > 0, "high ", "low "), "")
        return [f"{level[i]}{names[i]}" for i in _largest(pull) if pull[i] > 0]

    return Signs("the weights", list(map(signs, effects)))


def _largest(values: Float[np.ndarray, " c"]) -> list[int]:
    return np.argsort(-values, kind="stable")[:_MOST_SIGNS].tolist()

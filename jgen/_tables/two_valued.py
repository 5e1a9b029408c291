"""Moving columns of two values between the numbers and the categories of a summary.

A Gaussian suits such a column badly: where a class never has the rarer value, its density is a spike. But whether a
third value comes is known only after the last row, so the column is summarized as a number and moved then. Nothing
is lost, as a class's count and mean give its rows at each value.
"""

from dataclasses import replace
from typing import TypeVar

import jax
import numpy as np
from jaxtyping import Float

from jgen._families.categorical import LevelCounts
from jgen._families.gaussian.statistics import ScaledMoments
from jgen._generative.summary import Summary
from jgen._numerics.moments import Moments
from jgen._numerics.platform.float64 import precision_of
from jgen._numerics.wide import Wide
from jgen._tables.encoder import Encoder
from jgen._tables.renumbering import renumbered
from jgen._tables.vocabulary import numbered

Tree = TypeVar("Tree")


def converted(summary: Summary, source: Encoder, target: Encoder) -> Summary:
    """A summary made through `source`, for `target`, which differs in the kinds of some of its `few_values`.

    Only under a diagonal covariance can a category become a number again.
    """
    moved = [name for name, kind in target.kinds.items() if kind != source.kinds[name]]
    if not moved:
        return summary
    statistics, parts = dict(summary.statistics), source.parts
    if names := [name for name in moved if target.kinds[name] == "category"]:
        counts = _level_counts(summary.statistics["numbers"], source, names)
        earlier = statistics.get("categories")
        sizes = (*(earlier.levels if earlier else ()), *(target.sizes[name] for name in names))
        statistics["categories"] = LevelCounts(_beside(earlier and earlier.counts, counts), sizes)
        parts["categories"] = [*parts.get("categories", ()), *names]
    if names := [name for name in moved if target.kinds[name] == "number"]:
        with precision_of(summary.dtype):
            added = ScaledMoments.unscaled(_moments(summary.statistics["categories"], source, names))
        earlier = statistics.get("numbers")
        statistics["numbers"] = replace(_beside(earlier, added), rounding=(earlier or added).rounding)
        parts["numbers"] = [*parts.get("numbers", ()), *names]
    # The moved columns are now in both parts, and renumbering drops them from the old one.
    return renumbered(target, replace(summary, statistics=statistics), parts, target.vocabularies)


def _level_counts(statistics: ScaledMoments, source: Encoder, names: list[str]) -> Wide:
    means = _floats(statistics.mean)
    rows, place = np.broadcast_to(_floats(statistics.moments.count), means.shape), numbered(source.parts["numbers"])
    counts = []
    for name in names:
        values, total, mean = sorted(source.few_values[name]), rows[:, place[name]], means[:, place[name]]
        if len(values) == 2:
            shares = np.clip(np.abs(mean[:, None] - values[::-1]) / (values[1] - values[0]), 0, 1)
            counts.append(total[:, None] * shares)
        else:
            counts.append(total[:, None])
    return _wide(np.hstack(counts))


def _moments(levels: LevelCounts, source: Encoder, names: list[str]) -> Moments:
    tables = np.split(_floats(levels.counts), np.cumsum(levels.levels)[:-1], 1)
    place, columns = numbered(source.parts["categories"]), []
    for name in names:
        counts, values = tables[place[name]], np.array(list(source.vocabularies[name]), float)
        total = counts.sum(1)
        mean = counts / np.where(total > 0, total, 1)[:, None] @ values
        columns.append((total, mean, (counts * (values - mean[:, None]) ** 2).sum(1)))
    count, mean, scatter = map(_wide, np.transpose(columns, (1, 2, 0)))
    return Moments(count, mean, scatter, "diag")


def _beside(earlier: Tree | None, added: Tree) -> Tree:
    return added if earlier is None else jax.tree.map(lambda *blocks: np.hstack(blocks), earlier, added)


def _floats(total: Wide) -> Float[np.ndarray, "k d"]:
    return np.asarray(total.high) + np.asarray(total.low)


def _wide(values: Float[np.ndarray, "k d"]) -> Wide:
    return Wide(values, np.zeros_like(values))  # type: ignore[arg-type]

"""A summary with its columns, levels or symbols renumbered, so that it can merge with one that saw others.

Every index says, for each new position, which old one it takes. −1 is something that was never seen.
"""

from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Int

from jgen._families.categorical import LevelCounts
from jgen._families.gaussian.statistics import ScaledMoments
from jgen._generative.summary import Summary
from jgen._numerics.moments import Moments

Index = Int[ArrayLike, " new"]


class Columns(NamedTuple):
    """For a Gaussian, Multinomial, Poisson or Bernoulli."""

    index: Index  # type: ignore[assignment]


class Levels(NamedTuple):
    """For a Categorical: an index of its columns, and one of the levels of each new column."""

    columns: Index
    levels: Sequence[Index]


class Symbols(NamedTuple):
    """For a Markov chain: an index of symbols for each axis of its longest table, so `order` + 1 times the same."""

    axes: Sequence[Index]


Move = Columns | Levels | Symbols


@jax.jit
def reindex(summary: Summary, moves: Mapping[str, Move]) -> Summary:
    """The summary of a `Product`, with a move applied to each of its parts."""
    statistics = {name: _moved(own, moves[name]) for name, own in summary.statistics.items()}
    widths = tuple((keys, width and jnp.size(moves[keys[0]][0])) for keys, width in summary.widths)  # type: ignore[arg-type]
    return Summary(summary.class_weights, statistics, widths, summary.kind)


def _moved(statistic: Any, move: Move) -> Any:
    if isinstance(move, Symbols):
        return jax.tree.map(lambda steps: _symbols(steps, move.axes), statistic)
    if isinstance(move, Levels):
        starts = jnp.asarray(list(accumulate(statistic.levels, initial=0)), jnp.int32)[move.columns]
        cells = jnp.concatenate([jnp.where(jnp.less(own, 0), -1, starts[i] + own) for i, own in enumerate(move.levels)])
        return LevelCounts(_take(statistic.counts, cells, -1), tuple(map(jnp.size, move.levels)))
    if not isinstance(statistic, ScaledMoments):
        return _take(statistic, move.index, -1)
    moments = statistic.moments
    if moments.layout == "diag":
        moments = _take(moments, move.index, -1)
    else:
        scatter = _take(_take(moments.scatter, move.index, -1), move.index, -2)
        moments = Moments(moments.count, _take(moments.mean, move.index, -1), scatter, moments.layout)
    scale, unresolved = _take((statistic.scale, statistic.unresolved), move.index, -1)
    return ScaledMoments(moments, jnp.where(scale == 0, 1, scale), statistic.rounding, unresolved)


def _symbols(steps: Array, axes: Sequence[Index]) -> Array:
    classes, _, states = steps.shape
    tables, start = [], 0
    for length in range(len(axes)):
        table = steps[:, start : start + states**length].reshape(classes, *[states] * (length + 1))
        for axis in range(length + 1):
            table = _take(table, axes[axis], axis + 1)
        tables.append(table.reshape(classes, -1, table.shape[-1]))
        start += states**length
    return jnp.concatenate(tables, 1)


def _take(tree: Any, index: Index, axis: int) -> Any:
    def take(array: Array) -> Array:
        beyond = jnp.where(jnp.asarray(index) < 0, array.shape[axis], index)
        return jnp.take(array, beyond, axis, mode="fill", fill_value=0)

    return jax.tree.map(take, tree)

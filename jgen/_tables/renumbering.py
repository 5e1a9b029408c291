"""Carrying a summary over from one encoder to another, which numbers its columns and values differently."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from jax.tree_util import Partial
from jaxtyping import Int, PyTree

from jgen._families.categorical import LevelCounts
from jgen._families.markov.family import take_symbols
from jgen._generative.summary import Summary
from jgen._numerics.platform.float64 import precision_of
from jgen._numerics.statistics import take_columns
from jgen._programs import program
from jgen._tables.encoder import Encoder
from jgen._tables.vocabulary import Vocabulary, numbered, positions


def adopted(target: Encoder, summary: Summary, source: Encoder) -> Summary:
    """A summary made through `source`, renumbered for `target`, which must know all that it knew."""
    same_numbers = all(known.items() <= target.vocabularies[n].items() for n, known in source.vocabularies.items())
    if same_numbers and target.sizes == source.sizes and target.parts == source.parts:
        return summary
    return renumbered(target, summary, source.parts, source.vocabularies)


def renumbered(
    target: Encoder, summary: Summary, parts: Mapping[str, list[str]], vocabularies: Mapping[str, Vocabulary]
) -> Summary:
    """A summary of those columns and values, for `target`."""

    def values(name: str) -> Int[np.ndarray, " size"]:
        return positions(target.vocabularies[name], vocabularies[name], target.sizes[name])

    def move(part: str, names: list[str]) -> Partial:
        columns = positions(names, numbered(parts[part]), len(names))
        match target.kinds[names[0]]:
            case "number" | "count":
                return Partial(take_columns, columns=columns)
            case "category":
                return Partial(LevelCounts.take_levels, columns=columns, codes=[values(name) for name in names])
            case "text":
                return Partial(take_columns, columns=values(names[0]))
        return Partial(take_symbols, axes=[values(names[0])] * (target.order + 1))

    with precision_of(summary.dtype):
        moves = {part: move(part, names) for part, names in target.parts.items()}
        return holding(target, summary, _moved(moves, summary.statistics))


@program
def _moved(moves: dict[str, Partial], statistics: dict[str, PyTree]) -> dict[str, PyTree]:
    return {part: move(statistics[part]) for part, move in moves.items()}


def holding(target: Encoder, summary: Summary, statistics: Mapping[str, object]) -> Summary:
    """A summary of the same rows with the parts of `target`, whose statistics are among those given."""
    widths = tuple(((part,), width) for part, width in sorted(target.widths.items()))
    kept = {part: statistics[part] for part in target.parts}
    return replace(summary, statistics=kept, widths=widths, kind=target.family().kind())

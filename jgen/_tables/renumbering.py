"""Carrying a summary over from one encoder to another, which numbers its columns and values differently."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from jaxtyping import Int

from jgen._generative.reindex import Columns, Levels, Move, Symbols, reindex
from jgen._generative.summary import Summary, kind_of
from jgen._numerics.platform.float64 import precision_of
from jgen._tables.encoder import Encoder
from jgen._tables.vocabulary import Vocabulary, numbered, positions


def adopted(target: Encoder, summary: Summary, source: Encoder) -> Summary:
    """A summary made through `source`, renumbered for `target`, which must know all that it knew."""
    same_numbers = all(known.items() <= target.vocabularies[n].items() for n, known in source.vocabularies.items())
    if same_numbers and target.sizes == source.sizes and target.parts == source.parts:
        return summary
    with precision_of(summary.dtype):
        return reindex(summary, moves(target, source.parts, source.vocabularies))


def moves(target: Encoder, parts: Mapping[str, list[str]], vocabularies: Mapping[str, Vocabulary]) -> dict[str, Move]:
    """What renumbers statistics of those columns and values for `target`."""

    def values(name: str) -> Int[np.ndarray, " size"]:
        return positions(target.vocabularies[name], vocabularies[name], target.sizes[name])

    def move(part: str, names: list[str]) -> Move:
        columns = positions(names, numbered(parts[part]), len(names))
        match target.kinds[names[0]]:
            case "number" | "count":
                return Columns(columns)
            case "category":
                return Levels(columns, [values(name) for name in names])
            case "text":
                return Columns(values(names[0]))
        return Symbols([values(names[0])] * (target.order + 1))

    return {part: move(part, names) for part, names in target.parts.items()}


def holding(target: Encoder, summary: Summary, statistics: Mapping[str, object]) -> Summary:
    """A summary of the same rows with the parts of `target`, whose statistics are among those given."""
    widths = tuple(((part,), width) for part, width in sorted(target.widths.items()))
    kept = {part: statistics[part] for part in target.parts}
    return replace(summary, statistics=kept, widths=widths, kind=kind_of(target.family()))

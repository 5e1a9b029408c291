"""Carrying a summary over from one encoder to another, which numbers its columns and values differently."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from jaxtyping import Int, PyTree

from jgen._families.categorical import LevelCounts
from jgen._families.markov.family import take_symbols
from jgen._generative.summary import Summary
from jgen._numerics.platform.float64 import precision_of
from jgen._numerics.statistics import take_classes, take_columns
from jgen._numerics.transfer import placed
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

    def values(name: str) -> Any:
        return positions(target.vocabularies[name], vocabularies[name], target.sizes[name])

    def moved(part: str, names: list[str], statistics: PyTree) -> PyTree:
        columns: Any = positions(names, numbered(parts[part]), len(names))
        match target.kinds[names[0]]:
            case "number" | "count":
                return statistics if names == parts[part] else take_columns(statistics, columns)
            case "category":
                return LevelCounts.take_levels(statistics, columns, [values(name) for name in names])
            case "text":
                return take_columns(statistics, values(names[0]))
        return take_symbols(statistics, [values(names[0])] * (target.order + 1))

    # On the host, as each new size of a vocabulary would compile a program.
    with precision_of(summary.dtype):
        statistics = jax.device_get(summary.statistics)
        found = {part: moved(part, names, statistics[part]) for part, names in target.parts.items()}
        return holding(target, summary, placed(found))


def with_classes(summary: Summary, classes: Int[np.ndarray, " k"]) -> Summary:
    """`Summary.take_classes`, on the host."""
    with precision_of(summary.dtype):
        totals = placed(take_classes(jax.device_get((summary.class_weights, summary.statistics)), classes))  # type: ignore[arg-type]
        return replace(summary, class_weights=totals[0], statistics=totals[1])


def holding(target: Encoder, summary: Summary, statistics: Mapping[str, object]) -> Summary:
    """A summary of the same rows with the parts of `target`, whose statistics are among those given."""
    widths = tuple(((part,), width) for part, width in sorted(target.widths.items()))
    kept = {part: statistics[part] for part in target.parts}
    return replace(summary, statistics=kept, widths=widths, kind=target.family().kind())

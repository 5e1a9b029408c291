"""Numbering the levels, words, symbols or labels of a column."""

from collections.abc import Iterable

import numpy as np
from jaxtyping import Int

from jgen._tables.cells import Coded

Vocabulary = dict[str, int]


def numbered(values: Iterable[str]) -> Vocabulary:
    return {value: i for i, value in enumerate(values)}


def extend(vocabulary: Vocabulary, values: Iterable[str]) -> Vocabulary:
    new = sorted(set(values) - vocabulary.keys())
    return vocabulary | {value: i for i, value in enumerate(new, len(vocabulary))} if new else vocabulary


def encode(vocabulary: Vocabulary, cells: Coded) -> Int[np.ndarray, " entries"]:
    return cells.looked_up([vocabulary.get(value, -1) for value in cells.values], -1, np.int32)


def positions(values: Iterable[str], vocabulary: Vocabulary, size: int) -> Int[np.ndarray, " size"]:
    """The number of each value in `vocabulary`, or −1, padded with −1 to `size`."""
    found = [vocabulary.get(value, -1) for value in values]
    return np.array(found + [-1] * (size - len(found)), np.int32)

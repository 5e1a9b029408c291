"""Stratified folds, for arrays and for tables that come in batches."""

from collections.abc import Hashable, Sequence

import numpy as np
from jaxtyping import Int


class FoldDealer:
    """Shuffles each class's rows and deals them out in turn. A later batch goes on where each class left off."""

    def __init__(self, folds: int, seed: int = 0) -> None:
        self.folds, self.rows, self._random = folds, 0, np.random.default_rng(seed)
        self._dealt: dict[Hashable, int] = {}

    def deal(self, labels: Int[np.ndarray, " n"], classes: Sequence[Hashable]) -> Int[np.ndarray, " n"]:
        """The fold of each row, whose label is a place in `classes`."""
        folds, shuffled = np.empty(len(labels), np.int32), self._random.permutation(len(labels))
        ends = np.bincount(labels, minlength=len(classes)).cumsum()
        for name, rows in zip(
            classes, np.split(shuffled[np.argsort(labels[shuffled], kind="stable")], ends[:-1]), strict=True
        ):
            first = self._dealt.get(name, self.rows)
            folds[rows] = (first + np.arange(len(rows))) % self.folds
            self._dealt[name], self.rows = first + len(rows), self.rows + len(rows)
        return folds

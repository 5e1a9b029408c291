"""The area under the ROC curve, in bounded memory.

AUC = P(a row of the class scores above a row of another) + P(a tie) / 2
"""

import numpy as np
from jaxtyping import Bool, Float

Column = Float[np.ndarray, " scores"]


class Ranking:
    """The weight of positive and of negative rows at each score.

    It is exact for up to `most` distinct scores. Beyond that, neighbours are joined into ties that each hold a small
    share of both kinds of row, which moves the area by about 1 / `most`.
    """

    def __init__(self, most: int) -> None:
        self._most, self._size, self._parts = most, 0, [np.empty((3, 0))]

    def add(self, scores: Float[np.ndarray, " n"], positive: Bool[np.ndarray, " n"], weights: Column) -> None:
        self._parts.append(np.stack([scores, weights * positive, weights * ~positive]))
        self._size += len(scores)
        if self._size > 2 * self._most:
            scores, positives, negatives = self._by_score()
            if len(scores) > self._most:
                shares = sum(side.cumsum() / (side.sum() or 1) for side in (positives, negatives))
                starts = np.unique(np.floor(shares * (self._most / 2)), return_index=True)[1]
                scores, (positives, negatives) = scores[starts], np.add.reduceat([positives, negatives], starts, 1)
            self._parts, self._size = [np.stack([scores, positives, negatives])], len(scores)

    def area(self) -> tuple[float, float]:
        """The AUC and DeLong's standard error of it. Each is NaN where there are too few rows of a kind."""
        _, positives, negatives = self._by_score()
        if not (positives.any() and negatives.any()):
            return np.nan, np.nan
        beaten = (negatives.cumsum() - negatives / 2) / negatives.sum()
        beating = 1 - (positives.cumsum() - positives / 2) / positives.sum()
        area = float(np.average(beaten, weights=positives))
        if min(positives.sum(), negatives.sum()) <= 1:
            return area, np.nan
        sides = (beaten, positives), (beating, negatives)
        variance = sum(np.average((shares - area) ** 2, weights=rows) / (rows.sum() - 1) for shares, rows in sides)
        return area, float(np.sqrt(variance))

    def _by_score(self) -> tuple[Column, Column, Column]:
        scores, positives, negatives = np.hstack(self._parts)
        distinct, place = np.unique(scores, return_inverse=True)
        return distinct, np.bincount(place, positives), np.bincount(place, negatives)

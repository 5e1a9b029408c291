"""The models as an expert would write them for speed: matrix products and `bincount`, with no input checks.

Where it is faster they use raw moments, which cancel on data far from the origin.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Self

import scipy.sparse

from benchmarks.backends import NumPy, Torch

Score = Callable[[Any], Any]

_FEWEST_ROWS = 512


@dataclass
class Baseline:
    model: str
    classes: int
    levels: int
    backend: NumPy | Torch

    def fit(self, x: Any, y: Any) -> Self:
        self.xp = self.backend.xp
        counts = self.backend.floats(self.xp.bincount(y, minlength=self.classes))[:, None]
        self.score, constant = getattr(self, f"_{self.model}")(x, y, counts)
        self.offsets = self.xp.log(counts[:, 0]) + constant
        return self

    def predict_proba(self, x: Any) -> Any:
        blocks = self._blocks(x, self.classes if self.model == "full" else 1)
        parts = [self.backend.softmax(self.score(x if rows is None else x[rows]) + self.offsets) for rows in blocks]
        return parts[0] if len(parts) == 1 else self.xp.concatenate(parts)

    def _blocks(self, x: Any, copies: int = 1) -> Iterator[slice | None]:
        """Slices that fit the cache, or None for all the rows at once."""
        size = max(_FEWEST_ROWS, self.backend.block_cells // (copies * x.shape[1]))
        if scipy.sparse.issparse(x) or size >= len(x):
            return iter([None])
        return (slice(start, start + size) for start in range(0, len(x), size))

    def _total(self, of_rows: Callable[[Any, Any], Any], x: Any, y: Any) -> Any:
        return sum(of_rows(x, y) if rows is None else of_rows(x[rows], y[rows]) for rows in self._blocks(x))

    def _sums(self, x: Any, y: Any, of: Score = lambda x: x) -> Any:
        return self._total(lambda x, y: self.backend.class_sums(of(x), y, self.classes), x, y)

    def _tied(self, x: Any, y: Any, counts: Any) -> tuple[Score, Any]:
        means = self._sums(x, y) / counts
        covariance = (x.T @ x - (counts * means).T @ means) / len(x)
        weights = self.xp.linalg.solve(covariance, means.T).T
        return lambda x: self.backend.linear(x, weights), -(weights * means).sum(1) / 2

    def _full(self, x: Any, y: Any, counts: Any) -> tuple[Score, Any]:
        order, moments, start = self.backend.order(y, self.classes), [], 0
        for count in map(int, counts[:, 0].tolist()):
            rows, start = x[order[start : start + count]], start + count
            mean = self.xp.ones_like(rows[:, 0]) @ rows / count
            rows -= mean
            moments.append((mean, rows.T @ rows / count))
        means, covariances = map(self.xp.stack, zip(*moments, strict=True))
        whiteners = self.backend.whiteners(covariances)
        stacked, centres = whiteners.reshape(-1, x.shape[1]), (whiteners @ means[:, :, None]).reshape(-1, 1)

        def score(x: Any) -> Any:
            whitened = stacked @ x.T
            whitened -= centres
            whitened *= whitened
            return whitened.reshape(self.classes, -1, len(x)).sum(1).T / -2

        return score, self.xp.log(whiteners.diagonal(0, 1, 2)).sum(1)

    def _diag(self, x: Any, y: Any, counts: Any) -> tuple[Score, Any]:
        means = self._sums(x, y) / counts
        variances = self._sums(x, y, self.xp.square) / counts - means**2
        slopes, curvatures, linear = means / variances, -0.5 / variances, self.backend.linear
        constant = -(means * slopes + self.xp.log(variances)).sum(1) / 2
        return lambda x: linear(x, slopes) + linear(x * x, curvatures), constant

    def _bernoulli(self, x: Any, y: Any, counts: Any) -> tuple[Score, Any]:
        def binary(x: Any) -> Any:
            return self.backend.floats(x > 0)

        chances = (self._sums(x, y, binary) + 1) / (counts + 2)
        odds = self.xp.log(chances / (1 - chances))
        return lambda x: self.backend.linear(binary(x), odds), self.xp.log1p(-chances).sum(1)

    def _multinomial(self, x: Any, y: Any, counts: Any) -> tuple[Score, Any]:
        table = self._log_shares(self._sums(x, y))
        return lambda x: self.backend.linear(x, table), 0

    def _categorical(self, x: Any, y: Any, counts: Any) -> tuple[Score, Any]:
        starts = self.levels * self.xp.arange(x.shape[1], dtype=x.dtype, device=x.device)
        return self._tabulated(x, y, x.shape[1], lambda x: x + starts)

    def _markov(self, x: Any, y: Any, counts: Any) -> tuple[Score, Any]:
        def cells(x: Any) -> Any:
            steps = x + 0
            steps[:, 1:] += (x[:, :-1] + 1) * self.levels
            return steps

        return self._tabulated(x, y, self.levels + 1, cells)

    def _tabulated(self, x: Any, y: Any, contexts: int, cells: Score) -> tuple[Score, Any]:
        size = contexts * self.levels

        def tally(x: Any, y: Any) -> Any:
            return self.xp.bincount((cells(x) + size * y[:, None]).ravel(), minlength=self.classes * size)

        counts = self.backend.floats(self._total(tally, x, y)).reshape(-1, self.levels)
        by_cell = self._log_shares(counts).reshape(self.classes, size).T.ravel().reshape(size, self.classes)
        return lambda x: self.backend.lookup_sum(by_cell, cells(x)), 0

    def _log_shares(self, counts: Any) -> Any:
        return self.xp.log((counts + 1) / (counts + 1).sum(1)[:, None])

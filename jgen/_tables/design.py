"""One matrix from all the columns of a table, for logistic regression."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import scipy.sparse
from jaxtyping import Float

from jgen._registry import register
from jgen._tables.cells import Batch
from jgen._tables.encoder import Encoder

Regressors: TypeAlias = Float[np.ndarray, "rows features"] | scipy.sparse.csr_array

_MOST_DENSE_LEVELS = 128
_SPREAD_CELLS, _FEWEST_SPREAD_ROWS = 2**21, 1024
# In typical gaps from the median.
_OUTLYING_GAPS = 20


@register("jgen.tables.Design")
@dataclass(frozen=True)
class Design:
    """Numbers, then an indicator for each of `flagged`, then a column for each level and word.

    A missing number is replaced by its column's mean. `flagged` are the columns that had one in training.
    """

    means: dict[str, float]
    deviations: dict[str, float]
    flagged: list[str]

    def matrix(self, encoder: Encoder, batch: Batch, scales: Float[np.ndarray, " numbers"] | None = None) -> Regressors:
        """The numbers are divided by any `scales`."""
        blocks: list[Regressors] = [encoder.counts(batch, name) for name in encoder.vocabularies]
        if self.means:
            numbers = encoder.numbers(batch, [*self.means, *self.flagged])
            filled, flags = numbers[:, : len(self.means)], numbers[:, len(self.means) :]
            np.copyto(filled, list(self.means.values()), where=np.isnan(filled))
            flags[...] = np.isnan(flags)
            if scales is not None:
                filled /= scales
            blocks.insert(0, numbers)
        if "text" in encoder.kinds.values() or sum(encoder.sizes.values()) > _MOST_DENSE_LEVELS:
            return scipy.sparse.hstack(list(map(scipy.sparse.csr_array, blocks)), "csr", np.float64)
        dense = [block if isinstance(block, np.ndarray) else block.toarray() for block in blocks]
        return np.hstack(dense, dtype=np.float64)

    def scales(self, encoder: Encoder, batches: Iterable[Batch], rows: int) -> Float[np.ndarray, " numbers"]:
        """The unit in which each number's weight is penalised: its standard deviation, within a limit.

        A few outliers would otherwise shrink the other values until the penalty silenced them. The limit is twice
        the deviation of those others, in rows from all over the table.
        """
        if not self.means:
            return np.ones(0)
        step = 1 + rows // max(_FEWEST_SPREAD_ROWS, _SPREAD_CELLS // len(self.means))
        thinned = ({name: batch[name][::step] for name in self.means} for batch in batches)
        sample = np.vstack([encoder.numbers(batch, list(self.means)) for batch in thinned])
        limits = [2 * _spread_without_outliers(column[~np.isnan(column)]) for column in sample.T]
        scales = np.minimum(list(self.deviations.values()), limits)
        return np.where(scales > 0, scales, 1)

    def features(self, encoder: Encoder) -> list[tuple[str, float]]:
        """A name for each column of the matrix, and the size of a typical change in it."""
        named = [*self.deviations.items(), *((f"{name} missing", 1.0) for name in self.flagged)]
        for name, vocabulary in encoder.vocabularies.items():
            prefix = "" if encoder.kinds[name] == "text" else f"{name}="
            named += [(prefix + value, 1.0) for value in vocabulary or [""]]
        return named


def _spread_without_outliers(values: Float[np.ndarray, " rows"]) -> float:
    gaps = np.abs(values - np.median(values)) if len(values) else values
    if not gaps.any():
        return np.inf
    return float(values[gaps <= _OUTLYING_GAPS * np.median(gaps[gaps > 0])].std())

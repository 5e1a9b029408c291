"""One matrix from all the columns of a table, for logistic regression."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse

from jgen._tables.cells import Batch
from jgen._tables.encoder import Encoder

_MOST_DENSE_LEVELS = 128


@dataclass(frozen=True)
class Design:
    """Numbers, then an indicator for each of `flagged`, then a column for each level and word.

    A missing number is replaced by its column's mean. `flagged` are the columns that had one in training.
    """

    means: dict[str, float]
    deviations: dict[str, float]
    flagged: list[str]

    def matrix(self, encoder: Encoder, batch: Batch) -> Any:
        blocks: list[Any] = [encoder.counts(batch, name) for name in encoder.vocabularies]
        if self.means:
            numbers = encoder.numbers(batch, [*self.means, *self.flagged])
            own, flags = numbers[:, : len(self.means)], numbers[:, len(self.means) :]
            np.copyto(own, list(self.means.values()), where=np.isnan(own))
            flags[...] = np.isnan(flags)
            blocks.insert(0, numbers)
        if "text" in encoder.kinds.values() or sum(encoder.sizes.values()) > _MOST_DENSE_LEVELS:
            return scipy.sparse.hstack(list(map(scipy.sparse.csr_array, blocks)), "csr", np.float64)
        return np.hstack([own if isinstance(own, np.ndarray) else own.toarray() for own in blocks], dtype=np.float64)

    def features(self, encoder: Encoder) -> list[tuple[str, float]]:
        """A name for each column of the matrix, and the size of a typical change in it."""
        named = [*self.deviations.items(), *((f"{name} missing", 1.0) for name in self.flagged)]
        for name, vocabulary in encoder.vocabularies.items():
            prefix = "" if encoder.kinds[name] == "text" else f"{name}="
            named += [(prefix + value, 1.0) for value in vocabulary or [""]]
        return named

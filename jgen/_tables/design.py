"""One matrix from all the columns of a table, for logistic regression."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from jaxtyping import Float

from jgen._registry import register
from jgen._tables.cells import Batch
from jgen._tables.encoder import Encoder

if TYPE_CHECKING:
    import scipy.sparse

Regressors: TypeAlias = "np.ndarray | scipy.sparse.csr_array"

_MOST_DENSE_LEVELS = 128
_SPREAD_CELLS, _FEWEST_SPREAD_ROWS = 2**21, 1024
# In typical gaps from the median.
_OUTLYING_GAPS = 20


@register("jgen.tables.Design")
@dataclass(frozen=True)
class Design:
    """Numbers, then an indicator for each of `flagged`, then a column for each level and word.

    A missing number is replaced by its column's mean. `flagged` are the columns that had one in training.
    `errors` are the standard errors of the `terms`, for each class against the first, with None for an open one.
    `averages` are those of the matrix's columns, by their `places`. Words have none.
    """

    means: dict[str, float]
    deviations: dict[str, float]
    flagged: list[str]
    errors: list[list[float | None]] | None = None
    averages: dict[str, list[float]] | None = None

    def matrix(self, encoder: Encoder, batch: Batch, scales: Float[np.ndarray, " numbers"] | None = None) -> Regressors:
        """The numbers are divided by any `scales`."""
        import scipy.sparse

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

    def places(self, encoder: Encoder) -> dict[str, list[int]]:
        """The columns of the matrix that each of the encoder's gives."""
        owners = [
            *self.means,
            *self.flagged,
            *(name for name in encoder.vocabularies for _ in range(encoder.sizes[name])),
        ]
        places: dict[str, list[int]] = {}
        for place, name in enumerate(owners):
            places.setdefault(name, []).append(place)
        return places

    def terms(self, encoder: Encoder) -> tuple[list[str], scipy.sparse.csr_array]:
        """Named combinations of the bias and the weights, in which each category's first level is the reference."""
        import scipy.sparse

        names, places = ["(Intercept)", *(name for name, _ in self.features(encoder))], self.places(encoder)
        terms, reported = scipy.sparse.eye_array(len(names), format="lil"), [0]
        for name, kind in encoder.kinds.items():
            own = [place + 1 for place in places[name]]
            if kind == "category":
                first, *own = own
                terms[[0, *own], [first] * (len(own) + 1)] = [1] + [-1] * len(own)
            reported += own
        return [names[i] for i in reported], terms.tocsr()[reported]


def _spread_without_outliers(values: Float[np.ndarray, " rows"]) -> float:
    gaps = np.abs(values - np.median(values)) if len(values) else values
    if not gaps.any():
        return np.inf
    return float(values[gaps <= _OUTLYING_GAPS * np.median(gaps[gaps > 0])].std())

"""Estimators whose input passes through vocabularies, which grow from batch to batch."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Bool
from numpy.typing import ArrayLike

from jgen._families.contract import Family
from jgen._generative.model import Classifier
from jgen._generative.pipeline import estimate
from jgen._generative.summary import Summary
from jgen._registry import register
from jgen._tables import cells
from jgen._tables.encoder import Encoder, PartInput
from jgen._tables.renumbering import adopted
from jgen._tables.two_valued import converted
from jgen.sklearn._counts import Discrete, PseudoCount
from jgen.sklearn._estimator import LabelledRows, MatrixLike
from jgen.sklearn._generative import merged
from jgen.sklearn._labels import Classes
from jgen.sklearn._state import Recipe, State


@dataclass
class RawColumns:
    """Cells that have been read, but not yet looked up in a vocabulary."""

    columns: cells.Batch
    dtype = np.dtype(np.float64)

    @property
    def shape(self) -> tuple[int, int]:
        return cells.num_rows(self.columns), len(self.columns)


@register("jgen.sklearn.EncodedState")
class EncodedState(State):
    """The summary is numbered by `encoder`, which may have room to grow. The model follows `settled`."""

    def __init__(self, encoder: Encoder, model: Classifier | None, summary: Summary, recipe: Recipe) -> None:
        super().__init__(model, summary, recipe)
        self.encoder = encoder

    @cached_property
    def settled(self) -> Encoder:
        return self.encoder.settled()

    @cached_property
    def model(self) -> Classifier:
        trimmed = self.encoder.trimmed()
        return self.recipe.follow(
            estimate, converted(adopted(trimmed, self.summary, self.encoder), trimmed, self.settled)
        )


class Encoded(Discrete):
    """`_read` returns a `RawColumns`, and with `reset` it sets `_encoder` to one that has seen no rows."""

    _alpha_by_column = False

    _encoder: Encoder
    _state: EncodedState

    def _extended(self, table: RawColumns, counted: Bool[np.ndarray, " n"] | None, *, room: bool) -> Encoder:
        columns = table.columns if counted is None else cells.select(table.columns, counted)
        return self._encoder.extended(columns, room=room)

    def _encode(self, encoder: Encoder, table: RawColumns) -> dict[str, PartInput]:
        return encoder.encode(table.columns)

    def _query(self, X: MatrixLike) -> dict[str, PartInput]:
        return self._encode(self._state.settled, self._read(X, reset=False))

    def _labelled(
        self, x: RawColumns, y: ArrayLike, sample_weight: ArrayLike | None, declared: Classes | None = None
    ) -> LabelledRows:
        batch = super()._labelled(x, y, sample_weight, declared)
        counted = None if batch.weights is None else np.asarray(batch.weights) > 0
        self._encoder = self._extended(x, counted, room=declared is not None)
        if self.calibrate:
            # No summary will need converting, so the kinds can be final at once.
            self._encoder = self._encoder.settled()
        return batch._replace(x=self._encode(self._encoder, x))

    def _family(self, alpha: PseudoCount) -> Family:
        return self._encoder.settled().family(alpha=alpha)

    def _fit(self, recipe: Recipe, batch: LabelledRows) -> State:
        if self._encoder.settled().kinds != self._encoder.kinds:
            unsettled = self._add(recipe, batch, None)
            return EncodedState(self._encoder, unsettled.model, unsettled.summary, recipe)
        state = super()._fit(recipe, batch)
        return EncodedState(self._encoder, state.model, state.summary, recipe)

    def _fit_calibrated(self, recipe: Recipe, batch: LabelledRows) -> State:
        state = super()._fit_calibrated(recipe, batch)
        return EncodedState(self._encoder, state.model, state.summary, recipe).with_calibrated(state.calibrated)

    def _add(self, recipe: Recipe, batch: LabelledRows, earlier: Summary | None) -> State:
        earlier = None if earlier is None else adopted(self._encoder, earlier, self._state.encoder)
        summary = merged(earlier, self._data(recipe._replace(family=self._encoder.family()), batch))
        return EncodedState(self._encoder, None, summary, recipe)

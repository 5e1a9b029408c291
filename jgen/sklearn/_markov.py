"""A Markov chain for each class, over strings or lists of tokens."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass, field
from itertools import groupby
from typing import Any

import narwhals as nw
import numpy as np
import regex
from jaxtyping import Bool, Float, Shaped
from sklearn.utils import Tags

from jgen._numerics.errors import DataError
from jgen._registry import register
from jgen._tables.cells import Coded, as_text, code_sequences, coded
from jgen._tables.encoder import Encoder, PartInput
from jgen._tables.interpretation import composed
from jgen._tables.kinds import Reading
from jgen._tables.vocabulary import positions
from jgen.sklearn import _labels
from jgen.sklearn._encoded import Encoded, RawColumns
from jgen.sklearn._estimator import MatrixLike
from jgen.sklearn._state import fitted

_COLUMN = "X"
_COMBINING = regex.compile(r"\P{NFC_Quick_Check=Yes}")


@register("jgen.sklearn.MarkovClassifier")
@dataclass(eq=False, repr=False)
class MarkovClassifier(Encoded):
    """Classifies strings, lists of tokens, or the rows of a matrix of tokens.

    Arguments:

    - `order`: how many symbols before it each symbol depends on.
    - `alpha`: the prior's pseudo-count, a single number. 0 is maximum likelihood.
    - `alphabet`: all the symbols. Left out, it is those of the training rows.
    - `gap`: the token for padding or an unknown symbol. No step is counted across it. None, NaN and, in a prediction, a
      symbol outside the alphabet are gaps too. Pass `gap=None` if −1 is a real symbol.
    - `fit_prior`: if false, the classes are equally probable, whatever their frequencies.
    - `class_prior`: class probabilities, [k], which override `fit_prior`.
    - `method`: `"ml"`, `"map"`, the posterior `"mean"` or the exact `"predictive"`.
    - `calibrate`: whether to calibrate the probabilities out of fold, as `jgen.fit_calibrated` does.

    >>> MarkovClassifier().fit(["ababab", "aaabbb"], ["zigzag", "runs"]).predict(["baba", "bbaa"]).tolist()
    ['zigzag', 'runs']
    """

    order: int = 1
    _: KW_ONLY
    alpha: float = 1.0
    alphabet: Iterable[object] | None = None
    gap: object = -1
    force_alpha: bool = field(default=True, init=False)

    @fitted
    def symbols_(self) -> Shaped[np.ndarray, " s"]:
        """The alphabet as text, in the order of the tables."""
        return np.array(list(self._encoder.vocabularies[_COLUMN]), object)

    @fitted
    def initial_prob_(self) -> Float[np.ndarray, "k s"]:
        """The probability of each first symbol."""
        return self._chain.initial

    @fitted
    def transition_prob_(self) -> Float[np.ndarray, "k ... s"]:
        """Indexed by class, the `order` previous symbols from the oldest, and the next symbol."""
        return self._chain.transitions

    @fitted
    def _chain(self) -> Any:
        (chain,) = self._generative.density.parts.values()
        return chain

    def _read(self, X: MatrixLike, *, reset: bool) -> RawColumns:
        if reset:
            self._gaps, self._encoder = {None, as_text(self.gap)}, Encoder.of({_COLUMN: Reading("tokens")}, self.order)
            if self.alphabet is not None:
                self._encoder = self._with_symbols(
                    {text for text in map(as_text, self.alphabet) if text is not None} - self._gaps, room=False
                )
        # An alphabet that lists an accent by itself asks for the characters as they are.
        as_they_are = self._encoder.text_version == 1 or (
            self.alphabet is not None and any(map(_COMBINING.search, self._encoder.vocabularies[_COLUMN]))
        )
        return RawColumns({_COLUMN: _sequences(X, compose=not as_they_are)})

    def _extended(self, table: RawColumns, counted: Bool[np.ndarray, " n"] | None, *, room: bool) -> Encoder:
        cells = coded(table.columns, _COLUMN)
        symbols = cells.values if counted is None else Coded(cells.values, cells[counted].codes.ravel()).present()
        new = set(symbols) - self._gaps - self._encoder.vocabularies[_COLUMN].keys()
        if new and self.alphabet is not None:
            raise DataError("X holds the symbol {value}, which is not in alphabet.", {"value": repr(min(new))})
        return self._with_symbols(new, room=room)

    def _with_symbols(self, new: set[str], *, room: bool) -> Encoder:
        encoder = self._encoder
        # Shorter numerals first, so that the symbols 0, 1, 2, … keep their numbers.
        for _, group in groupby(sorted(new, key=_digits), _digits):
            encoder = encoder.with_values({_COLUMN: group}, room=room)
        return encoder

    def _encode(self, encoder: Encoder, table: RawColumns) -> dict[str, PartInput]:
        cells = coded(table.columns, _COLUMN)
        if cells.starts is not None:
            return encoder.encode(table.columns)
        numbers = positions(cells.values, encoder.vocabularies[_COLUMN], len(cells.values))
        unchanged = np.array_equal(numbers, np.arange(len(numbers)))
        return dict.fromkeys(encoder.parts, cells.codes if unchanged else numbers.take(cells.codes))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.one_d_array, tags.input_tags.string = False, True, True
        return tags


def _digits(symbol: str) -> int:
    return len(symbol) if symbol.isdigit() else 0


def _sequences(X: Any, *, compose: bool) -> Coded:
    """Codes end to end with their `starts`, or else a matrix of them."""
    if nw.dependencies.is_into_dataframe(X):
        frame = nw.from_native(X, eager_only=True)
        X = frame[:, 0] if frame.shape[1] == 1 else frame.to_numpy()
    if nw.dependencies.is_into_series(X):
        column = nw.from_native(X, series_only=True)
        X = [None if absent else row for row, absent in zip(column.to_list(), column.is_null().to_list(), strict=True)]
    if hasattr(X, "ndim"):
        X = np.asarray(X)
        if X.ndim == 2 and X.dtype.kind in "iu" and X.size:
            symbols, codes = _labels.encode(X.ravel())
            return Coded(list(map(str, symbols.tolist())), codes.reshape(X.shape))
        # One column of strings, as a ColumnTransformer passes it.
        X = (X[:, 0] if X.shape[1:] == (1,) and X.dtype.kind in "OU" else X).tolist()
    advice = "X must be a list of sequences, each a string or a list of tokens"
    if isinstance(X, str | bytes) or not isinstance(X, Iterable):
        raise DataError(f"{advice}, not a single {type(X).__name__}.")
    try:
        cells = code_sequences(rows := list(X))
    except TypeError as error:
        raise DataError(f"{advice}: {{reason}}.", {"reason": error}) from None
    if not (compose and any(map(_COMBINING.search, cells.values))):
        return cells
    cells = code_sequences([composed(row) if isinstance(row, str) else row for row in rows])
    return cells.renamed(map(composed, cells.values))

"""From a batch of cells to the input of a `Product`, through vocabularies that can grow."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
import scipy.sparse
from jaxtyping import Float, Int

from jgen._classifiers.reindex import Columns, Levels, Move, Symbols, reindex
from jgen._classifiers.summary import Summary
from jgen._core.errors import DataError
from jgen._driver.rows.workers import precision_of
from jgen._families.base import Family
from jgen._families.categorical import Categorical
from jgen._families.gaussian import Gaussian
from jgen._families.markov import Markov
from jgen._families.multinomial import Multinomial
from jgen._families.poisson import Poisson
from jgen._families.product import Product
from jgen._tables.cells import NUMERIC, Batch, Coded, Kind, coded
from jgen._tables.kinds import Reading

Vocabulary = dict[str, int]

# Columns of these kinds share a part. Any other column is a part of its own.
_SHARED_PARTS = {"number": "numbers", "count": "counts", "category": "categories"}
_MOST_VALUES = {"category": 100_000, "text": 2_000_000, "sequence": 100_000, "tokens": 100_000}


@dataclass(frozen=True)
class Encoder:
    """The columns in use, and the levels, words or symbols of those that are not numbers.

    `sizes` are the lengths of the vocabularies in the arrays. They may leave room to grow.
    """

    kinds: dict[str, Kind]
    vocabularies: dict[str, Vocabulary]
    sizes: dict[str, int]
    order: int = 1

    @staticmethod
    def of(readings: Mapping[str, Reading], order: int = 1) -> "Encoder":
        """An encoder that has seen no rows. `order` is that of its Markov chains."""
        kinds: dict[str, Kind] = {name: own.kind for name, own in readings.items() if own.kind != "ignore"}
        if not kinds:
            reasons = "; ".join(f"{name!r}: {own.reason}" for name, own in list(readings.items())[:8])
            raise DataError("No column is left to learn from. {reasons}", {"reasons": reasons})
        worded = [name for name, kind in kinds.items() if kind not in NUMERIC]
        return Encoder(kinds, {name: {} for name in worded}, dict.fromkeys(worded, 1), order)

    @property
    def parts(self) -> dict[str, list[str]]:
        """The columns of each part of the `Product`."""
        parts: dict[str, list[str]] = {}
        for name, kind in self.kinds.items():
            parts.setdefault(_SHARED_PARTS.get(kind, f"{kind} {name}"), []).append(name)
        return parts

    @property
    def widths(self) -> dict[str, int | None]:
        """The number of columns in the input of each part. Sequences have none."""

        def width(names: list[str]) -> int | None:
            kind = self.kinds[names[0]]
            return len(names) if kind in _SHARED_PARTS else self.sizes[names[0]] if kind == "text" else None

        return {part: width(names) for part, names in self.parts.items()}

    def extended(self, batch: Batch, *, room: bool = False) -> "Encoder":
        """With the new values of `batch`. `room` doubles a size that is too small, so that few shapes compile."""
        return self.with_values({name: coded(batch, name).present() for name in self.vocabularies}, room=room)

    def with_values(self, values: Mapping[str, Iterable[str]], *, room: bool = False) -> "Encoder":
        vocabularies = {name: extend(known, values[name]) for name, known in self.vocabularies.items()}
        sizes = dict(self.sizes)
        for name, vocabulary in vocabularies.items():
            if len(vocabulary) > (most := _MOST_VALUES[self.kinds[name]]):
                message = f"Column {{column}} has over {most:,} different values. If it is an identifier, ignore it."
                raise DataError(message, {"column": repr(name)})
            if len(vocabulary) > sizes[name]:
                sizes[name] = max(len(vocabulary), 2 * sizes[name] if room else 0)
        return replace(self, vocabularies=vocabularies, sizes=sizes)

    def trimmed(self) -> "Encoder":
        """Without room to grow, which would take a share of the prior."""
        return replace(self, sizes={name: max(1, len(known)) for name, known in self.vocabularies.items()})

    def family(self, covariance: Any = "diag", alpha: Any = 1.0) -> Product:
        def for_part(names: list[str]) -> Family:
            match self.kinds[names[0]]:
                case "number":
                    return Gaussian(covariance)
                case "count":
                    return Poisson(alpha)
                case "category":
                    return Categorical([self.sizes[name] for name in names], alpha)
                case "text":
                    return Multinomial(alpha)
            return Markov(self.sizes[names[0]], self.order, alpha)

        return Product({part: for_part(names) for part, names in self.parts.items()})

    def encode(self, batch: Batch) -> dict[str, Any]:
        """The input of `family`. A level, word or symbol outside the vocabulary counts as missing."""

        def for_part(names: list[str]) -> Any:
            match self.kinds[names[0]]:
                case "number" | "count":
                    return self.numbers(batch, names)
                case "category":
                    return np.stack([self.codes(batch, name) for name in names]).T
                case "text":
                    return self.counts(batch, names[0])
            return _sequences(self.codes(batch, names[0]), coded(batch, names[0]).starts)

        return {part: for_part(names) for part, names in self.parts.items()}

    def numbers(self, batch: Batch, names: list[str]) -> Float[np.ndarray, "rows columns"]:
        return np.stack([batch[name] for name in names]).T  # type: ignore[misc]

    def codes(self, batch: Batch, name: str) -> Int[np.ndarray, " entries"]:
        return encode(self.vocabularies[name], coded(batch, name))

    def counts(self, batch: Batch, name: str) -> scipy.sparse.csr_array:
        """How often each row holds each word or level."""
        codes, starts = self.codes(batch, name), coded(batch, name).starts
        known = np.concatenate([[0], np.cumsum(codes >= 0)])
        starts = known if starts is None else known[starts]
        shape = len(starts) - 1, self.sizes[name]
        matrix = scipy.sparse.csr_array((np.ones(known[-1], np.int32), codes[codes >= 0], starts), shape)
        matrix.sum_duplicates()
        return matrix

    def unseen(self, batch: Batch) -> dict[str, int]:
        """For each category, how many cells hold a level outside its vocabulary."""
        names = self.parts.get("categories", [])
        return {name: int(((self.codes(batch, name) < 0) & (coded(batch, name).codes >= 0)).sum()) for name in names}

    def adopt(self, summary: Summary, source: "Encoder") -> Summary:
        """A summary made through `source`, renumbered for this encoder, which must know all that it knew."""

        def values(name: str) -> Int[np.ndarray, " size"]:
            return positions(self.vocabularies[name], source.vocabularies[name], self.sizes[name])

        def move(part: str, names: list[str]) -> Move:
            columns = positions(names, {name: i for i, name in enumerate(source.parts[part])}, len(names))
            match self.kinds[names[0]]:
                case "number" | "count":
                    return Columns(columns)
                case "category":
                    return Levels(columns, [values(name) for name in names])
                case "text":
                    return Columns(values(names[0]))
            return Symbols([values(names[0])] * (self.order + 1))

        same_numbers = all(known.items() <= self.vocabularies[n].items() for n, known in source.vocabularies.items())
        if same_numbers and self.sizes == source.sizes and self.parts == source.parts:
            return summary
        with precision_of(summary.dtype):
            return reindex(summary, {part: move(part, names) for part, names in self.parts.items()})

    def explain(self, error: DataError) -> DataError:
        """An error from a fit or prediction, with the column named."""
        names = self.parts.get(next(iter(error.place.get("part", ())), ""), [])
        if len(names) > 1 and isinstance(error.place.get("column"), int):
            names = [names[error.place["column"]]]
        if len(names) == 1:
            error = error.reworded(column=repr(names[0]))
        template = error.template.replace("} of {x}", "}").replace("{x}", "{where}").replace(" of x ", " ")
        where = f"column {names[0]!r}" if len(names) == 1 else "the table"
        return type(error)(template, error.place | {"where": where})


def extend(vocabulary: Vocabulary, values: Iterable[str]) -> Vocabulary:
    new = sorted(set(values) - vocabulary.keys())
    return vocabulary | {value: i for i, value in enumerate(new, len(vocabulary))} if new else vocabulary


def encode(vocabulary: Vocabulary, cells: Coded) -> Int[np.ndarray, " entries"]:
    return cells.looked_up([vocabulary.get(value, -1) for value in cells.values], -1, np.int32)


def positions(values: Iterable[str], vocabulary: Vocabulary, size: int) -> Int[np.ndarray, " size"]:
    """The number of each value in `vocabulary`, or −1, padded with −1 to `size`."""
    found = [vocabulary.get(value, -1) for value in values]
    return np.array(found + [-1] * (size - len(found)), np.int32)


def _sequences(symbols: Int[np.ndarray, " entries"], starts: Any) -> Any:
    """A padded matrix, which is quicker to build, unless a few long rows would swell it."""
    lengths = np.diff(starts)
    longest = int(lengths.max(initial=1))
    if longest * len(lengths) > 4 * len(symbols) + 4096:
        return [symbols[start:stop] for start, stop in pairwise(starts.tolist())]
    matrix = np.full((len(lengths), longest), -1, np.int32)
    matrix[np.arange(longest) < lengths[:, None]] = symbols
    return matrix

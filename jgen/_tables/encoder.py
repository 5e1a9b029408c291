"""From a batch of cells to the input of a `Product`, through vocabularies that can grow."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import TYPE_CHECKING, Any, TypeAlias, cast

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

from jgen._families.categorical import Categorical
from jgen._families.contract import Family
from jgen._families.gaussian import Gaussian
from jgen._families.gaussian.family import Covariance
from jgen._families.markov import Markov
from jgen._families.multinomial import Multinomial
from jgen._families.poisson import Poisson
from jgen._families.product import Product
from jgen._numerics.errors import DataError
from jgen._registry import register
from jgen._tables.cells import NUMERIC, Batch, Kind, as_coded, as_text, coded, missing_rows
from jgen._tables.date_features import feature_kinds
from jgen._tables.dates import DateOrder
from jgen._tables.kinds import Reading, are_two_levels, two_value_tally
from jgen._tables.levels import look_alikes, recognised, renamed_for, unified
from jgen._tables.names import spelled_as
from jgen._tables.numerals import DecimalMark
from jgen._tables.spelling import Spelling
from jgen._tables.vocabulary import Vocabulary, encode, extend, numbered
from jgen._tables.words import TEXT_VERSION, TextVersion

if TYPE_CHECKING:
    import scipy.sparse

PartInput: TypeAlias = "np.ndarray | scipy.sparse.csr_array | list[np.ndarray]"

# Columns of these kinds share a part. Any other column is a part of its own.
_SHARED_PARTS = {"number": "numbers", "count": "counts", "category": "categories"}
_MOST_VALUES = {"category": 100_000, "text": 2_000_000, "sequence": 100_000, "tokens": 100_000}


@register("jgen.tables.Encoder")
@dataclass(frozen=True)
class Encoder:
    """The columns in use, and the levels, words or symbols of those that are not numbers.

    `sizes` are the lengths of the vocabularies in the arrays. They may leave room to grow. `few_values` has the
    columns of numbers that have shown at most two values, with the rows at each. `dates` are the columns that
    `kinds` holds as several features, with the order in which their days and months were written.
    """

    kinds: dict[str, Kind]
    vocabularies: dict[str, Vocabulary]
    sizes: dict[str, int]
    order: int = 1
    few_values: dict[str, dict[float, int]] = field(default_factory=dict)
    units: dict[str, str] = field(default_factory=dict)
    decimal: DecimalMark = ""
    text_version: TextVersion = 1
    dates: dict[str, DateOrder] = field(default_factory=dict)

    def __setstate__(self, state: dict[str, object]) -> None:
        """A field that a pickle lacks takes its default."""
        vars(self).update(vars(Encoder({}, {}, {})) | state)

    @staticmethod
    def of(readings: Mapping[str, Reading], order: int = 1) -> "Encoder":
        """An encoder that has seen no rows. `order` is that of its Markov chains."""
        used = {name: reading for name, reading in readings.items() if reading.kind != "ignore"}
        if not used:
            reasons = "; ".join(f"{name!r}: {reading.reason}" for name, reading in list(readings.items())[:8])
            raise DataError("No column is left to learn from. {reasons}", {"reasons": reasons})
        dates = {name: reading.date_order for name, reading in used.items() if reading.kind == "date"}
        used = _with_date_features(used)
        worded = [name for name, reading in used.items() if reading.kind not in NUMERIC]
        return Encoder(
            {name: reading.kind for name, reading in used.items()},
            {name: {} for name in worded},
            dict.fromkeys(worded, 1),
            order,
            {name: {} for name, reading in used.items() if reading.kind == "number" and not reading.fixed},
            {name: reading.unit for name, reading in used.items() if reading.unit},
            next((reading.decimal for reading in used.values() if reading.decimal in (".", ",")), ""),
            TEXT_VERSION,
            dates,
        )

    @property
    def features(self) -> dict[str, list[str]]:
        """For each of the table's own columns, the entries of `kinds` that it gives."""
        of_dates = {name: list(feature_kinds(name)) for name in self.dates}
        derived = {feature for features in of_dates.values() for feature in features[1:]}
        return {name: of_dates.get(name, [name]) for name in self.kinds if name not in derived}

    @property
    def columns(self) -> dict[str, Kind]:
        """The table's own columns, and their kinds."""
        return {name: "date" if name in self.dates else self.kinds[name] for name in self.features}

    @property
    def read_as(self) -> dict[str, Kind]:
        """`columns`, but a category of two numbers is still read as numbers."""
        return self.columns | dict.fromkeys(self.few_values, "number")

    def spelling(self, missing: Collection[str] = ()) -> Spelling:
        """That of the rows that were fitted."""
        units = dict.fromkeys(self.kinds, "") | self.units
        return Spelling(missing, self.decimal, units, self.text_version, self.dates)

    @property
    def parts(self) -> dict[str, list[str]]:
        """The columns of each part of the `Product`."""
        parts: dict[str, list[str]] = {}
        for name, kind in self.kinds.items():
            parts.setdefault(_SHARED_PARTS.get(kind, f"{kind} {name}"), []).append(name)
        return parts

    @property
    def categories(self) -> list[str]:
        return [name for name, kind in self.kinds.items() if kind == "category"]

    @property
    def widths(self) -> dict[str, int | None]:
        """The number of columns in the input of each part. Sequences have none."""
        words = {name: self.sizes[name] for name, kind in self.kinds.items() if kind == "text"}
        shared = _SHARED_PARTS.values()
        return {part: len(names) if part in shared else words.get(names[0]) for part, names in self.parts.items()}

    def emptied(self) -> "Encoder":
        """One that reads rows as this one does, but has seen none."""
        kinds: dict[str, Kind] = {
            name: "number" if name in self.few_values else kind for name, kind in self.kinds.items()
        }
        vocabularies: dict[str, Vocabulary] = {name: {} for name, kind in kinds.items() if kind not in NUMERIC}
        few_values: dict[str, dict[float, int]] = {name: {} for name in self.few_values}
        return replace(self, kinds=kinds, vocabularies=vocabularies, few_values=few_values).trimmed()

    def extended(self, batch: Batch, *, room: bool = False) -> "Encoder":
        """With the new values of `batch`. `room` doubles a size that is too small, so that few shapes compile."""
        values = {name: as_coded(batch[name]).present() for name in self.vocabularies}
        for name in self.categories:
            values[name] = list(unified(values[name], self.vocabularies[name]).values())
        tallies = {name: two_value_tally(cast(np.ndarray, batch[name])) for name in self.few_values}
        return self.with_values(values, room=room)._with_tallies(tallies)

    def joined(self, other: "Encoder") -> "Encoder":
        """With all that `other` knows, which must spell its levels as this one does."""
        return replace(
            self.with_values(other.vocabularies)._with_tallies(other.few_values),
            units=other.units | self.units,
            decimal=self.decimal if self.decimal == other.decimal else "",
            text_version=max(self.text_version, other.text_version),
            dates={name: order if order == other.dates.get(name) else "" for name, order in self.dates.items()},
        )

    def _with_tallies(self, tallies: Mapping[str, Mapping[float, int] | None]) -> "Encoder":
        few_values = {}
        for name, known in self.few_values.items():
            if (added := tallies.get(name)) is not None and len(total := Counter(known) + Counter(added)) <= 2:
                few_values[name] = dict(total)
        return replace(self, few_values=few_values)

    def with_kinds(self, kinds: Mapping[str, Kind]) -> "Encoder":
        """With some of `few_values` as categories or as numbers. Other columns stay as they are."""
        changed = {
            name: kinds[name] for name in self.few_values if kinds.get(name, self.kinds[name]) != self.kinds[name]
        }
        levels = {name: numbered(str(as_text(value)) for value in sorted(self.few_values[name])) for name in changed}
        known, kinds = levels | self.vocabularies, self.kinds | changed
        vocabularies = {name: known[name] for name, kind in kinds.items() if kind not in NUMERIC}
        return replace(self, kinds=kinds, vocabularies=vocabularies).trimmed()

    def settled(self) -> "Encoder":
        """As a model needs it: `trimmed`, and with each two-valued column of numbers as a category."""
        pairs = [name for name, rows in self.few_values.items() if are_two_levels(rows, sum(rows.values()))]
        return self.with_kinds(dict.fromkeys(pairs, "category"))

    def named_like(self, names: Collection[str]) -> "Encoder":
        """With each column whose name looks like one of `names` named so."""
        new = dict(zip(self.kinds, spelled_as(names, list(self.kinds)), strict=True))
        by_column = {key: value for key, value in vars(self).items() if isinstance(value, dict)}
        renamed: dict[str, Any] = {key: {new[name]: value[name] for name in value} for key, value in by_column.items()}
        return replace(self, **renamed)

    def spelled_like(self, other: "Encoder") -> "Encoder":
        """With the levels that `other` also has spelled as there."""
        ours, theirs = self.vocabularies, other.vocabularies
        levels = {name: numbered(renamed_for(theirs[name], ours[name])) for name in self.categories}
        return replace(self, vocabularies=ours | levels)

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

    def family(self, covariance: Covariance = "diag", alpha: ArrayLike = 1.0) -> Product:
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

    def encode(self, batch: Batch) -> dict[str, PartInput]:
        """The input of `family`. A level, word or symbol outside the vocabulary counts as missing."""

        def for_part(names: list[str]) -> PartInput:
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
        cells, known = as_coded(batch[name]), self.vocabularies[name]
        if self.kinds[name] == "category":
            known = {value: known[level] for value, level in recognised(cells.values, known).items()}
        return encode(known, cells)

    def counts(self, batch: Batch, name: str) -> scipy.sparse.csr_array:
        """How often each row holds each word or level."""
        import scipy.sparse

        codes, starts = self.codes(batch, name), getattr(batch[name], "starts", None)
        known = np.concatenate([[0], np.cumsum(codes >= 0)])
        starts = known if starts is None else known[starts]
        shape = len(starts) - 1, self.sizes[name]
        matrix = scipy.sparse.csr_array((np.ones(known[-1], np.int32), codes[codes >= 0], starts), shape)
        matrix.sum_duplicates()
        return matrix

    def unseen(self, batch: Batch) -> dict[str, int]:
        """For each category, how many cells hold a level outside its vocabulary."""
        return {name: int((self.codes(batch, name)[~missing_rows(batch[name])] < 0).sum()) for name in self.categories}

    def look_alikes(self) -> list[tuple[str, list[str]]]:
        """Each group of levels that may be one value typed in several ways, with its column."""
        return [(name, group) for name in self.categories for group in look_alikes(self.vocabularies[name])]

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


def _with_date_features(readings: Mapping[str, Reading]) -> dict[str, Reading]:
    expanded: dict[str, Reading] = {}
    for name, reading in readings.items():
        features = feature_kinds(name) if reading.kind == "date" else {}
        if taken := [feature for feature in features if feature != name and feature in readings]:
            place = {"column": repr(taken[0]), "dates": repr(name)}
            raise DataError("Column {column} has the name of a feature of the dates in {dates}. Ignore it.", place)
        expanded |= {feature: Reading(kind, fixed=True) for feature, kind in features.items()} or {name: reading}
    return expanded


def _sequences(symbols: Int[np.ndarray, " entries"], starts: Any) -> PartInput:
    """A padded matrix, which is quicker to build, unless a few long rows would swell it."""
    lengths = np.diff(starts)
    longest = int(lengths.max(initial=1))
    if longest * len(lengths) > 4 * len(symbols) + 4096:
        return [symbols[start:stop] for start, stop in pairwise(starts.tolist())]
    matrix = np.full((len(lengths), longest), -1, np.int32)
    matrix[np.arange(longest) < lengths[:, None]] = symbols
    return matrix

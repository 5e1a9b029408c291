"""The parts of `x`, and the few facts about each that the choice of experts turns on."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
from jaxtyping import PyTree

from jgen._calibration.inputs import SharedReader
from jgen._data.dataset import Dataset
from jgen._data.rows.placement import fetch
from jgen._data.rows.sources import Dense, Source, is_sparse
from jgen._families.categorical import Categorical
from jgen._families.contract import Input, Keys, by_part, part_at

Kind = Literal["numbers", "categories", "counts", "sequences"]
Kinds = Kind | Mapping[str, Kind] | None


class Part(NamedTuple):
    """Of the `width` columns, `columns` vary. Codes and sequences take up to `symbols` values."""

    kind: Kind
    sparse: bool
    width: int
    columns: int
    symbols: int
    missing: bool
    negative: bool


def kinds_of(x: PyTree, kinds: Kinds) -> dict[Keys, Kind]:
    """The kind of each part: as given, or else by its name, or else by its type."""
    if not isinstance(x, Mapping):
        if isinstance(kinds, Mapping):
            raise ValueError("kinds is a dict, but x is not. Give one kind, or split x into a dict of parts.")
        return {(): _checked(kinds or _by_type(x))}
    if not x or not all(isinstance(name, str) and not isinstance(part, Mapping) for name, part in x.items()):
        raise ValueError("A dict x must map one or more names to matrices or lists of sequences.")
    given = kinds if isinstance(kinds, Mapping) else dict.fromkeys(x, kinds)
    if unknown := given.keys() - x.keys():
        raise ValueError(f"kinds names {min(unknown)!r}, but x has the keys {list(x)}.")
    return {
        (name,): _checked(given.get(name) or (name if name in get_args(Kind) else _by_type(x[name])))
        for name in sorted(x)
    }


def _checked(kind: Any) -> Kind:
    if kind not in get_args(Kind):
        raise ValueError(f"A kind must be one of {get_args(Kind)}, not {kind!r}.")
    return kind


def _by_type(part: Any) -> Kind:
    if is_sparse(part):
        return "counts"
    listed = isinstance(part, list | tuple) or (getattr(part, "dtype", None) == np.dtype(object) and part.ndim == 1)
    unequal = listed and len({len(row) if hasattr(row, "__len__") else -1 for row in part}) > 1
    return "sequences" if unequal else "numbers"


def reader_of(x: PyTree, kinds: dict[Keys, Kind]) -> SharedReader:
    def form(keys: Keys, kind: Kind) -> Input:
        if kind in ("numbers", "counts"):
            return Input.COUNTS if is_sparse(part_at(x, keys)) else Input.MEASUREMENTS
        return Input.SEQUENCES if kind == "sequences" else Input.NUMBERS

    return SharedReader((), tuple((keys, form(keys, kind).name) for keys, kind in kinds.items()))


class Alphabets:
    """Notes the largest symbol of each sequence as the rows pass, since a sample may lack it."""

    def __init__(self) -> None:
        self.sizes: dict[Keys, int] = {}

    def noting(self, data: Dataset) -> Dataset:
        for keys, source in by_part(data.reader, data.x):
            if source.width is None:
                if isinstance(source, Dense):
                    # A matrix on a device stays there.
                    symbols: Any = Categorical().largest_codes(source.array, data.weights)
                elif data.weights is None:
                    symbols = source.values
                else:
                    symbols = source.values[np.repeat(fetch(data.weights) > 0, np.diff(source.starts))]
                self.sizes[keys] = max(self.sizes.get(keys, 1), _count_symbols(symbols))
        return data


def described(sample: Dataset, kinds: dict[Keys, Kind], alphabets: Alphabets) -> dict[Keys, Part]:
    def describe(keys: Keys, source: Source) -> Part:
        values, sparse = _values(source), not isinstance(source, Dense)
        missing = np.isnan(values)
        if source.width is None:
            columns = 0
        elif isinstance(source, Dense):
            # A cell that is missing differs from one that is not.
            columns = int(((values != values[:1]) & ~(missing & missing[:1])).any(0).sum())
        else:
            columns = len(np.unique(source.columns))  # type: ignore[arg-type]
        symbols = _count_symbols(values) if kinds[keys] == "categories" else alphabets.sizes.get(keys, 0)
        negative = bool((values < 0).any())
        return Part(kinds[keys], sparse, source.width or 0, columns, symbols, bool(missing.any()), negative)

    return {keys: describe(keys, source) for keys, source in by_part(sample.reader, sample.x)}


def _count_symbols(codes: np.ndarray) -> int:
    return int(np.max(codes, initial=0, where=np.isfinite(codes))) + 1


def _values(source: Source) -> np.ndarray:
    return fetch(source.array) if isinstance(source, Dense) else source.values

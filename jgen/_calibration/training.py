"""The training rows in two passes: a bounded sample to hold out, and then a summary of all the rest."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, Int

from jgen._calibration.inputs import data_for
from jgen._data.dataset import Dataset
from jgen._data.holes import has_missing
from jgen._data.rows.placement import fetch
from jgen._data.rows.progress import tracked
from jgen._data.rows.sources import Dense
from jgen._data.sample import sample_of
from jgen._data.streams.batches import Batches
from jgen._data.streams.one_pass import count_rows, dataset_of
from jgen._families.contract import Family, Input, Method, Reader
from jgen._generative.incomplete import expected_summary, summarize_incomplete
from jgen._generative.learning import learned_from, sized_for
from jgen._generative.merging import merge
from jgen._generative.pipeline import estimate_checked, summarize_data
from jgen._generative.summary import Summary
from jgen._generative.validation.folded import without
from jgen._numerics.errors import DataError

Pass = Callable[[], Iterable[Dataset]]
"""Gives all the rows in order, in one piece or several."""


def stream_pass(reader: Reader, batches: Any, num_classes: int, progress: bool) -> Pass:
    """`batches` can be iterated more than once, or is a function that gives an iterable."""
    check_repeatable(batches)
    plan = Batches(reader, num_classes)

    def one_pass() -> Iterable[Dataset]:
        groups = plan.groups(batches() if callable(batches) else batches)
        return map(dataset_of, tracked(groups, "rows", count_rows) if progress else groups)

    return one_pass


def check_repeatable(batches: Any) -> None:
    if isinstance(batches, Iterator):
        raise TypeError("The batches are read twice. Pass a list, or a function that gives a new iterator each time.")


class _Origins:
    """The place and the weight of each row, as two columns that are made only for the rows that are asked for."""

    def __init__(self, first: int, weights: Any) -> None:
        self.first, self.weights = first, None if weights is None else fetch(weights)

    def __getitem__(self, rows: Int[np.ndarray, " n"]) -> Float[np.ndarray, "n 2"]:
        return np.stack([self.first + rows, np.ones(len(rows)) if self.weights is None else self.weights[rows]], 1)


class Training:
    """At most `size` rows as a `sample`, with their own weights. `scaled` is the same with weights for all the rows."""

    def __init__(self, one_pass: Pass, size: int) -> None:
        self.one_pass, self.num_rows, self.num_weighted = one_pass, 0, 0
        drawn = sample_of(map(self._with_origins, one_pass()), size)
        self.scaled, origins = replace(drawn, x=drawn.x[0]), drawn.x[1].array
        self.places = origins[:, 0].astype(np.int64)
        self.has_others = self.num_weighted > len(self.places)
        self.sample = replace(self.scaled, weights=None if (origins[:, 1] == 1).all() else origins[:, 1])

    def _with_origins(self, data: Dataset) -> Dataset:
        origins = _Origins(self.num_rows, data.weights)
        self.num_rows += data.num_rows
        self.num_weighted += data.num_rows if origins.weights is None else int(np.count_nonzero(origins.weights))
        return replace(data, x=(data.x, Dense(origins, Input.NUMBERS)))

    def naming_rows(self) -> Any:
        """A context in which an error about a row of the sample names its place among all the rows."""
        return _renumbered(lambda row: int(self.places[row]))

    def learned(self, family: Family, method: Method) -> Family:
        """`family` with all that it takes from the sample, so that one pass summarizes the other rows."""
        with self.naming_rows():
            family = learned_from(family, data := data_for(family, self.scaled))
            if not (self.has_others and family.component_steps()):
                return family
            data.reader = sized_for(family, data)
            return family.sharing_by(
                estimate_checked(data.family, expected_summary(data, method), method, None).density
            )

    def rest(self, families: Sequence[Family], method: Method) -> list[tuple[Family, Summary | None]]:
        """Each family, sized for all the rows, and its summary of those outside the sample."""
        totals = [_Total(family, self.sample) for family in families]
        if self.has_others:
            for first, data in self._others():
                with _renumbered(first.__add__):
                    for total in totals:
                        total.add(data, method if data.num_rows == self.num_rows else None)
        for total in totals:
            if total.needs_em:
                total.summary = summarize_incomplete(total.sized, self._summary_of_others, method=method)
        return [(total.sized, total.summary) for total in totals]

    def _others(self) -> Iterator[tuple[int, Dataset]]:
        """The rows with no weight on the sample, in pieces, and the place at which each starts."""
        first = 0
        for data in self.one_pass():
            start, stop = np.searchsorted(self.places, [first, first + data.num_rows])
            if (others := without(data, self.places[start:stop] - first)).weights.any():
                yield first, others
            first += data.num_rows
        if first != self.num_rows:
            raise DataError(f"The batches held {self.num_rows:,} rows when first read, but then {first:,}.")

    def _summary_of_others(self, family: Family) -> Summary:
        total = None
        for first, data in self._others():
            with _renumbered(first.__add__):
                total = _merged(total, summarize_data(data_for(family, data)))
        assert total is not None
        return total


class _Total:
    """One family's summary of the pieces so far. The family grows with their codes."""

    def __init__(self, family: Family, sample: Dataset) -> None:
        self.family, self.largest = family, data_for(family, sample).largest_codes(family)
        self.summary: Summary | None = None
        self.needs_em = False

    @property
    def sized(self) -> Family:
        return self.family if self.largest is None else self.family.sized(self.largest)

    def add(self, data: Dataset, method: Method | None) -> None:
        """With a `method`, `data` is all there is, so any EM can run on it at once."""
        if self.largest is not None:
            self.largest = jax.tree.map(
                np.maximum, self.largest, data_for(self.family, data).largest_codes(self.family)
            )
        data = data_for(self.sized, data)
        if not (self.needs_em or has_missing(data)):
            self.summary = _merged(self.summary, summarize_data(data))
        elif method is None:
            self.needs_em = True
        else:
            self.summary = expected_summary(data, method)


def _merged(total: Summary | None, part: Summary) -> Summary:
    return part if total is None else merge(total, part)


@contextmanager
def _renumbered(place_of: Callable[[int], int]) -> Iterator[None]:
    try:
        yield
    except DataError as error:
        raise (error.reworded(row=place_of(error.place["row"])) if "row" in error.place else error) from None

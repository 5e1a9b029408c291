"""The label column: text, kept as it was typed."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from jgen._core.errors import DataError
from jgen._tables.cells import USUAL_MISSING, Batch, Cells, Coded, Spelling, coded, missing_rows, select
from jgen._tables.encoder import Vocabulary, extend

MOST_CLASSES = 5000

_TOTAL = re.compile(r"(grand )?totals?:?", re.IGNORECASE)


@dataclass
class Labelled:
    """The rows that have a label. A pass leaves a count of them, of their missing cells, and of the other rows.

    Unless `missing` is given, a label that may mean "missing" is refused.
    """

    batches: Callable[[], Iterable[Batch]]
    label: str
    missing: Collection[str] | None
    rows: int = 0
    unlabelled: int = 0
    gaps: Counter[str] = field(default_factory=Counter)

    def __iter__(self) -> Iterator[Batch]:
        self.rows, self.unlabelled, self.gaps = 0, 0, Counter()
        totals = Counter[str]()
        for batch in self.batches():
            labels = self._checked(coded(batch, self.label))
            counts = zip(labels.values, labels.counts().tolist(), strict=True)
            totals.update({text: count for text, count in counts if _TOTAL.fullmatch(text)})
            known = labels.codes >= 0
            self.rows += int(known.sum())
            self.unlabelled += int((~known).sum())
            if known.any():
                batch = select(batch | {self.label: labels}, known)
                self.gaps.update({name: int(missing_rows(cells).sum()) for name, cells in batch.items()})
                yield batch
        if totals.total() == 1:
            message = (
                "One row has the label {value}, so it seems to sum up the others. Remove it, or pass --missing {value}."
            )
            raise DataError(message, {"value": repr(totals.most_common(1)[0][0])})
        if not self.rows:
            raise DataError("The label column {column} is empty.", {"column": repr(self.label)})

    def _checked(self, labels: Coded) -> Coded:
        place = {"column": repr(self.label)}
        if labels.starts is not None:
            raise DataError("The label column {column} holds lists, but a row has one label.", place)
        if self.missing is None and (doubtful := [text for text in labels.values if text in USUAL_MISSING]):
            raise DataError(
                "The label column {column} holds {value}. Pass --missing {value} to leave those rows out, "
                "or --missing '' if it is a class.",
                place | {"value": repr(doubtful[0])},
            )
        is_missing = Spelling(self.missing or ()).is_missing
        return labels.renamed(None if is_missing(text) else text for text in labels.values)


def with_labels(classes: Vocabulary, labels: Coded, label: str) -> Vocabulary:
    classes = extend(classes, labels.present())
    if len(classes) > MOST_CLASSES:
        raise _too_many(label, f"over {MOST_CLASSES:,} different values")
    return classes


def count_classes(sample: Cells, label: str) -> int:
    """The classes in a sample of the labels."""
    count = len(sample.present() if isinstance(sample, Coded) else np.unique(sample))
    if count > max(50, len(sample) / 2):
        raise _too_many(label, f"{count:,} different values in {len(sample):,} rows")
    return count


def _too_many(label: str, amount: str) -> DataError:
    message = f"The label column {{column}} has {amount}. It looks like a measurement or an identifier, not a class."
    return DataError(message, {"column": repr(label)})


def in_order(classes: Iterable[str]) -> list[str]:
    """By value if all are numbers, and otherwise as text."""
    values = {text: Spelling().number(text) for text in sorted(classes)}
    return sorted(values, key=values.__getitem__) if all(map(math.isfinite, values.values())) else list(values)


def look_alikes(classes: Iterable[str]) -> list[list[str]]:
    """Groups of classes that differ only in case, in how an accent is encoded, or in a final ".0"."""
    groups: dict[str, list[str]] = {}
    for text in classes:
        groups.setdefault(unicodedata.normalize("NFKC", text).casefold().removesuffix(".0"), []).append(text)
    return [group for group in groups.values() if len(group) > 1]

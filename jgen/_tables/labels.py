"""The label column: text, in one spelling for each class."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np
from jaxtyping import Bool

from jgen._numerics.errors import DataError
from jgen._tables.cells import ROW_NUMBERS, WEIGHTS, Batch, Cells, Coded, as_coded, as_text, coded, missing_rows, select
from jgen._tables.levels import in_known_case, unified
from jgen._tables.numerals import PLAIN_NUMBER
from jgen._tables.spelling import USUAL_MISSING, Spelling
from jgen._tables.vocabulary import Vocabulary, extend

MOST_CLASSES = 5000

_TOTAL = re.compile(r"(grand )?totals?:?", re.IGNORECASE)


@dataclass
class LabelledBatches:
    """The rows that have a label. A pass leaves a count of them, of their missing cells, and of the other rows.

    Unless `missing` is given, a label that may mean "missing" is refused. A label that is among `classes`, or was
    seen earlier, is spelled as there. The column of `weights` moves to the key `WEIGHTS`, and rows of weight 0 are
    dropped. `numbered` batches say where their rows were in the table.
    """

    batches: Callable[[], Iterable[Batch]]
    label: str
    missing: Collection[str] | None
    classes: Collection[str] = ()
    weights: str | None = None
    numbered: bool = False
    rows: int = 0
    unlabelled: int = 0
    gaps: Counter[str] = field(default_factory=Counter)

    def __iter__(self) -> Iterator[Batch]:
        self.rows, self.unlabelled, self.gaps = 0, 0, Counter()
        totals, classes, start = Counter[str](), extend({}, self.classes), 1
        for batch in self.batches():
            labels = self._checked(coded(batch, self.label))
            labels = labels.renamed(in_known_case(labels.values, self.classes))
            labels = labels.renamed(unified(labels.values, classes).values())
            classes = with_labels(classes, labels, self.label)
            counts = zip(labels.values, labels.counts().tolist(), strict=True)
            totals.update({text: count for text, count in counts if _TOTAL.fullmatch(text)})
            known = labels.codes >= 0
            self.unlabelled += int((~known).sum())
            if self.weights is not None:
                weights = batch[WEIGHTS] = self._checked_weights(batch.pop(self.weights), known, start)
                known &= weights > 0
            if self.numbered:
                batch[ROW_NUMBERS] = start + np.arange(len(known))
            self.rows, start = self.rows + int(known.sum()), start + len(known)
            if known.any():
                batch = select(batch | {self.label: labels}, known)
                self.gaps.update({name: int(missing_rows(cells).sum()) for name, cells in batch.items()})
                yield batch
        if totals.total() == 1:
            message = "One row has the label {value}, so it seems to sum up the others."
            place = {"value": repr(totals.most_common(1)[0][0])}
            raise DataError(message + " Remove it, or pass --missing {value}.", place)
        if not self.rows and self.unlabelled < start - 1:
            raise DataError("Every weight in {column} is 0.", {"column": repr(self.weights)})
        if not self.rows:
            raise DataError("The label column {column} is empty.", {"column": repr(self.label)})

    def _checked_weights(self, weights: Cells, labelled: Bool[np.ndarray, " rows"], start: int) -> np.ndarray:
        assert not isinstance(weights, Coded)
        if (bad := labelled & ~(weights >= 0)).any():
            row = int(bad.argmax())
            place = {
                "column": repr(self.weights),
                "row": f"{start + row:,}",
                "value": as_text(weights[row]) or "missing",
            }
            raise DataError("The weight in {column} is {value} in row {row}, but must be 0 or more.", place)
        return weights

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
        return labels.renamed(None if is_missing(text) else text.strip() for text in labels.values)


def with_labels(classes: Vocabulary, labels: Coded, label: str) -> Vocabulary:
    classes = extend(classes, labels.present())
    if len(classes) > MOST_CLASSES:
        raise _too_many(label, f"over {MOST_CLASSES:,} different values")
    return classes


def count_classes(samples: Iterable[Cells], label: str) -> int:
    """The classes in the first of some growing samples of the labels in which they repeat."""
    for sample in samples:
        if (count := len(as_coded(sample).present())) <= max(50, len(sample) / 2):
            return count
    raise _too_many(label, f"{count:,} different values in {len(sample):,} rows")


def _too_many(label: str, amount: str) -> DataError:
    message = f"The label column {{column}} has {amount}. It looks like a measurement or an identifier, not a class."
    return DataError(message, {"column": repr(label)})


def in_order(classes: Iterable[str]) -> list[str]:
    """By value if all are numbers, and otherwise as text."""
    names = sorted(classes)
    return sorted(names, key=float) if all(map(PLAIN_NUMBER.fullmatch, names)) else names

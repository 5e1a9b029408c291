"""A summary whose classes and vocabularies grow as rows, or other summaries, arrive."""

import contextlib
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from jgen._generative.merging import merge
from jgen._generative.model import Classifier
from jgen._generative.pipeline import estimate, summarize
from jgen._generative.summary import Summary
from jgen._numerics.errors import DataError
from jgen._tables.cells import Batch, coded, missing_rows, weights_of
from jgen._tables.encoder import Encoder, PartInput
from jgen._tables.labels import in_order, with_labels
from jgen._tables.levels import renamed_for
from jgen._tables.options import ModelOptions
from jgen._tables.renumbering import adopted, with_classes
from jgen._tables.two_valued import converted
from jgen._tables.vocabulary import Vocabulary, encode, extend, numbered, positions

EncodedRows = tuple[dict[str, PartInput], Int[np.ndarray, " rows"], Float[np.ndarray, " rows"] | None]


@dataclass
class Running:
    """Sizes are exact for the first batch and double after it, so that a long stream compiles few programs.

    `rows` counts those of each class, and `weights` has their totals if any row had a weight.
    """

    options: ModelOptions
    encoder: Encoder
    classes: Vocabulary = field(default_factory=dict)
    summary: Summary | None = None
    rows: Counter[str] = field(default_factory=Counter)
    weights: Counter[str] | None = None

    def learn(self, batch: Batch, label: str) -> None:
        """Take in the values and labels of a batch, but not yet its rows."""
        classes = with_labels(self.classes, labels := coded(batch, label), label)
        weights = weights_of(batch)
        totals = None if weights is None else np.bincount(labels.codes, weights, len(labels.values)).tolist()
        self._count(labels.values, labels.counts().tolist(), totals)
        size = 0 if self.summary is None else self.summary.num_classes
        size = size if len(classes) <= size else max(len(classes), 2 * size)
        self._renumber(self.encoder.extended(batch, room=self.summary is not None), classes, size)

    def add_rows(self, batch: Batch, label: str) -> None:
        size = len(self.classes) if self.summary is None else self.summary.num_classes
        x, y, weights = self.encoded(batch, label)
        self._add(summarize(self.options.family(self.encoder, size), x, y, weights=weights, num_classes=size))

    def needs_em(self, batch: Batch) -> bool:
        """Whether a number is missing, under a covariance that cannot skip it."""
        correlated = self.encoder.parts.get("numbers", ()) if self.options.covariance != "diag" else ()
        return any(missing_rows(batch[name]).any() for name in correlated)

    def encoded(self, batch: Batch, label: str) -> EncodedRows:
        return self.encoder.encode(batch), encode(self.classes, coded(batch, label)), weights_of(batch)

    def absorb(self, other: "Running") -> None:
        """Add the rows of `other`, which takes on this one's spelling of the labels and levels that both have."""
        rows = [other.rows[name] for name in other.classes]
        weights = None if other.weights is None else [float(other.weights[name]) for name in other.classes]
        other.classes = numbered(renamed_for(self.classes, other.classes))
        self._count(other.classes, rows, weights)
        other.encoder = other.encoder.spelled_like(self.encoder)
        classes = extend(self.classes, other.classes)
        self._renumber(self.encoder.joined(other.encoder), classes, len(classes))
        assert other.summary is not None
        self._add(_renumbered(other.summary, other, self.encoder, classes, len(classes)))

    def finish(self) -> None:
        """Put the classes in order, give up the room to grow, and settle the kinds."""
        self._renumber(self.encoder.trimmed(), numbered(in_order(self.classes)), len(self.classes))
        self.convert(self.encoder.settled())

    def convert(self, encoder: Encoder) -> None:
        """Change to an encoder that differs only in the kinds of two-valued columns."""
        if self.summary is not None:
            self.summary = converted(self.summary, self.encoder, encoder)
        self.encoder = encoder

    def estimated(self) -> Classifier:
        assert self.summary is not None
        with self.explaining():
            family = self.options.family(self.encoder, len(self.classes))
            return estimate(family, self.summary, method=self.options.method)

    def facts(self) -> dict[str, Any]:
        """What a `TableClassifier` keeps of the rows."""
        return {
            "encoder": self.encoder,
            "classes": tuple(self.classes),
            "class_rows": tuple(self.rows[name] for name in self.classes),
            "class_weights": self.weights and tuple(self.weights[name] for name in self.classes),
        }

    @contextlib.contextmanager
    def explaining(self) -> Iterator[None]:
        """Name the column and the class in an error."""
        try:
            yield
        except DataError as error:
            if "label" in error.place:
                error = error.reworded(label=repr(list(self.classes)[error.place["label"]]))
            raise self.encoder.explain(error) from None

    def _count(self, labels: Collection[str], rows: list[int], weights: list[float] | None) -> None:
        if weights is not None or self.weights is not None:
            self.weights = self.weights or self.rows.copy()
            self.weights.update(dict(zip(labels, weights or rows, strict=True)))
        self.rows.update(dict(zip(labels, rows, strict=True)))

    def _add(self, summary: Summary) -> None:
        self.summary = summary if self.summary is None else merge(self.summary, summary)

    def _renumber(self, encoder: Encoder, classes: Vocabulary, size: int) -> None:
        # This refuses a model that is too large before it takes any memory.
        self.options.family(encoder, size)
        if self.summary is not None:
            self.summary = _renumbered(self.summary, self, encoder, classes, size)
        self.encoder, self.classes = encoder, classes


def _renumbered(summary: Summary, source: Running, encoder: Encoder, classes: Vocabulary, size: int) -> Summary:
    if size != summary.num_classes or not source.classes.items() <= classes.items():
        summary = with_classes(summary, positions(classes, source.classes, size))
    return adopted(encoder, summary, source.encoder)

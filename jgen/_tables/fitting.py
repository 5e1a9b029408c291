"""Fitting a model to a stream of labelled batches, in float64."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import reduce
from typing import Any

import jax
import numpy as np

from jgen._classifiers.contrast import column_moments
from jgen._classifiers.summary import Summary
from jgen._core.errors import DataError
from jgen._driver.fitting.incomplete import summarize_incomplete
from jgen._driver.fitting.pipeline import estimate, merge, summarize
from jgen._driver.logistic.fit import fit_logistic
from jgen._driver.models import Classifier, LogisticClassifier
from jgen._driver.streaming.logistic import fit_logistic_stream
from jgen._families.base import Family
from jgen._tables.cells import NUMERIC, Batch, coded
from jgen._tables.classifier import TableClassifier
from jgen._tables.design import Design
from jgen._tables.encoder import Encoder, encode
from jgen._tables.kinds import Reading
from jgen._tables.recipe import Recipe
from jgen._tables.running import Running
from jgen._tables.spool import Spool


def fit_table(rows: Iterable[Batch], label: str, readings: Mapping[str, Reading], recipe: Recipe) -> TableClassifier:
    """`rows` is read once, or once more from the start if a missing number calls for EM."""
    encoder, design, imputed = Encoder.of(readings, recipe.order), None, False
    model: Classifier | LogisticClassifier
    with jax.enable_x64(True):
        if recipe.name == "logistic":
            as_numbers = {name: "number" if kind in NUMERIC else kind for name, kind in encoder.kinds.items()}
            running, kept = _survey(rows, label, recipe, replace(encoder, kinds=as_numbers))  # type: ignore[arg-type]
            model, design = _logistic(running, kept, label)
        else:
            running = Running(recipe, encoder)
            if imputed := not _summarized(running, rows, label):
                running, kept = _survey(rows, label, recipe, encoder)
                running.summary = _by_em(running, kept, label, recipe)
            model = _estimated(running, recipe)
    assert running.summary is not None
    counts = tuple(np.rint(running.summary.class_weights.high).astype(int).tolist())
    ignored = {name: own.reason for name, own in readings.items() if own.kind == "ignore"}
    classes = tuple(running.classes)
    return TableClassifier(model, recipe, running.encoder, label, classes, counts, ignored, None, design, imputed)


def _summarized(running: Running, rows: Iterable[Batch], label: str) -> bool:
    for batch in rows:
        if running.needs_em(batch):
            return False
        running.learn(batch, label)
        with running.explaining():
            running.add_rows(batch, label)
    if running.summary is None:
        raise DataError("There are no rows to fit.")
    running.finish()
    return True


def _survey(rows: Iterable[Batch], label: str, recipe: Recipe, encoder: Encoder) -> tuple[Running, Spool[Batch]]:
    """A naive Bayes summary, which settles the vocabularies, and the rows for later passes."""
    running, kept = Running(replace(recipe, name="naive-bayes"), encoder), Spool[Batch]()

    def keeping() -> Iterator[Batch]:
        for batch in rows:
            kept.append(batch)
            yield batch

    _summarized(running, keeping(), label)
    return running, kept


def _by_em(running: Running, rows: Spool[Batch], label: str, recipe: Recipe) -> Summary:
    size, batches = len(running.classes), Spool(running.encoded(batch, label) for batch in rows)

    def one_pass(family: Family) -> Summary:
        return reduce(merge, (summarize(family, x, y, num_classes=size) for x, y in batches))

    with running.explaining():
        return summarize_incomplete(recipe.family(running.encoder, size), one_pass, method=recipe.method)


def _estimated(running: Running, recipe: Recipe) -> Classifier:
    assert running.summary is not None
    with running.explaining():
        return estimate(recipe.family(running.encoder, len(running.classes)), running.summary, method=recipe.method)


def _logistic(running: Running, rows: Spool[Batch], label: str) -> tuple[LogisticClassifier, Design]:
    assert running.summary is not None
    if len(running.classes) < 2:
        raise DataError("Logistic regression needs two classes, but {column} holds one.", {"column": repr(label)})
    design = Design({}, {}, [])
    if names := running.encoder.parts.get("numbers"):
        observed, means, deviations = (own.tolist() for own in column_moments(running.summary.statistics["numbers"]))
        total = np.sum(running.summary.class_weights.high)
        flagged = [name for name, count in zip(names, observed, strict=True) if count < total]
        design = Design(dict(zip(names, means, strict=True)), dict(zip(names, deviations, strict=True)), flagged)
    batches = Spool(
        (design.matrix(running.encoder, batch), encode(running.classes, coded(batch, label))) for batch in rows
    )
    options: dict[str, Any] = {"num_classes": len(running.classes), "l2": running.recipe.l2}
    if len(batches) == 1:
        return fit_logistic(*next(iter(batches)), **options)[0], design
    return fit_logistic_stream(batches, **options)[0], design

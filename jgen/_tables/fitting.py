"""Fitting a model to a stream of labelled batches, in float64."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

import jax

from jgen._data.rows.base import fold
from jgen._families.contract import Family
from jgen._generative.incomplete import summarize_incomplete
from jgen._generative.pipeline import summarize
from jgen._generative.summary import Summary
from jgen._numerics.errors import DataError
from jgen._prediction.model import Model
from jgen._tables.cells import NUMERIC, Batch
from jgen._tables.classifier import TableClassifier
from jgen._tables.encoder import Encoder
from jgen._tables.kinds import Reading
from jgen._tables.options import ModelOptions
from jgen._tables.running import Running
from jgen._tables.spool import Spool


def fit_table(
    rows: Iterable[Batch], label: str, readings: Mapping[str, Reading], options: ModelOptions, *, report: bool = False
) -> TableClassifier:
    """`rows` is read once, or once more from the start if a missing number calls for EM.

    For a `report`, a logistic model also gets standard errors and its columns' averages.
    """
    encoder, design, incomplete = Encoder.of(readings, options.order), None, None
    model: Model
    # A fit imports only what its model needs.
    with jax.enable_x64(True):
        if options.name == "auto":
            from jgen._tables.auto import fit_experts

            running = Running(options, encoder)
            model = fit_experts(running, rows, label)
        elif options.name == "logistic":
            from jgen._tables.logistic import fit_design

            as_numbers = {name: "number" if kind in NUMERIC else kind for name, kind in encoder.kinds.items()}
            running, kept = _survey(rows, label, options, replace(encoder, kinds=as_numbers))  # type: ignore[arg-type]
            model, design = fit_design(running, kept, label, report)
        else:
            running, incomplete = summarized(rows, label, options, encoder)
            if incomplete is not None:
                running = replace(running, options=options, summary=_by_em(running, incomplete, label, options))
            model = running.estimated()
    ignored = {name: reading.reason for name, reading in readings.items() if reading.kind == "ignore"}
    return TableClassifier(
        model, options, label=label, ignored=ignored, design=design, imputed=incomplete is not None, **running.facts()
    )


def summarized(
    rows: Iterable[Batch], label: str, options: ModelOptions, encoder: Encoder
) -> tuple[Running, Spool[Batch] | None]:
    """The summary for `options`. If missing numbers call for EM, a naive Bayes summary instead, and the rows."""
    running = Running(options, encoder)
    if _added(running, rows, label):
        return running, None
    surveyed, kept = _survey(rows, label, options, encoder)
    # The gaps may all lie in two-valued columns, which have now become categories.
    running = Running(options, surveyed.encoder)
    if any(map(running.needs_em, kept)):
        return surveyed, kept
    _added(running, kept, label)
    return running, None


def _added(running: Running, rows: Iterable[Batch], label: str) -> bool:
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


def _survey(rows: Iterable[Batch], label: str, options: ModelOptions, encoder: Encoder) -> tuple[Running, Spool[Batch]]:
    """A naive Bayes summary, which settles the vocabularies, and the rows for later passes."""
    running, kept = Running(replace(options, name="naive-bayes"), encoder), Spool[Batch]()

    def keeping() -> Iterator[Batch]:
        for batch in rows:
            kept.append(batch)
            yield batch

    _added(running, keeping(), label)
    return running, kept


def _by_em(running: Running, rows: Spool[Batch], label: str, options: ModelOptions) -> Summary:
    size, batches = len(running.classes), Spool(running.encoded(batch, label) for batch in rows)

    def one_pass(family: Family) -> Summary:
        return fold(summarize(family, x, y, weights=weights, num_classes=size) for x, y, weights in batches)

    with running.explaining():
        return summarize_incomplete(options.family(running.encoder, size), one_pass, method=options.method)

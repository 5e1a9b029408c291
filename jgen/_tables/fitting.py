"""Fitting a model to a stream of labelled batches, in float64."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Float

from jgen._data.rows.base import fold
from jgen._families.contract import Family
from jgen._generative.incomplete import summarize_incomplete
from jgen._generative.model import Classifier
from jgen._generative.pipeline import summarize
from jgen._generative.summary import Summary
from jgen._logistic.fit import fit_logistic
from jgen._logistic.model import LogisticClassifier
from jgen._logistic.stream import fit_logistic_stream
from jgen._numerics.errors import DataError
from jgen._tables.cells import NUMERIC, Batch, coded
from jgen._tables.classifier import TableClassifier
from jgen._tables.design import Design
from jgen._tables.encoder import Encoder
from jgen._tables.kinds import Reading
from jgen._tables.options import ModelOptions
from jgen._tables.running import Running
from jgen._tables.spool import Spool
from jgen._tables.vocabulary import encode


def fit_table(
    rows: Iterable[Batch], label: str, readings: Mapping[str, Reading], options: ModelOptions
) -> TableClassifier:
    """`rows` is read once, or once more from the start if a missing number calls for EM."""
    encoder, design, imputed = Encoder.of(readings, options.order), None, False
    model: Classifier | LogisticClassifier
    with jax.enable_x64(True):
        if options.name == "logistic":
            as_numbers = {name: "number" if kind in NUMERIC else kind for name, kind in encoder.kinds.items()}
            running, kept = _survey(rows, label, options, replace(encoder, kinds=as_numbers))  # type: ignore[arg-type]
            model, design = _logistic(running, kept, label)
        else:
            running = Running(options, encoder)
            if not _summarized(running, rows, label):
                surveyed, kept = _survey(rows, label, options, encoder)
                # The gaps may all lie in two-valued columns, which have now become categories.
                running = Running(options, surveyed.encoder)
                if imputed := any(map(running.needs_em, kept)):
                    running = replace(surveyed, options=options, summary=_by_em(surveyed, kept, label, options))
                else:
                    _summarized(running, kept, label)
            model = running.estimated()
    assert running.summary is not None
    counts = tuple(np.rint(running.summary.class_weights.high).astype(int).tolist())
    ignored = {name: reading.reason for name, reading in readings.items() if reading.kind == "ignore"}
    classes = tuple(running.classes)
    return TableClassifier(model, options, running.encoder, label, classes, counts, ignored, None, design, imputed)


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


def _survey(rows: Iterable[Batch], label: str, options: ModelOptions, encoder: Encoder) -> tuple[Running, Spool[Batch]]:
    """A naive Bayes summary, which settles the vocabularies, and the rows for later passes."""
    running, kept = Running(replace(options, name="naive-bayes"), encoder), Spool[Batch]()

    def keeping() -> Iterator[Batch]:
        for batch in rows:
            kept.append(batch)
            yield batch

    _summarized(running, keeping(), label)
    return running, kept


def _by_em(running: Running, rows: Spool[Batch], label: str, options: ModelOptions) -> Summary:
    size, batches = len(running.classes), Spool(running.encoded(batch, label) for batch in rows)

    def one_pass(family: Family) -> Summary:
        return fold(summarize(family, x, y, num_classes=size) for x, y in batches)

    with running.explaining():
        return summarize_incomplete(options.family(running.encoder, size), one_pass, method=options.method)


def _logistic(running: Running, rows: Spool[Batch], label: str) -> tuple[LogisticClassifier, Design]:
    assert running.summary is not None
    if len(running.classes) < 2:
        raise DataError("Logistic regression needs two classes, but {column} holds one.", {"column": repr(label)})
    design, total = Design({}, {}, []), np.sum(running.summary.class_weights.high)
    if names := running.encoder.parts.get("numbers"):
        observed, means, deviations, *_ = (part.tolist() for part in running.summary.statistics["numbers"].by_column())
        flagged = [name for name, count in zip(names, observed, strict=True) if count < total]
        design = Design(dict(zip(names, means, strict=True)), dict(zip(names, deviations, strict=True)), flagged)
    scales = design.scales(running.encoder, rows, int(total))
    batches = Spool(
        (design.matrix(running.encoder, batch, scales), encode(running.classes, coded(batch, label))) for batch in rows
    )
    num_classes, l2 = len(running.classes), running.options.l2
    if len(batches) == 1:
        model, _ = fit_logistic(*next(iter(batches)), num_classes=num_classes, l2=l2)
    else:
        model, _ = fit_logistic_stream(batches, num_classes=num_classes, l2=l2)
    return _unscaled(model, scales), design


def _unscaled(model: LogisticClassifier, scales: Float[np.ndarray, " numbers"]) -> LogisticClassifier:
    """A model of scaled numbers, as one of the numbers as they were written."""
    factors = np.pad(scales, (0, model.weights.shape[1] - len(scales)), constant_values=1)
    centre = jax.tree.map(lambda part: part * factors, model.rule.centre)
    return eqx.tree_at(lambda fit: (fit.rule.centre, fit.rule.weights), model, (centre, model.weights / factors[None]))

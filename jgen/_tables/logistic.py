"""Fitting logistic regression to the spooled batches of a table."""

from collections.abc import Iterator
from dataclasses import replace

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Float, Int

from jgen._logistic.contrasts import MOST_COEFFICIENTS, DenseBatch, contrast_errors, num_coefficients
from jgen._logistic.fit import fit_logistic
from jgen._logistic.model import LogisticClassifier
from jgen._logistic.stream import fit_logistic_stream
from jgen._numerics.errors import DataError
from jgen._tables.cells import Batch, coded, weights_of
from jgen._tables.design import Design, Regressors
from jgen._tables.running import Running
from jgen._tables.spool import Spool
from jgen._tables.vocabulary import encode

Batches = Spool[tuple[Regressors, Int[np.ndarray, " n"], Float[np.ndarray, " n"] | None]]

_DENSE_ROWS = 2**12


def fit_design(running: Running, rows: Spool[Batch], label: str, report: bool) -> tuple[LogisticClassifier, Design]:
    """`running` has summarized the `rows`. What a report needs takes more passes, and standard errors a modest size."""
    assert running.summary is not None
    if len(running.classes) < 2:
        raise DataError("Logistic regression needs two classes, but {column} holds one.", {"column": repr(label)})
    encoder, design, total = running.encoder, Design({}, {}, []), np.asarray(running.summary.class_weights.high).sum()
    if names := encoder.parts.get("numbers"):
        observed, means, deviations, *_ = (part.tolist() for part in running.summary.statistics["numbers"].by_column())
        flagged = [name for name, count in zip(names, observed, strict=True) if count < total * (1 - 1e-12)]
        design = Design(dict(zip(names, means, strict=True)), dict(zip(names, deviations, strict=True)), flagged)
    scales = design.scales(encoder, rows, running.rows.total())
    batches: Batches = Spool(
        (design.matrix(encoder, batch, scales), encode(running.classes, coded(batch, label)), weights_of(batch))
        for batch in rows
    )
    num_classes, l2 = len(running.classes), running.options.l2
    if len(batches) == 1:
        ((x, y, weights),) = batches
        model, _ = fit_logistic(x, y, weights=weights, num_classes=num_classes, l2=l2)
    else:
        model, _ = fit_logistic_stream(batches, num_classes=num_classes, l2=l2)
    factors = np.pad(scales, (0, model.weights.shape[1] - len(scales)), constant_values=1)
    if report:
        design = replace(design, averages=_averages(design, running, batches, factors / total))
    if report and num_coefficients(model) <= MOST_COEFFICIENTS:
        found = contrast_errors(model, _dense(batches), l2, design.terms(encoder)[1].toarray() / np.r_[1, factors])
        design = replace(design, errors=np.where(np.isfinite(found), found, None).tolist())  # type: ignore[call-overload]
    return _unscaled(model, factors), design


def _averages(
    design: Design, running: Running, batches: Batches, factors: Float[np.ndarray, " d"]
) -> dict[str, list[float]]:
    means = factors * sum(x.T @ (np.ones(len(y)) if weights is None else weights) for x, y, weights in batches)
    places = design.places(running.encoder)
    return {name: means[own].tolist() for name, own in places.items() if running.encoder.kinds[name] != "text"}


def _dense(batches: Batches) -> Iterator[DenseBatch]:
    for x, y, weights in batches:
        if isinstance(x, np.ndarray):
            yield x, y, weights
            continue
        for rows in (slice(start, start + _DENSE_ROWS) for start in range(0, len(y), _DENSE_ROWS)):
            yield x[rows].toarray(), y[rows], None if weights is None else weights[rows]


def _unscaled(model: LogisticClassifier, factors: Float[np.ndarray, " d"]) -> LogisticClassifier:
    """A model of scaled numbers, as one of the numbers as they were written."""
    centre = jax.tree.map(lambda part: part * factors, model.rule.centre)
    return eqx.tree_at(lambda fit: (fit.rule.centre, fit.rule.weights), model, (centre, model.weights / factors[None]))

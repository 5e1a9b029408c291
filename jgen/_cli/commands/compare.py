"""`jgen compare`."""

import functools
from collections.abc import Iterator, Mapping
from types import SimpleNamespace as Given

import numpy as np
import pyarrow as pa

from jgen._cli import inputs, outputs
from jgen._cli.advice import for_the_command
from jgen._cli.reports import comparison
from jgen._cli.text import note
from jgen._data.rows.progress import tracked
from jgen._numerics.errors import DataError
from jgen._tables import predictions
from jgen._tables.cells import ROW_NUMBERS, coded
from jgen._tables.encoder import Encoder
from jgen._tables.folds import Folds, split
from jgen._tables.labels import in_order
from jgen._tables.policy import Policy
from jgen._tables.spool import Spool
from jgen._tables.validation import Validation, cross_validate, guessing, out_of_fold, shares_of


def run(given: Given) -> None:
    if given.keep and not given.output:
        raise ValueError("--keep is for the out-of-fold predictions. Name their file with -o.")
    data, readings, names = inputs.survey(given)
    outputs.check_plot(given.plot)
    outputs.check_predictions(given.output, data.paths)
    kept = outputs.kept_cells(data, given.keep, given.output)
    candidates = list(dict.fromkeys(inputs.model_options(given, name) for name in given.model or ["auto", *names]))
    usable = [options.usable(readings) for options in candidates]
    # A model may take up a column that the others leave out, or need the truth values of one as numbers.
    for chosen in usable:
        readings |= {name: chosen[name] for name in readings if readings[name].kind == "ignore" != chosen[name].kind}
    as_numbers = {name: reading for chosen in usable for name, reading in chosen.items() if reading.kind == "number"}
    roles = {"weights": given.weights, "group": given.group, "numbered": bool(given.output)}
    rows = inputs.labelled(data, Encoder.of(readings | as_numbers), given.label, **roles)
    folds, results = split(rows, given.label, given.folds, given.seed, given.group), {}
    inputs.note_unlabelled(rows)
    classes = in_order(set().union(*folds.totals))
    policy = Policy.of(classes, shares_of(folds.totals, classes), given.event, given.threshold, given.cost)
    baseline = guessing(folds, policy, given.prior or ())
    whole = functools.reduce(Encoder.extended, (batch for batch, _ in folds), Encoder.of(readings)).settled()
    for options, chosen in zip(candidates, usable, strict=True):
        numbers = tracked(range(given.folds), f"folds of {options.name}", lambda _: 1, given.folds)
        try:
            results[options.name] = cross_validate(
                folds, numbers, given.label, chosen, options, policy, keep=bool(given.output)
            )
        except DataError as error:
            note(for_the_command(f"{options.name} is left out: {error}"))
    if not results:
        raise ValueError("No model could be fitted.")
    results = dict(sorted(results.items(), key=lambda item: item[1].overall()[0]["log_loss"]))
    if given.output:
        outputs.write_predictions(given.output, _held_out_rows(folds, given.label, results, kept))
    if given.plot:
        from jgen._cli import pictures

        pictures.comparison(results, baseline, given.plot)
    if given.json:
        comparison.as_json(results, baseline, readings, whole)
    else:
        comparison.as_text(results, baseline, readings, whole, rows.gaps)


def _held_out_rows(
    folds: Folds, label: str, results: Mapping[str, Validation], kept: Spool[pa.Table]
) -> Iterator[pa.Table]:
    """The labelled rows in their order, once for each model."""
    for name, result in results.items():
        policy, queue, done = result.pooled.policy, outputs.in_turn(kept), 0
        for piece, own_folds, found in out_of_fold(folds, result):
            numbers, labels = np.asarray(piece[ROW_NUMBERS]), coded(piece, label)
            cells, done = queue and queue.take(int(numbers[-1]) - done).take(numbers - done - 1), int(numbers[-1])
            columns: predictions.Columns = [
                ("input_row", numbers),
                ("fold", own_folds + 1),
                ("model_name", predictions.named([name], np.zeros(len(found), int))),
                ("truth", predictions.named(labels.values, labels.codes)),
            ]
            yield predictions.joined(
                cells, columns + predictions.of_classes(policy.classes, policy.decide(found), found)
            )

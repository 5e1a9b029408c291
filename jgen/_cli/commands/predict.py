"""`jgen predict`."""

from collections.abc import Iterator
from types import SimpleNamespace as Given

import numpy as np
import pyarrow as pa
from jaxtyping import Float

from jgen._cli import inputs, outputs
from jgen._cli.text import note
from jgen._tables import predictions
from jgen._tables.cells import num_rows
from jgen._tables.classifier import TableClassifier
from jgen._tables.policy import Policy
from jgen._tables.reasons import effects


def run(given: Given) -> None:
    table = inputs.load_table(given.model_file, given.prior)
    policy = Policy.of(table.classes, table.shares, given.event, given.threshold, given.cost)
    if given.threshold is not None and policy.event is not None:
        note(f"Predicting {table.classes[policy.event]!r} where its probability is {given.threshold:g} or more.")
    columns = list(table.encoder.columns)
    data = inputs.open_data(given, given.data, columns, table)
    outputs.check_predictions(given.output, [*data.paths, given.model_file, *(given.held_out or ())])
    least = _least_in_a_set(table, given)
    kept = outputs.in_turn(outputs.kept_cells(data, given.keep, given.output))

    def parts() -> Iterator[pa.Table]:
        done = 0
        for batch in inputs.noting_gaps(table, inputs.batches(data, table.encoder)):
            for piece, found in table.pieces(batch, done + 1):
                predicted = policy.decide(found)
                results = predictions.of_classes(table.classes, predicted, found)
                if least is not None:
                    results += predictions.of_sets(table.classes, found >= least)
                if given.why:
                    results += predictions.of_reasons(columns, effects(table, piece, found, predicted), given.why)
                yield predictions.joined(kept and kept.take(len(found)), results)
            done += num_rows(batch)

    outputs.write_predictions(given.output, parts())


def _least_in_a_set(table: TableClassifier, given: Given) -> Float[np.ndarray, " k"] | None:
    """For each class, the log-probability that puts it in a row's set."""
    if given.coverage is None:
        if given.held_out or given.by_class:
            raise ValueError("--held-out and --by-class are for prediction sets. Pass --coverage too.")
        return None
    if not 0 < given.coverage < 1:
        raise ValueError(f"--coverage is a probability between 0 and 1, not {given.coverage}.")
    if not given.held_out:
        raise ValueError("--coverage needs labelled rows that the model was not fitted to. Pass them with --held-out.")
    from jgen._tables.sets import set_thresholds

    _, rows = inputs.labelled_for(table, given, given.held_out)
    return set_thresholds(table, rows, given.coverage, given.by_class)

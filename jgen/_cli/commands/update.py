"""`jgen update`."""

from types import SimpleNamespace as Given

from jgen._cli import inputs, outputs
from jgen._cli.reports import models
from jgen._tables.merging import update_table


def run(given: Given) -> None:
    table = inputs.load_table(given.model_file)
    weights = table.weights if given.weights is None else given.weights or None
    data, rows = inputs.labelled_for(table, given, given.data, weights)
    outputs.check_output(given.output, data.paths)
    table = update_table(given.model_file, table, rows)
    outputs.save_model(given.output, table)
    inputs.note_unlabelled(rows)
    models.saved(table, table.readings, given.output)

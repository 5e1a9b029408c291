"""`jgen fit`."""

from dataclasses import replace
from types import SimpleNamespace as Given

from jgen._cli import inputs, outputs
from jgen._cli.reports import models
from jgen._tables.encoder import Encoder
from jgen._tables.fitting import fit_table
from jgen._tables.policy import class_prior


def run(given: Given) -> None:
    data, readings, names = inputs.survey(given)
    outputs.check_output(given.output, data.paths)
    options = inputs.model_options(given, given.model or "auto")
    if not given.model and options.unused():
        # A setting of the textbook models asks for one of them.
        options = replace(options, name=names[0])
    if option := next(iter(options.unused()), None):
        raise ValueError(f"--{option} does not apply to {options.name}. Leave it out, or pass another --model.")
    readings = options.usable(readings)
    rows = inputs.labelled(data, Encoder.of(readings), given.label, weights=given.weights)
    table = fit_table(rows, given.label, readings, options, report=True)
    table = replace(table, missing=data.missing, weights=given.weights, gaps=dict(+rows.gaps))
    if options.prior:
        class_prior(options.prior, table.classes, table.shares)
    outputs.save_model(given.output, table)
    inputs.note_unlabelled(rows)
    models.saved(table, readings, given.output)

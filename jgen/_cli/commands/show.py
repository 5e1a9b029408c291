"""`jgen show`."""

from types import SimpleNamespace as Given

from jgen._cli import inputs
from jgen._cli.reports import models, parameters


def run(given: Given) -> None:
    table = inputs.load_table(given.model_file)
    models.describe(table, table.readings, every_column=True)
    parameters.estimates(table)
    parameters.differences(table)

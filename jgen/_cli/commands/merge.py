"""`jgen merge`."""

import itertools
import os
from types import SimpleNamespace as Given

from jgen._cli import inputs, outputs
from jgen._cli.reports import models
from jgen._tables.merging import merge_tables


def run(given: Given) -> None:
    if len(given.models) < 2:
        raise ValueError("merge takes two or more models.")
    for a, b in itertools.combinations(given.models, 2):
        if os.path.samefile(a, b):
            raise ValueError(f"{b} is given twice, so its rows would count twice.")
    table = merge_tables({path: inputs.load_table(path) for path in given.models})
    outputs.save_model(given.output, table)
    models.saved(table, table.readings, given.output)

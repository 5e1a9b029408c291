"""What each command does with its arguments."""

import errno
import functools
import itertools
import os
import sys
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import replace
from types import SimpleNamespace as Given
from typing import get_args

import numpy as np
from jaxtyping import Float

from jgen._cli import reports
from jgen._cli.advice import for_the_command
from jgen._cli.interrupts import unwinding
from jgen._cli.reports import note
from jgen._cli.text import counted
from jgen._data.rows.progress import tracked
from jgen._data.storage import replacing
from jgen._files import load, save
from jgen._numerics.errors import DataError
from jgen._tables.assessment import Assessment, cross_validate, split
from jgen._tables.cells import Batch, Kind, missing_rows, num_rows
from jgen._tables.classifier import TableClassifier
from jgen._tables.data import TableFiles
from jgen._tables.encoder import Encoder
from jgen._tables.fitting import fit_table
from jgen._tables.kinds import Reading
from jgen._tables.labels import LabelledBatches, count_classes
from jgen._tables.merging import merge_tables
from jgen._tables.options import ModelOptions, suitable
from jgen._tables.paths import COMPRESSIONS, PARQUET, is_npy
from jgen._tables.predictions import write_csv, write_parquet

_PICTURES = (".png", ".svg", ".pdf")


def fit(given: Given) -> None:
    data, readings, names = _survey(given)
    _check_output(given.output, data.paths)
    options = _model_options(given, given.model or names[0])
    unused = {"l2": 1.0} if options.name != "logistic" else {"method": "mean", "alpha": 1.0}
    if option := next((key for key, default in unused.items() if getattr(options, key) != default), None):
        raise ValueError(f"--{option} does not apply to {options.name}. Leave it out, or pass another --model.")
    readings = options.usable(readings)
    rows = _labelled(data, Encoder.of(readings), given.label)
    table = replace(fit_table(rows, given.label, readings, options), missing=data.missing)
    with unwinding():
        save(given.output, table)
    _note_unlabelled(rows)
    reports.model(table, readings, rows.gaps)
    reports.line(f"Saved {given.output}.", gap=True)


def predict(given: Given) -> None:
    table = _load(given.model_file)
    data = _open(given, table.encoder.columns, table)

    def results() -> Iterator[Float[np.ndarray, "n k"]]:
        done = 0
        for batch in _noting_gaps(table, _batches(data, table.encoder, None)):
            yield from (found for _, found in table.pieces(batch, done + 1))
            done += num_rows(batch)

    if given.output is None:
        return write_csv(sys.stdout.buffer, table.classes, results())
    _check_output(given.output, [*data.paths, given.model_file])
    if given.output.lower().endswith((*COMPRESSIONS, ".tsv", ".npy", ".xlsx", ".json")):
        raise ValueError(f"Predictions are written as .csv or .parquet, not as {given.output}.")
    with unwinding(), replacing(given.output) as file:
        (write_parquet if given.output.lower().endswith(PARQUET) else write_csv)(file, table.classes, results())


def evaluate(given: Given) -> None:
    table = _load(given.model_file)
    label = given.label or table.label
    if label in table.encoder.kinds:
        raise ValueError(f"The model predicts from {label!r}, so that column cannot be the label.")
    if is_npy(label) and not given.label:
        raise ValueError("The model's labels came from a file. Pass --label with the .npy file for these rows.")
    data = _open(given, [*table.encoder.columns, label], table)
    _check_plot(given.plot)
    rows, scores = _labelled(data, table.encoder, label, table.classes), Assessment()
    scores.add(table, _noting_gaps(table, iter(rows)), label)
    _note_unlabelled(rows)
    if scores.unknown:
        unknown = reports.listed([name for name in scores.classes if name not in table.classes])
        note(f"The model lacks the label of {counted(scores.unknown, 'row')}, counted as wrong: {unknown}.")
    if given.plot:
        from jgen._cli import pictures

        pictures.scores(scores, given.plot)
    reports.scores(scores, given.json)


def compare(given: Given) -> None:
    data, readings, names = _survey(given)
    _check_plot(given.plot)
    candidates = [_model_options(given, name) for name in dict.fromkeys(given.model or names)]
    usable = [options.usable(readings) for options in candidates]
    # A model may take up a column that the others leave out, or need the truth values of one as numbers.
    for chosen in usable:
        readings |= {name: chosen[name] for name in readings if readings[name].kind == "ignore" != chosen[name].kind}
    as_numbers = {name: reading for chosen in usable for name, reading in chosen.items() if reading.kind == "number"}
    rows = _labelled(data, Encoder.of(readings | as_numbers), given.label)
    folds, results = split(rows, given.label, given.folds, given.seed), {}
    _note_unlabelled(rows)
    whole = functools.reduce(Encoder.extended, (batch for batch, _ in folds), Encoder.of(readings)).settled()
    for options, chosen in zip(candidates, usable, strict=True):
        numbers = tracked(range(given.folds), f"folds of {options.name}", lambda _: 1, given.folds)
        try:
            results[options.name] = cross_validate(folds, numbers, given.label, chosen, options)
        except DataError as error:
            note(for_the_command(f"{options.name} is left out: {error}"))
    if not results:
        raise ValueError("No model could be fitted.")
    results = dict(sorted(results.items(), key=lambda item: item[1][0].log_loss))
    if given.plot:
        from jgen._cli import pictures

        pictures.comparison(results, given.plot)
    reports.comparison(results, readings, whole, given.folds, given.json)


def merge(given: Given) -> None:
    if len(given.models) < 2:
        raise ValueError("merge takes two or more models.")
    for a, b in itertools.combinations(given.models, 2):
        if os.path.samefile(a, b):
            raise ValueError(f"{b} is given twice, so its rows would count twice.")
    table = merge_tables({path: _load(path) for path in given.models})
    with unwinding():
        save(given.output, table)
    reports.model(table, table.readings)
    reports.line(f"Saved {given.output}.", gap=True)


def show(given: Given) -> None:
    table = _load(given.model_file)
    reports.model(table, table.readings)
    reports.differences(table)


def _survey(given: Given) -> tuple[TableFiles, dict[str, Reading], list[str]]:
    """The data, how to read their columns, and the models that suit them."""
    overrides: dict[str, str] = {}
    for kind in get_args(Kind):
        for name in getattr(given, kind) or ():
            if name == given.label:
                raise ValueError(f"{name!r} is the label, so --{kind} does not apply to it.")
            if overrides.setdefault(name, kind) != kind:
                raise ValueError(f"Column {name!r} is given to both --{overrides[name]} and --{kind}.")
    data = _open(given, [given.label, *overrides])
    readings = data.readings(given.label, overrides)
    return data, readings, suitable(readings, count_classes(data.samples(given.label), given.label))


def _open(given: Given, wanted: Collection[str], table: TableClassifier | None = None) -> TableFiles:
    missing = given.missing or (table.missing if table else None)
    layout = {key: getattr(given, key) for key in ("decimal", "delimiter", "encoding")}
    data = TableFiles(given.data, wanted, missing=missing, **layout)
    if table is not None:
        data.check_positions({*wanted, *table.readings, table.label})
    for text in data.notes:
        note(text)
    return data


def _model_options(given: Given, name: str) -> ModelOptions:
    return ModelOptions(name, given.method, given.alpha, given.order, given.l2)


def _batches(data: TableFiles, encoder: Encoder, label: str | None) -> Iterator[Batch]:
    return tracked(data.batches(encoder.read_as, label, encoder.spelling()), "rows", num_rows, data.rows)


def _labelled(data: TableFiles, encoder: Encoder, label: str, classes: Collection[str] = ()) -> LabelledBatches:
    return LabelledBatches(lambda: _batches(data, encoder, label), label, data.missing, classes)


def _note_unlabelled(rows: LabelledBatches) -> None:
    if rows.unlabelled:
        note(f"Left out {counted(rows.unlabelled, 'row')} with no {rows.label!r}.")


def _noting_gaps(table: TableClassifier, batches: Iterator[Batch]) -> Iterator[Batch]:
    """`batches`, followed by notes on what the model could not use."""
    unseen, blank = Counter[str](), 0
    for batch in batches:
        unseen.update(table.encoder.unseen(batch))
        blank += int(np.all([missing_rows(batch[name]) for name in table.encoder.kinds], 0).sum())
        yield batch
    for name, count in (+unseen).most_common(5):
        note(f"In {name!r}, a level that the model never saw counts as missing: {counted(count, 'cell')}.")
    if blank:
        note(f"Every cell that the model reads is missing in {counted(blank, 'row')}.")


def _load(path: str) -> TableClassifier:
    table = load(path)
    if not isinstance(table, TableClassifier):
        raise ValueError(f"{path} was saved from Python, and has no column names. Use it through jgen.load.")
    return table


def _check_output(path: str, inputs: Collection[str] = ()) -> None:
    """Fail before the long work, not after it."""
    if not os.path.isdir(os.path.dirname(path) or "."):
        raise FileNotFoundError(errno.ENOENT, "No such folder", os.path.dirname(path))
    if os.path.exists(path) and any(os.path.exists(other) and os.path.samefile(other, path) for other in inputs):
        raise ValueError(f"{path} is an input of this command. Write to another file.")


def _check_plot(path: str | None) -> None:
    if path is not None:
        _check_output(path)
        if not path.lower().endswith(_PICTURES):
            raise ValueError(f"--plot takes a .png, .svg or .pdf file, not {path}.")

"""Opening the data and the models that a command is given."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import fields, replace
from types import SimpleNamespace as Given
from typing import get_args

import numpy as np

from jgen._cli.text import counted, note
from jgen._data.rows.progress import tracked
from jgen._files import load
from jgen._tables.cells import Batch, Kind, missing_rows, num_rows
from jgen._tables.classifier import TableClassifier
from jgen._tables.data import TableFiles
from jgen._tables.encoder import Encoder
from jgen._tables.kinds import Reading
from jgen._tables.labels import LabelledBatches, count_classes
from jgen._tables.layout import Layout
from jgen._tables.options import ModelOptions, suitable
from jgen._tables.paths import is_npy


def survey(given: Given) -> tuple[TableFiles, dict[str, Reading], list[str]]:
    """The data, how to read their columns, and the models that suit them."""
    roles = _roles(given)
    overrides: dict[str, str] = {}
    for kind in get_args(Kind):
        for name in getattr(given, kind) or ():
            if name in roles and (name == given.label or kind != "ignore"):
                raise ValueError(f"{name!r} is {roles[name]}, so --{kind} does not apply to it.")
            if overrides.setdefault(name, kind) != kind:
                raise ValueError(f"Column {name!r} is given to both --{overrides[name]} and --{kind}.")
    data = open_data(given, given.data, [*roles, *overrides])
    del roles[given.label]
    readings = data.readings(given.label, overrides | dict.fromkeys(roles, "ignore"))
    readings |= {name: Reading("ignore", role) for name, role in roles.items()}
    return data, readings, suitable(readings, count_classes(data.samples(given.label), given.label))


def _roles(given: Given) -> dict[str, str]:
    roles: dict[str, str] = {}
    for option, role in ("label", "the label"), ("weights", "the weights"), ("group", "the groups"):
        if (name := getattr(given, option, None)) is not None and roles.setdefault(name, role) != role:
            raise ValueError(f"Column {name!r} cannot be both {roles[name]} and {role}.")
    return roles


def open_data(
    given: Given, patterns: list[str], wanted: Collection[str], table: TableClassifier | None = None
) -> TableFiles:
    missing = given.missing or (table.missing if table else None)
    layout = {field.name: getattr(given, field.name) for field in fields(Layout)}
    data = TableFiles(patterns, wanted, missing=missing, **layout)
    if table is not None:
        data.check_positions({*wanted, *table.readings, table.label})
    for text in data.notes:
        note(text)
    return data


def model_options(given: Given, name: str) -> ModelOptions:
    return ModelOptions(
        name.lower(), given.method.lower(), given.alpha, given.order, given.l2, given.prior or (), given.seed
    )


def load_table(path: str, prior: list[str] | None = None) -> TableClassifier:
    """A `prior` replaces the model's own."""
    table = load(path)
    if not isinstance(table, TableClassifier):
        raise ValueError(f"{path} was saved from Python, and has no column names. Use it through jgen.load.")
    return replace(table, options=replace(table.options, prior=tuple(prior))) if prior else table


def batches(
    data: TableFiles, encoder: Encoder, label: str | None = None, others: Mapping[str, Kind] | None = None
) -> Iterator[Batch]:
    read = data.batches({**encoder.read_as, **(others or {})}, label, encoder.spelling())
    return tracked(read, "rows", num_rows, data.rows)


def labelled(
    data: TableFiles,
    encoder: Encoder,
    label: str,
    classes: Collection[str] = (),
    *,
    weights: str | None = None,
    group: str | None = None,
    numbered: bool = False,
) -> LabelledBatches:
    roles: dict[str | None, Kind] = {weights: "number", group: "category"}
    others = {name: kind for name, kind in roles.items() if name is not None}
    return LabelledBatches(
        lambda: batches(data, encoder, label, others), label, data.missing, classes, weights, numbered
    )


def labelled_for(
    table: TableClassifier, given: Given, patterns: list[str], weights: str | None = None
) -> tuple[TableFiles, LabelledBatches]:
    """New rows of a fitted model's table, with their labels."""
    label, columns = given.label or table.label, table.encoder.columns
    for name, role in (label, "the label"), (weights, "the weights"):
        if name in columns:
            raise ValueError(f"The model predicts from {name!r}, so that column cannot be {role}.")
    if weights == label:
        raise ValueError(f"Column {label!r} cannot be both the label and the weights.")
    if is_npy(label) and not given.label:
        raise ValueError("The model's labels came from a file. Pass --label with the .npy file for these rows.")
    data = open_data(given, patterns, [*columns, label, *filter(None, [weights])], table)
    return data, labelled(data, table.encoder, label, table.classes, weights=weights)


def note_unlabelled(rows: LabelledBatches) -> None:
    if rows.unlabelled:
        note(f"Left out {counted(rows.unlabelled, 'row')} with no {rows.label!r}.")


def noting_gaps(table: TableClassifier, rows: Iterable[Batch]) -> Iterator[Batch]:
    """`rows`, followed by notes on what the model could not use."""
    unseen, blank = Counter[str](), 0
    for batch in rows:
        unseen.update(table.encoder.unseen(batch))
        blank += int(np.all([missing_rows(batch[name]) for name in table.encoder.kinds], 0).sum())
        yield batch
    for name, count in (+unseen).most_common(5):
        note(f"In {name!r}, a level that the model never saw counts as missing: {counted(count, 'cell')}.")
    if blank:
        note(f"Every cell that the model reads is missing in {counted(blank, 'row')}.")

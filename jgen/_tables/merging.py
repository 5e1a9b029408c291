"""Pooling table models that were fitted on different rows."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace

import jax

from jgen._generative.model import Classifier
from jgen._tables.cells import Kind
from jgen._tables.classifier import TableClassifier
from jgen._tables.encoder import Encoder
from jgen._tables.names import tidied
from jgen._tables.numerals import comparable, in_unit
from jgen._tables.renumbering import holding
from jgen._tables.running import Running
from jgen._tables.vocabulary import numbered
from jgen._tables.words import alike_in_all_versions


def merge_tables(models: Mapping[str, TableClassifier]) -> TableClassifier:
    """The model of all the rows behind `models`. Their keys name them in errors."""
    first_name, first = next(iter(models.items()))
    named = {name: table.encoder.named_like(first.encoder.kinds) for name, table in models.items()}
    kinds = _pooled_kinds(list(named.values()), first.options.covariance == "diag")
    encoders = {name: encoder.with_kinds(kinds) for name, encoder in named.items()}
    for name, table in models.items():
        if reason := _model_obstacle(first_name, first, name, table) or _column_obstacle(name, encoders):
            raise ValueError(f"These models cannot merge: {reason}")
    rows = Counter(dict(zip(first.classes, first.class_rows, strict=True)))
    with jax.enable_x64(True):
        pooled = _resumed(first, named[first_name], encoders[first_name])
        for name, table in list(models.items())[1:]:
            pooled.absorb(part := _resumed(table, named[name], encoders[name]))
            rows.update(dict(zip(part.classes, table.class_rows, strict=True)))
        pooled.finish()
        model = pooled.estimated()
    class_rows = tuple(rows[label] for label in pooled.classes)
    return replace(first, model=model, encoder=pooled.encoder, classes=tuple(pooled.classes), class_rows=class_rows)


def _resumed(table: TableClassifier, named: Encoder, target: Encoder) -> Running:
    """The summary of `table`, with the column names of `named` and the kinds of `target`."""
    assert isinstance(table.model, Classifier)
    summary = table.model.summary_for("Merging")
    statistics = dict(zip(named.parts, map(summary.statistics.get, table.encoder.parts), strict=True))
    running = Running(table.options, named, numbered(table.classes), holding(named, summary, statistics))
    running.convert(target)
    return running


def _pooled_kinds(encoders: Sequence[Encoder], independent: bool) -> dict[str, Kind]:
    """For the columns that some site took for categories: whether they are in all the rows together."""
    kinds: dict[str, Kind] = {}
    for name in {name for encoder in encoders for name in encoder.categories}:
        values = [encoder.few_values.get(name) for encoder in encoders]
        declared = any(encoder.read_as.get(name) == "category" for encoder in encoders)
        if declared or (None not in values and len({value for few in values for value in few or ()}) <= 2):
            kinds[name] = "category"
        elif independent:
            kinds[name] = "number"
        elif None not in values:
            raise ValueError(
                f"These models cannot merge: column {name!r} has two values at a site, but more in all. "
                "Fit every site with the same option for it: --number or --category."
            )
    return kinds


def _model_obstacle(first_name: str, first: TableClassifier, name: str, other: TableClassifier) -> str:
    if other.options.name == "logistic":
        return f"{name} is a logistic regression, which keeps no summary of its rows. Fit lda instead."
    if other.imputed:
        return (
            f"{name} filled in missing numbers from its own rows, so the result would not be that of the pooled data. "
            "Fit every site with --model naive-bayes, which skips missing cells exactly."
        )
    ours, theirs = (
        asdict(table.options) | {"label": tidied(table.label), "missing": table.missing} for table in (first, other)
    )
    for key in ours:
        if ours[key] != theirs[key]:
            option = "model" if key == "name" else key
            return f"--{option} is {ours[key]!r} in {first_name} but {theirs[key]!r} in {name}. Fit both with the same."
    return ""


def _column_obstacle(name: str, encoders: Mapping[str, Encoder]) -> str:
    ours = encoders[name]
    for other, theirs in encoders.items():
        for column in ours.kinds | theirs.kinds:
            kinds = [encoder.kinds.get(column, "left out") for encoder in (ours, theirs)]
            units = [encoder.units.get(column, "") for encoder in (ours, theirs)]
            if kinds[0] != kinds[1]:
                return (
                    f"column {column!r} is {kinds[0]} in {name} but {kinds[1]} in {other}. "
                    "Fit both with the same option for it, such as --number, --category or --ignore."
                )
            if not comparable(*units):
                return f"column {column!r} is {in_unit(units[0])} in {name} but {in_unit(units[1])} in {other}."
        if ours.text_version < theirs.text_version:
            for column, kind in ours.kinds.items():
                if kind == "text" and not alike_in_all_versions(ours.vocabularies[column]):
                    return f"an earlier jgen split the words of {column!r} in {name} differently. Fit it again."
    return ""

"""Pooling table models that were fitted on different rows, and adding rows to one."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace

import jax

from jgen._generative.model import Classifier
from jgen._tables.cells import Kind
from jgen._tables.classifier import TableClassifier
from jgen._tables.encoder import Encoder
from jgen._tables.fitting import summarized
from jgen._tables.labels import LabelledBatches
from jgen._tables.names import folded
from jgen._tables.numerals import comparable, in_unit
from jgen._tables.renumbering import holding
from jgen._tables.running import Running
from jgen._tables.vocabulary import numbered
from jgen._tables.words import alike_in_all_versions


def merge_tables(models: Mapping[str, TableClassifier]) -> TableClassifier:
    """The model of all the rows behind `models`. Their keys name them in errors."""
    first_name, first = next(iter(models.items()))
    for name, table in models.items():
        if reason := _lacks_summary(name, table) or _other_settings(first_name, first, name, table):
            raise ValueError(f"These models cannot merge: {reason}")
    with jax.enable_x64(True):
        parts = {name: _resumed(table, table.encoder.named_like(first.encoder.kinds)) for name, table in models.items()}
        return _pooled(first, parts, [table.gaps for table in models.values()], "These models cannot merge")


def update_table(name: str, table: TableClassifier, rows: LabelledBatches) -> TableClassifier:
    """The model of the rows behind `table` and these, which were read as `table.encoder` says."""
    refusal = "The model cannot take these rows"
    if reason := _lacks_summary(name, table):
        raise ValueError(f"{refusal}: {reason}")
    with jax.enable_x64(True):
        added, incomplete = summarized(rows, rows.label, table.options, table.encoder.emptied())
        if incomplete is not None:
            raise ValueError(
                f"{refusal}: they have missing numbers, which {table.options.name} fills in from all its rows. "
                "Fit the old and the new rows together, or with --model naive-bayes, which skips missing cells exactly."
            )
        parts = {name: _resumed(table, table.encoder), "the new rows": added}
        return _pooled(table, parts, [table.gaps, rows.gaps], refusal)


def _pooled(
    first: TableClassifier, parts: Mapping[str, Running], gaps: Sequence[Mapping[str, int] | None], refusal: str
) -> TableClassifier:
    kinds = _pooled_kinds([part.encoder for part in parts.values()], first.options.covariance == "diag", refusal)
    encoders = {name: part.encoder.with_kinds(kinds) for name, part in parts.items()}
    for name, part in parts.items():
        if reason := _column_obstacle(name, encoders):
            raise ValueError(f"{refusal}: {reason}")
        part.convert(encoders[name])
    pooled, *others = parts.values()
    for part in others:
        pooled.absorb(part)
    pooled.finish()
    total = None if None in gaps else dict(sum((Counter(own) for own in gaps if own), Counter[str]()))
    return replace(first, model=pooled.estimated(), gaps=total, **pooled.facts())


def _resumed(table: TableClassifier, named: Encoder) -> Running:
    """The summary of `table`, with the column names of `named`."""
    assert isinstance(table.model, Classifier)
    summary = table.model.summary_for("Merging")
    statistics = dict(zip(named.parts, map(summary.statistics.get, table.encoder.parts), strict=True))
    rows = Counter(dict(zip(table.classes, table.class_rows, strict=True)))
    weights = (
        None if table.class_weights is None else Counter(dict(zip(table.classes, table.class_weights, strict=True)))
    )
    return Running(table.options, named, numbered(table.classes), holding(named, summary, statistics), rows, weights)


def _pooled_kinds(encoders: Sequence[Encoder], independent: bool, refusal: str) -> dict[str, Kind]:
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
                f"{refusal}: column {name!r} has two values at a site, but more in all. "
                "Fit every site with the same option for it: --number or --category."
            )
    return kinds


def _lacks_summary(name: str, table: TableClassifier) -> str:
    if table.options.name == "auto":
        return (
            f"{name} was fitted with --model auto, the default, which tunes its experts to its own rows. "
            "Fit with --model naive-bayes, --model lda or --model qda instead."
        )
    if table.options.name == "logistic":
        return f"{name} is a logistic regression, which keeps no summary of its rows. Fit with --model lda instead."
    if table.imputed:
        return (
            f"{name} filled in missing numbers from its own rows, so the result would not be that of the pooled data. "
            "Fit every site with --model naive-bayes, which skips missing cells exactly."
        )
    return ""


def _other_settings(first_name: str, first: TableClassifier, name: str, other: TableClassifier) -> str:
    ours, theirs = (
        asdict(table.options) | {"label": folded(table.label), "missing": table.missing} for table in (first, other)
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

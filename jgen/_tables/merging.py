"""Pooling table models that were fitted on different rows."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict, replace

import jax

from jgen._driver.fitting.pipeline import estimate
from jgen._driver.models import Classifier
from jgen._tables.classifier import TableClassifier
from jgen._tables.running import Running


def merge_tables(models: Mapping[str, TableClassifier]) -> TableClassifier:
    """The model of all the rows behind `models`. Their keys name them in errors."""
    first_name, first = next(iter(models.items()))
    for name, other in models.items():
        if reason := _obstacle(first_name, first, name, other):
            raise ValueError(f"These models cannot merge: {reason}")
    pooled, rows = Running(first.recipe, first.encoder), Counter[str]()
    with jax.enable_x64(True):
        for own in models.values():
            assert isinstance(own.model, Classifier)
            pooled.absorb(
                Running(own.recipe, own.encoder, {c: i for i, c in enumerate(own.classes)}, own.model.summary)
            )
            rows.update(dict(zip(own.classes, own.class_rows, strict=True)))
        pooled.finish()
        assert pooled.summary is not None
        family = first.recipe.family(pooled.encoder, len(rows))
        with pooled.explaining():
            model = estimate(family, pooled.summary, method=first.recipe.method)
    classes = tuple(pooled.classes)
    return replace(
        first, model=model, encoder=pooled.encoder, classes=classes, class_rows=tuple(map(rows.__getitem__, classes))
    )


def _obstacle(first_name: str, first: TableClassifier, name: str, other: TableClassifier) -> str:
    if other.recipe.name == "logistic":
        return f"{name} is a logistic regression, which keeps no summary of its rows. Fit lda instead."
    if other.imputed:
        return (
            f"{name} filled in missing numbers from its own rows, so the result would not be that of the pooled data. "
            "Fit every site with --model naive-bayes, which skips missing cells exactly."
        )
    for column in first.encoder.kinds | other.encoder.kinds:
        a, b = (own.encoder.kinds.get(column, "left out") for own in (first, other))
        if a != b:
            return (
                f"column {column!r} is {a} in {first_name} but {b} in {name}. "
                "Fit both with the same option for it, such as --number, --category or --ignore."
            )
    ours, theirs = (asdict(own.recipe) | {"label": own.label, "missing": own.missing} for own in (first, other))
    for key in ours:
        if ours[key] != theirs[key]:
            option = "model" if key == "name" else key
            return f"--{option} is {ours[key]!r} in {first_name} but {theirs[key]!r} in {name}. Fit both with the same."
    return ""

"""How a model reads its table: the columns and the classes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jgen._cli.reports.layout import MOST_LINES, amount, figure, print_table
from jgen._cli.text import counted, line, listed, note, shortened
from jgen._tables.classifier import TableClassifier
from jgen._tables.encoder import Encoder
from jgen._tables.kinds import Reading
from jgen._tables.levels import look_alikes

_VALUES = {"category": "level", "text": "word", "sequence": "symbol", "tokens": "symbol"}
_DATE_ORDERS = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}
_MOST_NOTES = 5


def saved(table: TableClassifier, readings: Mapping[str, Reading], path: str) -> None:
    describe(table, readings)
    line(f"Saved {path}.", gap=True)


def describe(table: TableClassifier, readings: Mapping[str, Reading], every_column: bool = False) -> None:
    rows, classes = sum(table.class_rows), counted(len(table.classes), "class")
    line(f"{table.options.name} for {table.label!r}: {counted(rows, 'row')}, {classes}")
    columns(readings, table.encoder, table.gaps, rows, every_column)
    figures = {
        "Class": table.classes,
        ">Rows": list(map(amount, table.class_rows)),
        ">Weight": table.class_weights and list(map(amount, table.class_weights)),
        ">Share": [f"{share:.1%}" for share in table.shares],
        ">Prior": table.options.prior and [f"{share:.1%}" for share in table.prior],
    }
    shown = {heading: cells for heading, cells in figures.items() if cells}
    print_table(list(shown), zip(*shown.values(), strict=True))
    note_look_alikes(table.classes, table.encoder)
    if table.options.name == "auto":
        _experts(table)
    if table.imputed:
        line("Missing numbers were handled by EM.", gap=True)


def _experts(table: TableClassifier) -> None:
    model: Any = table.model
    weights, worth = np.asarray(model.weights).tolist(), np.asarray(model.worth).tolist()
    experts = sorted(zip(model.names, weights, worth, strict=True), key=lambda expert: -expert[2])
    rows = [(name, figure(weight, ".3f"), figure(gain, ".4f")) for name, weight, gain in experts]
    print_table(["Expert", ">Weight", ">Worth"], rows)
    if np.isfinite(loss := float(model.log_loss)):
        guessed = f", against {abs(table.shares @ np.log(table.shares)):.4f} for the class shares"
        # The only row of a class cannot be held out, so the two figures would be of different rows.
        line(f"Held-out log-loss {loss:.4f}{guessed if min(table.class_rows) > 1 else ''}.", gap=True)
        line("An expert's worth is how much that rises without it.")


def columns(
    readings: Mapping[str, Reading], encoder: Encoder, gaps: Mapping[str, int] | None, rows: int, every: bool = False
) -> None:
    """Unless `every` column is to have a line, a long table joins complete neighbours that were read alike."""
    groups: list[tuple[list[str], Reading, int]] = []
    kinds, joining = encoder.columns, len(readings) > MOST_LINES and not every
    for name in readings:
        reading = Reading(kinds.get(name, "ignore"), readings[name].reason, unit=encoder.units.get(name, ""))
        missing = (gaps or {}).get(name, 0) if name in kinds else 0
        if joining and groups and groups[-1][1:] == (reading, 0) and not missing:
            groups[-1][0].append(name)
        else:
            groups.append(([name], reading, missing))

    def row(names: list[str], reading: Reading, missing: int) -> tuple[str, ...]:
        details = [reading.reason, reading.unit and f"in {reading.unit}"]
        details += [counted(len(names), "column")] if len(names) > 1 else _contents(names[0], encoder)
        shown = names[0] if len(names) == 1 else f"{shortened(names[0])} … {shortened(names[-1])}"
        share = f"{missing:,} ({missing / rows:.1%})" if missing else ""
        kind = "left out" if reading.kind == "ignore" else reading.kind
        return shown, kind, *[share] * bool(gaps), "; ".join(filter(None, details))

    print_table(["Column", "Read as", *[">Missing"] * bool(gaps), ""], [row(*group) for group in groups], None)
    if len(groups) < len(readings):
        line("Complete columns that were read alike share a line. `jgen show` gives each its own.", gap=True)


def note_look_alikes(classes: Sequence[str], encoder: Encoder) -> None:
    for group in look_alikes(classes)[:_MOST_NOTES]:
        note(f"These labels look alike, but are different classes: {listed(list(map(repr, group)))}.")
    for name, group in encoder.look_alikes()[:_MOST_NOTES]:
        note(f"In {name!r}, these look alike, but are different levels: {listed(list(map(repr, group)))}.")


def _contents(name: str, encoder: Encoder) -> list[str]:
    if name in encoder.dates:
        varying = [field for field in encoder.features[name][1:] if len(encoder.vocabularies[field]) > 1]
        fields = ", ".join(["year", *(field.removeprefix(name).strip(" ()") for field in varying)])
        return [_DATE_ORDERS.get(encoder.dates[name], ""), f"gives {fields}"]
    if name not in encoder.vocabularies:
        return []
    values, kind = list(encoder.vocabularies[name]), encoder.kinds[name]
    return [counted(len(values), _VALUES[kind]) + (f": {listed(values)}" if kind == "category" else "")]

"""What the commands print. Results go to standard output, and notes to standard error."""

import json
import sys
from collections.abc import Iterable, Mapping, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from jgen._cli.text import counted, printable, shortened
from jgen._tables.assessment import Assessment
from jgen._tables.classifier import TableClassifier
from jgen._tables.contrasts import contrasts
from jgen._tables.encoder import Encoder
from jgen._tables.kinds import Reading
from jgen._tables.levels import look_alikes

Results = Mapping[str, tuple[Assessment, float]]

_VALUES = {"category": "level", "text": "word", "sequence": "symbol", "tokens": "symbol"}
_MOST_LINES, _MOST_CONTRASTS, _MOST_IN_MATRIX, _MOST_NOTES = 40, 15, 12, 5


def note(text: str) -> None:
    print(f"Note: {printable(text)}", file=sys.stderr)


def line(text: str, gap: bool = False) -> None:
    print("\n" * gap + printable(text))


def listed(names: Sequence[str], most: int = 5) -> str:
    return ", ".join([*map(shortened, names[:most]), *["…"] * (len(names) > most)])


def model(table: TableClassifier, readings: Mapping[str, Reading], gaps: Mapping[str, int] | None = None) -> None:
    rows, classes = sum(table.class_rows), counted(len(table.classes), "class")
    line(f"{table.options.name} for {table.label!r}: {counted(rows, 'row')}, {classes}")
    _columns(readings, table.encoder, gaps or {})
    counts = zip(table.classes, table.class_rows, strict=True)
    _table(["Class", ">Rows", ">Share"], [(name, f"{count:,}", f"{count / rows:.1%}") for name, count in counts])
    _note_look_alikes(table.classes, table.encoder)
    if table.imputed:
        line("Missing numbers were handled by EM.", gap=True)


def differences(table: TableClassifier) -> None:
    ranked, signs = contrasts(table)
    if ranked:
        rows = [(contrast.column, f"{contrast.strength:.2f}", contrast.detail) for contrast in ranked[:_MOST_CONTRASTS]]
        _table(["Tells classes apart", ">Strength", "Most of all"], rows)
    for source, features in signs:
        signs_of_classes = zip(table.classes, features, strict=True)
        _table(["Class", f"Signs in {source}"], [(label, listed(names, 10)) for label, names in signs_of_classes])


def scores(found: Assessment, as_json: bool) -> None:
    bins, classes, matrix = found.calibration, found.classes, found.confusion
    per_bin = zip(bins.count.tolist(), bins.confidence.tolist(), bins.accuracy.tolist(), strict=True)
    used = [(i / 10, (i + 1) / 10, count, said, right) for i, (count, said, right) in enumerate(per_bin) if count]
    if as_json:
        keys = "from", "to", "rows", "confidence", "accuracy"
        calibration = [dict(zip(keys, values, strict=True)) for values in used]
        details = {"classes": classes, "confusion": matrix.tolist(), "calibration": calibration}
        return print(json.dumps({"rows": found.rows, **_totals(found), **details}))
    line(f"{counted(found.rows, 'row')}: accuracy {found.accuracy:.2%}, log-loss {found.log_loss:.4f}")
    if len(classes) <= _MOST_IN_MATRIX:
        rows = [(name, *(f"{count:,}" for count in counts)) for name, counts in zip(classes, matrix, strict=True)]
        _table(["True \\ predicted", *(f">{name}" for name in classes)], rows)
    else:
        mistakes = [(*pair, f"{count:,}") for pair, count in found.pairs.most_common() if pair[0] != pair[1]]
        line("The commonest mistakes follow. --json and --plot give the whole confusion matrix.", gap=True)
        _table(["True", "Predicted", ">Rows"], mistakes[:_MOST_CONTRASTS])
    rows = [(f"{low:.1f} to {high:.1f}", f"{n:,}", f"{said:.1%}", f"{right:.1%}") for low, high, n, said, right in used]
    _table(["Top probability", ">Rows", ">Mean", ">Accuracy"], rows)
    line(f"Calibration error {bins.error:.4f}", gap=True)


def comparison(results: Results, readings: Mapping[str, Reading], encoder: Encoder, folds: int, as_json: bool) -> None:
    first = next(iter(results.values()))[0]
    _note_look_alikes(first.classes, encoder)
    if as_json:
        models = [{"model": name, **_totals(found), "seconds": seconds} for name, (found, seconds) in results.items()]
        kinds = {name: encoder.kinds.get(name, "ignore") for name in readings}
        return print(json.dumps({"rows": first.rows, "folds": folds, "columns": kinds, "models": models}))
    line(f"{folds}-fold cross-validation: {counted(first.rows, 'row')}, {counted(len(first.classes), 'class')}")
    _columns(readings, encoder, {})
    rows = [
        (name, f"{found.accuracy:.2%}", f"{found.log_loss:.4f}", f"{found.calibration.error:.4f}", f"{seconds:.3f}")
        for name, (found, seconds) in results.items()
    ]
    _table(["Model", ">Accuracy", ">Log-loss", ">Calibration error", ">Seconds a fold"], rows)


def _note_look_alikes(classes: Sequence[str], encoder: Encoder) -> None:
    for group in look_alikes(classes)[:_MOST_NOTES]:
        note(f"These labels look alike, but are different classes: {listed(list(map(repr, group)))}.")
    for name, group in encoder.look_alikes()[:_MOST_NOTES]:
        note(f"In {name!r}, these look alike, but are different levels: {listed(list(map(repr, group)))}.")


def _totals(found: Assessment) -> dict[str, float]:
    return {"accuracy": found.accuracy, "log_loss": found.log_loss, "calibration_error": found.calibration.error}


def _columns(readings: Mapping[str, Reading], encoder: Encoder, gaps: Mapping[str, int]) -> None:
    """A long table is cut short by joining neighbours that were read alike."""
    groups: list[tuple[list[str], Reading]] = []
    for name in readings:
        reading = Reading(encoder.kinds.get(name, "ignore"), readings[name].reason, unit=encoder.units.get(name, ""))
        if len(readings) > _MOST_LINES and groups and groups[-1][1] == reading:
            groups[-1][0].append(name)
        else:
            groups.append(([name], reading))

    def row(names: list[str], reading: Reading) -> tuple[str, ...]:
        details = list(filter(None, [reading.reason, reading.unit and f"in {reading.unit}"]))
        if len(names) > 1:
            details.append(counted(len(names), "column"))
        elif names[0] in encoder.vocabularies:
            values = list(encoder.vocabularies[names[0]])
            examples = f": {listed(values)}" if reading.kind == "category" else ""
            details.append(counted(len(values), _VALUES[reading.kind]) + examples)
        if missing := sum(gaps.get(name, 0) for name in names):
            details.append(f"{missing:,} missing")
        shown = names[0] if len(names) == 1 else f"{shortened(names[0])} … {shortened(names[-1])}"
        return shown, "left out" if reading.kind == "ignore" else reading.kind, "; ".join(details)

    _table(["Column", "Read as", ""], [row(*group) for group in groups], len(groups))


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]], most: int = _MOST_LINES) -> None:
    """A heading that starts with > is right-aligned. `Text` keeps brackets from being read as markup."""
    table, rows = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False), list(rows)
    for heading in headings:
        title = Text(printable(heading.removeprefix(">")))
        table.add_column(title, justify="right" if heading.startswith(">") else "left", overflow="fold")
    for row in rows[:most]:
        table.add_row(*(Text(printable(shortened(cell, 200))) for cell in row))
    if len(rows) > most:
        table.add_row(f"and {len(rows) - most:,} more")
    console = Console(width=None if sys.stdout.isatty() else 200)
    with console.capture() as captured:
        console.print(table)
    print("", *map(str.rstrip, captured.get().splitlines()), sep="\n")

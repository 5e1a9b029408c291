"""Several cross-validated models, best first, beside the baseline."""

from collections.abc import Mapping

from jgen._cli.reports import models, scores
from jgen._cli.reports.layout import MOST_LINES, print_json, print_table
from jgen._cli.text import counted, line
from jgen._tables.encoder import Encoder
from jgen._tables.kinds import Reading
from jgen._tables.validation import Validation

Results = Mapping[str, Validation]


def as_json(results: Results, baseline: Validation, readings: Mapping[str, Reading], encoder: Encoder) -> None:
    first, kinds = next(iter(results.values())), encoder.columns
    models.note_look_alikes(first.pooled.classes, encoder)
    records = [
        {"model": name, **scores.record(own, own.pooled), "seconds": own.seconds} for name, own in results.items()
    ]
    columns = {name: kinds.get(name, "ignore") for name in readings}
    table = {"rows": first.pooled.rows, "folds": len(first.folds), "columns": columns}
    print_json(table | {"models": records, "baseline": scores.record(baseline)})


def as_text(
    results: Results, baseline: Validation, readings: Mapping[str, Reading], encoder: Encoder, gaps: Mapping[str, int]
) -> None:
    best, first = next(iter(results.items()))
    rows, classes = first.pooled.rows, first.pooled.classes
    models.note_look_alikes(classes, encoder)
    line(f"{len(first.folds)}-fold cross-validation: {counted(rows, 'row')}, {counted(len(classes), 'class')}")
    scores.print_rule(first.pooled)
    models.columns(readings, encoder, {name: count for name, count in gaps.items() if count}, rows)
    scored = {**results, scores.BASELINE: baseline}
    errors = [f"{own.overall()[0]['calibration_error']:.4f}" for own in scored.values()]
    seconds = [*(f"{own.seconds:.3f}" for own in results.values()), ""]
    scores.print_overall(scored, {">Calibration error": errors, ">Seconds a fold": seconds})
    line(f"± is a standard error over folds. {scores.guess(baseline.pooled)}", gap=True)

    shown = results if len(classes) * len(results) <= MOST_LINES else {best: first}
    by_class = {name: own.by_class() for name, own in shown.items()}
    lines = [(label, name, *scores.rates(own[label])) for label in classes for name, own in by_class.items()]
    print_table(["Class", "Model", ">Precision", ">Recall"], lines)
    if first.pooled.policy.event is not None:
        line(f"The out-of-fold probabilities of {best}:", gap=True)
        scores.print_calibration(first.pooled)

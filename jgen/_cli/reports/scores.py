"""How well a model predicts."""

import math
from collections.abc import Mapping
from itertools import pairwise
from typing import Any

from jgen._cli.reports.layout import amount, figure, print_json, print_table
from jgen._cli.text import counted, line
from jgen._prediction.events import EVENT_EDGES, TENTHS, Edges, thresholds
from jgen._prediction.metrics import Calibration
from jgen._tables.assessment import Assessment, Figures
from jgen._tables.validation import Validation

BASELINE = "class shares"

_FIGURES = {
    "accuracy": ("Accuracy", ".2%"),
    "log_loss": ("Log-loss", ".4f"),
    "auc": ("AUC", ".3f"),
    "cost": ("Mean cost", ".3f"),
}
_MOST_IN_MATRIX, _MOST_MISTAKES = 12, 15


def evaluation(name: str, found: Assessment, baseline: Assessment, as_json: bool) -> None:
    if as_json:
        details = {
            "classes": found.classes,
            "confusion": found.confusion.tolist(),
            "calibration": _bins(found.calibration, TENTHS, "confidence", "accuracy"),
        }
        return print_json({"rows": found.rows, **record(found, found), **details, "baseline": record(baseline)})
    figures = found.overall()[0]
    line(f"{counted(found.rows, 'row')}: accuracy {figures['accuracy']:.2%}, log-loss {figures['log_loss']:.4f}")
    print_rule(found)
    print_overall({name: found, BASELINE: baseline})
    line(f"± is a standard error over rows. {guess(baseline)}", gap=True)
    _print_confusion(found)
    rows = [(label, amount(own["rows"]), *rates(own)) for label, own in found.by_class().items()]
    print_table(["Class", ">Rows", ">Precision", ">Recall"], rows)
    print_calibration(found)


def record(scored: Assessment | Validation, pooled: Assessment | None = None) -> dict[str, Any]:
    """The figures as JSON, with the event's tables if the `pooled` rows are given."""
    figures, errors = scored.overall()
    content: dict[str, Any] = {**figures, "standard_errors": errors, "by_class": scored.by_class()}
    if pooled is not None and pooled.policy.event is not None:
        content["event"] = {
            "class": pooled.policy.classes[pooled.policy.event],
            "calibration": _bins(pooled.event_bins, EVENT_EDGES, "predicted", "observed"),
            "thresholds": [threshold._asdict() for threshold in thresholds(pooled.event_bins)],
        }
    return content


def guess(baseline: Assessment) -> str:
    guesses = " or ".join(sorted({repr(predicted) for _, predicted in baseline.pairs}))
    return f"The class shares ignore every column, and always predict {guesses}."


def print_rule(found: Assessment) -> None:
    """What a prediction is, unless it is the likeliest class."""
    policy = found.policy
    if policy.costs is not None:
        line("A prediction is the class of least expected cost.")
    elif policy.threshold is not None and policy.event is not None:
        line(f"{policy.classes[policy.event]!r} is predicted where its probability is {policy.threshold:g} or more.")


def print_overall(scored: Mapping[str, Assessment | Validation], more: Mapping[str, list[str]] | None = None) -> None:
    """A line for each model, with `more` columns after its figures."""
    found = [own.overall() for own in scored.values()]
    columns = {
        f">{title}": [figure(figures[key], form, errors[key]) for figures, errors in found]
        for key, (title, form) in _FIGURES.items()
        if key in found[0][0]
    }
    columns = {"Model": list(scored), **columns, **(more or {})}
    print_table(list(columns), zip(*columns.values(), strict=True))


def rates(figures: Figures) -> list[str]:
    return [figure(figures[key], ".1%", figures.get(f"{key}_error", math.nan)) for key in ("precision", "recall")]


def print_calibration(found: Assessment) -> None:
    """That of the event, with the thresholds to choose from. Without an event, that of the likeliest class."""
    if found.policy.event is None:
        _print_bins(["Top probability", ">Rows", ">Mean", ">Accuracy"], found.calibration, TENTHS, ".1f", ".1%")
        return line(f"Calibration error {found.calibration.error:.4f}", gap=True)
    event, bins = found.policy.classes[found.policy.event], found.event_bins
    _print_bins([f"P({event})", ">Rows", ">Predicted", ">Observed"], bins, EVENT_EDGES, "g", ".2%")
    expected, observed = bins.confidence_sum.sum(), amount(bins.correct.sum())
    line(
        f"Rows of {event!r}: {expected:,.1f} predicted, {observed} observed. Calibration error {bins.error:.4f}",
        gap=True,
    )
    rows = [(f"{least:g}", *(figure(share, ".1%") for share in shares)) for least, *shares in thresholds(bins)]
    if rows:
        print_table(["Threshold", ">Rows flagged", ">Precision", ">Recall"], rows)


def _print_confusion(found: Assessment) -> None:
    if len(classes := found.classes) <= _MOST_IN_MATRIX:
        rows = [(name, *map(amount, counts)) for name, counts in zip(classes, found.confusion, strict=True)]
        return print_table(["True \\ predicted", *(f">{name}" for name in classes)], rows)
    mistakes = [(*pair, amount(count)) for pair, count in found.pairs.most_common() if pair[0] != pair[1]]
    line("The commonest mistakes follow. --json and --plot give the whole confusion matrix.", gap=True)
    print_table(["True", "Predicted", ">Rows"], mistakes[:_MOST_MISTAKES])


def _print_bins(headings: list[str], bins: Calibration, edges: Edges, edge_form: str, form: str) -> None:
    rows = [
        (f"{low:{edge_form}} to {high:{edge_form}}", amount(count), f"{said:{form}}", f"{happened:{form}}")
        for low, high, count, said, happened in map(dict.values, _bins(bins, edges, "said", "happened"))
    ]
    print_table(headings, rows)


def _bins(bins: Calibration, edges: Edges, said: str, happened: str) -> list[dict[str, float]]:
    columns = pairwise(edges.tolist()), bins.count.tolist(), bins.confidence.tolist(), bins.accuracy.tolist()
    return [
        {"from": low, "to": high, "rows": int(count) if count.is_integer() else count, said: mean, happened: share}
        for (low, high), count, mean, share in zip(*columns, strict=True)
        if count
    ]

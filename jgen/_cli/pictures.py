"""The files that `--plot` writes."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from jgen._cli.interrupts import unwinding
from jgen._data.storage import replacing
from jgen._tables.assessment import Assessment
from jgen._tables.validation import Validation
from jgen.plot._comparison import draw_comparison
from jgen.plot._events import draw_event_calibration, draw_thresholds
from jgen.plot._scores import draw_calibration, draw_confusion


def scores(found: Assessment, path: str) -> None:
    policy = found.policy
    figure = Figure((11.5, 5.2) if policy.event is None else (15, 4.8), layout="constrained")
    panels = figure.subplots(1, 2 if policy.event is None else 3)
    draw_confusion(found.confusion, found.classes, panels[0])
    if policy.event is None:
        draw_calibration(found.calibration, panels[1])
    else:
        draw_event_calibration(found.event_bins, policy.classes[policy.event], panels[1])
        draw_thresholds(found.event_bins, policy.classes[policy.event], policy.threshold, panels[2])
    _save(figure, path)


def comparison(results: Mapping[str, Validation], baseline: Validation, path: str) -> None:
    values, errors = zip(*(own.overall() for own in (*results.values(), baseline)), strict=True)
    panels = {"log_loss": ("Log-loss", ".3f"), "accuracy": ("Accuracy", ".1%"), "auc": ("AUC", ".3f")}
    panels |= {"cost": ("Mean cost", ".3g")} if "cost" in values[0] else {}
    figure = Figure((3.4 * (len(panels) + 1), 1.5 + 0.5 * len(results)), layout="constrained")
    *axes, last = figure.subplots(1, len(panels) + 1, sharey=True)
    for ax, (key, (title, form)) in zip(axes, panels.items(), strict=True):
        *own, guessed = (figures[key] for figures in values)
        draw_comparison(list(results), own, [figures[key] for figures in errors[:-1]], guessed, title, form, ax)
    seconds = [own.seconds for own in results.values()]
    draw_comparison(list(results), seconds, [np.nan] * len(results), None, "Seconds a fold", ".3f", last)
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False)
    _save(figure, path)


def _save(figure: Figure, path: str) -> None:
    with unwinding(), replacing(path) as file:
        figure.savefig(file, format=Path(path).suffix[1:].lower(), dpi=150)

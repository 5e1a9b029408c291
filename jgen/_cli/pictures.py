"""The files that `--plot` writes."""

from pathlib import Path

from matplotlib.figure import Figure

from jgen._cli.interrupts import unwinding
from jgen._cli.reports import Results
from jgen._data.storage import replacing
from jgen._tables.assessment import Assessment
from jgen.plot._scores import draw_calibration, draw_confusion
from jgen.plot._style import ACCENT


def scores(found: Assessment, path: str) -> None:
    figure = Figure((11.5, 5.2), layout="constrained")
    left, right = figure.subplots(1, 2)
    draw_confusion(found.confusion, found.classes, left)
    draw_calibration(found.calibration, right)
    _save(figure, path)


def comparison(results: Results, path: str) -> None:
    figure = Figure((10, 1 + 0.5 * len(results)), layout="constrained")
    panels = [
        ("Error rate", "{:.1%}", [1 - assessment.accuracy for assessment, _ in results.values()]),
        ("Log-loss", "{:.3f}", [assessment.log_loss for assessment, _ in results.values()]),
        ("Seconds a fold", "{:.3f}", [seconds for _, seconds in results.values()]),
    ]
    for ax, (title, form, values) in zip(figure.subplots(1, 3, sharey=True), panels, strict=True):
        ax.bar_label(ax.barh(list(results), values, 0.6, color=ACCENT), fmt=form, padding=3)
        ax.set(title=title, xticks=[], xlim=(0, 1.25 * max(values) or 1), ylim=(len(results) - 0.5, -0.5))
        ax.spines[["top", "right", "bottom"]].set_visible(False)
    _save(figure, path)


def _save(figure: Figure, path: str) -> None:
    with unwinding(), replacing(path) as file:
        figure.savefig(file, format=Path(path).suffix[1:].lower(), dpi=150)

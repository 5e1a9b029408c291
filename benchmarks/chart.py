"""The chart of ratios."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import LogLocator, NullLocator

from benchmarks.measure import Result
from benchmarks.tables import number

_INK = "#222222"
_MET, _MISSED, _FAILED = "jgen", "a target of the row missed", "failed the accuracy check"
_COLOURS = {_MET: "#2a78b5", _MISSED: "#e08a2e", _FAILED: "#b5b5b5"}
_TARGET: dict[str, Any] = {"marker": "|", "markersize": 13, "markeredgewidth": 1.6, "color": _INK, "linestyle": ""}
_WRAPPER: dict[str, Any] = {"marker": "o", "markersize": 5, "markerfacecolor": "white", "color": _INK, "linestyle": ""}


def save(draw: Callable[[Figure], None], path: Path) -> None:
    figure = Figure(figsize=(9, 6), layout="constrained")
    draw(figure)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=130)


def save_ratios(results: Sequence[Result], title: str, machine: dict[str, Any], path: Path) -> None:
    if compared := [result for result in results if result.get("ratios")]:
        where = machine["hardware"] if machine["platform"] == "cpu" else machine["device"]
        save(partial(_draw_ratios, compared, f"{title} ({where})"), path)


def _draw_ratios(results: Sequence[Result], title: str, figure: Figure) -> None:
    figure.set_size_inches(9, 1.5 + 0.25 * len(results))
    axes, extremes = figure.subplots(), [1.0]
    for place, result in enumerate(results):
        ratio, *others = (result["ratios"][name] for name in result["ours"])
        targets = [result["target"]] if result["target"] else []
        axes.barh(place, ratio - 1, 0.68, left=1, color=_COLOURS[_outcome(result)])
        axes.plot(targets, [place] * len(targets), **_TARGET)
        axes.plot(others, [place] * len(others), **_WRAPPER)
        axes.text(1.01, place, f"{number(ratio)}×", transform=axes.get_yaxis_transform(), va="center")
        extremes += [ratio, *others, *targets]
    axes.axvline(1, color=_INK, linewidth=0.8)
    axes.set(xscale="log", xlim=(min(extremes) / 1.15, max(extremes) * 1.15), ylim=(len(results) - 0.4, -0.6))
    axes.set_yticks(range(len(results)), [result["name"] for result in results], parse_math=False)
    axes.set_xlabel("Times as fast as the fastest peer")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if max(extremes) / min(extremes) < 1e3 else (1,)))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.tick_params(length=0)
    axes.grid(axis="x", color="#e4e4e4")
    axes.set_axisbelow(True)
    axes.spines[:].set_visible(False)
    key = [Patch(color=colour, label=name) for name, colour in _COLOURS.items() if name in map(_outcome, results)]
    marks_key = [Line2D([], [], label="jgen.sklearn", **_WRAPPER), Line2D([], [], label="target", **_TARGET)]
    figure.legend(handles=[*key, *marks_key], loc="outside lower center", ncols=5, frameon=False)
    figure.suptitle(title, parse_math=False)


def _outcome(result: Result) -> str:
    return _FAILED if not result["correct"] else _MISSED if result["met"] is False else _MET

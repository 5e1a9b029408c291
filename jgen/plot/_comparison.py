"""One figure of several models, with its standard errors and a baseline."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from jgen.plot._style import ACCENT, INK, MUTED, axes


def draw_comparison(
    models: Sequence[str],
    values: Sequence[float],
    errors: Sequence[float],
    baseline: float | None,
    title: str,
    form: str,
    ax: Axes | None,
) -> Axes:
    ax, places = axes(ax), np.arange(len(models))
    ax.errorbar(values, places, xerr=errors, fmt="o", color=ACCENT, capsize=3, label="± one standard error over folds")
    for value, place in zip(values, places.tolist(), strict=True):
        if np.isfinite(value):
            above = {"xytext": (0, 6), "textcoords": "offset points", "ha": "center", "va": "bottom"}
            ax.annotate(f"{value:{form}}", (value, place), color=INK, fontsize="small", **above)  # type: ignore[arg-type]
    if baseline is not None:
        ax.axvline(baseline, linestyle="--", color=MUTED, linewidth=1, label="Guessing the class shares")
    ax.margins(x=0.15)
    ax.set_yticks(places, models)
    ax.set(title=title, ylim=(len(models) - 0.5, -0.7))
    if baseline is None:
        ax.set_xlim(-0.15 * max(values), 1.15 * max(values))
    ax.xaxis.set_major_locator(MaxNLocator(4))
    if form.endswith("%"):
        ax.xaxis.set_major_formatter(PercentFormatter(1))
    return ax

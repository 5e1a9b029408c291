"""The probabilities of one class: how well they are calibrated, and what each threshold on them gives.

Probabilities lie on a scale of log-odds. On a plain one, a predicted 0.0001% and an observed 2% would both look like 0.
"""

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import NullLocator, PercentFormatter

from jgen._prediction.events import thresholds
from jgen._prediction.metrics import Calibration
from jgen.plot._style import ACCENT, LITERAL, MUTED, axes, colours, legend, names

_TICKS = (0.0001, 0.001, 0.01, 0.1, 0.5, 0.9, 0.99, 0.999, 0.9999)
_NORMAL_95 = 1.959964


def draw_event_calibration(totals: Calibration, event: object, ax: Axes | None) -> Axes:
    """A rate beyond the scale is drawn at its end."""
    ax, used, (name,) = axes(ax), totals.count > 0, names([event], 1, "event")
    predicted, observed, low, high = (
        np.clip(rates[used], _TICKS[0], _TICKS[-1]) for rates in (totals.confidence, totals.accuracy, *wilson(totals))
    )
    ax.set(xscale="logit", yscale="logit")
    ax.plot(_TICKS, _TICKS, "--", color=MUTED, linewidth=1, label="Perfect")
    ax.vlines(predicted, low, high, color=ACCENT, alpha=0.45, linewidth=2, label="95% interval")
    sizes = 12 + 70 * np.sqrt(totals.count[used] / totals.count.max())
    inside = (observed > _TICKS[0]) & (observed < _TICKS[-1])
    if not inside.all():
        ends = predicted[~inside], observed[~inside], sizes[~inside]
        ax.scatter(*ends, color="white", edgecolor=ACCENT, zorder=3, label="None of the rows, or all")
    ax.scatter(predicted[inside], observed[inside], sizes[inside], color=ACCENT, zorder=3, label="Rows, by area")
    ax.set(xlim=(6e-5, 1 - 6e-5), ylim=(6e-5, 1 - 6e-5), aspect="equal")
    for axis in ax.xaxis, ax.yaxis:
        axis.set_ticks(_TICKS, ["≤0.01", *(f"{100 * tick:g}" for tick in _TICKS[1:-1]), "≥99.99"], fontsize="small")
        _without_minor_ticks(axis)
    said, happened = (total.sum() / totals.count.sum() for total in (totals.confidence_sum, totals.correct))
    ax.set_title(f"Predicted {said:.2%}, observed {happened:.2%}")
    ax.set_xlabel(f"Predicted probability of {name}, %", **LITERAL)
    ax.set_ylabel(f"Observed rate of {name}, %", **LITERAL)
    ax.legend(loc="upper left", frameon=False, fontsize="small", handlelength=1.2)
    return ax


def draw_thresholds(totals: Calibration, event: object, chosen: float | None, ax: Axes | None) -> Axes:
    ax, (name,) = axes(ax), names([event], 1, "event")
    least, flagged, precision, recall = np.reshape(thresholds(totals), (-1, 4)).T
    curves = {"Precision": precision, "Recall": recall, "Rows flagged": flagged}
    ax.set(xscale="logit", xlim=(7e-4, 1 - 7e-4), ylim=(0, 1.03), title="At each threshold")
    lines = {
        label: ax.plot(least, shares, "o-", color=colour, markersize=4)[0]
        for (label, shares), colour in zip(curves.items(), colours(3), strict=True)
    }
    if chosen is not None:
        lines[f"--threshold {chosen:g}"] = ax.axvline(chosen, linestyle="--", color=MUTED, linewidth=1)
    ax.set_xticks(_TICKS[1:-1], [f"{tick:g}" for tick in _TICKS[1:-1]])
    _without_minor_ticks(ax.xaxis)
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.set_xlabel(f"Least probability of {name} that is flagged", **LITERAL)
    legend(ax, list(lines.values()), list(lines), frameon=False, fontsize="small")
    return ax


def wilson(totals: Calibration) -> tuple[Float[np.ndarray, " bins"], Float[np.ndarray, " bins"]]:
    """The 95% interval of each bin's observed rate. SciPy's takes no fractional weights."""
    rate, prior = totals.accuracy, _NORMAL_95**2 / np.where(totals.count > 0, totals.count, np.nan)
    half = np.sqrt(np.maximum(0, prior * rate * (1 - rate)) + prior**2 / 4)
    return (rate + prior / 2 - half) / (1 + prior), (rate + prior / 2 + half) / (1 + prior)


def _without_minor_ticks(axis: Axis) -> None:
    axis.set_minor_locator(NullLocator())

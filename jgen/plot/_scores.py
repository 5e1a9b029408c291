"""How good predictions are: the confusion matrix and calibration."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Real
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter
from numpy.typing import ArrayLike

from jgen._prediction.events import EVENT_EDGES, binned
from jgen._prediction.metrics import Calibration, class_numbers, confusion
from jgen.plot._events import draw_event_calibration, wilson
from jgen.plot._style import ACCENT, INK, LITERAL, MUTED, axes, names

MOST_CLASSES = 4096
_MOST_NAMED, _MOST_COUNTED = 50, 30


def confusion_matrix(
    y: ArrayLike, predicted: ArrayLike, *, class_names: Sequence[object] | None = None, ax: Axes | None = None
) -> Axes:
    """Counts of true against predicted classes, shaded by their share of the true class.

    Arguments:

    - `y`: the true class of each row, [n], as integers from 0.
    - `predicted`: the predicted class of each row, [n].
    - `class_names`: a name for each class. Left out, the classes are numbered up to the highest that occurs.
    - `ax`: the axes to draw on. Left out, those of a new figure.

    >>> from matplotlib.figure import Figure
    >>> confusion_matrix([0, 0, 1, 1], [0, 1, 1, 1], class_names=["ham", "spam"], ax=Figure().subplots()).get_title()
    'Accuracy 75.0%'
    """
    if class_names is None:
        both = class_numbers(y, "y", None, None), class_numbers(predicted, "predicted", None, None)
        num_classes = 1 + int(np.concatenate(both).max(initial=0))
    else:
        num_classes = len(class_names)
    if num_classes > MOST_CLASSES:
        raise ValueError(f"A confusion matrix shows at most {MOST_CLASSES:,} classes, not {num_classes:,}.")
    return draw_confusion(confusion(y, predicted, num_classes), class_names, ax)


def calibration(
    y: ArrayLike,
    probabilities: ArrayLike,
    *,
    bins: int | None = None,
    event: int | None = None,
    class_names: Sequence[object] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """How often the `event` happens, or the predicted class is right, against the probability it was given.

    Arguments:

    - `y`: the true class of each row, [n], as integers from 0.
    - `probabilities`: each row's probability of each class, [n, k].
    - `bins`: how many equal ranges of probability the rows are grouped into. The default is 10, or for an event
      ranges that narrow toward 0 and 1.
    - `event`: the class to follow. Of two classes it is by default the rarer in `y`.
    - `class_names`: a name for each class.
    - `ax`: the axes to draw on. Left out, those of a new figure.

    >>> from matplotlib.figure import Figure
    >>> calibration([0, 0, 0, 1], [[0.75, 0.25]] * 4, ax=Figure().subplots()).get_title()
    'Predicted 25.00%, observed 25.00%'
    """
    of_top = Calibration.of(y, probabilities, 10 if bins is None else bins)
    _check_rows(of_top.count)
    y, probabilities = np.asarray(y), np.asarray(probabilities, float)
    k = probabilities.shape[1]
    if event is None and k != 2:
        return draw_calibration(of_top, ax)
    event = int(2 * y.sum() <= len(y)) if event is None else int(class_numbers([event], "event", 1, k)[0])
    edges = EVENT_EDGES if bins is None else np.arange(bins + 1) / bins
    totals = binned(probabilities[:, event], y == event, np.ones(len(y)), edges)
    return draw_event_calibration(totals, names(class_names, k, "class_names", "class {}")[event], ax)


def draw_confusion(counts: Real[np.ndarray, "k k"], class_names: Sequence[object] | None, ax: Axes | None) -> Axes:
    _check_rows(counts)
    k, labels, ax = len(counts), names(class_names, len(counts), "class_names"), axes(ax)
    shares = counts / np.maximum(counts.sum(1, keepdims=True), 1)
    image = ax.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    bar = ax.figure.colorbar(image, cax=ax.inset_axes((1.03, 0, 0.035, 1)), format=PercentFormatter(1))
    bar.set_label("Share of the true class")
    bar.outline.set_visible(False)  # type: ignore[operator]
    ax.set(xlabel="Predicted class", ylabel="True class", title=f"Accuracy {np.trace(counts) / counts.sum():.1%}")
    ax.spines[:].set_visible(False)
    ax.tick_params(length=0)

    cell_points = 0.85 * min(ax.bbox.size) * 72 / ax.figure.dpi / k
    if k <= _MOST_NAMED:
        size = min(10, 0.9 * cell_points)
        crowded = 0.6 * size * max(map(len, labels)) > cell_points
        slant: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if crowded else {}
        ax.set_xticks(range(k), labels, fontsize=size, **slant, **LITERAL)
        ax.set_yticks(range(k), labels, fontsize=size, **LITERAL)
    if k <= _MOST_COUNTED:
        size = min(11, 1.5 * cell_points / max(2, len(f"{counts.max():.0f}")))
        for row, column in np.argwhere(counts):
            colour = "white" if shares[row, column] > 0.55 else INK
            ax.text(column, row, _count(counts[row, column]), color=colour, fontsize=size, ha="center", va="center")
    return ax


def draw_calibration(totals: Calibration, ax: Axes | None) -> Axes:
    _check_rows(totals.count)
    ax, used, bins = axes(ax), totals.count > 0, len(totals.count)
    confidence, accuracy = totals.confidence[used], totals.accuracy[used]
    low, high = (bounds[used] for bounds in wilson(totals))

    shares = totals.count / totals.count.sum()
    ax.bar((np.arange(bins) + 0.5) / bins, shares, 0.92 / bins, color="#e3e3e3", label="Rows")
    ax.plot([0, 1], [0, 1], "--", color=MUTED, linewidth=1, label="Perfect")
    ax.vlines(confidence, low, high, color=ACCENT, alpha=0.45, linewidth=2, label="95% interval")
    sizes = 12 + 70 * np.sqrt(shares[used] / shares.max())
    ax.scatter(confidence, accuracy, sizes, color=ACCENT, clip_on=False, zorder=3, label="Accuracy")
    ax.set(xlim=(0, 1), ylim=(0, 1.03), aspect="equal", title=f"Calibration error {totals.error:.3f}")
    ax.set(xlabel="Probability of the predicted class", ylabel="Share")
    ax.legend(loc="upper left", frameon=False, fontsize="small", handlelength=1.2)
    return ax


def _count(weight: float) -> str:
    return f"{weight:.0f}" if weight == int(weight) or weight >= 100 else f"{weight:.2g}"


def _check_rows(counts: np.ndarray) -> None:
    if not counts.any():
        raise ValueError("There are no rows to plot.")

"""Rows and classes in a plane: decision regions, and the discriminant projection."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float, Int
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from jgen._data.rows.sources import read
from jgen._families.contract import Input
from jgen._generative.model import Classifier
from jgen._logistic.model import LogisticClassifier
from jgen._prediction.metrics import class_numbers
from jgen._prediction.model import Model
from jgen.plot._style import INK, LITERAL, axes, colours, legend, names

MOST_POINTS = 5000
_MOST_IN_LEGEND = 32
_GRID, _MARGIN = 256, 0.06
_DEVIATIONS = 2
_MARKERS = "os^DvPX"

Curve = Float[np.ndarray, "2 points"]
Palette = Float[np.ndarray, "k 4"]


def decision_regions(
    model: Model,
    x: ArrayLike,
    y: ArrayLike,
    *,
    class_names: Sequence[object] | None = None,
    column_names: Sequence[object] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Where a Gaussian or logistic model of two columns predicts each class, paler where it is less sure.

    Each Gaussian class gets an ellipse at two standard deviations.

    Arguments:

    - `model`: the fitted model.
    - `x`: the rows to mark, [n, 2]. Of more than 5,000, a sample is drawn.
    - `y`: the true class of each row, [n], as integers from 0.
    - `class_names`: a name for each class, in place of its number.
    - `column_names`: the labels of the two axes. Left out, those of a data frame's columns, or x0 and x1.
    - `ax`: the axes to draw on. Left out, those of a new figure.

    >>> import jgen
    >>> from matplotlib.figure import Figure
    >>> x, y = np.array([[0, 0], [1, 2], [2, 1], [4, 4], [5, 6], [6, 5]]), [0, 0, 0, 1, 1, 1]
    >>> model = jgen.fit(jgen.Gaussian("tied"), x, y, method="ml")
    >>> decision_regions(model, x, y, column_names=["length", "depth"], ax=Figure().subplots()).get_xlabel()
    'length'
    """
    gaussian = isinstance(model, Classifier) and _has_ellipses(model)
    if not (gaussian or isinstance(model, LogisticClassifier)) or model.widths[0][1] != 2:
        raise ValueError("Decision regions need a Gaussian or logistic model fitted on two columns, such as x[:, :2].")
    points, codes = _rows(model, x, y)
    labels = names(class_names, model.num_classes, "class_names")
    columns = names(getattr(x, "columns", None) if column_names is None else column_names, 2, "column_names", "x{}")
    ellipses = dict(_ellipses(model)) if isinstance(model, Classifier) else {}
    across, up = map(_span, np.concatenate([points.T, *ellipses.values()], 1))
    scores = np.asarray(model.predict_log_proba(np.stack(np.meshgrid(across, up), -1).reshape(-1, 2)))

    ax, palette = axes(ax), colours(model.num_classes)
    _shade(ax, across, up, scores.reshape(_GRID, _GRID, -1), palette)
    for label, curve in ellipses.items():
        ax.plot(*curve, color=palette[label], linewidth=1.5)
    _legend(ax, _scatter(ax, points, codes, palette), labels)
    ax.set(xlim=across[[0, -1]], ylim=up[[0, -1]])
    ax.set_xlabel(columns[0], **LITERAL)
    ax.set_ylabel(columns[1], **LITERAL)
    return ax


def projection(
    model: Classifier,
    x: ArrayLike,
    y: ArrayLike,
    *,
    class_names: Sequence[object] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The rows on a tied Gaussian's two best discriminant directions, or histograms if it has only one.

    Arguments:

    - `model`: a fitted `Gaussian("tied")` model of two or more classes.
    - `x`: the rows to mark, [n, d]. Of more than 5,000, a sample is drawn.
    - `y`: the true class of each row, [n], as integers from 0.
    - `class_names`: a name for each class, in place of its number.
    - `ax`: the axes to draw on. Left out, those of a new figure.

    >>> import jgen
    >>> from matplotlib.figure import Figure
    >>> x, y = np.array([[0, 0], [1, 2], [2, 1], [4, 4], [5, 6], [6, 5]]), [0, 0, 0, 1, 1, 1]
    >>> model = jgen.fit(jgen.Gaussian("tied"), x, y, method="ml")
    >>> projection(model, x, y, ax=Figure().subplots()).get_xlabel()
    'Discriminant'
    """
    if not isinstance(model, Classifier) or not hasattr(type(model.density), "projection") or model.num_classes < 2:
        raise ValueError('The discriminant projection needs a Gaussian("tied") model of two or more classes.')
    points, codes = _rows(model, x, y)
    labels, palette = names(class_names, model.num_classes, "class_names"), colours(model.num_classes)
    projected = np.asarray(model.project(np.concatenate([points, _means(model)])))
    points, centres = projected[: len(codes), :2], projected[len(codes) :, :2]
    shares = np.asarray(model.projection().explained)

    ax = axes(ax)
    if len(shares) == 1:
        handles = _histograms(ax, points[:, 0], codes, palette)
        ax.set(xlabel="Discriminant", ylabel="Rows")
    else:
        handles = _scatter(ax, points, codes, palette)
        for label in _occurring(model):
            ax.plot(*_ellipse(centres[label], np.eye(2)), color=palette[label], linewidth=1.5)
        ax.set_xlabel(f"Discriminant 1 ({shares[0]:.0%} of the variance between classes)")
        ax.set_ylabel(f"Discriminant 2 ({shares[1]:.0%})")
        ax.set_aspect("equal", adjustable="datalim")
    _legend(ax, handles, labels)
    return ax


def _rows(model: Model, x: ArrayLike, y: ArrayLike) -> tuple[Float[np.ndarray, "n d"], Int[np.ndarray, " n"]]:
    """The checked rows: a sample of them where there are too many to see."""
    source = read(Input.NUMBERS, x)
    if source.width != model.widths[0][1] or len(source) == 0:
        raise ValueError(f"x must be rows of {model.widths[0][1]} columns, but has shape {source.array.shape}.")
    codes = class_numbers(y, "y", len(source), model.num_classes)
    chosen = np.sort(np.random.default_rng(0).choice(len(codes), min(len(codes), MOST_POINTS), replace=False))
    return np.asarray(source.array[chosen], np.float64), codes[chosen]


def _span(values: Float[np.ndarray, " n"]) -> Float[np.ndarray, " grid"]:
    values = values[np.isfinite(values)]
    margin = _MARGIN * np.ptp(values) or max(1, _MARGIN * abs(values[0]))
    return np.linspace(values.min() - margin, values.max() + margin, _GRID)


def _shade(ax: Axes, across: np.ndarray, up: np.ndarray, scores: Float[np.ndarray, "g g k"], palette: Palette) -> None:
    winner, k = scores.argmax(-1), scores.shape[-1]
    # A class of probability 0 has an infinite score, which no contour can cross.
    scores = np.maximum(scores, -1e6)
    best, runner_up = scores.max(-1), np.partition(scores, max(0, k - 2))[..., max(0, k - 2)]
    image = palette[winner]
    image[..., 3] = 0.03 + 0.17 * (np.exp(best) - np.exp(runner_up))
    ax.imshow(image, extent=(across[0], across[-1], up[0], up[-1]), origin="lower", aspect="auto")
    # Every border has two sides, so the first class's is drawn by its neighbours.
    for label in np.unique(winner)[1:]:
        lead = scores[..., label] - np.where(winner == label, runner_up, best)
        ax.contour(across, up, lead, [0], colors=INK, linewidths=0.7)


def _scatter(
    ax: Axes, points: Float[np.ndarray, "n 2"], y: Int[np.ndarray, " n"], palette: Palette
) -> dict[int, Artist]:
    size = float(np.clip(6000 / len(y), 5, 26))
    style: dict[str, Any] = {"s": size, "edgecolors": "white", "linewidths": size / 60, "alpha": 0.9, "zorder": 3}
    return {
        label: ax.scatter(*points[y == label].T, color=palette[label], marker=_MARKERS[label % len(_MARKERS)], **style)
        for label in np.unique(y).tolist()
    }


def _histograms(
    ax: Axes, values: Float[np.ndarray, " n"], y: Int[np.ndarray, " n"], palette: Palette
) -> dict[int, Artist]:
    edges = np.histogram_bin_edges(values, min(40, 2 * int(np.sqrt(len(y)))))
    return {
        label: ax.stairs(np.histogram(values[y == label], edges)[0], edges, fill=True, color=palette[label], alpha=0.6)
        for label in np.unique(y).tolist()
    }


def _legend(ax: Axes, handles: dict[int, Artist], labels: list[str]) -> None:
    if len(handles) <= _MOST_IN_LEGEND:
        beside = {"loc": "upper left", "bbox_to_anchor": (1, 1), "frameon": False, "ncols": 1 + (len(handles) > 16)}
        options = beside if len(handles) > 5 else {"edgecolor": "none"}
        legend(ax, list(handles.values()), [labels[label] for label in handles], markerscale=1.5, **options)


def _has_ellipses(model: Classifier) -> bool:
    """A density's own means describe the rows. Those that it takes from one inside it may describe features."""
    return hasattr(type(model.density), "means")


def _means(model: Any) -> Float[np.ndarray, "k d"]:
    locations = model.density.locations
    return (np.asarray(locations.high, np.float64) + np.asarray(locations.low)) / np.asarray(model.density.scale)


def _occurring(model: Classifier) -> list[int]:
    return np.flatnonzero(
        np.asarray(model.rule.known if model.summary is None else model.summary.class_weights.high)
    ).tolist()


def _ellipses(model: Any) -> Iterator[tuple[int, Curve]]:
    covariances, means = np.asarray(model.density.covariance, np.float64), _means(model)
    if not hasattr(model.density, "whitening"):
        covariances = covariances[:, None] * np.eye(2)
    kept = np.asarray(model.density.kept)
    # The model says nothing of the spread along a column that it dropped.
    for label in _occurring(model) if kept.all() else ():
        yield label, _ellipse(means[label], np.broadcast_to(covariances, (len(means), 2, 2))[label])


def _ellipse(mean: Float[np.ndarray, " 2"], covariance: Float[np.ndarray, "2 2"]) -> Curve:
    """From deviations and a correlation, which unlike eigenvectors suit columns of any units."""
    deviations, angles = np.sqrt(np.diag(covariance)), np.linspace(0, 2 * np.pi, 129)
    lag = np.arccos(np.clip(covariance[0, 1] / deviations.prod(), -1, 1))
    return mean[:, None] + _DEVIATIONS * deviations[:, None] * np.cos([angles, angles - lag])

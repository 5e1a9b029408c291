"""What the plots share: axes, colours, and names that stay text."""

from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from jaxtyping import Float
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array

# Without these, Matplotlib reads dollar signs as mathematics, or hands a name to TeX.
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
INK, MUTED, ACCENT = "#333333", "#8c8c8c", "#0072b2"

# Okabe and Ito's colours, which colour-blind readers can tell apart.
_FEW_COLOURS = (ACCENT, "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9")
_LONGEST_NAME = 32


def axes(ax: Axes | None) -> Axes:
    if ax is None:
        # pyplot keeps global state and picks a back end, which a caller with its own figure need not pay for.
        from matplotlib import pyplot

        ax = pyplot.subplots(layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def colours(count: int) -> Float[np.ndarray, "count 4"]:
    if count <= len(_FEW_COLOURS):
        return to_rgba_array(_FEW_COLOURS[:count])
    if count <= 10:
        return matplotlib.colormaps["tab10"](np.arange(count))
    return matplotlib.colormaps["turbo"](np.linspace(0.03, 0.97, count))


def names(given: Sequence[object] | None, count: int, argument: str, default: str = "{}") -> list[str]:
    """One line of bounded length for each of `count` things."""
    if given is None:
        return [default.format(i) for i in range(count)]
    if len(given) != count:
        raise ValueError(f"{argument} must hold {count} names, not {len(given)}.")
    return [_shortened("".join(c if c.isprintable() else " " for c in str(name))) for name in given]


def legend(ax: Axes, handles: Sequence[Artist], labels: Sequence[str], **options: Any) -> None:
    # Given to `legend` itself, a label that starts with an underscore may be dropped.
    box = ax.legend(handles, [" "] * len(handles), **options)
    for text, label in zip(box.get_texts(), labels, strict=True):
        text.set(text=label, **LITERAL)


def _shortened(name: str) -> str:
    half = _LONGEST_NAME // 2
    return name if len(name) <= _LONGEST_NAME else f"{name[:half]}…{name[1 - half :]}"

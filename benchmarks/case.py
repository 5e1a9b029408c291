"""What a workload's `build` returns: a `Case` to be timed, or `Figures` that it measured itself."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np


class Skip(Exception):
    """The row cannot run here. The message says why."""


@dataclass(frozen=True)
class Side:
    """One way to do the work. `run` is timed until its JAX arrays are ready.

    `answer` turns the result into what is checked, off the clock; None leaves the side unchecked.
    `target` is for a side in `Case.beside`, and never exceeds the row's. `threads` limits BLAS and OpenMP.
    `prepare` is called once before the first run, off the clock.
    """

    name: str
    run: Callable[[], Any]
    answer: Callable[[Any], Any] | None = np.asarray
    target: float | None = None
    threads: int | None = None
    prepare: Callable[[], Any] = lambda: None


@dataclass(frozen=True)
class Figures:
    """Measures other than a ratio of times. Each key of `values` names its unit.

    `goal` states the target in words, and `met` whether it was reached. `correct` is the check of the
    answer. `draw` fills a Matplotlib figure.
    """

    values: dict[str, float | str]
    goal: str = ""
    met: bool | None = None
    correct: bool = True
    draw: Callable[[Any], None] | None = None


@dataclass(frozen=True)
class Case:
    """Each of `ours` is held to the row's target, against the fastest of `peers` that reaches the same answer.

    - `peers` are tried in order while the time lasts, and the first of each library (a name's first word) always.
    - `beside` are timed in the same rounds, and get columns of their own.
    - `reference` is the right answer. Left out, our answer is compared with the peer's.
    - `tolerance` bounds our largest absolute error, and `peer_tolerance` a peer's where none is within `tolerance`.
    - With `objective`, an answer is a number to minimise, and its error is its relative excess.
    - `bytes_moved` and `flops` are the least that the work needs, and give the hardware limit.
    - `most_mb` is the target for memory beyond the result, with three more copies allowed of a model.
    - `threaded` says that the peers may run faster on one thread.
    - `figures` adds measures afterwards. It is given the median seconds of each side, "peer" and "limit".
    """

    ours: Sequence[Side]
    peers: Sequence[Side]
    beside: Sequence[Side] = ()
    reference: Any = None
    tolerance: float = 1e-4
    peer_tolerance: float = 1e-2
    objective: bool = False
    bytes_moved: float = 0
    flops: float = 0
    most_mb: float = float("inf")
    threaded: bool = True
    figures: Callable[[dict[str, float]], Figures] | None = None

    def error(self, answer: Any, expected: Any) -> float:
        answer, expected = np.asarray(answer, np.float64), np.asarray(expected, np.float64)
        if answer.shape != expected.shape or not np.isfinite(answer).all():
            return float("inf")
        return float((answer - expected) / abs(expected) if self.objective else np.abs(answer - expected).max())

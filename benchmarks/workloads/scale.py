"""A long stream against the same fit in memory, and how a fit's cost grows with its shape."""

import time
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

import jgen
from benchmarks import data, memory
from benchmarks.case import Figures, Skip

_FAMILY = jgen.Gaussian("tied")
_DRIFT = 0.01


def build(measure: str, **shape: Any) -> Figures:
    if not memory.can_measure():
        raise Skip("peak memory can be measured on Linux only")
    return {"stream": _stream, "growth": _growth}[measure](**shape)  # type: ignore[operator]


def _stream(rows: int, held: int, batch: int, columns: int, classes: int) -> Figures:
    """The stream goes round `held` rows, so the source takes no time and the float64 answer is known."""
    x, y = data.gaussian(held, columns, classes)
    # Every other round is shifted, so that the totals must do more than repeat themselves.
    versions, rounds = (x, x + np.float32(_DRIFT)), rows // held

    def batches(rounds: int) -> Iterator[tuple[Any, Any]]:
        for turn in range(rounds):
            for start in range(0, held, batch):
                yield versions[turn % 2][start : start + batch], y[start : start + batch]

    def streamed(rounds: int) -> Any:
        return jgen.summarize_stream(_FAMILY, batches(rounds), num_classes=classes, progress=False)

    def in_memory() -> Any:
        return jgen.summarize(_FAMILY, x, y)

    streamed(2)
    memory_seconds = _seconds(in_memory)
    short_mb, _ = memory.peak_mb(lambda: streamed(max(1, rounds // 10)))
    began = time.perf_counter()
    long_mb, summary = memory.peak_mb(lambda: streamed(rounds))
    seconds = time.perf_counter() - began
    share = rounds * (memory_seconds + _seconds(in_memory)) / 2 / seconds

    density: Any = jgen.estimate(_FAMILY, summary, method="ml").density
    expected = _reference(versions, (rounds - rounds // 2, rounds // 2), y, classes)
    found = summary.counts, density.means, density.covariance
    error = max(float(abs(np.asarray(a) - b).max() / abs(b).max()) for a, b in zip(found, expected, strict=True))
    values: dict[str, float | str] = {
        "seconds": seconds,
        "share of in-memory throughput": share,
        "peak MB": long_mb,
        "peak MB for a tenth": short_mb,
        "relative error": error,
    }
    goal = "80% of in-memory throughput, within 50 MB of a tenth of the rows, within 1e-5 of float64"
    return Figures(values, goal, met=share >= 0.8 and long_mb <= short_mb + 50, correct=error <= 1e-5)


def _reference(
    versions: tuple[Any, ...], repeats: tuple[int, ...], y: Any, classes: int
) -> tuple[Float[np.ndarray, "..."], ...]:
    """Counts, means and pooled covariance in float64."""
    counts, width = np.bincount(y, minlength=classes) * sum(repeats), versions[0].shape[1]
    means, scatter = np.zeros((classes, width)), np.zeros((width, width))
    for label in range(classes):
        parts = [(x[y == label].astype(np.float64), times) for x, times in zip(versions, repeats, strict=True)]
        means[label] = sum(times * own.sum(0) for own, times in parts) / counts[label]
        scatter += sum(times * (own - means[label]).T @ (own - means[label]) for own, times in parts)
    return counts, means, scatter / counts.sum()


def _growth(covariance: Any, grown: str, **shape: int) -> Figures:
    """Time and memory of a fit at ten times the `grown` size."""
    family, measured = jgen.Gaussian(covariance), []
    for own in shape, shape | {grown: 10 * shape[grown]}:
        x, y = data.gaussian(own["rows"], own["columns"], own["classes"])

        def fit(x: Any = x, y: Any = y) -> Any:
            return jgen.fit(family, x, y, method="ml")

        seconds = _seconds(fit)
        mb, model = memory.peak_mb(fit)
        measured.append((seconds, mb, _operations(covariance, **own)))
    (seconds, mb, operations), (grown_seconds, grown_mb, grown_operations) = measured
    slower, needed = grown_seconds / seconds, grown_operations / operations
    most_mb = 300 + 3 * sum(leaf.nbytes for leaf in jax.tree.leaves(model)) / 1e6
    values: dict[str, float | str] = {
        "times slower": slower,
        "times the arithmetic": needed,
        "peak MB before": mb,
        "peak MB after": grown_mb,
    }
    goal = "time within 1.5 times the growth in arithmetic, memory under 300 MB and three models"
    return Figures(values, goal, met=slower <= 1.5 * needed and grown_mb <= most_mb)


def _operations(covariance: str, rows: int, columns: int, classes: int) -> int:
    if covariance == "diag":
        return (rows + classes) * columns
    return (rows + classes) * columns**2 + (classes if covariance == "full" else 1) * columns**3


def _seconds(run: Callable[[], Any]) -> float:
    """The median of five runs, after one that compiles."""
    times = []
    for _ in range(6):
        began = time.perf_counter()
        jax.block_until_ready(run())
        times.append(time.perf_counter() - began)
    return float(np.median(times[1:]))

"""Seeded data sets. Columns are correlated and classes overlap, so that no probability is trivially 0 or 1."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from pathlib import Path

import numpy as np
import scipy.sparse
from jaxtyping import Float, Int
from scipy.special import softmax
from threadpoolctl import threadpool_limits

from benchmarks.case import Skip
from benchmarks.machine import cores

Labels = Int[np.ndarray, " n"]

_BLOCK_CELLS = 2**22


def reference_file(name: str) -> Path:
    if "JGEN_DATA" not in os.environ:
        raise Skip("JGEN_DATA does not name the folder of reference data")
    return Path(os.environ["JGEN_DATA"]) / f"{name}.csv"


def labels(rows: int, classes: int, majority: float = 0.0) -> Labels:
    """Shuffled. Class 0 takes a `majority` share of the rows, and all classes share the rest evenly."""
    y = np.arange(rows) % classes
    y[: int(majority * rows)] = 0
    return np.random.default_rng(0).permutation(y)


@lru_cache(1)
def gaussian(rows: int, columns: int, classes: int, majority: float = 0.0) -> tuple[Float[np.ndarray, "n d"], Labels]:
    """Class means lie about three deviations apart. A few shared factors correlate the columns."""
    rng, y = np.random.default_rng(1), labels(rows, classes, majority)
    factors = min(columns, 32)
    loadings = (rng.normal(size=(factors, columns)) * np.geomspace(0.7, 0.05, factors)[:, None]).astype(np.float32)
    means = (1 + 2 * rng.normal(size=(classes, columns)) / columns**0.5).astype(np.float32)
    spreads = np.exp(0.5 * rng.normal(size=(classes, columns)) / columns**0.5).astype(np.float32)
    x = np.empty((rows, columns), np.float32)

    def fill(part: slice, rng: np.random.Generator) -> None:
        block = rng.standard_normal(dtype=np.float32, out=x[part])
        block *= spreads[y[part]]
        block += means[y[part]] + rng.standard_normal((len(block), factors), np.float32) @ loadings

    _in_blocks(fill, x, rng)
    return x, y


@lru_cache(1)
def counts(rows: int, columns: int, classes: int) -> tuple[Float[np.ndarray, "n d"], Labels]:
    """Small counts, mostly zero. A row's overall activity correlates its columns."""
    rng, y = np.random.default_rng(2), labels(rows, classes)
    scales = (0.6 * np.exp(2 * rng.normal(size=(classes, columns)) / columns**0.5)).astype(np.float32)
    x = np.empty((rows, columns), np.float32)

    def fill(part: slice, rng: np.random.Generator) -> None:
        block = rng.standard_exponential(dtype=np.float32, out=x[part])
        np.floor(block * scales[y[part]] * rng.uniform(0.7, 1.3, (len(block), 1)).astype(np.float32), out=block)

    _in_blocks(fill, x, rng)
    return x, y


@lru_cache(1)
def documents(rows: int, columns: int, classes: int, words: int = 100) -> tuple[scipy.sparse.csr_matrix, Labels]:
    """CSR counts of about `words` a row, skewed towards common words. One word in twenty is the class's own."""
    rng, y = np.random.default_rng(3), labels(rows, classes)
    lengths = rng.integers(words // 2, 3 * words // 2, rows, endpoint=True)
    ranks = (columns * rng.random(lengths.sum(), np.float32) ** 2).astype(np.int32)
    topical = np.flatnonzero(rng.random(len(ranks), np.float32) < 0.05)
    starts = np.concatenate([[0], lengths.cumsum()])
    ranks[topical] += y[np.searchsorted(starts, topical, "right") - 1] * (columns // classes)
    x = scipy.sparse.csr_matrix((np.ones(len(ranks), np.float32), ranks % columns, starts), (rows, columns))
    x.sum_duplicates()
    return x, y


@lru_cache(1)
def codes(rows: int, columns: int, classes: int, levels: int = 16) -> tuple[Int[np.ndarray, "n d"], Labels]:
    x, y = gaussian(rows, columns, classes)
    return np.clip((x - 1) * (levels / 8) + levels / 2, 0, levels - 1).astype(np.int32), y


@lru_cache(1)
def sequences(rows: int, columns: int, classes: int, levels: int = 20) -> tuple[Int[np.ndarray, "n d"], Labels]:
    """`columns` steps of each class's own chain over `levels` states."""
    rng, y, draws = np.random.default_rng(4), labels(rows, classes), 256
    logits = rng.normal(size=(levels, levels)) + 2 * rng.normal(size=(classes, levels, levels)) / columns**0.5
    # The floor keeps every step possible, so that a peer without a prior reaches the same answer.
    bounds = (softmax(logits, axis=-1) + 2 / draws).cumsum(-1)
    successors = (bounds[..., None, :-1] / bounds[..., None, -1:] < np.arange(draws)[:, None] / draws).sum(-1)
    steps = [rng.integers(levels, size=rows)]
    for _ in range(columns - 1):
        steps.append(successors[y, steps[-1], rng.integers(draws, size=rows)])
    return np.stack(steps, 1, dtype=np.int32), y


def _in_blocks(fill: Callable[[slice, np.random.Generator], None], x: np.ndarray, rng: np.random.Generator) -> None:
    size = max(1, _BLOCK_CELLS // x.shape[1])
    parts = [slice(start, start + size) for start in range(0, len(x), size)]
    with threadpool_limits(1), ThreadPoolExecutor(cores()) as pool:
        list(pool.map(fill, parts, rng.spawn(len(parts))))

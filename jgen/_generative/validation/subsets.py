"""Chosen rows of a data set, cut into blocks of one size so that one program serves every choice."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from jgen._data.block import Block
from jgen._data.dataset import Dataset, unlabelled
from jgen._data.rows.base import Kernel, fold, run_block
from jgen._data.rows.sources import Dense, Source
from jgen._data.rows.workers import MOST_WORKERS, in_order
from jgen._generative.care import with_enough_digits
from jgen._generative.summary import Summary
from jgen._numerics.checks import is_traced, transforming
from jgen._numerics.platform.sizes import block_rows, round_up
from jgen._numerics.statistics import MOST_CELLS

_FEWEST_ROWS = 32


class Subsets:
    """`longest` is the most rows that a choice usually holds, and `copies` how many summaries the caller keeps."""

    def __init__(self, data: Dataset, longest: int, copies: int) -> None:
        self.x = jax.tree.map(_on_host, data.x)
        self.data, self.family = data, data.family
        self.y, self.weights = (a if a is None or is_traced(a) else np.asarray(a) for a in (data.y, data.weights))
        self.cells = data.summary_cells()[0]
        if copies * self.cells > MOST_CELLS:
            raise ValueError(
                f"This needs {copies:,} summaries of {self.cells:,} numbers each, but the limit is {MOST_CELLS:,} "
                "numbers. Use fewer folds or a smaller model."
            )
        blocks = -(-longest // block_rows(data.row_cells(2 * data.num_classes), self.cells))
        self.size = round_up(max(_FEWEST_ROWS, -(-longest // blocks)), bits=3)

    def map(self, compute: Kernel, rows: np.ndarray) -> Iterator[Any]:
        """`compute` of each block of `rows`, in order."""
        starts = range(0, len(rows), self.size)
        workers = 1 if transforming() else min(MOST_WORKERS, len(starts))
        return in_order(lambda start: run_block(compute, self.block(rows[start:][: self.size])), starts, workers)

    def summarize(self, rows: np.ndarray) -> Summary:
        return with_enough_digits(self.family, self.data.num_classes, partial(self._reduce, rows))

    def _reduce(self, rows: np.ndarray, summarize: Kernel) -> Summary:
        if not len(rows):
            block = self.block(np.zeros(1, int))
            return run_block(summarize, block._replace(weights=jnp.zeros(self.size, self.data.dtype)))
        return fold(self.map(summarize, rows))

    def block(self, rows: np.ndarray) -> Block:
        dtype, filled = self.data.dtype, np.resize(rows, self.size)

        def stage(source: Source) -> Any:
            if isinstance(source, Dense) and is_traced(source.array):
                return replace(source, array=source.array[filled]).whole(dtype)
            return source.stage(rows, self.size, dtype)

        y = self.y[filled]
        if y.ndim == 1 and is_traced(y):
            y = jnp.where(y.astype(jnp.int32).astype(y.dtype) == y, y.astype(jnp.int32), -1)
        y = y.astype(np.int32 if y.ndim == 1 else dtype)
        weights = None if self.weights is None else self.weights[filled].astype(dtype)
        return Block(jax.tree.map(stage, self.x), y, weights, np.array([0, len(rows)], np.int32))  # type: ignore[arg-type]


def with_whole_cells(data: Dataset, x: PyTree) -> Dataset:
    """The same blocks are fitted and scored, and a score needs each sparse cell in one piece."""
    return replace(data, x=unlabelled(data.reader, x, whole_cells=True).x)


def _on_host(source: Source) -> Source:
    if isinstance(source, Dense) and not is_traced(source.array):
        return replace(source, array=np.asarray(source.array))
    return source

"""Summarizing one class at a time, for summaries too large to write once for every block."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import jax
import numpy as np

from jgen._data.rows.base import Kernel, fold, kernel, merge_totals, run_block
from jgen._data.rows.host import HostRows
from jgen._data.rows.sources import Dense, Ragged
from jgen._data.rows.staging import TILE_WIDTH, aligned, padded, tile_capacity
from jgen._data.rows.workers import MOST_WORKERS, in_order
from jgen._generative.summary import Summary
from jgen._numerics.entries import Tiles
from jgen._numerics.platform.sizes import round_up
from jgen._numerics.statistics import join_classes

_LARGE_CLASS_CELLS = 2**15
_SORTED_AT_ONCE = 2**22
_POOLED_WIDTH = 256


@dataclass
class _Pooled:
    """Sparse rows of one class and one weight. No sum cares which row holds an entry, so the first holds all."""

    source: Ragged

    def stage(self, rows: np.ndarray, size: int, dtype: np.dtype) -> Tiles:
        picked = self.source.matrix[rows]
        tiles = tile_capacity(-(-picked.nnz // TILE_WIDTH))
        values, columns = (
            padded(part, (tiles * TILE_WIDTH,), kind).reshape(-1, _POOLED_WIDTH)
            for part, kind in ((picked.data, dtype), (picked.indices, np.int32))
        )
        return Tiles(values, columns, np.zeros(len(values), np.int32), (size, picked.shape[1]))  # type: ignore[arg-type]


def suits(rows: HostRows, class_cells: int, cells: int, num_classes: int) -> bool:
    """Whether rows can be picked by class, and each class has large statistics that are all its own."""
    return (
        rows.y is not None
        and rows.y.ndim == 1
        and class_cells >= _LARGE_CLASS_CELLS
        and cells == num_classes * class_cells > class_cells
        and all(isinstance(source, Dense) or source.columns is not None for source in jax.tree.leaves(rows.x))
    )


def summarize_by_class(summarize: Kernel, rows: HostRows, class_cells: int, num_classes: int) -> Summary:
    assert rows.y is not None
    alone = replace(rows, y=np.broadcast_to(np.int32(0), rows.y.shape), fixed_cells=class_cells)
    if rows.weights is None:
        alone.x = jax.tree.map(lambda source: source if isinstance(source, Dense) else _Pooled(source), rows.x)
    size = _piece_size(rows.y[:_SORTED_AT_ONCE], num_classes, alone.size)
    assert isinstance(summarize, kernel)
    summarize = kernel(summarize.function, *summarize.arguments, static=(1,))

    def of_run(run: tuple[int, np.ndarray]) -> tuple[int, Summary]:
        pieces = (run[1][start : start + size] for start in range(0, len(run[1]), size))
        parts = (jax.block_until_ready(run_block(summarize, alone.stage(piece, size))) for piece in pieces)
        return run[0], fold(parts)

    # Gathered in NumPy, whose large arrays get huge pages: XLA's would take longer to allocate than to fill.
    total, seen = None, set()
    for label, part in in_order(of_run, _runs(rows.y, num_classes, size), MOST_WORKERS):
        if total is None:
            total = jax.tree.map(lambda leaf: aligned((num_classes, *leaf.shape), leaf.dtype, np.zeros), part)
        of_class = jax.tree.map(lambda leaf, label=label: leaf[label, ...], total)
        if label in seen:
            jax.tree.map(np.copyto, of_class, jax.block_until_ready(merge_totals(of_class, part)))
        else:
            jax.tree.map(_fill_zeros, of_class, part)
        seen.add(label)
    if absent := sorted(set(range(num_classes)) - seen):
        empty = jax.device_get(part.take_classes(np.array([-1])))  # type: ignore[arg-type]
        jax.tree.map(lambda stack, leaf: stack.__setitem__(absent, leaf) if leaf.any() else None, total, empty)
    return jax.device_put(join_classes(total))


def _fill_zeros(zeros: np.ndarray, part: jax.Array) -> None:
    """Pages that are never written cost neither time nor memory, and the low words of one piece are all zero."""
    if (values := np.asarray(part)).reshape(-1).view(np.uint8).any():
        zeros[...] = values


def _piece_size(y: np.ndarray, num_classes: int, most: int) -> int:
    """A size that wastes little padding on a class of about the mean size."""
    usual = min(len(y) // num_classes * 9 // 8, int(np.bincount(y.astype(np.intp).clip(0)).max()))
    return round_up(max(32, -(-usual // max(1, -(-usual // most)))), bits=4)


def _runs(y: np.ndarray, num_classes: int, size: int) -> Iterator[tuple[int, np.ndarray]]:
    """A class and a few pieces of its rows. Only a row of weight 0 can have no class, and it may join any."""
    longest = 8 * size
    for first in range(0, len(y), _SORTED_AT_ONCE):
        labels = y[first : first + _SORTED_AT_ONCE].astype(np.int16 if num_classes < 2**15 else np.int32).clip(0)
        order = np.argsort(labels, kind="stable")
        edges = np.searchsorted(labels[order], np.arange(num_classes + 1))
        for label in range(num_classes):
            for start in range(edges[label], edges[label + 1], longest):
                yield label, first + order[start : min(start + longest, edges[label + 1])]

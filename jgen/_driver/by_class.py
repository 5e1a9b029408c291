"""Summarizing one class at a time, for summaries too large to write once for every block."""

from collections.abc import Iterator
from dataclasses import replace
from operator import itemgetter

import jax
import numpy as np

from jgen._classifiers.summary import Summary, summarize_block
from jgen._driver.rows import HostRows, kernel, merge_totals, run_block
from jgen._driver.sources import Dense
from jgen._driver.staging import aligned_empty, round_up
from jgen._driver.workers import MOST_WORKERS, in_order
from jgen._families.base import Family

_LARGE_CLASS_CELLS = 2**15
_SORTED_AT_ONCE = 2**22


def suits(rows: HostRows, class_cells: int, cells: int, num_classes: int) -> bool:
    """Whether rows can be picked by class, and each class has large statistics that are all its own."""
    return (
        rows.y is not None
        and rows.y.ndim == 1
        and class_cells >= _LARGE_CLASS_CELLS
        and cells == num_classes * class_cells > class_cells
        and all(isinstance(source, Dense) or source.columns is not None for source in jax.tree.leaves(rows.x))
    )


def summarize_by_class(family: Family, rows: HostRows, class_cells: int, num_classes: int) -> Summary:
    assert rows.y is not None
    alone = replace(rows, y=np.broadcast_to(np.int32(0), rows.y.shape), fixed_cells=class_cells)
    size = min(alone.size, round_up(max(32, min(rows.num_rows, _SORTED_AT_ONCE) // num_classes * 9 // 8), bits=4))
    summarize = kernel(summarize_block, family, static=(1,))

    def of_piece(piece: tuple[int, np.ndarray]) -> tuple[int, Summary]:
        return piece[0], run_block(summarize, alone.stage(piece[1], size))

    # Gathered in NumPy, whose large arrays get huge pages: XLA's would take longer to allocate than to fill.
    total, seen = None, set()
    for label, part in in_order(of_piece, _pieces(rows.y, num_classes, size), MOST_WORKERS):
        if total is None:
            total = jax.tree.map(lambda leaf: aligned_empty((num_classes, *leaf.shape[1:]), leaf.dtype), part)
        own = jax.tree.map(itemgetter(slice(label, label + 1)), total)
        jax.tree.map(np.copyto, own, jax.device_get(merge_totals(own, part) if label in seen else part))
        seen.add(label)
    for leaf in jax.tree.leaves(total):
        leaf[sorted(set(range(num_classes)) - seen)] = 0
    return jax.device_put(total)


def _pieces(y: np.ndarray, num_classes: int, size: int) -> Iterator[tuple[int, np.ndarray]]:
    """A class and up to `size` of its rows. Only a row of weight 0 can have no class, and it may join any."""
    for first in range(0, len(y), _SORTED_AT_ONCE):
        labels = y[first : first + _SORTED_AT_ONCE].astype(np.int16 if num_classes < 2**15 else np.int32).clip(0)
        order = np.argsort(labels, kind="stable")
        edges = np.searchsorted(labels[order], np.arange(num_classes + 1))
        for label in range(num_classes):
            for start in range(edges[label], edges[label + 1], size):
                yield label, first + order[start : min(start + size, edges[label + 1])]

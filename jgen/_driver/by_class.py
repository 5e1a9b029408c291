"""Summarizing one class at a time, for summaries too large to write once for every block."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Int

from jgen._classifiers.summary import Summary, summarize_block
from jgen._driver.rows import HostRows, kernel, run_block
from jgen._driver.sources import Dense
from jgen._driver.staging import round_up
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

    total = None
    for label, part in in_order(of_piece, _pieces(rows.y, num_classes, size), MOST_WORKERS):
        total = _empty(part, num_classes) if total is None else jax.block_until_ready(total)
        total = _merge_class(total, part, np.int32(label))
    assert total is not None
    return total


def _pieces(y: np.ndarray, num_classes: int, size: int) -> Iterator[tuple[int, np.ndarray]]:
    """A class and up to `size` of its rows. Only a row of weight 0 can have no class, and it may join any."""
    for first in range(0, len(y), _SORTED_AT_ONCE):
        labels = y[first : first + _SORTED_AT_ONCE].astype(np.int16 if num_classes < 2**15 else np.int32).clip(0)
        order = np.argsort(labels, kind="stable")
        edges = np.searchsorted(labels[order], np.arange(num_classes + 1))
        for label in range(num_classes):
            for start in range(edges[label], edges[label + 1], size):
                yield label, first + order[start : min(start + size, edges[label + 1])]


@partial(jax.jit, static_argnums=1)
def _empty(part: Summary, num_classes: int) -> Summary:
    return jax.tree.map(lambda leaf: jnp.zeros_like(leaf, shape=(num_classes, *leaf.shape[1:])), part)


def _merge_class(total: Summary, part: Summary, label: Int[Array, ""] | np.int32) -> Summary:
    # Apart, so that the compiler sees that the update can be made in place.
    return _write_class(total, _merged_with_class(total, part, label), label)


@jax.jit
def _merged_with_class(total: Summary, part: Summary, label: Int[Array, ""]) -> Summary:
    return jax.tree.map(lambda leaf: lax.dynamic_slice_in_dim(leaf, label, 1), total).merge(part)


@partial(jax.jit, donate_argnums=0)
def _write_class(total: Summary, own: Summary, label: Int[Array, ""]) -> Summary:
    return jax.tree.map(lambda whole, leaf: lax.dynamic_update_slice_in_dim(whole, leaf, label, 0), total, own)

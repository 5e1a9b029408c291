"""Working on a block a few rows at a time, where each row grows into many numbers on the way."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, PyTree

from jgen._numerics.platform.sizes import resident_block_rows
from jgen._numerics.statistics import as_totals, as_values, empty_like, merge_trees


def map_chunks(function: Callable[[PyTree], PyTree], rows: PyTree, row_cells: int) -> PyTree:
    """`function(rows)`, whose results have a row for each of them. A row needs `row_cells` numbers."""
    if (chunks := _chunks(rows, resident_block_rows(_length(rows), row_cells, 0))) is None:
        return function(rows)
    results = lax.map(jax.checkpoint(function), chunks)
    return jax.tree.map(lambda result: result.reshape(-1, *result.shape[2:])[: _length(rows)], results)


def sum_chunks(summarize: Callable[[PyTree], PyTree], rows: PyTree, row_cells: int, fixed_cells: int) -> PyTree:
    """The statistics `summarize(rows)`. Rows of zeros must count for nothing."""
    if (chunks := _chunks(rows, resident_block_rows(_length(rows), row_cells, fixed_cells))) is None:
        return summarize(rows)
    # Jitted, so that one trace gives the shapes too.
    totals = jax.jit(jax.checkpoint(lambda chunk: as_totals(summarize(chunk))))
    empty = empty_like(totals.eval_shape(jax.tree.map(lambda stack: stack[0], chunks)))
    return as_values(lax.scan(lambda total, chunk: (merge_trees(total, totals(chunk)), None), empty, chunks)[0])


def _length(rows: PyTree) -> int:
    return len(jax.tree.leaves(rows)[0])


def _chunks(rows: PyTree, most: int) -> PyTree:
    """Equal chunks, stacked and padded with zeros, or None if one would hold all the rows."""
    length = _length(rows)
    count = -(-length // most)

    def stacked(array: Array) -> Array:
        padded = jnp.pad(array, [(0, -length % count)] + [(0, 0)] * (array.ndim - 1))
        return padded.reshape(count, -1, *array.shape[1:])

    return jax.tree.map(stacked, rows) if count > 1 else None

"""Work on incomplete rows, in which all rows that lack the same cells share what is costly."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PyTree

from jgen._numerics.control import most_in_batch
from jgen._numerics.platform.products import matmul
from jgen._numerics.platform.rowwise import row_max
from jgen._numerics.special import any_true
from jgen._numerics.wide import take_rows

_TILE = 32
_EXACT_BITS = 24

Prepare = Callable[[Any, Bool[Array, " d"], Int[Array, ""]], tuple[Callable[[Any], Array], Array]]
"""From parameters, a pattern and a group: a function of such rows, and a term that each adds to its group."""


class Incomplete(NamedTuple):
    """`rows` is a tree of arrays with no NaN left in them. Only rows of one group share their work."""

    rows: PyTree
    missing: Bool[Array, "n d"]
    groups: Int[Array, " n"]
    weights: Float[Array, " n"]


def by_pattern(prepare: Prepare, parameters: PyTree, block: Incomplete, outputs: Array, totals: Array) -> PyTree:
    """Replace the `outputs` of the incomplete rows, and add their weighted terms to `totals`.

    Memory holds one pattern's work at a time. `prepare` must take all it needs from `parameters`.
    """
    return lax.cond(
        most_in_batch(any_true(block.missing)),
        partial(_grouped, prepare),
        lambda *same: same[2:],
        *(parameters, block, outputs, totals),
    )


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _grouped(prepare: Prepare, parameters: PyTree, block: Incomplete, outputs: Array, totals: Array) -> PyTree:
    n, (order, starts, lengths, weights) = len(outputs), _runs(block)
    size, rows = min(n, _TILE), take_rows(block.rows, order)

    def for_pattern(number: Array, results: tuple[Array, Array]) -> tuple[Array, Array]:
        start, length = starts[number], lengths[number]
        missing, group = take_rows((block.missing, block.groups), take_rows(order, start))
        apply, term = prepare(parameters, missing, group)

        def for_tile(tile: Array, outputs: Array) -> Array:
            first = jnp.minimum(start + tile * size, n - size)
            tiled, before = jax.tree.map(lambda part: lax.dynamic_slice_in_dim(part, first, size), (rows, outputs))
            places = first - start + lax.broadcasted_iota(jnp.int32, before.shape, 0)
            after = jnp.where((places >= 0) & (places < length), apply(tiled), before)
            return lax.dynamic_update_slice_in_dim(outputs, after, first, 0)

        outputs = lax.fori_loop(jnp.int32(0), most_in_batch(-(-length // size)), for_tile, results[0])
        return outputs, results[1].at[group].add(weights[number] * term)

    patterns = most_in_batch((lengths > 0).sum(dtype=jnp.int32))
    outputs, totals = lax.fori_loop(jnp.int32(0), patterns, for_pattern, (take_rows(outputs, order), totals))
    return take_rows(outputs, jnp.zeros_like(order).at[order].set(jnp.arange(n, dtype=order.dtype))), totals


@_grouped.defjvp
def _grouped_jvp(prepare: Prepare, primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> Any:
    # Reverse mode needs a loop of known length.
    return jax.jvp(partial(_row_by_row, prepare), primals, tangents)


def _row_by_row(prepare: Prepare, parameters: PyTree, block: Incomplete, outputs: Array, totals: Array) -> PyTree:
    @jax.checkpoint
    def work(row: Incomplete) -> tuple[Array, Array]:
        apply, term = prepare(parameters, row.missing, row.groups)
        return apply(jax.tree.map(lambda part: part[None], row.rows))[0], row.weights * term

    def step(number: Array, results: tuple[Array, Array]) -> tuple[Array, Array]:
        row, (outputs, totals) = take_rows(block, number), results
        (output, term), incomplete = work(row), row.missing.any()
        outputs = outputs.at[number].set(jnp.where(incomplete, output, outputs[number]))
        return outputs, totals.at[row.groups].add(jnp.where(incomplete, term, 0))

    # Carried, as in `_grouped`: JAX assumes that `vmap` puts its axis in the same place in both.
    return lax.fori_loop(0, len(outputs), step, (outputs, totals))


class _Runs(NamedTuple):
    """In `order`, equal patterns lie together. Each run of incomplete rows has a start, a length and a weight."""

    order: Int[Array, " n"]
    starts: Int[Array, " n"]
    lengths: Int[Array, " n"]
    weights: Float[Array, " n"]


def _runs(block: Incomplete) -> _Runs:
    n = len(block.missing)
    words, position = _packed(block.missing), jnp.arange(n, dtype=jnp.int32)
    incomplete = row_max(words)[:, 0] > 0
    keys = jnp.where(incomplete[:, None], jnp.concatenate([words, block.groups.astype(jnp.int32)[:, None]], 1), 0)

    def changes(keys: Int[Array, "n w"]) -> Bool[Array, " n"]:
        return row_max(keys != jnp.roll(keys, 1, 0))[:, 0] | (position == 0)

    def by_key() -> Array:
        # One hashed key sorts faster than several exact ones. A collision splits a run and changes no result.
        salts = np.random.default_rng(0).integers(2**31, size=(1, keys.shape[1]), dtype=np.int32) | 1
        return lax.sort(((keys * salts).sum(1, dtype=jnp.int32), position), num_keys=1)[1]

    scattered = most_in_batch(changes(keys).sum(dtype=jnp.int32) * _TILE > n)
    # Under `shard_map`, both branches must depend on the device's own rows.
    order = lax.cond(scattered, by_key, lambda: position + 0 * keys[:, 0])
    keys, weights, live = take_rows((keys, block.weights, incomplete), order)
    runs = jnp.where(live, jnp.cumsum(changes(keys) & live, dtype=jnp.int32) - 1, -1)
    lengths = jax.ops.segment_sum(jnp.ones_like(runs), runs, n)
    starts = jnp.where(lengths > 0, jax.ops.segment_min(position, runs, n), 0)
    return _Runs(order, starts, lengths, jax.ops.segment_sum(weights, runs, n))


def _packed(missing: Bool[Array, "n d"]) -> Int[Array, "n w"]:
    """Each row's pattern as the bits of a few integers. A product is the quickest way to add them up."""
    word, bit = np.divmod(np.arange(missing.shape[1]), _EXACT_BITS)
    places = jax.nn.one_hot(word, word[-1] + 1, dtype=jnp.float32) * (1 << bit).astype(np.float32)[:, None]
    return matmul(missing.astype(jnp.float32), places).astype(jnp.int32)

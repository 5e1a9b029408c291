"""Work on incomplete rows, in which all rows that lack the same cells share what is costly."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jgen._core.control import most_in_batch
from jgen._core.special import any_true
from jgen._core.wide import take_rows

_TILE = 16

Prepare = Callable[[Any, Bool[Array, " d"], Int[Array, ""]], tuple[Callable[[Any], Array], Array]]
"""From parameters, a pattern and a group: a function of such rows, and a term that each adds to its group."""


class Incomplete(NamedTuple):
    """`rows` is a tree of arrays with no NaN left in them. Only rows of one group share their work."""

    rows: Any
    missing: Bool[Array, "n d"]
    groups: Int[Array, " n"]
    weights: Float[Array, " n"]


def by_pattern(prepare: Prepare, parameters: Any, block: Incomplete, outputs: Array, totals: Array) -> Any:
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
def _grouped(prepare: Prepare, parameters: Any, block: Incomplete, outputs: Array, totals: Array) -> Any:
    n = len(outputs)
    order, edges, weights = _runs(block)

    def for_pattern(number: Array, results: tuple[Array, Array]) -> tuple[Array, Array]:
        start, stop = edges[number], edges[number + 1]
        missing, group = take_rows((block.missing, block.groups), take_rows(order, start))
        apply, term = prepare(parameters, missing, group)

        def for_tile(tile: Array, outputs: Array) -> Array:
            places = start + tile * _TILE + jnp.arange(_TILE, dtype=jnp.int32)
            rows = jnp.where(places < stop, take_rows(order, places), n)
            return outputs.at[rows].set(apply(take_rows(block.rows, rows)), mode="drop")

        outputs = lax.fori_loop(jnp.int32(0), most_in_batch(-(-(stop - start) // _TILE)), for_tile, results[0])
        return outputs, results[1].at[group].add(weights[number] * term)

    patterns = (edges[1:] > edges[:-1]).sum(dtype=jnp.int32)
    return lax.fori_loop(jnp.int32(0), most_in_batch(patterns), for_pattern, (outputs, totals))


@_grouped.defjvp
def _grouped_jvp(prepare: Prepare, primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> Any:
    # Reverse mode needs a loop of known length.
    return jax.jvp(partial(_row_by_row, prepare), primals, tangents)


def _row_by_row(prepare: Prepare, parameters: Any, block: Incomplete, outputs: Array, totals: Array) -> Any:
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


def _runs(block: Incomplete) -> tuple[Int[Array, " n"], Int[Array, " n_plus_1"], Float[Array, " n"]]:
    """An order that puts equal patterns together and complete rows last, each run's edges, and its weight."""
    n, d = block.missing.shape
    incomplete = any_true(block.missing, 1)
    # One hashed key sorts faster than d exact ones. A collision splits a run and changes no result.
    salts = np.random.default_rng(0).integers(2**32, size=d + 1, dtype=np.uint32)
    key = jnp.where(block.missing, salts[None, 1:], 0).sum(1, dtype=jnp.uint32)
    key += block.groups.astype(jnp.uint32) * salts[0]
    position = jnp.arange(n, dtype=jnp.int32)
    order = lax.sort((jnp.where(incomplete, key >> 1, np.uint32(2**31)), position), num_keys=1)[1]
    missing, groups, weights, live = take_rows((block.missing, block.groups, block.weights, incomplete), order)
    changed = any_true(missing != jnp.roll(missing, 1, 0), 1) | (groups != jnp.roll(groups, 1)) | (position == 0)
    runs = jnp.where(live, jnp.cumsum(changed, dtype=jnp.int32) - 1, -1)
    lengths = jax.ops.segment_sum(jnp.ones_like(runs), runs, n)
    return order, jnp.pad(jnp.cumsum(lengths, dtype=jnp.int32), (1, 0)), jax.ops.segment_sum(weights, runs, n)

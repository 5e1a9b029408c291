"""Rows that are traced or on one accelerator. One compiled loop goes over the blocks."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, PRNGKeyArray, PyTree

from jgen._data.block import Block
from jgen._data.rows.base import Kernel, Rows, map_block, run_block
from jgen._data.rows.staging import Packed, is_staged
from jgen._numerics.statistics import empty_like, merge_trees
from jgen._numerics.wide import take_rows
from jgen._programs import program


@dataclass
class DeviceRows(Rows):
    whole: Block
    num_rows: int
    size: int

    def __post_init__(self) -> None:
        self.sliceable = not any(isinstance(n, Packed) for n in jax.tree.leaves(self.whole.x, is_leaf=is_staged))
        self.size = min(self.size, self.num_rows) if self.sliceable else self.num_rows

    def reduce(self, summarize: Kernel) -> PyTree:
        return reduce_whole(summarize, self.whole, self.num_rows, self.size)

    def map(self, compute: Kernel) -> tuple[Any, Any]:
        return map_whole(compute, self.whole, self.num_rows, self.size)

    def fold_batches(self, step: Kernel, carry: PyTree, batch_size: int, key: PRNGKeyArray) -> PyTree:
        if not self.sliceable:
            raise ValueError("Mini-batches of sparse rows cannot be drawn under a transformation.")
        return fold_shuffled(step, carry, self.whole, key, self.num_rows, batch_size)

    def reusable(self) -> "DeviceRows":
        return DeviceRows(lax.stop_gradient(self.whole), self.num_rows, self.size)


def _window(whole: Block, index: Array, num_rows: int, size: int) -> tuple[Block, Array]:
    """Block number `index` and its first row. The last block overlaps the one before, as padding."""
    start = jnp.minimum(index * size, num_rows - size)
    x, y, weights = jax.tree.map(lambda a: lax.dynamic_slice_in_dim(a, start, size), whole[:3])
    span = jnp.stack([jnp.maximum(index * size, whole.span[0]), whole.span[1]]) - start
    return Block(x, y, weights, span), start


def _block_numbers(num_rows: int, size: int) -> Array:
    return jnp.arange(-(-num_rows // size), dtype=jnp.int32)


@partial(program, static_argnums=(2, 3))
def reduce_whole(summarize: Kernel, whole: Block, num_rows: int, size: int) -> PyTree:
    if size == num_rows:
        return run_block(summarize, whole)

    def of_block(index: Array) -> PyTree:
        return run_block(summarize, _window(whole, index, num_rows, size)[0])

    numbers = _block_numbers(num_rows, size)
    empty = empty_like(jax.eval_shape(of_block, numbers[0]))
    return lax.scan(lambda total, index: (merge_trees(total, of_block(index)), None), empty, numbers)[0]


@partial(program, static_argnums=(2, 3))
def map_whole(compute: Kernel, whole: Block, num_rows: int, size: int) -> tuple[Array, Array]:
    if size == num_rows:
        return map_block(compute, whole)

    def write(output: Array, index: Array) -> tuple[Array, Array]:
        block, start = _window(whole, index, num_rows, size)
        values, failed = map_block(compute, block)
        return lax.dynamic_update_slice_in_dim(output, values, start, 0), failed

    numbers = _block_numbers(num_rows, size)
    like = jax.eval_shape(lambda: map_block(compute, _window(whole, numbers[0], num_rows, size)[0])[0])
    output, failed = lax.scan(write, jnp.zeros_like(like, shape=(num_rows, *like.shape[1:])), numbers)
    return output, failed.any()


@partial(program, static_argnums=(4, 5))
def fold_shuffled(step: Kernel, carry: PyTree, whole: Block, key: PRNGKeyArray, num_rows: int, size: int) -> PyTree:
    order = jnp.pad(jax.random.permutation(key, num_rows), (0, -num_rows % size), constant_values=num_rows)

    def take(carry: PyTree, rows: Array) -> tuple[Any, None]:
        span = jnp.stack([0, (rows < num_rows).sum()]).astype(jnp.int32)
        x, y, weights = take_rows(whole[:3], rows)
        return run_block(step, Block(x, y, weights, span), carry), None

    return lax.scan(take, carry, order.reshape(-1, size))[0]

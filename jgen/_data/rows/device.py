"""Rows that are traced or on one accelerator."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, PRNGKeyArray, PyTree

from jgen._data.block import Block
from jgen._data.rows.base import Kernel, Rows, run_block
from jgen._data.rows.loops import hoping_first, map_whole, reduce_whole
from jgen._data.rows.staging import Packed, is_staged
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
        return hoping_first(partial(reduce_whole, summarize, self.whole, self.num_rows, self.size))

    def map(self, compute: Kernel) -> tuple[Any, Any]:
        return hoping_first(partial(map_whole, compute, self.whole, self.num_rows, self.size))

    def fold_batches(self, step: Kernel, carry: PyTree, batch_size: int, key: PRNGKeyArray) -> PyTree:
        if not self.sliceable:
            raise ValueError("Mini-batches of sparse rows cannot be drawn under a transformation.")
        return fold_shuffled(step, carry, self.whole, key, self.num_rows, batch_size)

    def reusable(self) -> "DeviceRows":
        return DeviceRows(lax.stop_gradient(self.whole), self.num_rows, self.size)


@partial(program, static_argnums=(4, 5))
def fold_shuffled(step: Kernel, carry: PyTree, whole: Block, key: PRNGKeyArray, num_rows: int, size: int) -> PyTree:
    order = jnp.pad(jax.random.permutation(key, num_rows), (0, -num_rows % size), constant_values=num_rows)

    def take(carry: PyTree, rows: Array) -> tuple[Any, None]:
        span = jnp.stack([0, (rows < num_rows).sum()]).astype(jnp.int32)
        x, y, weights = take_rows(whole[:3], rows)
        return run_block(step, Block(x, y, weights, span), carry), None

    return lax.scan(take, carry, order.reshape(-1, size))[0]

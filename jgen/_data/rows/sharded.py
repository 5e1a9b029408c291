"""Rows spread over a mesh. Each device loops over its own; only statistics and gradients cross."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.sharding import NamedSharding, PartitionSpec
from jaxtyping import Array, PRNGKeyArray, PyTree

from jgen._data.block import Block
from jgen._data.rows.base import Kernel, Rows
from jgen._data.rows.device import fold_shuffled
from jgen._data.rows.loops import Flag, hoping_first, map_whole, reduce_whole
from jgen._data.rows.placement import Spread, local_copy
from jgen._numerics.checks import transforming
from jgen._numerics.statistics import merge_tree_across
from jgen._programs import program


@dataclass
class ShardedRows(Rows):
    """`whole` is x, y and the weights. `size` is the most rows in a block of one device."""

    whole: tuple[Any, Any, Any]
    num_rows: int
    size: int
    spread: Spread

    def __post_init__(self) -> None:
        self.axes, self.shares = self.spread.axes, self.spread.shares
        self.size = min(self.size, self.num_rows // self.shares)

    def reduce(self, summarize: Kernel) -> PyTree:
        run = partial(_reduce, self.spread, self.size, self._everywhere(summarize), self.whole)
        return _brought_home(hoping_first(run))

    def map(self, compute: Kernel) -> tuple[Any, Any]:
        return hoping_first(partial(_map, self.spread, self.size, self._everywhere(compute), self.whole))

    def fold_batches(self, step: Kernel, carry: PyTree, batch_size: int, key: PRNGKeyArray) -> PyTree:
        shared = self._everywhere((step, carry, key))
        return _brought_home(_fold(self.spread, batch_size // self.shares, shared, self.whole))

    def reusable(self) -> "ShardedRows":
        if transforming():
            return replace(self, whole=lax.stop_gradient(self.whole))
        if self.spread.mesh.is_multi_process:
            return self
        return replace(self, whole=jax.device_put(self.whole, self._sharding(self.axes or None)))

    def _everywhere(self, tree: PyTree) -> PyTree:
        """A model may be committed to one device, which a program on the whole mesh would refuse."""
        if transforming() or self.spread.mesh.is_multi_process:
            return tree
        return jax.device_put(tree, self._sharding())

    def _sharding(self, *spec: tuple[Hashable, ...] | None) -> NamedSharding:
        return NamedSharding(self.spread.mesh, PartitionSpec(*spec))


def _brought_home(tree: PyTree) -> PyTree:
    """Outside a transformation, a fit's result is as free of the mesh as any other."""
    return tree if transforming() else local_copy(tree)


def _on_each_device(
    spread: Spread, work: Callable[[Any, Block, int], Any], shared: PyTree, arrays: PyTree, *out: Any
) -> PyTree:
    def local(shared: PyTree, share: PyTree) -> PyTree:
        (x, y, weights), num_rows = share, len(jax.tree.leaves(share)[0])
        return work(shared, Block(x, y, weights, jnp.array([0, num_rows], jnp.int32)), num_rows)

    whole, by_rows = PartitionSpec(), PartitionSpec(spread.axes or None)
    # With check_vma, a gradient taken inside would be summed over the devices once more.
    run = jax.shard_map(local, mesh=spread.mesh, in_specs=(whole, by_rows), out_specs=out or whole, check_vma=False)
    return run(spread.typed(shared, ()), spread.typed(arrays, spread.axes))


def _anywhere(flag: Flag, spread: Spread) -> Flag:
    return lax.psum(flag.astype(jnp.int32), spread.axes) > 0


@partial(program, static_argnums=(0, 1, 4))
def _reduce(spread: Spread, size: int, summarize: Kernel, arrays: PyTree, hopeful: bool) -> tuple[PyTree, Flag]:
    def work(summarize: Kernel, share: Block, num_rows: int) -> tuple[PyTree, Flag]:
        total, lacking = reduce_whole(summarize, share, num_rows, size, hopeful)
        return merge_tree_across(total, spread.axes), _anywhere(lacking, spread)

    return _on_each_device(spread, work, summarize, arrays)


@partial(program, static_argnums=(0, 1, 4))
def _map(spread: Spread, size: int, compute: Kernel, arrays: PyTree, hopeful: bool) -> tuple[tuple[Array, Flag], Flag]:
    def work(compute: Kernel, share: Block, num_rows: int) -> tuple[tuple[Array, Flag], Flag]:
        (values, failed), lacking = map_whole(compute, share, num_rows, size, hopeful)
        return (values, _anywhere(failed, spread)), _anywhere(lacking, spread)

    whole = PartitionSpec()
    return _on_each_device(spread, work, compute, arrays, (PartitionSpec(spread.axes or None), whole), whole)


@partial(program, static_argnums=(0, 1))
def _fold(spread: Spread, batch_size: int, shared: tuple[Kernel, Any, PRNGKeyArray], arrays: PyTree) -> PyTree:
    def work(shared: tuple[Kernel, Any, PRNGKeyArray], share: Block, num_rows: int) -> PyTree:
        step, carry, key = shared
        key = jax.random.fold_in(key, lax.axis_index(spread.axes)) if spread.axes else key
        return fold_shuffled(step, carry, share, key, num_rows, batch_size)

    return _on_each_device(spread, work, shared, arrays)

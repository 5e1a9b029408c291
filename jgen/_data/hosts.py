"""Merging what each process of a `jax.distributed` job has computed from its own rows."""

import contextlib
import functools
import zlib
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jgen._data.rows.placement import local_copy
from jgen._families.categorical import LevelCounts
from jgen._numerics.statistics import merge_tree_across
from jgen._numerics.wide import widen

_AXIS = "devices"


def gathered(*numbers: int) -> np.ndarray:
    """These whole numbers from every host, one row a host."""
    # As halves, since with x64 off JAX would truncate them.
    halves = multihost_utils.process_allgather(np.array(numbers, np.int64).view(np.int32))
    return np.ascontiguousarray(halves).reshape(jax.process_count(), -1).view(np.int64)


@contextlib.contextmanager
def failing_together(across_hosts: bool) -> Iterator[None]:
    """If the block raises on one host, it raises on all, where they would otherwise wait for that one."""
    if not across_hosts:
        yield
        return
    try:
        yield
    except Exception:
        gathered(1)
        raise
    if len(failed := np.flatnonzero(gathered(0))):
        raise RuntimeError(f"The fit failed on process {failed[0]}, whose error gives the cause.")


def as_on(process: int, tree: Any) -> Any:
    """That process's `tree`, on every host."""
    return local_copy(multihost_utils.broadcast_one_to_all(tree, is_source=jax.process_index() == process))


def check_same(description: str, what: str) -> None:
    checksums = gathered(zlib.crc32(description.encode()))
    if len(differing := np.flatnonzero(checksums != checksums[0])):
        raise ValueError(f"Every host must have the same {what}, but processes 0 and {differing[0]} differ.")


def check_same_form(tree: Any) -> None:
    form = jax.tree.structure(tree), [(leaf.shape, leaf.dtype) for leaf in jax.tree.leaves(tree)]
    check_same(str(form), "family, columns, classes and precision")


def with_common_levels(tree: Any) -> Any:
    """`tree` with room for the categories that only other hosts have seen."""

    def grown(node: Any) -> Any:
        if not isinstance(node, LevelCounts):
            return node
        levels = tuple(gathered(*node.levels).max(0).tolist())
        empty = np.zeros((node.counts.shape[0], sum(levels)), node.counts.dtype)
        return node.merge(LevelCounts(widen(jnp.asarray(empty)), levels))

    return jax.tree.map(grown, tree, is_leaf=lambda node: isinstance(node, LevelCounts))


def merge_hosts(tree: Any) -> Any:
    """The merged statistics of every host, the same on each. All must pass trees of one form."""
    mesh, merge = _merging()
    sharding = NamedSharding(mesh, PartitionSpec(_AXIS))

    def stacked(leaf: Any) -> jax.Array:
        # One device of each host gives its statistics. Zeros are those of no rows.
        own = np.asarray(leaf)[None]
        parts = [jax.device_put(np.zeros_like(own) if i else own, d) for i, d in enumerate(jax.local_devices())]
        return jax.make_array_from_single_device_arrays((jax.device_count(), *leaf.shape), sharding, parts)

    with jax.set_mesh(mesh):
        merged = merge(jax.tree.map(stacked, tree))
    return local_copy(merged)


@functools.cache
def _merging() -> tuple[Mesh, Any]:
    mesh, parts = Mesh(jax.devices(), _AXIS), PartitionSpec(_AXIS)

    def merge(stacked: Any) -> Any:
        return merge_tree_across(jax.tree.map(lambda leaf: leaf[0], stacked), _AXIS)

    return mesh, jax.jit(jax.shard_map(merge, mesh=mesh, in_specs=parts, out_specs=PartitionSpec()))

"""Merging what each process of a `jax.distributed` job has computed from its own rows."""

import contextlib
import functools
import zlib
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import PyTree

from jgen._data.rows.placement import local_copy
from jgen._numerics.statistics import Statistic, empty_like, is_node, merge_tree_across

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


def as_on(process: int, tree: PyTree) -> PyTree:
    """That process's `tree`, on every host."""
    return local_copy(multihost_utils.broadcast_one_to_all(tree, is_source=jax.process_index() == process))


def check_same(description: str, what: str) -> None:
    checksums = gathered(zlib.crc32(description.encode()))
    if len(differing := np.flatnonzero(checksums != checksums[0])):
        raise ValueError(f"Every host must have the same {what}, but processes 0 and {differing[0]} differ.")


def check_same_form(tree: PyTree) -> None:
    form = jax.tree.structure(tree), [(leaf.shape, leaf.dtype) for leaf in jax.tree.leaves(tree)]
    check_same(str(form), "family, columns, classes and precision")


def with_common_sizes(tree: PyTree) -> PyTree:
    """`tree` with room for what only other hosts have seen, such as their categories."""

    def grown(node: PyTree) -> PyTree:
        sizes = node.sizes() if isinstance(node, Statistic) else ()
        return node.resized(tuple(gathered(*sizes).max(0).tolist())) if sizes else node

    return jax.tree.map(grown, tree, is_leaf=is_node)


def merge_hosts(tree: PyTree) -> PyTree:
    """The merged statistics of every host, the same on each. All must pass trees of one form."""
    mesh, merge = _merging()
    sharding = NamedSharding(mesh, PartitionSpec(_AXIS))

    def stacked(leaf: Any, empty: Any) -> jax.Array:
        # One device of each host gives its statistics, and the others those of no rows.
        parts = [jax.device_put(np.asarray(empty if i else leaf)[None], d) for i, d in enumerate(jax.local_devices())]
        return jax.make_array_from_single_device_arrays((jax.device_count(), *leaf.shape), sharding, parts)

    nothing = empty_like(tree)
    with jax.set_mesh(mesh):
        merged = merge(jax.tree.map(stacked, tree, nothing))
    return local_copy(merged)


@functools.cache
def _merging() -> tuple[Mesh, Any]:
    mesh, parts = Mesh(jax.devices(), _AXIS), PartitionSpec(_AXIS)

    def merge(stacked: Any) -> PyTree:
        return merge_tree_across(jax.tree.map(lambda leaf: leaf[0], stacked), _AXIS)

    return mesh, jax.jit(jax.shard_map(merge, mesh=mesh, in_specs=parts, out_specs=PartitionSpec()))

"""Where arrays lie: how their rows are spread over a mesh, and how to bring a small one home."""

import math
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import AbstractMesh, Mesh, NamedSharding, PartitionSpec
from jaxtyping import PyTree

from jgen._numerics.checks import is_traced


class Spread(NamedTuple):
    """Rows in equal shares over some `axes` of a mesh."""

    mesh: Mesh | AbstractMesh
    axes: tuple[Hashable, ...]

    @property
    def shares(self) -> int:
        return math.prod(self.mesh.shape[axis] for axis in self.axes)

    def typed(self, tree: PyTree, axes: tuple[Hashable, ...]) -> Any:
        """On an explicit mesh, `shard_map` wants its arguments to have their rows over `axes` already."""
        if not self.mesh.explicit_axes:
            return tree
        explicit = tuple(axis for axis in axes if axis in self.mesh.explicit_axes)
        spec = PartitionSpec(explicit) if explicit else PartitionSpec()
        return jax.sharding.reshard(tree, NamedSharding(self.mesh, spec))


def spread_of(arrays: Sequence[Any], num_rows: int) -> Spread | None:
    """How to work on these arrays where they lie, or None if they need no mesh."""
    found = [(jax.typeof(a) if is_traced(a) else a).sharding for a in arrays if isinstance(a, jax.Array)]
    shardings = [s for s in found if isinstance(s, NamedSharding) and s.mesh.size > 1]
    if not shardings or jax.sharding.get_abstract_mesh().manual_axes:
        return None
    for sharding in shardings:
        if len(sharding.spec) and (axes := sharding.spec[0]):
            return Spread(sharding.mesh, axes if isinstance(axes, tuple) else (axes,))
    # On automatic axes, a traced array does not say how it lies. Leading axes are the usual ones for rows.
    spread = Spread(shardings[0].mesh, ())
    by_columns = any(any(sharding.spec) for sharding in shardings)
    for axis in spread.mesh.axis_names if by_columns else spread.mesh.auto_axes:
        if num_rows % (wider := spread._replace(axes=(*spread.axes, axis))).shares == 0:
            spread = wider
    return spread if spread.axes or by_columns else None


def fetch(array: Any) -> np.ndarray:
    """`array` in NumPy. If other hosts hold part of it, they must all ask."""
    if isinstance(array, jax.Array) and not (array.is_fully_addressable or array.is_fully_replicated):
        return multihost_utils.process_allgather(array, tiled=True)
    return np.asarray(array)


def local_copy(tree: PyTree) -> Any:
    """Replicated arrays as ordinary ones, tied to no mesh or device."""
    return jax.device_put(jax.tree.map(np.asarray, tree))

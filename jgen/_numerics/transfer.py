"""Putting small NumPy arrays on the device."""

import contextlib
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any, TypeVar

import jax
import numpy as np

from jgen._numerics.checks import transforming

Tree = TypeVar("Tree")

_type = lru_cache(256)(jax.core.ShapedArray)


def placed(tree: Tree) -> Tree:
    """`tree`, with its NumPy arrays on the device."""
    leaves, structure = jax.tree.flatten(tree)
    if not any(type(leaf) is np.ndarray for leaf in leaves):
        return tree
    plain = not transforming() and jax.sharding.get_abstract_mesh().empty
    put = _quick_put(jax.default_device.value, jax.enable_x64.value) if plain else jax.device_put
    return jax.tree.unflatten(structure, [put(leaf) if type(leaf) is np.ndarray else leaf for leaf in leaves])


@cache
def _quick_put(default_device: Any, x64: bool) -> Callable[[np.ndarray], jax.Array]:
    """`jax.device_put` spends 70 µs on an array, which is a quarter of a small call. Its last step takes 10."""
    sharding = jax.device_put(np.zeros(1, np.float32)).sharding
    devices = list(sharding.device_set)

    def put(array: np.ndarray) -> jax.Array:
        if array.itemsize > 4 and not x64:
            return jax.device_put(array)
        return batched_device_put(_type(array.shape, array.dtype), sharding, [array], devices, False)

    # That step is private, and a later JAX may change it.
    with contextlib.suppress(ImportError, TypeError):
        from jax._src.interpreters.pxla import batched_device_put

        put(np.zeros(1, np.float32))
        return put
    return jax.device_put

"""Pickles that keep their precision. JAX's own round a float64 array to float32 where x64 is off."""

from typing import Any

import equinox as eqx
import jax
import numpy as np

from jgen._numerics.checks import is_traced


class Picklable(eqx.Module):
    """A module whose arrays come back from a pickle as they were."""

    def __getstate__(self) -> dict[str, Any]:
        def hold(leaf: Any) -> Any:
            return _Held(leaf) if isinstance(leaf, jax.Array) and not is_traced(leaf) else leaf

        return jax.tree.map(hold, vars(self))

    def __setstate__(self, state: dict[str, Any]) -> None:
        # `copy.copy` hands the state over without pickling it.
        def release(leaf: Any) -> Any:
            return leaf.array if isinstance(leaf, _Held) else leaf

        vars(self).update(jax.tree.map(release, state))


class _Held:
    def __init__(self, array: jax.Array) -> None:
        self.array = array

    def __reduce__(self) -> tuple[Any, ...]:
        return unpickle_array, (np.asarray(self.array),)


def unpickle_array(array: np.ndarray) -> jax.Array:
    with jax.enable_x64(True):
        return jax.device_put(np.array(array))

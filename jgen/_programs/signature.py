"""Everything about a call that its program depends on."""

from collections.abc import Callable, Hashable
from functools import cache
from typing import Any, NamedTuple

import jax
import numpy as np

_SETTINGS: Any = (
    jax.enable_x64,
    jax.default_matmul_precision,
    jax.numpy_dtype_promotion,
    jax.numpy_rank_promotion,
    jax.threefry_partitionable,
)


class Signature(NamedTuple):
    """`static` holds places and values. `forms` has each leaf's shape, dtype and whether its type is weak."""

    function: Callable[..., Any]
    static: tuple[tuple[int, Hashable], ...]
    structure: Any
    forms: tuple[tuple[tuple[int, ...], Any, bool], ...]
    settings: tuple[Hashable, ...]
    shardings: frozenset[Any]
    default_device: Any

    def flat_function(self) -> Callable[..., Any]:
        """A new function of the leaves alone."""

        def call(*leaves: Any) -> Any:
            arguments, keywords = self.structure.unflatten(leaves)
            for place, value in self.static:
                arguments.insert(place, value)
            return self.function(*arguments, **keywords)

        call.__name__ = self.function.__name__
        return call

    def suits_one_executable(self) -> bool:
        """Meshes, several devices and JAX's aids to debugging are left to `jax.jit`."""
        if jax.config.jax_disable_jit or jax.debug_nans.value or jax.debug_infs.value:  # type: ignore[attr-defined]
            return False
        on_one_device = not any(len(s.device_set) > 1 or hasattr(s, "mesh") for s in self.shardings)
        return on_one_device and len(self.shardings) <= 1 and jax.sharding.get_abstract_mesh().empty

    def device(self) -> Any:
        for sharding in self.shardings:
            return next(iter(sharding.device_set))
        if isinstance(self.default_device, str | None):
            return jax.local_devices(backend=self.default_device)[0]
        return self.default_device


def signature_of(
    function: Callable[..., Any], static: tuple[int, ...], arguments: tuple[Any, ...], keywords: dict[str, Any]
) -> tuple[Signature, list[Any]]:
    """Also the leaves of the arguments that are not `static`."""
    dynamic = [argument for place, argument in enumerate(arguments) if place not in static]
    leaves, structure = jax.tree.flatten((dynamic, keywords))
    settings = tuple([setting.value for setting in _SETTINGS])
    forms, shardings = [], set()
    for leaf in leaves:
        if type(leaf) is np.ndarray:
            forms.append((leaf.shape, _canonical(leaf.dtype, settings[0]), False))
            continue
        if _is_array(type(leaf)):  # type: ignore[arg-type]
            form = leaf.aval
            if leaf.committed:
                shardings.add(leaf.sharding)
        else:
            form = jax.typeof(leaf)
        forms.append((form.shape, form.dtype, form.weak_type))
    values = tuple([(place, arguments[place]) for place in static if place < len(arguments)])
    placement = frozenset(shardings), jax.default_device.value
    return Signature(function, values, structure, tuple(forms), settings, *placement), leaves


@cache
def _canonical(dtype: np.dtype, x64: bool) -> np.dtype:
    return jax.dtypes.canonicalize_dtype(dtype)


@cache
def _is_array(kind: Any) -> bool:
    return issubclass(kind, jax.Array) and not issubclass(kind, jax.core.Tracer)

"""A compiled program and the form of its results, as bytes."""

import io
import pickle
import pkgutil
import sys
from typing import Any

import jax
import numpy as np
from jax.experimental import serialize_executable
from jax.stages import Compiled
from jaxlib import lapack

Stored = tuple[Compiled, Any, list[jax.ShapeDtypeStruct]]


class _Pickler(pickle.Pickler):
    def reducer_override(self, item: Any) -> Any:
        """Equinox marks its pytrees with a constant that it recognises by identity, so that goes by name."""
        module = type(item).__module__
        if module.startswith("equinox.") and not isinstance(item, type):
            for name, value in vars(sys.modules[module]).items():
                if value is item:
                    return pkgutil.resolve_name, (f"{module}:{name}",)
        return NotImplemented


def dump(compiled: Compiled, results: Any, shapes: list[jax.ShapeDtypeStruct]) -> bytes | None:
    """None for a program that would not come back as it is."""
    forms = [(result.shape, result.dtype, result.weak_type) for result in shapes]
    try:
        with io.BytesIO() as file:
            _Pickler(file).dump((serialize_executable.serialize(compiled), results, forms))
            entry = file.getvalue()
        return entry if pickle.loads(entry)[1] == results else None
    except Exception:
        return None


def load(entry: bytes, device: Any) -> Stored | None:
    """None if JAX refuses the entry, which then costs only a compilation."""
    try:
        serialized, results, forms = pickle.loads(entry)
        if b"lapack_" in serialized[0]:
            # JAX looks LAPACK's routines up when it lowers a call to one, which a loaded program skips.
            lapack.prepare_lapack_call("potrf_ffi", np.dtype(np.float32))
        compiled = serialize_executable.deserialize_and_load(*serialized, device.client, [device])
    except Exception:
        return None
    return compiled, results, [jax.ShapeDtypeStruct(shape, dtype, weak_type=weak) for shape, dtype, weak in forms]

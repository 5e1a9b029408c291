"""A compiled program and the form of its results, as bytes."""

import io
import pickle
import pkgutil
import sys
from typing import Any, NamedTuple

import numpy as np
from jax.experimental import serialize_executable
from jax.stages import Compiled
from jaxlib import lapack

Serialized = tuple[bytes, Any, Any]


class Results(NamedTuple):
    """The pytree that a program returns, and each leaf's shape, dtype and whether its type is weak."""

    structure: Any
    forms: tuple[tuple[tuple[int, ...], Any, bool], ...]


class _Pickler(pickle.Pickler):
    def reducer_override(self, item: Any) -> Any:
        """Equinox marks its pytrees with a constant that it recognises by identity, so that goes by name."""
        module = type(item).__module__
        if module.startswith("equinox.") and not isinstance(item, type):
            for name, value in vars(sys.modules[module]).items():
                if value is item:
                    return pkgutil.resolve_name, (f"{module}:{name}",)
        return NotImplemented


def pack(compiled: Compiled, results: Results) -> bytes | None:
    """None for a program that would not come back as it is."""
    try:
        with io.BytesIO() as file:
            _Pickler(file).dump((serialize_executable.serialize(compiled), results))
            entry = file.getvalue()
        return entry if pickle.loads(entry)[1] == results else None
    except Exception:
        return None


def unpack(entry: bytes) -> tuple[Serialized, Results] | None:
    try:
        serialized, results = pickle.loads(entry)
        if b"lapack_" in serialized[0]:
            # JAX looks LAPACK's routines up when it lowers a call to one, which a loaded program skips.
            lapack.prepare_lapack_call("potrf_ffi", np.dtype(np.float32))
    except Exception:
        return None
    return serialized, results


def load(serialized: Serialized, device: Any) -> Compiled:
    return serialize_executable.deserialize_and_load(*serialized, device.client, [device])

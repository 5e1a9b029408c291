"""A description of a program that means the same in every process, and differs wherever the program could.

It covers jgen's own code alone. Nothing tells when a user's function has changed, so one that takes part in
a program leaves it without an identity.
"""

import enum
import functools
import hashlib
import os
import platform
import sys
from pathlib import Path
from types import FunctionType
from typing import Any

import equinox
import jax
import jaxlib
import numpy as np

from jgen._programs.signature import Signature

PACKAGE = Path(__file__).parent.parent

_TRUSTED = "builtins", "equinox", "jgen", "numpy", "optax"
_PROCESSOR_FIELDS = "model name", "flags", "Features", "CPU implementer", "CPU part"


class _ForeignCode(Exception):
    pass


def identity_of(signature: Signature) -> bytes | None:
    """None if the program holds a user's code, or jgen's files are no longer those that this process began with."""
    try:
        call = _describe((signature.function, signature.static, signature.structure))
        if _stamps() != _STAMPS:
            return None
    except (_ForeignCode, OSError):
        return None
    device = signature.device()
    place = device.id, device.device_kind, device.client.platform_version, bool(signature.shardings)
    memory = (device.memory_stats() or {}).get("bytes_limit")
    flags = sorted((name, value) for name, value in os.environ.items() if name.startswith(("XLA_", "LIBTPU_")))
    settings = {name: value for name, value in jax.config.values.items() if "cache" not in name}
    optax = getattr(sys.modules.get("optax"), "__version__", None) if "optax" in call else None
    described = call, signature.forms, place, memory, flags, sorted(settings.items()), optax, _installation()
    return hashlib.sha512(repr(described).encode(errors="backslashreplace")).digest()


def _describe(item: Any) -> str:
    kind = type(item)
    if item is None or kind in (bool, int, float, str, bytes) or isinstance(item, np.dtype | np.generic):
        return repr(item)
    if isinstance(item, jax.tree_util.PyTreeDef):
        return _describe(item.node_data()) + _describe(item.children())
    if isinstance(item, type):
        return _class_name(item)
    if kind is FunctionType:
        code = item.__code__
        if code.co_filename not in _SOURCES:
            raise _ForeignCode
        cells = [cell.cell_contents for cell in item.__closure__ or ()]
        return _describe((_SOURCES[code.co_filename], code.co_qualname, code.co_firstlineno, item.__defaults__, cells))
    if kind is functools.partial:
        return _describe(("partial", item.func, item.args, item.keywords))
    if isinstance(item, enum.Enum):
        return f"{_class_name(kind)}.{item.name}"
    if isinstance(item, tuple | list | dict):
        parts = item.items() if isinstance(item, dict) else item
        return f"{_class_name(kind)}({','.join(map(_describe, parts))})"
    if kind.__module__.partition(".")[0] in ("equinox", "jgen") and hasattr(item, "__dict__"):
        return _class_name(kind) + _describe(vars(item))
    raise _ForeignCode


def _class_name(kind: type) -> str:
    module, name = kind.__module__, kind.__qualname__
    # A class that is defined by `exec` or in a doctest can claim any module.
    if module.partition(".")[0] not in _TRUSTED or (
        getattr(sys.modules.get(module), name, None) is not kind and kind is not type(None)
    ):
        raise _ForeignCode
    return f"{module}.{name}"


@functools.cache
def _installation() -> tuple[object, ...]:
    source = hashlib.sha256()
    for path, name in _SOURCES.items():
        source.update(name.encode() + Path(path).read_bytes())
    versions = [module.__version__ for module in (jax, jaxlib, equinox, np)]
    return source.hexdigest(), versions, sys.version, jax.device_count(), os.cpu_count(), _processor()


def _processor() -> list[str]:
    """Code is compiled for one processor's instructions, and a home folder may serve several machines."""
    try:
        first = Path("/proc/cpuinfo").read_text().partition("\n\n")[0]
    except OSError:
        return [platform.node(), platform.machine()]
    return [platform.machine(), *(line for line in first.splitlines() if line.startswith(_PROCESSOR_FIELDS))]


def _stamps() -> list[tuple[int, int]]:
    return [(status.st_mtime_ns, status.st_size) for status in map(os.stat, _SOURCES)]


_SOURCES = {str(path): path.relative_to(PACKAGE).as_posix() for path in sorted(PACKAGE.rglob("*.py"))}
_STAMPS = _stamps()

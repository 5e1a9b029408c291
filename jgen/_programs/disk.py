"""The folder of compiled programs. Whatever goes wrong in it costs only time.

A program holds no values of its arguments, but the form of its results can hold the names of a table's columns.
So an entry is masked by its identity, which is stored nowhere, and which only those who have the names can work out.
"""

import contextlib
import hashlib
import os
import tempfile
from pathlib import Path

import numpy as np

MOST_BYTES = 2**28

_SUFFIX, _CHECKSUM_BYTES = ".jgen-program", 32


def folder() -> Path | None:
    """Where programs are kept, or None if they are not."""
    if (chosen := os.environ.get("JGEN_CACHE")) is not None:
        return None if chosen.lower() in ("", "0", "off") else Path(chosen)
    base = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    return base / "jgen" if base.is_absolute() else None


def read(identity: bytes) -> bytes | None:
    try:
        path = _path(identity)
        with path.open("rb") as file:
            # Loading an entry runs its code.
            _check_private(os.fstat(file.fileno()))
            stored = file.read()
    except OSError:
        return None
    with contextlib.suppress(OSError):
        os.utime(path)
    checksum, masked = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
    return _mask(identity, masked) if checksum == _checksum(identity, masked) else None


def write(identity: bytes, entry: bytes) -> None:
    masked = _mask(identity, entry)
    with contextlib.suppress(OSError):
        path = _path(identity)
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, suffix=_SUFFIX, delete=False) as file:
            file.write(_checksum(identity, masked) + masked)
        os.replace(file.name, path)
        _make_room(path.parent)


def _path(identity: bytes) -> Path:
    if (parent := folder()) is None:
        raise FileNotFoundError
    return parent / (hashlib.sha256(identity).hexdigest() + _SUFFIX)


def _check_private(status: os.stat_result) -> None:
    if hasattr(os, "getuid") and (status.st_uid != os.getuid() or status.st_mode & 0o022):
        raise PermissionError


def _checksum(identity: bytes, masked: bytes) -> bytes:
    return hashlib.sha256(identity + masked).digest()


def _mask(identity: bytes, data: bytes) -> bytes:
    """Its own inverse."""
    stream = hashlib.shake_128(identity).digest(len(data))
    return (np.frombuffer(data, np.uint8) ^ np.frombuffer(stream, np.uint8)).tobytes()


def _make_room(parent: Path) -> None:
    """Delete the entries that have gone unused longest. Other files in the folder are left alone."""
    entries = []
    for entry in os.scandir(parent):
        with contextlib.suppress(OSError):
            if entry.name.endswith(_SUFFIX):
                entries.append((entry.stat().st_mtime_ns, entry.stat().st_size, entry.path))
    total = 0
    for _, size, path in sorted(entries, reverse=True):
        if (total := total + size) > MOST_BYTES:
            with contextlib.suppress(OSError):
                os.unlink(path)

"""One safetensors file with a JSON header: written whole or not at all, and checked when read."""

import contextlib
import errno
import json
import os
import secrets
import stat
import zlib
from collections.abc import Container, Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open

FilePath = str | os.PathLike[str]
Arrays = dict[str, np.ndarray]

VERSIONS = 1, 2
# safetensors reads no header beyond 100 MB, and the list of arrays needs room in it too.
MOST_HEADER_BYTES = 90_000_000

_KEY, _CHECKSUM = "jgen", "crc32"
_OPENING = b'{"__metadata__":{"jgen":'


@contextlib.contextmanager
def replacing(path: FilePath) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only if the block finishes.

    As with `open`, links are followed, a read-only file is refused, and permissions are kept.
    """
    if os.path.exists(path) and not os.path.isfile(path):
        # A device or a pipe must be written to, not replaced.
        with _naming(path, None), open(path, "wb") as file:
            yield file
        return
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".jgen-{secrets.token_hex(8)}.tmp")
    with _naming(path, draft):
        old = target.stat() if target.exists() else None
        if old and not os.access(target, os.W_OK):
            raise OSError(errno.EACCES, os.strerror(errno.EACCES))
        try:
            with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, 0o600 if old else 0o666)) as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            if old:
                _inherit(draft, old)
            os.replace(draft, target)
        finally:
            draft.unlink(missing_ok=True)


def write(path: FilePath, arrays: Mapping[str, Any], header: Mapping[str, Any]) -> None:
    """Write named arrays and a JSON object. The array name `"crc32"` is taken, and the header has a `"version"`."""
    text = json.dumps(header, allow_nan=False, separators=(",", ":"))
    if (size := len(json.dumps(text))) > MOST_HEADER_BYTES:
        raise ValueError(f"The names and metadata take {size:,} bytes, but a file holds at most {MOST_HEADER_BYTES:,}.")
    # safetensors copies an array's memory as it lies, whatever its strides.
    tensors = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    tensors[_CHECKSUM] = np.array(_checksum(text, tensors), np.uint32)
    content = safetensors.numpy.save(tensors, {_KEY: text})
    with replacing(path) as file:
        file.write(content)


def read(path: FilePath) -> tuple[Arrays, dict[str, Any]]:
    """The arrays and header that `write` was given. Any other file raises a `ValueError` that says what it is."""
    name = os.fspath(path)
    with open(path, "rb") as file:
        opening = file.read(8 + len(_OPENING))[8:]
    foreign = ValueError(f"{name!r} is not a jgen file.")
    try:
        with safe_open(name, framework="np") as tensors:
            text = (tensors.metadata() or {}).get(_KEY)
            if text is None:
                raise foreign
            header = _header(name, text)
            arrays = {key: tensors.get_tensor(key) for key in tensors.keys()}  # noqa: SIM118
    except (SafetensorError, TypeError):
        raise (damaged(name, "it is truncated or garbled") if _OPENING.startswith(opening) else foreign) from None
    if not np.array_equal(arrays.pop(_CHECKSUM, ()), _checksum(text, arrays)):
        raise damaged(name, "its checksum does not match")
    return arrays, header


class UnknownError(Exception):
    """A file holds something that this version has no meaning for."""


def known(name: Any, choices: Container[Any], what: str) -> Any:
    if name not in choices:
        raise UnknownError(f"the {what} {name!r:.60}")
    return name


def damaged(path: FilePath, reason: str) -> ValueError:
    return ValueError(f"{os.fspath(path)!r} is damaged: {reason}. Copy or save it again.")


def _header(name: str, text: str) -> dict[str, Any]:
    try:
        header = json.loads(text)
        version = header["version"]
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise damaged(name, "its header is garbled") from None
    if version not in VERSIONS:
        raise ValueError(
            f"{name!r} has format version {version!r:.20}, but this jgen reads up to {VERSIONS[-1]}. Upgrade jgen."
        )
    return header


def _checksum(text: str, arrays: Arrays) -> int:
    checksum = zlib.crc32(text.encode())
    for name in sorted(arrays):
        checksum = zlib.crc32(arrays[name].data, checksum)
    return checksum


def _inherit(draft: Path, old: os.stat_result) -> None:
    if hasattr(os, "chown"):
        for owner in (-1, old.st_gid), (old.st_uid, -1):
            with contextlib.suppress(OSError):
                os.chown(draft, *owner)
    draft.chmod(stat.S_IMODE(old.st_mode))


@contextlib.contextmanager
def _naming(path: FilePath, draft: Path | None) -> Iterator[None]:
    """Make a failure to write name the file that the user asked for."""
    try:
        yield
    except OSError as error:
        if error.errno is None or error.filename not in (None, draft, str(draft)):
            raise
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None

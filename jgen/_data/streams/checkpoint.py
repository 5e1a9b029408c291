"""The state of a long fit in a file, with enough about the job to refuse another job's."""

import os
import time
import warnings
import zlib
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from jgen._data import storage
from jgen._data.dataset import Dataset
from jgen._data.rows.sources import Dense
from jgen._numerics.checks import non_negative

VERSION = 1


class Checkpoint:
    """`keep` each new state. The latest is written every `seconds`, and when the `with` block ends in any way.

    Only the first write may raise: a later failure must not cost the work done. `position` is None until there is
    a state to resume from.
    """

    def __init__(self, path: storage.FilePath, seconds: float, job: dict[str, Any], across_hosts: bool) -> None:
        if across_hosts:
            # Hosts often share a file system.
            path = f"{os.fspath(path)}.{jax.process_index()}"
        job = job | {"number_of_hosts": jax.process_count() if across_hosts else 1}
        self.path, self.seconds, self.job = path, float(non_negative(seconds, "checkpoint_seconds")), job
        self.position: dict[str, Any] | None = None
        self._arrays: storage.Arrays = {}
        self._unsaved: tuple[Any, dict[str, Any]] | None = None
        self._written_at, self._failing = -np.inf, False
        if os.path.exists(path):
            self._read()

    def __enter__(self) -> "Checkpoint":
        return self

    def __exit__(self, *exception: Any) -> None:
        self._write()

    def keep(self, state: PyTree, position: dict[str, Any]) -> None:
        """The first state is written at once, so that a path that cannot be written fails early."""
        self._unsaved = state, position
        if time.monotonic() - self._written_at >= self.seconds:
            self._write()

    def check(self, **found: Any) -> None:
        """Refuse the file unless its position has these entries."""
        assert self.position is not None
        self._compare(self.position, found)

    def restore(self, like: PyTree) -> PyTree:
        """The saved state, as a tree of the same form as `like`."""
        leaves, structure = jax.tree.flatten(like)
        saved = [self._arrays.get(str(number)) for number in range(len(self._arrays))]
        forms = [[a is not None and (a.shape, a.dtype) for a in arrays] for arrays in (saved, map(_plain, leaves))]
        if forms[0] != forms[1]:
            raise self.refusal("the form of its state differs, as with another optimizer")
        self._arrays = {}
        return jax.tree.unflatten(structure, map(_typed, saved, leaves))

    def refusal(self, reason: str) -> ValueError:
        return ValueError(
            f"The checkpoint {os.fspath(self.path)!r} is from a different job: {reason}. "
            "Give another path, or delete the file to start afresh."
        )

    def _compare(self, saved: dict[str, Any], found: dict[str, Any]) -> None:
        if differing := [name for name in found if saved.get(name) != found[name]]:
            raise self.refusal(f"it differs in {differing[0].replace('_', ' ')}")

    def _read(self) -> None:
        self._arrays, header = storage.read(self.path)
        name = os.fspath(self.path)
        if header.get("kind") != "checkpoint":
            raise ValueError(f"{name!r} is a jgen file, but not a checkpoint. Give another path.")
        if header.get("checkpoint_version") != VERSION:
            raise ValueError(f"{name!r} is not a version {VERSION} checkpoint. Resume with the jgen that wrote it.")
        self._compare(header["job"], self.job)
        self.position = header["position"]

    def _write(self) -> None:
        if self._unsaved is not None:
            (state, position), self._unsaved = self._unsaved, None
            arrays = {str(number): _plain(leaf) for number, leaf in enumerate(jax.tree.leaves(state))}
            header = {
                "version": 1,
                "kind": "checkpoint",
                "checkpoint_version": VERSION,
                "job": self.job,
                "position": position,
            }
            try:
                storage.write(self.path, arrays, header)
                self._failing = False
            except OSError as error:
                if self._written_at == -np.inf:
                    raise
                if not self._failing:
                    message = f"The checkpoint could not be updated, and the fit is not affected. {error}"
                    warnings.warn(message, RuntimeWarning, stacklevel=2)
                self._failing = True
            self._written_at = time.monotonic()


def _is_key(leaf: Any) -> bool:
    return jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _plain(leaf: Any) -> Any:
    return jax.random.key_data(leaf) if _is_key(leaf) else leaf


def _typed(array: Any, like: PyTree) -> jax.Array:
    return jax.random.wrap_key_data(array, impl=jax.random.key_impl(like)) if _is_key(like) else jnp.asarray(array)


def checksum(arrays: Iterable[Any], start: int = 0) -> int:
    for array in arrays:
        if array is not None:
            start = zlib.crc32(np.ascontiguousarray(array).view(np.uint8).data, start)
    return start


def rows_checksum(data: Dataset) -> int:
    arrays = [data.y, data.weights]
    for source in jax.tree.leaves(data.x):
        arrays += [source.array] if isinstance(source, Dense) else [source.values, source.columns, source.starts]
    return checksum(arrays)

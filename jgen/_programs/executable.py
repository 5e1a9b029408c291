"""One program on one device: loaded from the disk, or else traced here and compiled on another thread."""

import math
import threading
import uuid
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from jax.stages import Compiled, Lowered
from jaxtyping import PyTree

from jgen._numerics.platform.sizes import compiler_options
from jgen._programs import disk, serialization
from jgen._programs.identity import identity_of
from jgen._programs.signature import Signature

# XLA releases Python's lock, so the caller can go on to trace the next program.
_compilers = ThreadPoolExecutor(4, thread_name_prefix="jgen-compile")


class Executable:
    def __init__(self, signature: Signature) -> None:
        self.signature, self.is_ready, self._lock = signature, False, threading.Lock()
        self._future: Future[None] | None = None
        self._compiled: Compiled
        self._results: Any
        self._shapes: list[Any]

    def __call__(self, leaves: list[Any]) -> PyTree:
        if not self.is_ready and (future := self._future) is not None:
            try:
                future.result()
            except Exception:
                # The next call tries again.
                self._future = None
                raise
        return self._results.unflatten(self._compiled(*leaves))

    @property
    def was_compiled(self) -> bool:
        return self._future is not None

    def start(self, leaves: list[Any]) -> None:
        """Only the first call does any work."""
        with self._lock:
            if not self.is_ready and self._future is None:
                identity = identity_of(self.signature) if disk.folder() else None
                if not self._load(identity):
                    self._future = self._trace(leaves, identity)

    def blank_results(self) -> PyTree:
        return self._results.unflatten([a if a.weak_type else np.zeros(a.shape, a.dtype) for a in self._shapes])

    def _load(self, identity: bytes | None) -> bool:
        entry = identity and disk.read(identity)
        if entry and (found := serialization.load(entry, self.signature.device())):
            self._compiled, self._results, self._shapes = found
            self.is_ready = True
        return self.is_ready

    def _trace(self, leaves: list[Any], identity: bytes | None) -> Future[None]:
        function, structures = self.signature.flat_function(), []

        def flat(*leaves: Any) -> list[Any]:
            results, structure = jax.tree.flatten(function(*leaves))
            structures.append(structure)
            return results

        flat.__name__ = function.__name__
        if identity and jax.config.values["jax_compilation_cache_dir"]:
            # A program that comes from JAX's own cache is serialized without its code. A new name cannot come from it.
            flat.__name__ += uuid.uuid4().hex
        traced = jax.jit(flat).trace(*leaves)
        self._results = structures[0]
        self._shapes = [jax.ShapeDtypeStruct(a.shape, a.dtype, weak_type=a.weak_type) for a in traced.jaxpr.out_avals]
        shapes = [form[0] for form in self.signature.forms] + [result.shape for result in self._shapes]
        options = compiler_options(max(map(math.prod, shapes), default=0), self.signature.device())
        return _compilers.submit(self._compile, traced.lower(), options, jax.enable_x64.value, identity)

    def _compile(self, lowered: Lowered, options: dict[str, Any], x64: bool, identity: bytes | None) -> None:
        with jax.enable_x64(x64):
            self._compiled = lowered.compile(options or None)
        self.is_ready = True
        if identity and (entry := serialization.dump(self._compiled, self._results, self._shapes)):
            disk.write(identity, entry)

"""One program on one device. The caller reads it from the disk or traces it, and another thread makes it ready."""

import math
import threading
import uuid
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from jax.stages import Compiled, Lowered
from jaxtyping import PyTree

from jgen._numerics.platform.sizes import compiler_options
from jgen._programs import disk, serialization
from jgen._programs.identity import identity_of
from jgen._programs.serialization import Results
from jgen._programs.signature import Signature

# XLA releases Python's lock, so the caller can go on to the next program.
_compilers = ThreadPoolExecutor(4, thread_name_prefix="jgen-compile")


class Executable:
    def __init__(self, signature: Signature) -> None:
        self.signature, self._lock = signature, threading.Lock()
        self.compiled: Compiled | None = None
        self._work: Future[None] | None = None
        self._identity: bytes | None = None
        self._results: Results

    def __call__(self, leaves: list[Any]) -> PyTree:
        return self._results.structure.unflatten((self.compiled or self._finished(leaves))(*leaves))

    def start(self, leaves: list[Any]) -> None:
        with self._lock:
            if self._work is None:
                self._identity = identity_of(self.signature) if disk.folder() else None
                self._work = self._read() or self._trace(leaves)

    def blank_results(self) -> PyTree:
        """Zeros of the right shapes and types, once it has started."""
        return self._results.structure.unflatten(
            jax.ShapeDtypeStruct(shape, dtype, weak_type=True) if weak else np.zeros(shape, dtype)
            for shape, dtype, weak in self._results.forms
        )

    def _finished(self, leaves: list[Any]) -> Compiled:
        with self._lock:
            assert self._work is not None
            if self._work.exception() is not None:
                # An entry that JAX refuses costs a compilation. A failure to compile is raised again.
                self._work = self._trace(leaves)
            self._work.result()
        assert self.compiled is not None
        return self.compiled

    def _read(self) -> Future[None] | None:
        entry = self._identity and disk.read(self._identity)
        if not entry or (found := serialization.unpack(entry)) is None:
            return None
        serialized, self._results = found
        return self._submit(lambda: serialization.load(serialized, self.signature.device()))

    def _trace(self, leaves: list[Any]) -> Future[None]:
        function, structures = self.signature.flat_function(), []

        def flat(*leaves: Any) -> list[Any]:
            results, structure = jax.tree.flatten(function(*leaves))
            structures.append(structure)
            return results

        flat.__name__ = function.__name__
        if self._identity and jax.config.values["jax_compilation_cache_dir"]:
            # A program that comes from JAX's own cache is serialized without its code. A new name cannot come from it.
            flat.__name__ += uuid.uuid4().hex
        traced = jax.jit(flat).trace(*leaves)
        self._results = Results(structures[0], tuple((a.shape, a.dtype, a.weak_type) for a in traced.jaxpr.out_avals))
        cells = max((math.prod(form[0]) for form in self.signature.forms + self._results.forms), default=0)
        alone = hasattr(self.signature.function, "on_one_core")
        lowered, options = traced.lower(), compiler_options(cells, self.signature.device(), alone)
        return self._submit(lambda: self._compile(lowered, options))

    def _compile(self, lowered: Lowered, options: dict[str, Any]) -> Compiled:
        compiled = lowered.compile(options or None)
        if self._identity and (entry := serialization.pack(compiled, self._results)):
            disk.write(self._identity, entry)
        return compiled

    def _submit(self, make: Callable[[], Compiled]) -> Future[None]:
        def work(x64: bool) -> None:
            with jax.enable_x64(x64):
                self.compiled = make()

        return _compilers.submit(work, jax.enable_x64.value)

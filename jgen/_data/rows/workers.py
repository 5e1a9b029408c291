"""Runs blocks on a few threads, so that copying one overlaps computing another."""

import contextlib
import functools
import itertools
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from typing import Any, TypeVar

import jax
import numpy as np
from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")

_CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
MOST_WORKERS = min(8, _CORES)
_POLLING_SECONDS = 3e-4
# The limit on BLAS threads is the whole process's, so the first user sets it and the last one lifts it.
_blas_lock, _blas_limit, _blas_users = threading.Lock(), contextlib.ExitStack(), set[object]()


shared_devices: ContextVar[tuple[Any, ...]] = ContextVar("shared_devices", default=())


@contextlib.contextmanager
def local_devices() -> Iterator[None]:
    """Within this context, blocks of host rows are dealt out to all of this process's devices.

    >>> import jgen
    >>> with local_devices():
    ...     model = jgen.fit(jgen.Gaussian("tied"), [[0], [1], [2], [4], [5], [6]], [0, 0, 0, 1, 1, 1])
    """
    token = shared_devices.set(tuple(jax.local_devices()))
    try:
        yield
    finally:
        shared_devices.reset(token)


@functools.cache
def _pool(size: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(size, thread_name_prefix="jgen")


def submit(pool: ThreadPoolExecutor, work: Callable[[Item], Result], item: Item, device: Any = None) -> Future[Result]:
    """`work(item)` on another thread, with this one's context and JAX settings."""
    x64, device = jax.enable_x64.value, device or jax.default_device.value

    def run() -> Result:
        with jax.enable_x64(x64), jax.default_device(device):
            return work(item)

    return pool.submit(copy_context().run, run)


def in_order(work: Callable[[Item], Result], items: Iterable[Item], workers: int) -> Iterator[Result]:
    """`map`, with a bounded number of results in flight. The order makes sums reproducible."""
    if workers == 1:
        yield from map(work, items)
        return
    devices = shared_devices.get() or (None,)
    pool = _pool(max(MOST_WORKERS, len(devices)))
    pending: deque[Future[Result]] = deque()
    try:
        for item, device in zip(items, itertools.cycle(devices)):
            pending.append(submit(pool, lambda item: jax.block_until_ready(work(item)), item, device))
            if len(pending) > workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()


def promptly(array: Any) -> np.ndarray:
    """A JAX array in NumPy. Waking a thread takes longer than a small program runs, so this polls before it sleeps."""
    deadline = time.perf_counter() + _POLLING_SECONDS
    while not array.is_ready() and time.perf_counter() < deadline and hasattr(os, "sched_yield"):
        os.sched_yield()
    return np.asarray(array)


@contextlib.contextmanager
def one_blas_thread() -> Iterator[None]:
    """For many small factorisations. Between them, idle BLAS threads spin on the cores that XLA needs."""
    user = object()
    with _blas_lock:
        if not _blas_users:
            _blas_limit.enter_context(_blas().limit(limits=1))
        _blas_users.add(user)
    try:
        yield
    finally:
        with _blas_lock:
            _blas_users.remove(user)
            if not _blas_users:
                _blas_limit.close()


@functools.cache
def _blas() -> ThreadpoolController:
    # JAX loads SciPy's LAPACK only when it first compiles a factorisation.
    import scipy.linalg  # noqa: F401

    return ThreadpoolController().select(user_api="blas")

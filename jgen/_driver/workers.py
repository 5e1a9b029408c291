"""Runs blocks on a few threads, so that copying one overlaps computing another."""

import contextlib
import functools
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import jax
import numpy as np

from jgen._core.checks import transforming

Item, Result = TypeVar("Item"), TypeVar("Result")

_CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
MOST_WORKERS = min(8, _CORES)


@functools.cache
def _pool(process: int) -> ThreadPoolExecutor:
    """A forked child has none of its parent's threads, so each process has its own pool."""
    return ThreadPoolExecutor(MOST_WORKERS, thread_name_prefix="jgen")


def in_order(work: Callable[[Item], Result], items: Iterable[Item], workers: int) -> Iterator[Result]:
    """`map`, with a bounded number of results in flight. The order makes sums reproducible."""
    if workers == 1:
        yield from map(work, items)
        return
    x64, device = jax.enable_x64.value, jax.default_device.value

    def run(item: Item) -> Result:
        # JAX's settings are local to a thread.
        with jax.enable_x64(x64), jax.default_device(device):
            return jax.block_until_ready(work(item))

    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(_pool(os.getpid()).submit(run, item))
            if len(pending) > workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()


def precision_of(dtype: Any) -> contextlib.AbstractContextManager[Any]:
    """A context in which float64 arrays stay float64, whatever the global flag."""
    needed = dtype == np.float64 and not jax.enable_x64.value
    return jax.enable_x64(True) if needed and not transforming() else contextlib.nullcontext()

"""Experts side by side: while one compiles or factorises on a core, another can use the next."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from jgen._data.rows.workers import MOST_WORKERS, one_blas_thread, submit

Item = TypeVar("Item")
Result = TypeVar("Result")


def side_by_side(work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`map`. These threads wait for those that work on blocks, so they cannot come from the same pool."""
    if min(MOST_WORKERS, len(items)) == 1:
        return list(map(work, items))
    with one_blas_thread(), ThreadPoolExecutor(MOST_WORKERS + 1, thread_name_prefix="jgen-expert") as pool:
        futures = [submit(pool, work, item) for item in items]
        return [future.result() for future in futures]

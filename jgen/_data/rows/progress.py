"""A progress bar on standard error, once work in a terminal has turned out to be long."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

Item = TypeVar("Item")

QUIET_SECONDS = 2.0


def tracked(items: Iterable[Item], unit: str, count: Callable[[Item], int], total: int | None = None) -> Iterator[Item]:
    """`items`, each of which is `count(item)` units of work."""
    items, done, began = iter(items), 0, time.monotonic()
    for item in items:
        yield item
        done += count(item)
        if time.monotonic() - began >= QUIET_SECONDS:
            break
    else:
        return
    if sys.stderr is None or not sys.stderr.isatty():
        yield from items
        return
    from tqdm import tqdm  # Short work does not wait for this import.

    with tqdm(initial=done, total=total, unit=f" {unit}", unit_scale=unit == "rows", leave=False) as bar:
        for item in items:
            yield item
            bar.update(count(item))

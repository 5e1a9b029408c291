"""The programs that stay in memory."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Generic, TypeVar

Key = TypeVar("Key", bound=Hashable)
Value = TypeVar("Value")

MOST_PROGRAMS, FEWEST_PROGRAMS = 256, 32
# A program holds up to a thousand memory maps, and a process that passes Linux's 65,530 crashes.
MOST_MAPS = 32_000
_ADDED_BETWEEN_COUNTS = 8
_MAPS = Path("/proc/self/maps")


class Recent(Generic[Key, Value]):
    """The values that were last asked for. Threads may share it."""

    def __init__(self) -> None:
        self._lock, self._added = threading.RLock(), 0
        self._entries: OrderedDict[Key, tuple[Key, Value]] = OrderedDict()

    def get(self, key: Key, make: Callable[[], Value]) -> Value:
        with self._lock:
            if (entry := self._entries.get(key)) is None:
                self._make_room()
                entry = self._entries[key] = key, make()
            # The stored key is found by identity, which spares comparing it again.
            self._entries.move_to_end(entry[0])
            return entry[1]

    def clear(self) -> None:
        with self._lock:
            self._entries.clear()

    def _make_room(self) -> None:
        self._added += 1
        room = MOST_PROGRAMS - 1
        if len(self._entries) > FEWEST_PROGRAMS and self._added % _ADDED_BETWEEN_COUNTS == 0 and _is_crowded():
            room = len(self._entries) - 2 * _ADDED_BETWEEN_COUNTS
        while len(self._entries) > room:
            self._entries.popitem(last=False)


def _is_crowded() -> bool:
    return _MAPS.exists() and _MAPS.read_bytes().count(b"\n") > MOST_MAPS

"""A table of bounded size."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

Key = TypeVar("Key", bound=Hashable)
Value = TypeVar("Value")


class Recent(Generic[Key, Value]):
    """The `size` values that were last asked for. Threads may share it."""

    def __init__(self, size: int) -> None:
        self.size, self._lock = size, threading.RLock()
        self._entries: OrderedDict[Key, tuple[Key, Value]] = OrderedDict()

    def get(self, key: Key, make: Callable[[], Value]) -> Value:
        with self._lock:
            if (entry := self._entries.get(key)) is None:
                entry = self._entries[key] = key, make()
                while len(self._entries) > self.size:
                    self._entries.popitem(last=False)
            # The stored key is found by identity, which spares comparing it again.
            self._entries.move_to_end(entry[0])
            return entry[1]

    def clear(self) -> None:
        with self._lock:
            self._entries.clear()

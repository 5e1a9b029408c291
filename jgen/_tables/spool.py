"""Keeping batches for later passes, without parsing them again or holding them all in memory."""

import os
import pickle
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Generic, TypeVar

Item = TypeVar("Item")

MEMORY_BYTES = 2**26


class Spool(Generic[Item]):
    """A list that moves to a private temporary file once it is large."""

    def __init__(self, items: Iterable[Item] = ()) -> None:
        self._file = tempfile.SpooledTemporaryFile(MEMORY_BYTES)  # noqa: SIM115
        self._offsets: list[int] = []
        weakref.finalize(self, self._file.close)
        for item in items:
            self.append(item)

    def append(self, item: Item) -> None:
        self._offsets.append(self._file.seek(0, os.SEEK_END))
        try:
            pickle.dump(item, self._file, pickle.HIGHEST_PROTOCOL)
        except OSError as error:
            raise OSError(error.errno, f"{error.strerror}; set TMPDIR", tempfile.gettempdir()) from None

    def __len__(self) -> int:
        return len(self._offsets)

    def __iter__(self) -> Iterator[Item]:
        for offset in self._offsets:
            self._file.seek(offset)
            yield pickle.load(self._file)


class RowQueue:
    """Rows that arrive in parts of some sizes, and are taken in others. `join` makes one part of a list of them."""

    def __init__(self, parts: Iterable[Any], join: Callable[[list[Any]], Any]) -> None:
        self._parts, self._join = iter(parts), join
        self._waiting: list[Any] = []

    def take(self, count: int) -> Any:
        while sum(map(len, self._waiting)) < count:
            self._waiting.append(next(self._parts))
        rows = self._join(self._waiting) if len(self._waiting) > 1 else self._waiting[0]
        self._waiting = [rows[count:]]
        return rows[:count]

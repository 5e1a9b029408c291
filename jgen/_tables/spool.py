"""Keeping batches for later passes, without parsing them again or holding them all in memory."""

import os
import pickle
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from typing import Generic, TypeVar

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

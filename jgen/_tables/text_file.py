"""A text file in any encoding, and the plain copy that DuckDB needs of an unusual one."""

import contextlib
import errno
import io
import os
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import TextIO

import pyarrow as pa

from jgen._numerics.errors import DataError
from jgen._tables.paths import compression_of

WRONG_ENCODING = (
    "is not {encoding} text. Name the encoding that it was saved in, "
    "such as --encoding cp1252, --encoding gbk or --encoding utf-16."
)


class Scratch:
    """A temporary file with no name in any folder, so that not even a killed process leaves it behind."""

    def __init__(self, content: Iterable[bytes]) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        try:
            self._file.writelines(content)
            self._file.flush()
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise
            raise DataError(
                "{folder} has no room for a copy of the data. Set TMPDIR.", {"folder": tempfile.gettempdir()}
            ) from None

    @property
    def path(self) -> str:
        self._file.seek(0)
        return self._file.name if isinstance(self._file.name, str) else f"/dev/fd/{self._file.name}"


class TextFile:
    """`name` is what the user called it. A pipe is saved first, because a table is read more than once."""

    def __init__(self, name: str, encoding: str, saved: Scratch | None = None) -> None:
        self.name, self.encoding, self.compression = name, encoding, compression_of(name)
        self._saved = saved
        if saved is None and not os.path.isfile(name):
            with open(name, "rb") as pipe:
                self._saved = Scratch(pipe)

    @property
    def path(self) -> str:
        return self.name if self._saved is None else self._saved.path

    @contextlib.contextmanager
    def opened(self, errors: str = "strict") -> Iterator[TextIO]:
        """The text, with every line ending read as \\n."""
        try:
            with io.TextIOWrapper(pa.input_stream(self.path, self.compression), self.encoding, errors) as text:
                yield text
        except UnicodeError as error:
            place = {"file": self.name, "encoding": self.encoding, "reason": getattr(error, "reason", error)}
            raise DataError("{file} " + WRONG_ENCODING + " ({reason})", place) from None
        except OSError as error:
            raise DataError("{file} cannot be read: {reason}", {"file": self.name, "reason": error}) from None

    def plain_copy(self, skipped: int, delimiter: str) -> Scratch:
        """In UTF-8, with one kind of line ending, and no line of mere spaces. The first `skipped` lines are blanked."""
        with self.opened() as text:
            top = [b"#\n" for _ in islice(text, skipped)]
            rows = (b"\n" if line.isspace() and delimiter not in line else line.encode() for line in text)
            return Scratch(chain(top, rows))

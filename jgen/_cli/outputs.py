"""The files that a command writes. They are checked before the long work, not after it."""

import errno
import os
import sys
from collections.abc import Collection, Iterable, Sequence

import pyarrow as pa

from jgen._cli.interrupts import unwinding
from jgen._data.storage import replacing
from jgen._files import save
from jgen._tables.classifier import TableClassifier
from jgen._tables.data import TableFiles
from jgen._tables.paths import PARQUET
from jgen._tables.spool import RowQueue, Spool

_PICTURES = (".png", ".svg", ".pdf")


def check_output(path: str, inputs: Collection[str] = ()) -> None:
    if not os.path.isdir(os.path.dirname(path) or "."):
        raise FileNotFoundError(errno.ENOENT, "No such folder", os.path.dirname(path))
    if os.path.exists(path) and any(os.path.exists(other) and os.path.samefile(other, path) for other in inputs):
        raise ValueError(f"{path} is an input of this command. Write to another file.")


def check_plot(path: str | None) -> None:
    if path is not None:
        check_output(path)
        if not path.lower().endswith(_PICTURES):
            raise ValueError(f"--plot takes a .png, .svg or .pdf file, not {path}.")


def check_predictions(path: str | None, inputs: Collection[str]) -> None:
    from jgen._tables.writers import writer_for

    if path is not None:
        check_output(path, inputs)
        writer_for(path)


def save_model(path: str, table: TableClassifier) -> None:
    with unwinding():
        save(path, table)


def kept_cells(data: TableFiles, names: Sequence[str] | None, path: str | None) -> Spool[pa.Table]:
    """The columns of `--keep`, which are read on their own so that nothing interprets them."""
    names = list(dict.fromkeys(names or ()))
    return Spool(data.verbatim(names, (path or "").lower().endswith(PARQUET)) if names else ())


def in_turn(kept: Spool[pa.Table]) -> RowQueue | None:
    return RowQueue(kept, pa.concat_tables) if len(kept) else None


def write_predictions(path: str | None, parts: Iterable[pa.Table]) -> None:
    """Without a `path`, as CSV to standard output."""
    from jgen._tables.writers import write_csv, writer_for

    if path is None:
        return write_csv(sys.stdout.buffer, parts)
    with unwinding(), replacing(path) as file:
        writer_for(path)(file, parts)

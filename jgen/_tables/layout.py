"""What the user says of how files are written, and the reader for each format."""

import io
from collections.abc import Collection
from dataclasses import dataclass

from jgen._numerics.errors import DataError
from jgen._tables.dates import ORDERS
from jgen._tables.delimited import Delimited
from jgen._tables.paths import PARQUET, WORKBOOKS, Partition, is_bundled, is_npy
from jgen._tables.readers import Bundled, FileReader, Npy, Parquet
from jgen._tables.text_file import TextFile

_NOT_TABLES = (".zip", ".bz2", ".xz", ".lz4", ".npz", ".json", ".jsonl", ".jgen")


@dataclass
class Layout:
    """Each field is an option of the command. None leaves it to the file."""

    decimal: str | None = None
    delimiter: str | None = None
    encoding: str = "utf-8"
    sheet: str | None = None
    date_order: str | None = None

    def __post_init__(self) -> None:
        self.delimiter = "\t" if (self.delimiter or "").lower() in ("tab", r"\t") else self.delimiter
        self.date_order = self.date_order and self.date_order.lower()
        if self.date_order not in (None, *ORDERS):
            raise ValueError(f"--date-order is dmy, mdy or ymd, not {self.date_order!r}.")
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"--decimal is '.' or ',', not {self.decimal!r}.")
        if len(self.delimiter or ",") != 1:
            raise ValueError(f"--delimiter is one character, or tab, not {self.delimiter!r}.")
        try:
            io.TextIOWrapper(io.BytesIO(), self.encoding)
        except LookupError:
            message = f"--encoding is a text encoding that Python knows, such as cp1252, not {self.encoding!r}."
            raise ValueError(message) from None

    def reader(self, path: str, wanted: Collection[str], partition: Partition) -> FileReader:
        name = path.lower()
        if is_bundled(path):
            return Bundled(path)
        if name.endswith(_NOT_TABLES):
            message = "{file} is not CSV, TSV (plain, .gz or .zst), Excel, Parquet or .npy. Convert it."
            raise DataError(message, {"file": path})
        if is_npy(path):
            return Npy(path, next(filter(is_npy, wanted), None))
        if name.endswith(PARQUET):
            return Parquet(path, partition)
        if name.endswith(WORKBOOKS):
            from jgen._tables.workbooks import sheet_as_text

            return Delimited(sheet_as_text(path, self.sheet, wanted, self.decimal), wanted, ",")
        return Delimited(TextFile(path, self.encoding), wanted, self.delimiter)

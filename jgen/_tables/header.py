"""Finding the header and the delimiter of a text file, by looking for the names of the wanted columns."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

import pyarrow as pa

from jgen._core.errors import DataError

_DELIMITERS = ",\t;|"
_HEAD_BYTES = 2**20
_MOST_TITLE_ROWS = 50
ENCODINGS = {"utf-8": "utf-8-sig", "utf-16": "utf-16", "latin-1": "latin-1"}
WRONG_ENCODING = "is not {encoding} text. Pass --encoding latin-1 or --encoding utf-16, or save it as UTF-8."


class Header(NamedTuple):
    """`lines` counts the header and what is above it, and `title` the lines above it that are not empty."""

    names: list[str]
    delimiter: str
    lines: int
    title: int
    line_bytes: float


def find_header(path: str, wanted: Collection[str], delimiter: str | None, encoding: str) -> Header:
    """The first row that holds the most of `wanted`. A row of one cell is a title, if another will do."""
    try:
        with pa.input_stream(path) as stream:
            head = stream.read(_HEAD_BYTES)
    except OSError as error:
        raise DataError("{file} cannot be read: {reason}", {"file": path, "reason": error}) from None
    text = head.decode(ENCODINGS[encoding], "replace")
    line_bytes = len(head) / max(1, text.count("\n") or text.count("\r"))
    candidates = []
    for own in delimiter or _DELIMITERS:
        rows, title = csv.reader(io.StringIO(text, newline=None), delimiter=own, skipinitialspace=own != " "), 0
        try:
            for _, row in zip(range(_MOST_TITLE_ROWS), rows, strict=False):
                names = [cell.strip() for cell in row]
                if filled := sum(map(bool, names)):
                    rank = len(set(names) & set(wanted)), filled > 1, -title, filled
                    candidates.append((rank, Header(names, own, rows.line_num, title, line_bytes)))
                    title += 1
        except csv.Error:
            continue
    if not candidates:
        raise DataError("{file} is empty.", {"file": path})
    rank, header = max(candidates, key=lambda candidate: candidate[0])
    if not rank[0]:
        header = max(candidates, key=lambda candidate: (candidate[0][3], candidate[0][2]))[1]
    if re.search("[\0\ufffd]", "".join(header.names) if rank[0] else text[:1000]):
        raise DataError("{file} " + WRONG_ENCODING, {"file": path, "encoding": encoding})
    names = [name or f"unnamed {i + 1}" for i, name in enumerate(header.names)]
    if rank[0] and (repeated := [name for name, count in Counter(names).items() if count > 1]):
        place = {"file": path, "column": repr(repeated[0])}
        raise DataError("{file} has two columns named {column}. Rename one: columns are matched by name.", place)
    return header._replace(names=names)

"""Finding the header and the delimiter of a text file, by looking for the names of the wanted columns."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection
from itertools import islice
from typing import NamedTuple

from jgen._numerics.errors import DataError
from jgen._tables.names import folded
from jgen._tables.text_file import WRONG_ENCODING, TextFile

_DELIMITERS = ",\t;|"
_HEAD_CHARACTERS = 2**20
MOST_TITLE_ROWS = 50


class Header(NamedTuple):
    """`lines` counts the header and what is above it, and `title` the rows above it that are not empty.

    `regular` says that each of those lines is a row, and that the top of the file has one kind of line ending.
    """

    names: list[str]
    delimiter: str
    lines: int
    title: int
    line_bytes: float
    regular: bool


def find_header(file: TextFile, wanted: Collection[str], delimiter: str | None) -> Header:
    """The first row that holds the most of `wanted`. A row of one cell is a title, if another will do."""
    with file.opened("replace") as stream:
        text = (stream.read(_HEAD_CHARACTERS) + stream.readline()).removeprefix("\ufeff")
        one_ending = not isinstance(stream.newlines, tuple)
    line_bytes = len(text.encode(file.encoding, "replace")) / max(1, text.count("\n"))
    candidates, sought = [], set(map(folded, wanted))
    for mark in delimiter or _DELIMITERS:
        rows, title = csv.reader(io.StringIO(text), delimiter=mark, skipinitialspace=mark != " "), 0
        try:
            for number, row in enumerate(islice(rows, MOST_TITLE_ROWS), 1):
                names = [cell.strip() for cell in row]
                if filled := sum(map(bool, names)):
                    rank = len(set(map(folded, names)) & sought), filled > 1, -title, filled
                    regular = one_ending and rows.line_num == number
                    candidates.append((rank, Header(names, mark, rows.line_num, title, line_bytes, regular)))
                    title += 1
        except csv.Error:
            continue
    if not candidates:
        raise DataError("{file} is empty.", {"file": file.name})
    rank, header = max(candidates, key=lambda candidate: candidate[0])
    if not rank[0]:
        header = max(candidates, key=lambda candidate: (candidate[0][3], candidate[0][2]))[1]
    if re.search("[\0\ufffd]", "".join(header.names) if rank[0] else text[:1000]):
        raise DataError("{file} " + WRONG_ENCODING, {"file": file.name, "encoding": file.encoding})
    names = [name or f"unnamed {i + 1}" for i, name in enumerate(header.names)]
    if rank[0] and (repeated := [name for name, count in Counter(names).items() if count > 1]):
        place = {"file": file.name, "column": repr(repeated[0])}
        raise DataError("{file} has two columns named {column}. Rename one: columns are matched by name.", place)
    return header._replace(names=names)

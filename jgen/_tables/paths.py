"""The files that paths, folders and globs name, and the columns that their folders add."""

import errno
import glob
import os
from collections.abc import Collection, Sequence
from pathlib import Path
from urllib.parse import unquote

COMPRESSIONS = {".gz": "gzip", ".zst": "zstd"}
PARQUET = (".parquet", ".pq")
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")

_BUNDLED = ("digits", "iris", "wine", "breast_cancer")
_IN_FOLDERS = (*PARQUET, *(name + end for name in (".csv", ".tsv") for end in ("", *COMPRESSIONS)))
_EMPTY_PARTITIONS = ("", "NULL", "__HIVE_DEFAULT_PARTITION__")

Partition = dict[str, str | None]


def is_bundled(pattern: str) -> bool:
    return pattern in [f"sklearn:{name}" for name in _BUNDLED]


def is_npy(path: str) -> bool:
    return path.lower().endswith(".npy")


def compression_of(path: str) -> str | None:
    return COMPRESSIONS.get(Path(path).suffix.lower())


def expand(pattern: str) -> list[str]:
    if os.path.isdir(pattern):
        inside = glob.glob(os.path.join(glob.escape(pattern), "**", "*"), recursive=True)
        paths = [path for path in inside if path.lower().endswith(_IN_FOLDERS)]
    elif is_bundled(pattern) or os.path.exists(pattern):
        return [pattern]
    else:
        # A folder that exists is meant as it is written, whatever characters its name has.
        folder = next((parent for parent in Path(pattern).parents if os.path.isdir(parent)), Path())
        paths = glob.glob(str(glob.escape(str(folder)) / Path(pattern).relative_to(folder)), recursive=True)
    if not (paths := sorted(filter(os.path.isfile, paths))):
        reason = "No CSV, TSV or Parquet file in this folder" if os.path.isdir(pattern) else "No such file"
        raise FileNotFoundError(errno.ENOENT, reason, pattern)
    return paths


def partitions(paths: Sequence[str], patterns: Sequence[str], wanted: Collection[str]) -> list[Partition]:
    """For each file, the values of its folders that are named like `year=2020`.

    A folder that holds all the data says only where they lie, so it counts only if its column is `wanted`.
    """
    folders = [Path(os.path.abspath(path)).parent for path in paths]
    named = [os.path.abspath(pattern) for pattern in patterns if os.path.isdir(pattern)]
    shared = len(Path(os.path.commonpath([*folders, *named])).parts)
    found: list[Partition] = [{} for _ in paths]
    for partition, folder in zip(found, folders, strict=True):
        for depth, part in enumerate(folder.parts):
            name, equals, value = map(unquote, part.partition("="))
            if name and equals and (depth >= shared or name in wanted):
                partition[name] = None if value in _EMPTY_PARTITIONS else value
    everywhere = set(wanted).union(set(found[0]).intersection(*found))
    return [{name: value for name, value in partition.items() if name in everywhere} for partition in found]

"""Streaming the result of a DuckDB query on one file."""

import glob
import os
import re
from collections.abc import Iterator, Mapping

import duckdb
import pyarrow as pa

from jgen._numerics.errors import DataError

_SETTINGS = {
    "threads": min(4, os.cpu_count() or 1),
    "temp_directory": "",
    "enable_external_file_cache": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
}


def query_file(query: str, path: str, arguments: Mapping[str, object], batch_rows: int) -> Iterator[pa.RecordBatch]:
    """Paths and options are variables and columns are numbered, so no text of the user's is part of a query."""
    try:
        with duckdb.connect(config=_SETTINGS) as connection:  # type: ignore[arg-type]
            connection.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
            # A query with parameters would be run to its end before the first batch.
            for name, value in {**arguments, "path": glob.escape(os.path.join(os.getcwd(), path))}.items():
                connection.execute(f"SET VARIABLE {name} = ?", [value])
            yield from connection.sql(re.sub(r"\$(\w+)", r"getvariable('\1')", query)).to_arrow_reader(batch_rows)
    except (duckdb.Error, pa.ArrowException, OSError, RuntimeError) as error:
        if "interrupt" in str(error)[:40].lower():
            raise KeyboardInterrupt from None
        reason = re.sub(r"^[\w ]+ Error: ", "", str(error).split("\n\n")[0].split("\nPossible")[0])
        place = {"file": path, "reason": " ".join(reason.split())[:300], "whole": str(error)}
        raise DataError("{file} cannot be read: {reason}", place) from None

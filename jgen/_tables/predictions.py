"""Writing predictions as CSV or Parquet."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.csv
from jaxtyping import Float

from jgen._tables.numerals import PLAIN_NUMBER

LogProbabilities = Iterable[Float[np.ndarray, "n k"]]

_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r]")


def write_csv(file: BinaryIO, classes: Sequence[str], results: LogProbabilities) -> None:
    labels, header = list(map(_inert, classes)), io.StringIO()
    csv.writer(header, lineterminator="\n").writerow(_names(classes))
    needs_quotes = any(re.search('[",;\t\r\n]', label) for label in labels)
    options = pyarrow.csv.WriteOptions(include_header=False, quoting_style="needed" if needs_quotes else "none")
    for number, log_probabilities in enumerate(results):
        # Data that fail at once leave no header behind.
        file.write(b"" if number else header.getvalue().encode())
        text = io.BytesIO()
        pyarrow.csv.write_csv(_table(classes, labels, log_probabilities), text, options)
        file.write(text.getbuffer())


def write_parquet(file: BinaryIO, classes: Sequence[str], results: LogProbabilities) -> None:
    import pyarrow.parquet

    with pyarrow.parquet.ParquetWriter(file, _table(classes, classes, np.empty((0, len(classes)))).schema) as writer:
        for log_probabilities in results:
            writer.write_table(_table(classes, classes, log_probabilities))


def _table(classes: Sequence[str], labels: Sequence[str], log_probabilities: Float[np.ndarray, "n k"]) -> pa.Table:
    predicted = pa.array(labels, pa.string()).take(log_probabilities.argmax(1))
    return pa.table([predicted, *np.exp(log_probabilities.T, order="C")], _names(classes))


def _names(classes: Sequence[str]) -> list[str]:
    return ["prediction", *(f"p_{label}" for label in classes)]


def _inert(label: str) -> str:
    """With an apostrophe in front, if a spreadsheet would run it. Numbers and bare signs are not formulas."""
    harmless = PLAIN_NUMBER.fullmatch(label.strip()) or not label.strip("+-")
    return "'" + label if _FORMULA.match(label) and not harmless else label

"""The `jgen` command, each time in a fresh process."""

import os
import statistics
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

import jgen
from benchmarks import data
from benchmarks.case import Case, Figures, Side
from benchmarks.memory import run_command

JGEN = sys.executable, "-m", "jgen"

_PEER = """
import sys, numpy, pandas
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
path, engine, answer = sys.argv[1:]
table = pandas.read_csv(path, engine=engine)
labels = table.pop("label")
model = LinearDiscriminantAnalysis(solver="lsqr").fit(table, labels)
numpy.save(answer, model.predict_proba(table[:100]))
"""
_CHUNK_ROWS = 100_000


def build(job: str, megabytes: float = 0, columns: int = 32, classes: int = 10, repeats: int = 5) -> Case | Figures:
    if job == "csv":
        return _large_fit(megabytes, columns, classes)
    return {"help": _help, "repeat": _repeated_fit}[job](repeats)


def _help(repeats: int) -> Figures:
    seconds = statistics.median(run_command([*JGEN, "--help"]).seconds for _ in range(repeats))
    return Figures({"seconds": seconds}, goal="0.3 s or less", met=seconds <= 0.3)


def _repeated_fit(repeats: int) -> Figures:
    with tempfile.TemporaryDirectory() as folder:
        command = [*JGEN, "fit", "sklearn:iris", "--label", "target", "--model", "qda", "-o", Path(folder, "iris.jgen")]
        first = run_command(command, _own_cache(folder)).seconds
        compiled = set(Path(folder, "jgen").iterdir())
        again = statistics.median(run_command(command, _own_cache(folder)).seconds for _ in range(repeats))
        new = len(set(Path(folder, "jgen").iterdir()) - compiled)
    values: dict[str, float | str] = {"first seconds": first, "later seconds": again, "programs compiled again": new}
    return Figures(values, goal="none compiled again", met=bool(compiled) and not new)


def _large_fit(megabytes: float, columns: int, classes: int) -> Case:
    # The sides hold on to this, and the folder goes when they do.
    folder = tempfile.TemporaryDirectory()
    table, model, answer = (Path(folder.name, name) for name in ("table.csv", "table.jgen", "answer.npy"))
    head = _write(table, megabytes, columns, classes)
    peaks: dict[str, float] = {}

    def run(name: str, *command: object) -> None:
        peaks[name] = max(peaks.get(name, 0), run_command(command, _own_cache(folder.name)).peak_mb)

    def peer(name: str, engine: str) -> Side:
        return Side(
            name, partial(run, name, sys.executable, "-c", _PEER, table, engine, answer), lambda _: np.load(answer)
        )

    def figures(seconds: dict[str, float]) -> Figures:
        values: dict[str, float | str] = {f"{name}, peak MB": peak for name, peak in peaks.items()}
        return Figures(values, goal="under 1,000 MB", met=peaks["jgen"] < 1000)

    fit = partial(run, "jgen", *JGEN, "fit", table, "--label", "label", "--model", "lda", "--method", "ml", "-o", model)
    return Case(
        ours=[Side("jgen", fit, lambda _: jgen.load(model).predict_proba(head))],
        peers=[peer("pandas + scikit-learn", "c")],
        beside=[peer("with pandas' pyarrow engine", "pyarrow")],
        threaded=False,
        figures=figures,
    )


def _write(path: Path, megabytes: float, columns: int, classes: int) -> pa.Table:
    """One chunk of rows, over and over. Returns the first hundred."""
    x, y = data.gaussian(min(_CHUNK_ROWS, int(megabytes * 1e5 / columns)), columns, classes)
    chunk = pa.table({f"x{i}": column for i, column in enumerate(x.T)} | {"label": np.char.mod("class%03d", y)})
    text = pa.BufferOutputStream()
    pyarrow.csv.write_csv(chunk, text, pyarrow.csv.WriteOptions(include_header=False, quoting_style="none"))
    rows = text.getvalue()
    with path.open("wb") as file:
        file.write(",".join(chunk.column_names).encode() + b"\n")
        while file.tell() < megabytes * 1e6:
            file.write(rows)
    return chunk[:100]


def _own_cache(folder: str) -> dict[str, str]:
    """An environment in which compiled programs are kept under `folder`."""
    return {name: value for name, value in os.environ.items() if "CACHE" not in name} | {"XDG_CACHE_HOME": folder}

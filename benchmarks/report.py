"""`python -m benchmarks.report`: the benchmarks page and the README's chart, from the saved results."""

import argparse
import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks import chart, tables

_HEADLINE = "bench-speed"
_ORDER = ("bench-first-calls", _HEADLINE, "bench-shapes")

# Each is a config and the name of one of its rows.
_OPENING = (
    *((_HEADLINE, f"1M × 64, 10 classes: {job}") for job in ("tied fit", "tied probabilities", "full fit", "diag fit")),
    (_HEADLINE, "100k × 512, 100 classes: full fit"),
    (_HEADLINE, "200k × 64, 10 classes: logistic fit"),
    (_HEADLINE, "200k × 100k sparse, 20 classes: multinomial fit"),
    (_HEADLINE, "100k × 100, 20 states, 8 classes: Markov fit"),
    ("bench-shapes", "2 classes: tied probabilities"),
    ("bench-shapes", "2 classes: logistic fit"),
    (_HEADLINE, "150 × 4, 3 classes: tied fit"),
    (_HEADLINE, "150 × 4, 3 classes: one-row prediction"),
)

_AUDIT = """\
## Counted for a GPU

`python -m benchmarks.audit` needs no device, and none of this is a measurement. It traces the programs that a plain
call runs on float32 rows on an 80 GB GPU, and counts along the path of ordinary rows.

{table}

| Column | Meaning |
|---|---|
| GFLOP | Matrix products and factorisations. A split product counts once, and its second half is the \
`split remainder`. The `floor` has symmetric and triangular products at half cost |
| GB moved | Read and written, if elementwise work fuses into its reader and nothing stays in a cache. \
`its floor` is the input and the output |
| Serial steps | Turns of loops |
| Waits | Branches and loop tests, each of which makes the host wait; then those inside a loop over blocks. \
The driver adds up to three to a call |
| Scatter-adds | Sums of floats whose order a GPU does not fix |
| Peak GB | Beyond the input, and beyond a prediction's output. A second loop, for rare rows, is not counted |

The tests hold each row to twice the floor's arithmetic, to no wait between blocks, and to a peak below the size of its
input plus three models.
"""

_METHOD = """\
## Method

| Term | Meaning |
|---|---|
| Ratio | The peer's median time over ours; above 1×, jgen is faster. The sides take turns in one process, on the \
same arrays, and each starts once the last one's threads are idle. A call that takes seconds is run once or twice. |
| Peer | The fastest solver and thread count of scikit-learn, pomegranate and scikit-learn-intelex, where installed, \
that passes the same accuracy check as jgen; if none does, the fastest within 0.01. Each gets one trial. A faster \
one that was passed over is named under the table. |
| jgen, jgen.sklearn | NumPy arrays in, result ready, input checks included. Gaussian fits are `method="ml"`. Both \
are held to the target. |
| default prior | The same fit with the evidence-tuned prior. It is held to 2×. |
| on device | The input is already a JAX array. |
| NumPy | A tuned baseline of matrix products and `bincount`, with no input checks. |
| limit | The longer of two times: moving input and output once at the measured copy bandwidth, and the least \
arithmetic at the measured matrix rate. For logistic regression, one gradient. |
| first call | Tracing and compilation included, with every cache empty. |
| peak MB | The rise in resident memory during a call, less its result. Closed-form rows are held to 300 MB plus \
three copies of the model. |
| Error | The largest error in a probability, against float64 formulas that share no code with jgen, on up to 512 \
rows, half of them held out. Above 1e-4 the row does not count. For logistic regression it is the relative excess \
of our objective over the peer's, and the bound is 1e-5. |

Log-loss and error on real data are in [Automatic models](auto.md#quality) and [Calibration](calibration.md#quality).
Data are float32 unless a row says otherwise. Columns are correlated and classes overlap.
[benchmarks/README.md](../benchmarks/README.md) says how to run and add rows.
"""


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.report", description="Write the benchmarks page and chart.")
    parser.add_argument("--results", type=Path, default=Path("benchmarks/results"), help="folder of JSON results")
    parser.add_argument("--docs", type=Path, default=Path("docs"), help="folder for benchmarks.md and images/")
    options = parser.parse_args(arguments)
    paths = sorted(
        options.results.glob("bench-*.json"), key=lambda path: ((*_ORDER, path.stem).index(path.stem), path.stem)
    )
    documents = {path.stem: json.loads(path.read_text(encoding="utf-8")) for path in paths}
    if _HEADLINE not in documents:
        parser.error(f"{options.results} lacks {_HEADLINE}.json: run configs/{_HEADLINE}.toml with --out there")
    if toys := [name for name, document in documents.items() if document["toy"]]:
        parser.error(f"{', '.join(toys)} ran with --toy, so the times mean nothing")

    headline = documents[_HEADLINE]
    chart.save_ratios(headline["rows"], headline["title"], headline["machine"], options.docs / "images" / "speed.png")
    results = Path(os.path.relpath(options.results, options.docs)).as_posix()
    audit = options.results / "audit.md"
    counted = audit.read_text(encoding="utf-8").strip() if audit.exists() else ""
    (options.docs / "benchmarks.md").write_text(page(documents, results, counted), encoding="utf-8")
    return 0


def page(documents: dict[str, dict[str, Any]], results_folder: str, counted: str) -> str:
    parts = [
        "# Benchmarks",
        _opening(documents),
        _accelerators(list(documents.values())),
        "## All the rows",
        "`python -m benchmarks.report` writes this page from the JSON in `benchmarks/results/`.",
        _summary(list(documents.values())),
        "![Ratios to the fastest peer](images/speed.png)",
        _METHOD,
    ]
    for document in documents.values():
        commands = dict.fromkeys(row["command"] for row in document["rows"] if "command" in row)
        parts.append(tables.section(document))
        parts += [f"![{row['name']}]({results_folder}/{row['plot']})" for row in document["rows"] if "plot" in row]
        parts.append("\n".join(["```sh", *commands, "```"]))
    parts.append(counted and _AUDIT.format(table=counted))
    return "\n\n".join(part.strip() for part in parts if part) + "\n"


def _opening(documents: dict[str, dict[str, Any]]) -> str:
    def figures(row: dict[str, Any]) -> dict[str, str]:
        seconds, numpy = row["seconds"], _against_numpy(row)
        return {
            "Work": row["name"],
            "Warm, ms": tables.number(1e3 * seconds["jgen"]),
            "Against the fastest peer": f"{row['ratios']['jgen']:.1f}×" if row["correct"] else "FAILED CHECK",
            "Against tuned NumPy": "" if numpy is None else f"{numpy:.2g}×",
            "First call, s": f"{row['cold_seconds']:.1f}",
        }

    found = {(name, row["name"]): row for name, document in documents.items() for row in document["rows"]}
    return (
        f"{documents[_HEADLINE]['machine']['hardware']}. Above 1×, jgen is faster. The peer is scikit-learn or "
        "pomegranate. NumPy is a hand-written baseline with no input checks, shown where it is accurate. The first "
        "call compiles, with every cache empty. The two-class rows are 100,003 × 37.\n\n"
    ) + tables.table([figures(found[key]) for key in _OPENING if "seconds" in found.get(key, {})])


def _against_numpy(row: dict[str, Any]) -> float | None:
    seconds = row.get("seconds", {})
    return seconds["NumPy"] / seconds["jgen"] if "NumPy" in seconds and "NumPy" not in row["inexact"] else None


def _summary(documents: Sequence[dict[str, Any]]) -> str:
    def tally(document: dict[str, Any]) -> dict[str, str]:
        ran = [row for row in document["rows"] if "correct" in row]
        counted = [row for row in ran if row["correct"]]
        numpy = [ratio for ratio in map(_against_numpy, counted) if ratio is not None]
        counts = {
            "Rows": len(document["rows"]),
            "Target met": sum(row["met"] is True for row in counted),
            "Target missed": sum(row["met"] is False for row in counted),
            "Slower than the peer": sum(map(_is_slower, counted)) if any("ratios" in row for row in ran) else "",
            "Slower than NumPy": sum(ratio < 1 for ratio in numpy) if numpy else "",
            "Failed the check": len(ran) - len(counted),
            "Did not run": len(document["rows"]) - len(ran),
        }
        return {"Section": document["title"]} | {name: str(count) for name, count in counts.items()}

    return tables.table([tally(document) for document in documents])


def _is_slower(row: dict[str, Any]) -> bool:
    return bool(row.get("ratios")) and min(row["ratios"][name] for name in row["ours"]) < 1


def _accelerators(documents: Sequence[dict[str, Any]]) -> str:
    measured = {document["machine"]["platform"] for document in documents}
    absent = " or ".join(f"a {name.upper()}" for name in ("gpu", "tpu") if name not in measured)
    remedy = "" if "gpu" in measured else " `python -m benchmarks.gpu` checks and measures one GPU."
    return f"Nothing has been run or measured on {absent}.{remedy}" if absent else ""


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

"""A first fit and prediction on small data, in a new process with no compilation cache."""

import json
import os
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks import data, memory, reference
from benchmarks.case import Figures

_PROGRAM = """
import json, sys, time
start = time.perf_counter()
import numpy as np
{imports}
imported = time.perf_counter()
x, y = np.load(sys.argv[1]).values()
found = np.asarray({fit}.predict_proba(x))
print(json.dumps([imported - start, time.perf_counter() - imported, found.tolist()]))
"""
_LDA = "LinearDiscriminantAnalysis"
_WAYS = {
    "jgen": {"imports": "from jgen import Gaussian, fit", "fit": "fit(Gaussian('tied'), x, y, method='ml')"},
    "jgen.sklearn": {"imports": f"from jgen.sklearn import {_LDA}", "fit": f"{_LDA}().fit(x, y)"},
    "scikit-learn": {"imports": f"from sklearn.discriminant_analysis import {_LDA}", "fit": f"{_LDA}().fit(x, y)"},
}


def build(ours: list[str], rows: int, columns: int, classes: int, runs: int, under: float) -> Figures:
    x, y = data.gaussian(rows, columns, classes)
    uncached = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
    outcomes: dict[str, list] = {name: [] for name in [*ours, "scikit-learn"]}
    with tempfile.TemporaryDirectory() as folder:
        np.savez(path := Path(folder, "data.npz"), x=x, y=y)
        for name in runs * list(outcomes):
            command = [sys.executable, "-c", _PROGRAM.format(**_WAYS[name]), path]
            outcomes[name].append(json.loads(memory.run_command(command, uncached).stdout))

    seconds = {
        f"{name} {step}, s": statistics.median(outcome[place] for outcome in own)
        for name, own in outcomes.items()
        for place, step in enumerate(["import", "fit and prediction"])
    }
    error = np.abs([outcomes[name][0][2] - reference.probabilities("tied", x, y, x) for name in ours]).max()
    return Figures(
        dict(seconds),
        goal=f"fit and prediction under {under} s",
        met=all(seconds[f"{name} fit and prediction, s"] < under for name in ours),
        correct=error <= 1e-4,
    )

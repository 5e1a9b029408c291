"""A script or a command in a new process: with jgen's program cache empty, and as an earlier process left it."""

import json
import os
import statistics
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

from benchmarks import data, memory
from benchmarks.case import Figures

Environment = dict[str, str]


def build(
    runs: int,
    script: str = "",
    rows: int = 0,
    command: str = "",
    under: tuple[float, float] | None = None,
    ratios: tuple[float, float] | None = None,
    tolerance: float = 1e-3,
) -> Figures:
    """The targets, for an empty cache and a filled one, are seconds to be `under` or `ratios` to scikit-learn."""
    if command:
        with tempfile.TemporaryDirectory() as folder:
            return _judged(_empty_then_filled(_command(command, Path(folder)), runs), None, under, None, True)
    if script == "text":
        data.reference_file("sms_spam")
    answers = {}

    def seconds(library: str, environment: Environment) -> float:
        words = [sys.executable, "-m", "benchmarks.scripts", script, library, rows]
        taken, answers[library] = json.loads(memory.run_command(words, environment).stdout)
        return taken

    ours = _empty_then_filled(lambda environment: seconds("jgen", environment), runs)
    peer = statistics.median(seconds("scikit-learn", dict(os.environ)) for _ in range(runs))
    error = np.abs(np.subtract(answers["jgen"], answers["scikit-learn"])).max()
    return _judged(ours, peer, under, ratios, bool(error <= tolerance))


def _empty_then_filled(seconds: Callable[[Environment], float], runs: int) -> tuple[float, float]:
    pairs = []
    for _ in range(runs):
        with tempfile.TemporaryDirectory() as folder:
            environment = {name: value for name, value in os.environ.items() if "CACHE" not in name}
            pairs.append([seconds(environment | {"JGEN_CACHE": folder}) for _ in range(2)])
    empty, filled = np.median(pairs, 0).tolist()
    return empty, filled


def _judged(
    ours: tuple[float, float],
    peer: float | None,
    under: tuple[float, float] | None,
    ratios: tuple[float, float] | None,
    correct: bool,
) -> Figures:
    values: dict[str, float | str] = {"cache empty, s": ours[0], "filled, s": ours[1]}
    values |= {} if peer is None else {"scikit-learn, s": peer}
    if peer is not None and ratios is not None:
        met = all(peer / seconds >= ratio for seconds, ratio in zip(ours, ratios, strict=True))
        return Figures(values, f"{ratios[0]}× and {ratios[1]}×", met, correct)
    if under is None:
        return Figures(values, correct=correct)
    return Figures(values, f"{under[0]} s and {under[1]} s", ours[0] <= under[0] and ours[1] <= under[1], correct)


def _command(name: str, folder: Path) -> Callable[[Environment], float]:
    """The time of the whole process."""
    table, model = folder / "table.csv", folder / "table.jgen"
    x, y = data.gaussian(5000, 8, 3)
    cells = [*x.T[:5], *np.char.mod("level %d", np.digitize(x.T[5:], [-1, 0, 1])), np.char.mod("class %d", y)]
    table.write_text("\n".join(map(",".join, ["abcdefghy", *np.stack(cells, 1)])) + "\n")
    jgen, fit = [sys.executable, "-m", "jgen"], ["fit", table, "--label", "y", "-o", model, "--model"]
    if name == "compare":
        models = [f"--model={each}" for each in ("lda", "qda", "naive-bayes", "logistic")]
        words = ["compare", data.reference_file("mpg"), "--label", "drv", *models]
    elif name == "predict":
        memory.run_command([*jgen, *fit, "lda"])
        words = ["predict", model, table, "-o", folder / "predictions.csv"]
    else:
        words = [*fit, name]
    return lambda environment: memory.run_command([*jgen, *words], environment).seconds

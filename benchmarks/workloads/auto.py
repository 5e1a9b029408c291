"""`fit_auto` beside LightGBM's fit with early stopping, and `fit_calibrated` beside a plain fit."""

import os
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV

import jgen
from benchmarks import data, memory
from benchmarks.case import Figures, Side, Skip
from benchmarks.quality import peers, tasks
from benchmarks.timing import timed


def build(task: str, **shape: Any) -> Figures:
    builders: dict[str, Callable[..., Figures]] = {
        "large": _large,
        "tables": _tables,
        "first call": _first_call,
        "calibrated": _calibrated,
        "embeddings": _embeddings,
    }
    return builders[task](**shape)


def _warm(run: Callable[[], Any], repeats: int = 1) -> tuple[float, Any]:
    """The least time after a first run, and the result."""
    run()
    return min((timed(Side("run", run)) for _ in range(repeats)), key=lambda found: found[0])


def _race(x: Any, x_test: Any, plain: Any, plain_test: Any, y: np.ndarray, classes: int) -> tuple[np.ndarray, Any, Any]:
    """The seconds of our fit and prediction and of LightGBM's, and each one's probabilities."""
    fit, model = _warm(lambda: jgen.fit_auto(x, y, num_classes=classes))
    predict, ours = _warm(lambda: model.predict_proba(x_test), 3)
    peer_fit, booster = timed(Side("LightGBM", lambda: peers.boost(plain, y, classes)))
    peer_predict, theirs = _warm(lambda: booster.predict(plain_test))
    return np.array([fit, predict, peer_fit, peer_predict]), np.asarray(ours), theirs


def _figures(seconds: np.ndarray, speedup: float, more: dict[str, float | str], correct: bool = True) -> Figures:
    names = [f"{side} {step}, s" for side in ("jgen", "LightGBM") for step in ("fit", "prediction")]
    return Figures(
        dict(zip(names, seconds.tolist(), strict=True)) | more,
        goal=f"fit {speedup:g}× as fast, and prediction no slower",
        met=bool(seconds[2] >= speedup * seconds[0] and seconds[3] >= seconds[1]),
        correct=correct,
    )


def _large(rows: int, columns: int, classes: int, speedup: float) -> Figures:
    (x, x_test), (y, y_test) = (np.split(part, [rows]) for part in data.gaussian(rows + rows // 4, columns, classes))
    seconds, ours, theirs = _race(x, x_test, x, x_test, y, classes)
    losses = log_loss(y_test, ours), log_loss(y_test, theirs)
    more: dict[str, float | str] = {"jgen log-loss": losses[0], "LightGBM log-loss": losses[1]}
    return _figures(seconds, speedup, more, losses[0] <= 1.05 * losses[1])


def _tables(most: int, speedup: float) -> Figures:
    """The total over the first split of each table of the quality benchmark."""
    if not (tables := list(tasks.groups()["tables"].values())[:most]):
        raise Skip("JGEN_DATA does not name a folder with tables")
    warnings.filterwarnings("ignore", "The least populated class")
    splits = [read()[0] for read in tables]
    seconds = [_race(*tasks.parts_of(each), *peers.encoded(each), each.y, each.num_classes)[0] for each in splits]
    return _figures(np.sum(seconds, 0), speedup, {})


def _first_call(rows: int, columns: int, classes: int, under: float) -> Figures:
    """`jgen fit` in a new process: with an empty program cache, and then again."""
    x, y = data.gaussian(rows, columns, classes)
    seconds = []
    with tempfile.TemporaryDirectory() as folder:
        header = ",".join([*(f"x{column}" for column in range(columns)), "label"])
        np.savetxt(path := Path(folder, "rows.csv"), np.c_[x, y], "%.6g", ",", header=header, comments="")
        environment = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false", "JGEN_CACHE": str(Path(folder, "cache"))}
        for run in range(2):
            arguments = ["fit", path, "--label", "label", "--model", "auto", "-o", Path(folder, f"{run}.jgen")]
            start = time.perf_counter()
            memory.run_command([sys.executable, "-m", "jgen", *arguments], environment)
            seconds.append(time.perf_counter() - start)
    values: dict[str, float | str] = {"empty cache, s": seconds[0], "filled cache, s": seconds[1]}
    return Figures(values, goal=f"under {under} s with an empty cache", met=seconds[0] < under)


def _calibrated(covariance: Any, rows: int, columns: int, classes: int) -> Figures:
    (x, y), family = data.gaussian(rows, columns, classes), jgen.Gaussian(covariance)
    plain, calibrated = (_warm(lambda fit=fit: fit(family, x, y), 3)[0] for fit in (jgen.fit, jgen.fit_calibrated))  # type: ignore[misc]
    values: dict[str, float | str] = {"fit, s": plain, "fit_calibrated, s": calibrated}
    return Figures(values, goal="at most three plain fits", met=calibrated <= 3 * plain)


def _embeddings(shots: int | str, speedup: float) -> Figures:
    split = tasks.groups()["embeddings"][f"banking77, {shots} a class"]()[0]
    ours = _warm(lambda: jgen.fit_calibrated(jgen.Gaussian("low-rank"), split.x, split.y))[0]
    search = GridSearchCV(LogisticRegression(max_iter=1000), {"C": np.logspace(-1, 3, 5)}, scoring="neg_log_loss", cv=3)
    peer = timed(Side("scikit-learn", lambda: search.fit(split.x, split.y)))[0]
    values: dict[str, float | str] = {"calibrated low-rank, s": ours, "tuned logistic regression, s": peer}
    return Figures(values, goal=f"{speedup:g}× as fast", met=peer >= speedup * ours)

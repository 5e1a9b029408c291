"""One model through one interface: its first fit and probabilities, and the same once warm."""

import os
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from sklearn.metrics import log_loss

import jgen
from benchmarks import data, memory
from benchmarks.case import Figures, Side
from benchmarks.timing import timed
from jgen._programs import forget_programs

_HELD_OUT = 2000


def _fits() -> dict[str, Callable[..., Any]]:
    tied, full = jgen.Gaussian("tied"), jgen.Gaussian("full")
    families: dict[str, Any] = {
        "low-rank": jgen.Gaussian("low-rank", rank=4),
        "few-shot": jgen.FewShotGaussian(10),
        "mixture": jgen.Mixture(full, 2),
        "binned": jgen.Binned(),
        "tree": jgen.Binned(6, jgen.TreeAugmented()),
        "landmarks": jgen.Mapped(jgen.maps.Landmarks(128), tied),
    }
    return {name: partial(jgen.fit, family) for name, family in families.items()} | {
        "calibrated": partial(jgen.fit_calibrated, full),
        "auto": jgen.fit_auto,
        "calibrated estimator": lambda x, y: jgen.sklearn.QuadraticDiscriminantAnalysis(calibrate=True).fit(x, y),
        "auto estimator": lambda x, y: jgen.sklearn.AutoClassifier().fit(x, y),
    }


def build(model: str, rows: int, columns: int, classes: int, command: bool = False, on_device: bool = False) -> Figures:
    """The answer counts if its held-out log-loss beats the class shares'. With `command`, `model` is a `--model`."""
    x, y = data.gaussian(rows + _HELD_OUT, columns, classes)
    values, probabilities = (_by_command if command else _in_process)(model, x[:rows], y[:rows], x[rows:], on_device)
    loss = log_loss(y[rows:], probabilities / probabilities.sum(1, keepdims=True))
    return Figures(values | {"log-loss": loss}, correct=loss < np.log(classes))


def _in_process(model: str, x: Any, y: Any, held_out: np.ndarray, on_device: bool) -> tuple[dict[str, Any], np.ndarray]:
    fit = _fits()[model]
    given = jax.block_until_ready(jax.device_put((x, y))) if on_device else (x, y)
    jax.clear_caches()
    forget_programs()
    (first_fit, first), (warm_fit, again) = (timed(Side("fit", lambda: fit(*given))) for _ in range(2))
    first_use, warm_use = (timed(Side("probabilities", lambda: first.predict_proba(given[0])))[0] for _ in range(2))
    values: dict[str, Any] = {"first fit, s": first_fit, "fit, ms": 1e3 * warm_fit}
    values |= {"first probabilities, s": first_use, "probabilities, ms": 1e3 * warm_use}
    probabilities = np.asarray(first.predict_proba(held_out), float)
    if on_device:
        values["two fits differ by"] = abs(probabilities - np.asarray(again.predict_proba(held_out))).max()
    return values, probabilities


def _by_command(model: str, x: Any, y: Any, held_out: np.ndarray, _: bool) -> tuple[dict[str, Any], np.ndarray]:
    """Each time is a whole process's. The first has an empty cache."""
    with tempfile.TemporaryDirectory() as name:
        folder, names = Path(name), [f"x{column}" for column in range(x.shape[1])]
        environment = os.environ | {"JGEN_CACHE": str(folder / "cache")}
        np.savetxt(folder / "rows.csv", np.c_[x, y], "%.6g", ",", header=",".join([*names, "label"]), comments="")
        np.savetxt(folder / "new.csv", held_out, "%.6g", ",", header=",".join(names), comments="")

        def seconds(*arguments: Any) -> float:
            return memory.run_command([sys.executable, "-m", "jgen", *arguments], environment).seconds

        options = folder / "rows.csv", "--label", "label", "--model", model
        fits = [seconds("fit", *options, "-o", folder / f"{run}.jgen") for run in range(2)]
        uses = [
            seconds("predict", folder / "0.jgen", folder / "new.csv", "-o", folder / f"{run}.csv") for run in range(2)
        ]
        table = np.genfromtxt(folder / "1.csv", delimiter=",", names=True)
    values = {"first fit, s": fits[0], "fit, ms": 1e3 * fits[1]}
    values |= {"first probabilities, s": uses[0], "probabilities, ms": 1e3 * uses[1]}
    return values, np.column_stack([table[f"p_{label}"] for label in range(y.max() + 1)])

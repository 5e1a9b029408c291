"""Cross-validation folds of unequal size, which must share the first fold's programs."""

from typing import Any

import jax
import numpy as np

import jgen
from benchmarks import data, reference
from benchmarks.case import Figures


def build(rows: int, columns: int, classes: int, folds: int) -> Figures:
    x, y = data.gaussian(rows, columns, classes)
    compiled: list[int] = []
    errors: list[float] = []

    def listen(event: str, duration_secs: float, **details: Any) -> None:
        if event == "/jax/core/compile/backend_compile_duration":
            compiled.append(len(errors))

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        for test in np.array_split(np.arange(rows), folds):
            train = np.delete(x, test, 0), np.delete(y, test)
            found = np.asarray(jgen.fit(jgen.Gaussian("tied"), *train, method="ml").predict_proba(x[test]))
            errors.append(np.abs(found - reference.probabilities("tied", *train, x[test])).max())
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
    later = sum(fold > 0 for fold in compiled)
    return Figures({"compilations after the first fold": later}, "none", later == 0, np.max(errors) <= 1e-4)

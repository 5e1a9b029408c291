"""`partial_fit` in small batches, then one prediction, so that no work can be put off."""

from typing import Any

import numpy as np

import jgen
from benchmarks import contenders
from benchmarks.case import Case, Side
from benchmarks.problem import Problem


def build(batch: int, **shape: Any) -> Case:
    problem = Problem(**shape)
    classes, queries = np.arange(problem.classes), problem.queries[problem.checked]

    def side(name: str, make: Any) -> Side:
        def run() -> Any:
            model = make()
            for start in range(0, problem.rows, batch):
                model.partial_fit(problem.x[start : start + batch], problem.y[start : start + batch], classes=classes)
            return model.predict_proba(queries)

        return Side(name, run)

    return Case(
        ours=[side("jgen.sklearn", getattr(jgen.sklearn, contenders.ESTIMATORS[problem.model]))],
        peers=[side("scikit-learn", contenders.scikit_learn_class(problem.model))],
        reference=problem.expected,
    )

"""Many small tied fits under `vmap`, against a loop over scikit-learn."""

import jax
import numpy as np
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import jgen
from benchmarks import data, reference
from benchmarks.case import Case, Side


def build(fits: int, rows: int, columns: int, classes: int) -> Case:
    x, y = data.gaussian(fits * rows, columns, classes)
    xs, ys, family = x.reshape(fits, rows, columns), y.reshape(fits, rows), jgen.Gaussian("tied")
    fit_all = jax.jit(jax.vmap(lambda x, y: jgen.fit(family, x, y, num_classes=classes, method="ml")))
    predict_all = jax.jit(jax.vmap(lambda model, x: model.predict_proba(x)))

    def loop(solver: str) -> Side:
        return Side(
            f"scikit-learn {solver}",
            lambda: [LinearDiscriminantAnalysis(solver=solver).fit(x, y) for x, y in zip(xs, ys, strict=True)],
            lambda models: np.stack([model.predict_proba(x) for model, x in zip(models, xs, strict=True)]),
        )

    return Case(
        ours=[Side("jgen", lambda: fit_all(xs, ys), lambda models: predict_all(models, xs))],
        peers=[loop("svd"), loop("lsqr")],
        reference=np.stack([reference.probabilities("tied", x, y, x) for x, y in zip(xs, ys, strict=True)]),
        bytes_moved=xs.nbytes + ys.nbytes,
        flops=xs.size * columns,
    )

"""`covariance_estimator`: a summary whose scatter is what a scikit-learn estimator makes of each class's rows."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np
from sklearn.base import clone

from jgen._generative.summary import Summary
from jgen._numerics.wide import Wide
from jgen.sklearn._estimator import LabelledRows


def with_covariances(summary: Summary, estimator: Any, batch: LabelledRows) -> Summary:
    """Maximum likelihood then gives those covariances, or their mean over the rows if they are tied."""
    x, codes, statistics = np.asarray(batch.x), np.asarray(batch.codes), summary.statistics
    units = np.asarray(statistics.scale, np.float64)

    def scatter_of(label: int) -> np.ndarray:
        rows = x[codes == label]
        found = getattr(clone(estimator, safe=False).fit(rows), "covariance_", None)
        if found is None:
            raise ValueError(f"The covariance_estimator, a {type(estimator).__name__}, has no covariance_ attribute.")
        return len(rows) * np.atleast_2d(found) * units[None] * units[:, None]

    scatters = map(scatter_of, range(summary.num_classes))
    scatter = np.asarray(sum(scatters) if statistics.layout == "tied" else list(scatters))
    high = scatter.astype(summary.dtype)
    moments = replace(statistics.moments, scatter=jax.device_put(Wide(high, (scatter - high).astype(summary.dtype))))  # type: ignore[arg-type]
    return replace(summary, statistics=replace(statistics, moments=moments))

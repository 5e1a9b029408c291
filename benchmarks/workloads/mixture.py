"""A Gaussian mixture in each class, beside scikit-learn's `GaussianMixture` on each class's rows."""

from typing import Any

import numpy as np
from sklearn.mixture import GaussianMixture

import jgen
from benchmarks.case import Case, Side


def build(rows: int, columns: int, classes: int, components: int, covariance: Any = "full") -> Case:
    """Both start from k-means and stop at a gain of 1e-3 a row. The answer is the mean of −log p(row | class)."""
    rng = np.random.default_rng(0)
    y, hidden = rng.integers(classes, size=rows), rng.integers(components, size=rows)
    # Centres lie about 3.5 standard deviations apart, so that the components overlap and EM has work to do.
    centres = rng.normal(size=(classes, components, columns)) * 2.5 / columns**0.5
    spreads = rng.uniform(0.6, 1.4, centres.shape)
    x = (centres[y, hidden] + spreads[y, hidden] * rng.normal(size=(rows, columns))).astype(np.float32)
    family = jgen.Mixture(jgen.Gaussian(covariance), components)

    def our_loss(model: jgen.Classifier) -> float:
        return -np.asarray(model.log_likelihood(x), float)[np.arange(rows), y].mean()

    def peer() -> list[GaussianMixture]:
        return [
            GaussianMixture(components, covariance_type=covariance, random_state=0).fit(x[y == label])
            for label in range(classes)
        ]

    def peer_loss(mixtures: list[GaussianMixture]) -> float:
        return -sum(each.score_samples(x[y == label]).sum(dtype=float) for label, each in enumerate(mixtures)) / rows

    ours = Side("jgen", lambda: jgen.fit(family, x, y, method="ml"), our_loss)
    return Case([ours], [Side("scikit-learn GaussianMixture", peer, peer_loss)], objective=True)

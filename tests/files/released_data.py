"""The rows behind the files in `release-0.2.0`, which that release wrote. Column 3 follows from two others."""

import numpy as np

import jgen

_rng = np.random.default_rng(0)
Y = np.arange(600) % 3
X = (_rng.normal(size=(600, 4)) * (1 + Y[:, None] / 2) + Y[:, None]).astype(np.float32)
X[:, 3] = X[:, 0] - 2 * X[:, 1]

STREAMED = jgen.Product({"size": jgen.Gaussian("tied"), "flag": jgen.Bernoulli(threshold=1)})
REPEATS = 200


def batches(stop=REPEATS):
    for _ in range(stop):
        yield {"size": X, "flag": X[:, :2]}, Y

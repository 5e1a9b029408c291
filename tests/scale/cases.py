"""Data shared by the tests of scale, so that they share compiled programs too."""

import itertools

import jax
import numpy as np

import jgen

CLASSES = 3


def gaussian_rows(n=400, seed=0):
    rng = np.random.default_rng(seed)
    y = rng.integers(CLASSES, size=n).astype(np.int32)
    return (rng.normal(size=(n, 4)) @ np.triu(np.ones((4, 4))) + y[:, None] + 50).astype(np.float32), y


def every_family():
    return jgen.Product(
        {
            "full": jgen.Gaussian("full"),
            "diag": jgen.Gaussian("diag"),
            "flags": jgen.Bernoulli(),
            "codes": jgen.Categorical(5),
            "words": jgen.Multinomial(),
            "events": jgen.Poisson(),
            "chain": jgen.Markov(5),
        }
    )


def every_input(n=400):
    x, y = gaussian_rows(n)
    counts = np.random.default_rng(1).binomial(4, 0.2 + 0.1 * y[:, None], size=(n, 4)).astype(np.int32)
    gappy = np.where(counts == 3, np.float32("nan"), x)
    return {"full": x, "diag": gappy} | dict.fromkeys(["flags", "codes", "words", "events", "chain"], counts), y


def batches_of(sizes, *arrays):
    """Batches with these sizes, over and over, until the rows run out."""
    start = 0
    for size in itertools.cycle(sizes):
        if start >= len(arrays[1]):
            return
        yield tuple(array[start : start + size] for array in arrays)
        start += size


def assert_moments(summary, x, y, weights=None):
    """A tied Gaussian's summary against float64 NumPy."""
    x, weights = np.asarray(x, np.float64), np.ones(len(y)) if weights is None else np.asarray(weights, np.float64)
    counts = np.bincount(y, weights, CLASSES)
    means = (np.eye(CLASSES)[y].T * weights) @ x / counts[:, None]
    scatter = ((x - means[y]).T * weights) @ (x - means[y])
    np.testing.assert_allclose(summary.counts, counts, rtol=1e-6)
    np.testing.assert_allclose(summary.statistics.mean.value, means, rtol=1e-6)
    np.testing.assert_allclose(summary.statistics.scatter.value, scatter, rtol=1e-5)


def assert_same_summary(found, expected):
    def values(summary):
        totals = jax.tree.leaves(summary, is_leaf=lambda node: hasattr(node, "high"))
        return [sum(np.asarray(word, np.float64) for word in jax.tree.leaves(total)) for total in totals]

    assert jax.tree.structure(found) == jax.tree.structure(expected)
    for a, b in zip(values(found), values(expected), strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-5)


def assert_identical(found, expected):
    for a, b in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        np.testing.assert_array_equal(a, b)

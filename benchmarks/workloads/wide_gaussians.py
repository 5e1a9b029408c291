"""Gaussians on wide rows: many classes in little memory, few-shot gradients, and sparse rows."""

import time
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from sklearn.naive_bayes import GaussianNB

import jgen
from benchmarks import memory
from benchmarks.case import Case, Figures, Side, Skip

_MODEL_MB, _FIT_MB, _STRENGTH, _QUERIES_A_CLASS = 200, 2000, 10, 15


def build(task: str, **shape: Any) -> Case | Figures:
    tasks: dict[str, Any] = {"low-rank": low_rank, "episode": episode, "sparse": sparse}
    return tasks[task](**shape)


def _classes(rows: int, columns: int, classes: int, spread: float) -> tuple[np.ndarray, np.ndarray]:
    rng, y = np.random.default_rng(0), np.arange(rows) % classes
    x, means = rng.standard_normal((rows, columns), np.float32), rng.standard_normal((classes, columns), np.float32)
    for label, mean in enumerate(means):
        x[label::classes] += spread * mean
    return x, y


def low_rank(rows: int, columns: int, classes: int, rank: int) -> Figures:
    if not memory.can_measure():
        raise Skip("peak memory can be measured only on Linux")
    (x, y), start = _classes(rows, columns, classes, 1), time.perf_counter()
    peak, model = memory.peak_mb(lambda: jgen.fit(jgen.Gaussian("low-rank", rank=rank), x, y))
    seconds, size = time.perf_counter() - start, sum(leaf.nbytes for leaf in jax.tree.leaves(model)) / 1e6
    return Figures(
        {"model MB": size, "peak MB beyond the input": peak, "seconds, with compiling": seconds},
        goal=f"a model under {_MODEL_MB} MB, and a peak under {_FIT_MB:,} MB",
        met=size < _MODEL_MB and peak < _FIT_MB,
        correct=bool((model.predict(x[:1000]) == y[:1000]).mean() > 0.9),
    )


def episode(shots: int, columns: int, classes: int) -> Case:
    """The gradient of the queries' loss in the rows of one episode. The peer is the same model, from its moments."""
    x, y = _classes((shots + _QUERIES_A_CLASS) * classes, columns, classes, 0.1)
    (support, queries), (labels, wanted) = (np.split(part, [shots * classes]) for part in (x, y))

    def side(name: str, family: jgen.Family) -> Side:
        def loss(support: jax.Array, queries: jax.Array) -> jax.Array:
            model = jgen.estimate(family, jgen.summarize(family, support, labels, num_classes=classes))
            return -model.predict_log_proba(queries)[jnp.arange(len(wanted)), wanted].mean()

        step = jax.jit(jax.grad(loss, (0, 1)))
        run = partial(step, support, queries)
        return Side(name, run, np.concatenate, prepare=lambda: jax.block_until_ready(run()))

    return Case(
        ours=[side("FewShotGaussian", jgen.FewShotGaussian(_STRENGTH))],
        peers=[side("tied Gaussian", jgen.Gaussian("tied", strength=_STRENGTH))],
        threaded=False,
    )


def sparse(rows: int, columns: int, classes: int, stored: int) -> Case:
    """scikit-learn takes only dense rows, so its time includes making them."""
    rng, y = np.random.default_rng(0), np.arange(rows) % classes
    cells = rng.random(rows * stored, np.float32), rng.integers(0, columns, rows * stored), stored * np.arange(rows + 1)
    x = scipy.sparse.csr_array(cells, (rows, columns))
    x.sum_duplicates()
    return Case(
        ours=[Side("jgen", lambda: jgen.fit(jgen.Gaussian("diag"), x, y), lambda model: model.density.means)],
        peers=[Side("scikit-learn", lambda: GaussianNB().fit(x.toarray(), y), lambda model: model.theta_)],
        bytes_moved=x.data.nbytes + x.indices.nbytes,
    )

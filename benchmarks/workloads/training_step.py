"""How long `jit` takes to compile a gradient step through a fit, beside a hand-written LDA head."""

import time
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

import jgen
from benchmarks import data
from benchmarks.case import Figures

Head = Callable[[Float[Array, "n d"], Int[Array, " n"]], Float[Array, "n k"]]


def build(rows: int, columns: int, classes: int) -> Figures:
    x, y = data.gaussian(rows, columns, classes)

    def by_hand(z: Array, y: Array) -> Array:
        members = jax.nn.one_hot(y, classes)
        means = members.T @ z / members.sum(0)[:, None]
        gaps = z - members @ means
        weights = jnp.linalg.solve(gaps.T @ gaps / (rows - classes), means.T)
        return jax.nn.log_softmax(z @ weights - (means * weights.T).sum(1)[None] / 2 + jnp.log(members.mean(0))[None])

    def by_jgen(z: Array, y: Array) -> Array:
        return jgen.fit(jgen.Gaussian("tied"), z, y, num_classes=classes).predict_log_proba(z)

    def first_step(head: Head) -> tuple[float, float]:
        def loss(weights: Array, x: Array, y: Array) -> Array:
            return -jnp.take_along_axis(head(x @ weights, y), y[:, None], 1).mean()

        start = time.process_time()
        value, _ = jax.block_until_ready(jax.jit(jax.value_and_grad(loss))(np.eye(columns, dtype=np.float32), x, y))
        return time.process_time() - start, float(value)

    (hand, expected), (ours, found) = first_step(by_hand), first_step(by_jgen)
    values: dict[str, float | str] = {"jgen, CPU s": ours, "hand-written, CPU s": hand}
    # The default prior shrinks the covariance a little.
    return Figures(values, "3 times the hand-written", ours <= 3 * hand, abs(found - expected) < 0.05)

"""The class shares of unlabelled rows, by the EM of Saerens, Latinne and Decaestecker (2002)."""

from __future__ import annotations

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, PyTree
from numpy.typing import ArrayLike

from jgen._calibration.held_out import check_model
from jgen._data.diagnosis import no_weight
from jgen._data.labels import read_weights
from jgen._generative.pipeline import checked_options
from jgen._numerics.checks import is_traced
from jgen._numerics.platform.float64 import precision_of
from jgen._numerics.platform.products import matmul
from jgen._numerics.special import divide
from jgen._prediction.model import Model
from jgen._programs import program

_MOST_STEPS, _TOLERANCE = 2000, 1e-6


def estimate_class_prior(
    model: Model, x: PyTree, *, weights: ArrayLike | None = None, trained_prior: ArrayLike | None = None
) -> Float[Array, " k"]:
    """The class probabilities under which unlabelled rows are likeliest, if each class looks as it did in training.

    It is only as good as the model's probabilities, so use a calibrated model. `with_class_prior` applies the result.

    Arguments:

    - `model`: any fitted model.
    - `x`: the unlabelled rows.
    - `weights`: how many times each row counts, [n].
    - `trained_prior`: the class shares behind the model's probabilities, for one that has no `class_prior`.

    >>> import jgen
    >>> model = jgen.fit(jgen.Bernoulli(), [[1]] * 8 + [[0]] * 8, [0] * 8 + [1] * 8)
    >>> round(float(estimate_class_prior(model, [[1]] * 74 + [[0]] * 26)[0]), 2)  # 0.8 × 0.9 + 0.2 × 0.1 = 0.74
    0.8
    """
    check_model(model)
    if trained_prior is None and not hasattr(model, "class_prior"):
        raise ValueError("This model does not know the class shares that it was trained on. Pass trained_prior.")
    probabilities = model.predict_proba(x)
    weights = read_weights(weights, len(probabilities))
    if weights is not None and not is_traced(weights) and not np.any(weights):
        raise no_weight()
    with precision_of(model.dtype):
        given = checked_options("mean", trained_prior, model.num_classes)
        return _likeliest_shares(probabilities, model.class_prior if given is None else given, weights)  # type: ignore[attr-defined, arg-type]


@program
def _likeliest_shares(
    probabilities: Float[Array, "n k"], trained: Float[Array, " k"], weights: Float[Array, " n"] | None
) -> Float[Array, " k"]:
    dtype = probabilities.dtype
    ratios = divide(probabilities, trained.astype(dtype)[None])
    mass = jnp.ones(len(ratios), dtype) if weights is None else weights.astype(dtype)

    def step(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        shares, _, steps = state
        counts = shares * matmul(divide(mass, matmul(ratios, shares)), ratios)
        new = counts / counts.sum()
        return new, abs(new - shares).max(), steps + 1

    def going(state: tuple[Array, Array, Array]) -> Array:
        return (state[1] > _TOLERANCE) & (state[2] < _MOST_STEPS)

    return lax.while_loop(going, step, (trained.astype(dtype), jnp.ones((), dtype), jnp.int32(0)))[0]

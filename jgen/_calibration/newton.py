"""Newton's method for a softmax of weighted scores and class offsets, whose weights may not be negative."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jgen._numerics.platform.products import matmul
from jgen._programs import program

# With more classes than this, each offset's curvature is taken alone.
_MANY_CLASSES = 256


@program
def derivatives(
    weights: Float[Array, " m"],
    offsets: Float[Array, " k"],
    smoothing: Float[Array, ""],
    scores: Float[Array, "m k n"],
    targets: Float[Array, "k n"],
) -> tuple[Array, ...]:
    """A block's loss, plain and smoothed; the latter's gradient in the weights and the offsets; and its Hessian."""
    flat, mass = scores.reshape(len(weights), -1), targets.sum(0, keepdims=True)
    logs = jax.nn.log_softmax(offsets[:, None] + matmul(weights, flat).reshape(targets.shape), 0)
    smoothed, found = (1 - smoothing) * targets + smoothing * mass / len(offsets), jnp.exp(logs)
    expected, centred = found * mass, scores - (found[None] * scores).sum(1, keepdims=True)
    flat, weighted = centred.reshape(flat.shape), centred * expected[None]
    of_offsets = expected.sum(1)
    if len(offsets) <= _MANY_CLASSES:
        of_offsets = jnp.diag(of_offsets) - matmul(expected, found.T)
    return (
        -(targets * logs).sum(),
        -(smoothed * logs).sum(),
        -matmul(flat, smoothed.ravel()),
        (expected - smoothed).sum(1),
        matmul(weighted.reshape(flat.shape), flat.T),
        weighted.sum(2),
        of_offsets,
    )


def newton_step(
    weights: Float[np.ndarray, " m"],
    free: Bool[np.ndarray, " m"],
    by_weight: Float[np.ndarray, " m"],
    by_offset: Float[np.ndarray, " k"],
    *curvatures: np.ndarray,
) -> tuple[Float[np.ndarray, " m"], Float[np.ndarray, " k"]]:
    """To the least point of the quadratic model, with a unit ridge, at which no weight is negative."""
    # Importing this takes longer than a small fit.
    from scipy.optimize import nnls

    of_weights, mixed, of_offsets = curvatures[0][np.ix_(free, free)], curvatures[1][free], curvatures[2]
    # The offsets are eliminated first.
    sides = np.column_stack([by_offset, mixed.T])
    if of_offsets.ndim == 1:
        solved = sides / (of_offsets + 1)[:, None]
    else:
        solved = np.linalg.solve(of_offsets + np.eye(len(of_offsets)), sides)
    step = np.zeros(len(weights))
    if free.any():
        # A little more on the diagonal outweighs the rounding of float32 sums.
        lower = np.linalg.cholesky(of_weights + np.diag(1 + 1e-4 * of_weights.diagonal()) - mixed @ solved[:, 1:])
        pull = np.linalg.solve(lower, by_weight[free] - mixed @ solved[:, 0])
        step[free] = nnls(lower.T, lower.T @ weights[free] - pull)[0] - weights[free]
    return step, -solved[:, 0] - solved[:, 1:] @ step[free]

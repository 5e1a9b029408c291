"""The weights and class biases under which held-out scores predict best: a small convex problem.

    minimise  Σᵢ weightᵢ × cross-entropy(targetᵢ, softmax(log shares + b + Σₘ wₘ sᵢₘ)) + |b|² / 2 + |w − w₀|² / 2

over w ≥ 0, by Newton's method. sᵢₘ is expert m's softened score, less that of an expert who knows only the class
shares. The targets are smoothed by one row of every class alike, so few rows never make a model sure.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
from jaxtyping import Array, Bool, Float

from jgen._calibration.rule import soften
from jgen._numerics.platform.products import matmul
from jgen._numerics.platform.sizes import round_up
from jgen._programs import program

# The total weight when no row can be held out. It ranks the classes, and is sure of none.
_PRIOR_WEIGHT = 0.05
_BLOCK_CELLS, _FEWEST_ROWS, _MOST_ROWS = 2**15, 256, 2048
# With more classes than this, Newton's method takes the biases one by one.
_MANY_CLASSES = 256
_MOST_STEPS, _MOST_HALVINGS, _TOLERANCE = 50, 20, 1e-5
# An expert must repay its weight, as in Akaike's criterion, and its share of the time of a prediction.
_LEAST_NATS, _LEAST_SHARE = 0.5, 1e-3


class Pool(NamedTuple):
    """`loss` is the total over the held-out rows, and `objective` includes the penalties."""

    weights: Float[np.ndarray, " m"]
    biases: Float[np.ndarray, " k"]
    loss: float
    objective: float


class Pooling:
    """Softened `scores` [n, k] of each expert, to be fitted to labels `y` with these `weights` and class `shares`."""

    def __init__(self, scores: Sequence[np.ndarray], y: np.ndarray, weights: np.ndarray, shares: np.ndarray) -> None:
        self.dtype, self.present, self.num_experts = scores[0].dtype, shares > 0, len(scores)
        self.log_shares = np.log(shares[self.present]).astype(self.dtype)
        # Weights say how rows compare. How much they tell is their effective number.
        weights = weights / (weights.max(initial=0) or 1)
        self.rows = float(weights.sum() ** 2 / (weights @ weights or 1))
        weights = weights * self.rows / (weights.sum() or 1)
        size = round_up(int(np.clip(_BLOCK_CELLS // len(self.log_shares), _FEWEST_ROWS, _MOST_ROWS)))

        def block(rows: slice) -> tuple[np.ndarray, np.ndarray]:
            targets = y[rows] if y.ndim == 2 else y[rows, None] == np.arange(len(shares))
            arrays = [*(each[rows] for each in scores), targets * weights[rows, None]]
            # Rows go last, where a CPU vectorises.
            stack = np.zeros((len(arrays), len(self.log_shares), size), self.dtype)
            for place, array in zip(stack, arrays, strict=True):
                place[:, : len(array)] = array.T[self.present]
            return stack[:-1], stack[-1]

        self.blocks = jax.device_put([block(slice(start, start + size)) for start in range(0, max(1, len(y)), size)])

    def fit(self, used: Bool[np.ndarray, " m"] | None = None, start: Pool | None = None) -> Pool:
        """The best pool of the `used` experts."""
        used = np.ones(self.num_experts, bool) if used is None else used
        centre = used * _PRIOR_WEIGHT / max(1, used.sum())
        weights, biases = (
            (centre, np.zeros(len(self.log_shares))) if start is None else (start.weights * used, start.biases)
        )
        pool, slopes = self._at(weights, biases, centre)
        for _ in range(_MOST_STEPS):
            step = _newton_step(pool.weights, used, *slopes)
            if -(step[0] @ slopes[0] + step[1] @ slopes[1]) <= _TOLERANCE * (1 + pool.objective):
                break
            for length in 0.5 ** np.arange(_MOST_HALVINGS):
                tried = self._at(pool.weights + length * step[0], pool.biases + length * step[1], centre)
                if tried[0].objective < pool.objective:
                    pool, slopes = tried
                    break
            else:
                break
        return pool

    def select(self) -> tuple[Pool, Bool[np.ndarray, " m"], Float[np.ndarray, " m"]]:
        """The pool of the experts that are worth having, which they are, and the mean loss that each one saves."""
        pool = self.fit()
        used = pool.weights > 0 if pool.weights.any() else np.arange(self.num_experts) == 0
        while True:
            pool, worth = self.fit(used, pool), np.zeros(self.num_experts)
            others = {m: used & (np.arange(self.num_experts) != m) for m in np.flatnonzero(used)}
            for expert, rest in others.items():
                worth[expert] = self.fit(rest, pool).loss - pool.loss
            least = min(reversed(others), key=lambda expert: worth[expert])
            if len(others) == 1 or worth[least] > max(_LEAST_NATS, _LEAST_SHARE * pool.loss):
                return pool, used, worth / (self.rows or 1)
            used = others[least]

    def biases(self, pool: Pool) -> Float[np.ndarray, " k"]:
        """The biases of all classes, for scores from which nothing has been subtracted."""
        biases = np.zeros(len(self.present))
        biases[self.present] = pool.biases - pool.weights.sum() * self._baseline
        return biases

    def _at(self, weights: np.ndarray, biases: np.ndarray, centre: np.ndarray) -> tuple[Pool, list[np.ndarray]]:
        """The pool with these parameters, and the derivatives of its objective."""
        given = [np.asarray(a, self.dtype) for a in (weights, biases, self.log_shares, 1 / (1 + self.rows))]
        parts = [_derivatives(*given, *block) for block in self.blocks]
        self._baseline = np.asarray(parts[0][0], np.float64)
        totals = [np.sum([np.asarray(a) for a in each], 0, np.float64) for each in list(zip(*parts, strict=True))[1:]]
        loss, smoothed, by_weight, by_bias, *curvatures = totals
        penalty = (np.sum((weights - centre) ** 2) + biases @ biases) / 2
        pool = Pool(weights, biases, float(loss), float(smoothed + penalty))
        return pool, [by_weight + weights - centre, by_bias + biases, *curvatures]


@program
def _derivatives(
    weights: Float[Array, " m"],
    biases: Float[Array, " k"],
    log_shares: Float[Array, " k"],
    smoothing: Float[Array, ""],
    scores: Float[Array, "m k n"],
    targets: Float[Array, "k n"],
) -> tuple[Array, ...]:
    """The baseline score; a block's loss, plain and smoothed; and the latter's gradient and Hessian, in pieces."""
    baseline, mass = soften(log_shares), targets.sum(0, keepdims=True)
    scores = scores - baseline[None, :, None]
    logs = jax.nn.log_softmax((log_shares + biases)[:, None] + (weights[:, None, None] * scores).sum(0), 0)
    smoothed, found = (1 - smoothing) * targets + smoothing * mass / len(biases), jnp.exp(logs)
    expected, centred = found * mass, scores - (found[None] * scores).sum(1, keepdims=True)
    flat, weighted = centred.reshape(len(weights), -1), centred * expected[None]
    between = expected.sum(1)
    if len(biases) <= _MANY_CLASSES:
        between = jnp.diag(between) - matmul(expected, found.T)
    return (
        baseline,
        -(targets * logs).sum(),
        -(smoothed * logs).sum(),
        -matmul(flat, smoothed.ravel()),
        (expected - smoothed).sum(1),
        matmul(weighted.reshape(flat.shape), flat.T),
        weighted.sum(2),
        between,
    )


def _newton_step(
    weights: np.ndarray, used: np.ndarray, by_weight: np.ndarray, by_bias: np.ndarray, *curvatures: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The least point of the quadratic model at which no weight is negative. The biases are eliminated first."""
    # Importing this takes longer than a small fit.
    from scipy.optimize import nnls

    of_weights, mixed, of_biases = curvatures
    of_weights, mixed = of_weights[np.ix_(used, used)], mixed[used]
    sides = np.column_stack([by_bias, mixed.T])
    if of_biases.ndim == 1:
        solved = sides / (of_biases + 1)[:, None]
    else:
        solved = np.linalg.solve(of_biases + np.eye(len(of_biases)), sides)
    step = np.zeros_like(weights)
    if used.any():
        # Besides the penalty, a little more on the diagonal outweighs the rounding of float32 sums.
        lower = np.linalg.cholesky(of_weights + np.diag(1 + 1e-4 * of_weights.diagonal()) - mixed @ solved[:, 1:])
        pull = scipy.linalg.solve_triangular(lower, by_weight[used] - mixed @ solved[:, 0], lower=True)
        step[used] = nnls(lower.T, lower.T @ weights[used] - pull)[0] - weights[used]
    return step, -solved[:, 0] - solved[:, 1:] @ step[used]

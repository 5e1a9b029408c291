"""The weights and class biases under which held-out scores predict best: a small convex problem.

    minimise  Σᵢ weightᵢ × cross-entropy(targetᵢ, softmax(log shares + b + Σⱼ wⱼ sᵢⱼ)) + |b|² / 2 + |w − w₀|² / 2

over w ≥ 0. An expert has a score sᵢⱼ for each curve: its softened log-probabilities, less those of the class shares.
The targets are smoothed by one row of every class alike, so few rows never make a model sure.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jgen._calibration.newton import derivatives, newton_step
from jgen._calibration.rule import SCALES, softened
from jgen._numerics.platform.sizes import round_up
from jgen._programs import program

# The sum of w₀. Where no row can be held out, it ranks the classes and is sure of none.
_PRIOR_WEIGHT = 0.05
_BLOCK_CELLS, _FEWEST_ROWS, _MOST_ROWS = 2**14, 256, 2048
_MOST_STEPS, _MOST_HALVINGS, _TOLERANCE = 50, 20, 1e-5
# An expert must repay its weight, as in Akaike's criterion, and its share of the time of a prediction.
_LEAST_NATS, _LEAST_SHARE = 0.5, 1e-3


class Pool(NamedTuple):
    """`loss` is the total over the held-out rows, and `objective` includes the penalties."""

    weights: Float[np.ndarray, "m curves"]
    biases: Float[np.ndarray, " k"]
    loss: float
    objective: float


class Pooling:
    """Each expert's log-probabilities [n, k], to be fitted to labels `y` with these `weights` and class `shares`."""

    def __init__(self, scores: Sequence[np.ndarray], y: np.ndarray, weights: np.ndarray, shares: np.ndarray) -> None:
        self.dtype, self.present, self.num_experts = scores[0].dtype, shares > 0, len(scores)
        self.log_shares = np.log(shares[self.present]).astype(self.dtype)
        # A row that some expert finds impossible under every class is left out.
        kept = np.flatnonzero((weights > 0) & ~np.any([np.isnan(each[:, 0]) for each in scores], 0))
        # Weights say how rows compare. How much they tell is their effective number.
        weights = weights / (weights[kept].sum() or 1)
        self.rows = float(1 / (weights[kept] @ weights[kept])) if len(kept) else 0.0
        size = round_up(int(np.clip(_BLOCK_CELLS // len(self.log_shares), _FEWEST_ROWS, _MOST_ROWS)))

        def block(rows: np.ndarray) -> tuple[Array, Array, Array]:
            targets = y[rows] if y.ndim == 2 else y[rows, None] == np.arange(len(shares))
            arrays = [*(each[rows] for each in scores), targets * (self.rows * weights[rows, None])]
            # Rows go last, where a CPU vectorises.
            stack = np.zeros((len(arrays), len(self.log_shares), size), self.dtype)
            for place, array in zip(stack, arrays, strict=True):
                place[:, : len(rows)] = array.T[self.present]
            return _prepared(stack, self.log_shares)  # type: ignore[arg-type]

        self.blocks = [block(kept[start : start + size]) for start in range(0, max(1, len(kept)), size)]

    def fit(self, used: Bool[np.ndarray, " m"] | None = None, start: Pool | None = None) -> Pool:
        """The best pool of the `used` experts, by Newton's method."""
        free = np.repeat(np.ones(self.num_experts, bool) if used is None else used, len(SCALES))
        centre = free * _PRIOR_WEIGHT / max(1, free.sum())
        point = (centre, 0 * self.log_shares) if start is None else (start.weights.ravel() * free, start.biases)
        pool, slopes = self._at(point[0], point[1], centre)
        for _ in range(_MOST_STEPS):
            weights = pool.weights.ravel()
            step = newton_step(weights, free, *slopes)
            if -(step[0] @ slopes[0] + step[1] @ slopes[1]) <= _TOLERANCE * (1 + pool.objective):
                break
            for length in 0.5 ** np.arange(_MOST_HALVINGS):
                tried = self._at(weights + length * step[0], pool.biases + length * step[1], centre)
                if tried[0].objective < pool.objective:
                    pool, slopes = tried
                    break
            else:
                break
        return pool

    def select(self) -> tuple[Pool, Bool[np.ndarray, " m"], Float[np.ndarray, " m"]]:
        """The pool of the experts that are worth having, which they are, and the mean loss that each one saves."""
        pool = self.fit()
        used = pool.weights.sum(1) > 0 if pool.weights.any() else np.arange(self.num_experts) == 0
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
        biases[self.present] = pool.biases - pool.weights.sum(0) @ np.asarray(self.blocks[0][2])
        return biases

    def _at(self, weights: np.ndarray, biases: np.ndarray, centre: np.ndarray) -> tuple[Pool, list[np.ndarray]]:
        """The pool with these parameters, and the derivatives of its objective."""
        given: list[Any] = [np.asarray(a, self.dtype) for a in (weights, self.log_shares + biases, 1 / (1 + self.rows))]
        parts = [derivatives(*given, *block[:2]) for block in self.blocks]  # type: ignore[call-arg]
        totals: Any = (np.sum(list(map(np.asarray, each)), 0, np.float64) for each in zip(*parts, strict=True))
        loss, smoothed, by_weight, by_bias, *curvatures = totals
        penalty = (np.sum((weights - centre) ** 2) + biases @ biases) / 2
        pool = Pool(weights.reshape(-1, len(SCALES)), biases, float(loss), float(smoothed + penalty))
        return pool, [by_weight + weights - centre, by_bias + biases, *curvatures]


@program
def _prepared(
    stack: Float[Array, "arrays k n"], log_shares: Float[Array, " k"]
) -> tuple[Float[Array, "scores k n"], Float[Array, "k n"], Float[Array, "curves k"]]:
    """The scores, the targets, and what was subtracted from the scores."""
    baselines = jnp.stack(softened(log_shares))
    scores = jnp.stack(softened(stack[:-1]), 1) - baselines[None, :, :, None]
    return scores.reshape(-1, *stack.shape[1:]), stack[-1], baselines

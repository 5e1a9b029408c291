"""The loss's curvature within each class's parameters, measured afresh when a search is slow.

Once most rows are well fitted, only those near a boundary bend the loss, and the covariance of all
rows no longer describes them. A metric M makes M H Mᵀ about the identity for each class's block H.
"""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jgen._data.block import Block
from jgen._logistic.steps.columns import column_squares
from jgen._logistic.steps.objective import open_rows
from jgen._logistic.steps.precision import damping
from jgen._logistic.steps.problem import Parameters, Problem
from jgen._numerics.entries import Tiles
from jgen._numerics.linalg import add_diagonal, whiten_firmly
from jgen._numerics.platform.gram import gram
from jgen._numerics.platform.lapack import divide_by_lower
from jgen._numerics.platform.products import einsum, matmul
from jgen._numerics.statistics import as_totals
from jgen._numerics.wide import Wide, difference

Metric = Float[Array, "rows d_plus_1 ..."]
"""Lower triangular blocks, or only their diagonals."""

_MOST_BLOCK_CELLS = 2**22


def has_blocks(problem: Problem) -> bool:
    rows, size = problem.scale.shape
    return problem.basis is not None and rows * size**2 <= _MOST_BLOCK_CELLS


def identity(problem: Problem) -> Metric:
    ones = jnp.ones_like(problem.scale)
    return jax.vmap(jnp.diag)(ones) if has_blocks(problem) else ones


def first_due(problem: Problem) -> int:
    """The steps after which a measurement costs no more than the search has so far."""
    rows, size = problem.scale.shape
    return max(8, 0 if problem.basis is None else size // 2 if has_blocks(problem) else size // rows)


def measure(problem: Problem, parameters: Parameters, block: Block) -> tuple[Wide, Wide]:
    """Σ p(1 − p) z zᵀ for each class, or its diagonal, where z is a row in the problem's basis.

    With blocks comes Σ |z|⁸, which bounds the longest row.
    """
    rows = open_rows(problem, parameters, block)
    probabilities = jax.nn.softmax(rows.scores)[:, -len(parameters) :]
    bends, unknown = probabilities * (1 - probabilities) * rows.shares[:, None], jnp.full((), jnp.inf, parameters.dtype)
    if problem.basis is None:
        return as_totals((column_squares(rows.x, problem.centre, bends), unknown))
    assert not isinstance(rows.x, Tiles)
    z = jnp.pad(matmul(difference(rows.x, problem.centre[None]), problem.basis.T), ((0, 0), (0, 1)), constant_values=1)
    if not has_blocks(problem):
        return as_totals((matmul(bends.T, z**2), unknown))
    lengths = jnp.where(rows.shares > 0, (z**2).sum(1) ** 4, 0)
    return as_totals((lax.map(lambda weights: gram(z, weights), bends.T), lengths.sum()))


def from_measurement(problem: Problem, measured: Metric) -> Metric:
    scale = problem.scale
    # A parameter that no row bends must not get an unbounded step.
    floor = damping(scale) if has_blocks(problem) else 1e-3 * (measured * scale**2).mean() + damping(scale)
    added = jnp.where(scale > 0, problem.stiffness() + floor, 1)
    if not has_blocks(problem):
        return lax.rsqrt(measured * scale**2 + added)
    blocks = add_diagonal(measured * scale[:, :, None] * scale[:, None], added)
    return whiten_firmly(blocks, jnp.ones(scale.shape[1], bool)).matrix


def of_gradient(metric: Metric, gradient: Parameters) -> Parameters:
    """A gradient in the metric's coordinates."""
    return metric * gradient if metric.ndim == 2 else einsum("kij,kj->ki", metric, gradient)


def of_step(metric: Metric, step: Parameters) -> Parameters:
    """A step in the metric's coordinates."""
    return step / metric if metric.ndim == 2 else divide_by_lower(step[:, None], metric)[:, 0]


def to_step(metric: Metric, direction: Parameters) -> Parameters:
    return metric * direction if metric.ndim == 2 else einsum("kij,ki->kj", metric, direction)

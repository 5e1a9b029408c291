"""Factorisations that cannot deadlock on a CPU, however they are batched or differentiated.

jaxlib 0.10 splits a large batch among XLA's threads and waits for them on one of those threads. Once
every thread waits so, the process hangs. Here each call is kept too small to be split.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_batching import custom_vmap
from jaxtyping import Array, Float, PyTree

from jgen._numerics.platform.float64 import in_float64
from jgen._numerics.platform.gram import split_square
from jgen._numerics.platform.products import MANY_COLUMNS, matmul

Matrices = Float[Array, "*batch d d"]

# In floating-point operations; half of what jaxlib would split.
_MOST_WORK = 100_000
# Each halving doubles the size of the compiled program.
_MOST_HALVINGS = 2


def in_small_batches(operation: Callable[..., Any], cubes: int = 1) -> Callable[..., Any]:
    """`operation` on equally batched matrices, where each costs at most `cubes` × d³."""

    @custom_vmap
    def run(*matrices: Array) -> Any:
        *batch, _, width = matrices[0].shape
        size = max(1, _MOST_WORK // (cubes * width**3))
        if math.prod(batch) <= size:
            return operation(*matrices)

        def piecewise() -> Any:
            flat = [matrix.reshape(-1, *matrix.shape[-2:]) for matrix in matrices]
            results = lax.map(lambda some: operation(*some), flat, batch_size=size if size > 1 else None)
            return jax.tree.map(lambda result: result.reshape(*batch, *result.shape[1:]), results)

        return lax.platform_dependent(cpu=piecewise, default=lambda: operation(*matrices))

    @run.def_vmap
    def _(size: int, batched: list[bool], *matrices: Array) -> tuple[Any, Any]:
        pairs = zip(matrices, batched, strict=True)
        results = run(*(matrix if mapped else lax.broadcast(matrix, (size,)) for matrix, mapped in pairs))
        return results, jax.tree.map(lambda _: True, results)

    return run


_cholesky = in_small_batches(lax.linalg.cholesky)
_solve_right = in_small_batches(partial(lax.linalg.triangular_solve, lower=True))
_solve_left = in_small_batches(partial(lax.linalg.triangular_solve, left_side=True, lower=True))
_eigh = in_small_batches(lambda matrix: tuple(jnp.linalg.eigh(matrix)), cubes=10)


def divide_by_lower(rows: Float[Array, "*batch m d"], lower: Matrices) -> Float[Array, "*batch m d"]:
    """rows @ lower⁻¹, without a gradient."""
    return _solve_right(*lax.stop_gradient((lower, rows)))


def eigh(matrix: Matrices) -> tuple[Float[Array, "*batch d"], Matrices]:
    """Ascending eigenvalues and their vectors, without a gradient."""
    return _eigh(lax.stop_gradient(matrix))


@jax.custom_jvp
def smooth_eigh(matrix: Matrices) -> tuple[Float[Array, "*batch d"], Matrices]:
    """`eigh` with derivatives. They stay finite, as the vectors of equal eigenvalues do not turn toward each other."""
    return eigh(matrix)


@smooth_eigh.defjvp
def _smooth_eigh_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    values, vectors = smooth_eigh(*primals)
    change = matmul(matmul(vectors.mT, (tangents[0] + tangents[0].mT) / 2), vectors)
    gaps = values[..., None, :] - values[..., :, None]
    distinct = abs(gaps) > jnp.finfo(gaps.dtype).eps * abs(values[..., None, -1:])
    turns = jnp.where(distinct, change / jnp.where(distinct, gaps, 1), 0)
    return (values, vectors), (jnp.diagonal(change, axis1=-2, axis2=-1), matmul(vectors, turns))


@jax.custom_jvp
def invert_lower(lower: Matrices) -> Matrices:
    return _solve_left(lower, jnp.zeros_like(lower) + _identity(lower))


@invert_lower.defjvp
def _invert_lower_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    inverse = invert_lower(*primals)
    return inverse, -matmul(matmul(inverse, jnp.tril(tangents[0])), inverse)


@jax.custom_jvp
def cholesky(matrix: Matrices) -> Matrices:
    """The lower factor, or NaN where there is none."""
    return _cholesky(matrix)


@cholesky.defjvp
def _cholesky_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    factor = cholesky(*primals)
    return factor, matmul(factor, factor_change(invert_lower(factor), *tangents))


def factor_change(inverse: Matrices, change: Matrices) -> Matrices:
    """The lower S for which factor @ (I + S) factorises the matrix plus `change`, to first order."""
    whitened = matmul(matmul(inverse, change), inverse.mT)
    return jnp.tril(whitened + whitened.mT) * (0.5 - 0.25 * _identity(change))


def _identity(like: Matrices) -> Array:
    return lax.broadcast_to_rank(jnp.eye(like.shape[-1], dtype=like.dtype), like.ndim)


def each_matrix(function: Callable[[Array], Any], matrices: Matrices) -> PyTree:
    """A batched `function`. On a CPU one wide matrix fits the cache, where a stack of them does not."""
    if not is_large_stack(matrices):
        return function(matrices)
    return lax.platform_dependent(cpu=lambda: lax.map(function, matrices), default=lambda: function(matrices))


def is_large_stack(matrices: Matrices) -> bool:
    return matrices.ndim == 3 and matrices.shape[-1] >= MANY_COLUMNS


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def inverse_factor(carefully: bool, matrix: Matrices) -> Matrices:
    """L⁻¹, for matrix = L Lᵀ. `carefully` keeps the digits that float32 would lose in a large one."""
    if not carefully:
        return invert_lower(cholesky(matrix))
    return lax.platform_dependent(matrix, tpu=_with_newton_step, default=partial(in_float64, _by_halves))


@inverse_factor.defjvp
def _inverse_factor_jvp(carefully: bool, primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    inverse = inverse_factor(carefully, *primals)
    return inverse, -matmul(factor_change(inverse, *tangents), inverse)


def _by_halves(matrix: Matrices, halvings: int = _MOST_HALVINGS) -> Matrices:
    """Matrix products do most of the work, as they are quicker than LAPACK's triangular solve."""
    if halvings == 0 or matrix.shape[-1] <= MANY_COLUMNS:
        return invert_lower(cholesky(matrix))
    half = matrix.shape[-1] // 2
    first = _by_halves(matrix[..., :half, :half], halvings - 1)
    below = matmul(matrix[..., half:, :half], first.mT)
    second = _by_halves(matrix[..., half:, half:] - matmul(below, below.mT), halvings - 1)
    return jnp.block([[first, jnp.zeros_like(below.mT)], [-matmul(second, matmul(below, first)), second]])


def _with_newton_step(matrix: Matrices) -> Matrices:
    factor = cholesky(matrix)
    inverse, (exact, rest) = invert_lower(factor), split_square(factor.mT)
    return inverse - matmul(factor_change(inverse, (matrix - exact) - rest), inverse)

"""Tridiagonal forms of symmetric matrices. They give what is wanted of the eigenvalues, for a quarter of the work."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int, PyTree

from jgen._numerics.platform.lapack import eigh, in_small_batches
from jgen._numerics.platform.products import MANY_COLUMNS, matmul
from jgen._numerics.special import divide

Form = tuple[Float[Array, " d"], Float[Array, " d_less_1"]]

# For fewer, an accelerator's own `eigh` takes fewer steps than a loop over the columns.
_MANY_MATRICES = 8
_MOST_PANELS, _NARROWEST_PANEL = 12, 32

_by_lapack = in_small_batches(lambda matrix: tuple(lax.linalg.tridiagonal(matrix)[1:3]), cubes=2)


def tridiagonal(matrix: Float[Array, "d d"], count: int) -> Form:
    """The diagonal and subdiagonal of a similar matrix, without a gradient. Trailing zero rows stay last.

    `count` is how many such matrices the caller has.
    """
    if len(matrix) < MANY_COLUMNS:
        return _by_eigenvalues(matrix)
    on_accelerators = _by_eigenvalues if count < _MANY_MATRICES else _by_reflections
    return lax.platform_dependent(lax.stop_gradient(matrix), cpu=_by_lapack, default=on_accelerators)


def _by_eigenvalues(matrix: Float[Array, "d d"]) -> Form:
    return eigh(matrix)[0][::-1], jnp.zeros_like(matrix[0, 1:])


def _by_reflections(matrix: Float[Array, "d d"]) -> Form:
    """Householder's reduction, a panel of columns at a time. Under `vmap`, all the matrices share each step."""
    width, parts = max(_NARROWEST_PANEL, -(-len(matrix) // _MOST_PANELS)), []
    while size := len(matrix):
        count = min(width, size)
        blank = jnp.zeros_like(matrix[:count])
        (v, w), part = lax.scan(partial(_reflect, matrix), (blank, blank), jnp.arange(count, dtype=jnp.int32))
        change = matmul(v[:, count:].T, w[:, count:])
        matrix = matrix[count:, count:] - change - change.T
        parts.append(part)
    diagonal, subdiagonal = map(jnp.concatenate, zip(*parts, strict=True))
    return diagonal, subdiagonal[:-1]


def _reflect(
    matrix: Float[Array, "m m"], earlier: tuple[Array, Array], j: Int[Array, ""]
) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    """The reflection I − v vᵀ that clears column j of matrix − Vᵀ W − Wᵀ V, and the column's two entries that stay."""
    (vs, ws), places = earlier, jnp.arange(len(matrix), dtype=j.dtype)
    column = matrix[j] - (vs[:, j, None] * ws + ws[:, j, None] * vs).sum(0)
    below = jnp.where(places > j, column, 0)
    largest = abs(below).max()
    below = divide(below, largest)
    kept = -jnp.copysign(jnp.sqrt((below**2).sum()), jnp.where(places == j + 1, below, 0).sum())
    v = below - jnp.where(places == j + 1, kept, 0)
    v *= jnp.sqrt(divide(2, (v**2).sum()))
    p = matmul(matrix, v) - matmul(matmul(ws, v), vs) - matmul(matmul(vs, v), ws)
    w = jnp.where(places > j, p - (p * v).sum() / 2 * v, 0)
    return (vs.at[j].set(v), ws.at[j].set(w)), (column[j], kept * largest)


def count_below(
    diagonal: Float[Array, "k d"], subdiagonal: Float[Array, "k d_less_1"], bounds: Float[Array, "b k"]
) -> Int[Array, "b k"]:
    """How many eigenvalues of each `tridiagonal` form lie below each bound: its negative pivots, after Sylvester."""

    def eliminate(pivot: Array, column: tuple[Array, Array]) -> tuple[Array, Array]:
        value, coupling = column
        pivot = value[None] - bounds - jnp.where(coupling == 0, 0, coupling * (coupling / pivot))
        return pivot, pivot < 0

    columns = diagonal.T, jnp.pad(subdiagonal.T, ((1, 0), (0, 0)))[:, None]
    return down_the_diagonal(eliminate, jnp.ones_like(bounds), columns).sum(0, dtype=jnp.int32)


def down_the_diagonal(eliminate: Callable[[Any, Any], tuple[Any, Any]], start: PyTree, columns: PyTree) -> PyTree:
    """The outputs of a scan over `tridiagonal` forms, [d, …, k]. Where those are eigenvalues, no column need wait."""

    def at_once() -> PyTree:
        return jax.vmap(lambda column: eliminate(start, column)[1])(columns)

    def in_order() -> PyTree:
        return lax.scan(eliminate, start, columns)[1]

    if len(columns[0]) < MANY_COLUMNS:
        return at_once()
    if columns[0].shape[-1] >= _MANY_MATRICES:
        return in_order()
    return lax.platform_dependent(cpu=in_order, default=at_once)

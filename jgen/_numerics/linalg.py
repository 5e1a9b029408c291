"""Inverse Cholesky factors that know when they have failed."""

import math
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float

from jgen._numerics.platform.lapack import (
    Matrices,
    each_matrix,
    inverse_factor,
    is_large_stack,
)
from jgen._numerics.platform.products import matmul

_TWO_WORD_ROUNDING = 2.0**-46


class Whitening(NamedTuple):
    """`matrix` is the inverse Cholesky factor of a covariance, zero in the dropped columns."""

    matrix: Matrices
    log_determinant: Float[Array, "*batch"]
    singular: Bool[Array, "*batch d"]


def diagonal(matrix: Matrices) -> Float[Array, "*batch d"]:
    return jnp.diagonal(matrix, axis1=-2, axis2=-1)


def add_diagonal(matrix: Float[Array, "... d d"], values: Float[Array, "..."]) -> Float[Array, "... d d"]:
    """Add `values`, whose last axis has length d or 1, along the diagonal."""
    identity = lax.expand_dims(jnp.eye(matrix.shape[-1], dtype=bool), range(matrix.ndim - 2))
    return matrix + jnp.where(identity, lax.broadcast_to_rank(values[..., None], matrix.ndim), 0)


def rank_tolerance(matrix: Matrices) -> float:
    """The eigenvalue below which a correlation matrix is rounding noise. In float64 it may come from two words."""
    return max(8 * float(jnp.finfo(matrix.dtype).eps), _TWO_WORD_ROUNDING) * math.sqrt(matrix.shape[-1])


def whiten(covariance: Matrices, kept: Bool[Array, " d"]) -> Whitening:
    """Factorise the `kept` rows and columns. The test for singularity ignores each column's units."""
    return each_matrix(lambda matrix: _whiten(is_large_stack(covariance), matrix, kept), covariance)


def whiten_firmly(covariance: Matrices, kept: Bool[Array, " d"]) -> Whitening:
    """`whiten` for a matrix that is positive definite in theory: lifted a little if rounding has made it singular."""
    return each_matrix(lambda matrix: _whiten_firmly(is_large_stack(covariance), matrix, kept), covariance)


def _lifted(covariance: Matrices, singular: Bool[Array, "*batch d"]) -> Matrices:
    lift = jnp.where(singular.any(-1, keepdims=True), 4 * rank_tolerance(covariance) * diagonal(covariance), 0)
    return add_diagonal(covariance, lift)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _whiten_firmly(carefully: bool, covariance: Matrices, kept: Bool[Array, " d"]) -> Whitening:
    """A loop of one or two turns, so that the factorisation is compiled once and seldom repeated."""

    def attempt(state: tuple[Array, Whitening]) -> tuple[Array, Whitening]:
        return state[0] + 1, _whiten(carefully, _lifted(covariance, state[1].singular), kept)

    def wanted(state: tuple[Array, Whitening]) -> Array:
        return (state[0] == 0) | ((state[0] == 1) & state[1].singular.any())

    # Under `shard_map`, the start must vary between devices as the result does.
    like = jnp.where(kept[0], covariance, 0)
    blank = jax.tree.map(jnp.zeros_like, Whitening(like, like[..., 0, 0], like[..., 0] > 0))
    return lax.while_loop(wanted, attempt, (jnp.int32(0), blank))[1]


@_whiten_firmly.defjvp
def _whiten_firmly_jvp(carefully: bool, primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> Any:
    covariance, kept = primals
    singular = _whiten(carefully, lax.stop_gradient(covariance), kept).singular
    return jax.jvp(lambda matrix: _whiten(carefully, _lifted(matrix, singular), kept), primals[:1], tangents[:1])


def _whiten(carefully: bool, covariance: Matrices, kept: Bool[Array, " d"]) -> Whitening:
    both = lax.broadcast_to_rank(kept[:, None] & kept[None], covariance.ndim)
    identity = jnp.broadcast_to(jnp.eye(kept.shape[-1], dtype=covariance.dtype), covariance.shape)
    masked = jnp.where(both, covariance, identity)
    inverse = inverse_factor(carefully and covariance.dtype == jnp.float32, masked)
    log_determinant = -2 * jnp.log(diagonal(inverse)).sum(-1)
    inverse = jnp.where(both, inverse, 0)
    # Row j of the inverse is the residual of column j on the earlier ones. In standard units its
    # squared norm is the reciprocal of the variance along that direction.
    stretch = (inverse**2 * diagonal(masked)[..., None, :]).sum(-1)
    return Whitening(inverse, log_determinant, ~(stretch * rank_tolerance(covariance) < 2))


def independent_columns(
    covariance: Float[Array, "d d"], kept: Bool[Array, " d"], rounding: ArrayLike = 0.0
) -> Bool[Array, " d"]:
    """The `kept` columns that are not linear combinations of earlier ones.

    `rounding` is the share of each variance that may be noise in the rows, beyond that in the matrix.
    """
    covariance, rounding = lax.stop_gradient((covariance, rounding))
    variances = diagonal(covariance)

    def attempt(state: tuple[Array, Array]) -> tuple[Array, Array]:
        tolerance = 8 * state[0]
        lift = (tolerance + rounding) * variances
        inverse = whiten(add_diagonal(covariance, lift), kept).matrix
        # The share of each residual's variance that comes from the lift alone.
        return tolerance, (inverse**2 * lift[None]).sum(-1)

    def failed(state: tuple[Array, Array]) -> Array:
        return jnp.isnan(state[1]).any() & (state[0] < 0.1)

    untried = jnp.where(kept, variances, 0) * jnp.nan
    start = jnp.full_like(untried[0], rank_tolerance(covariance) / 8), untried
    return kept & (lax.while_loop(failed, attempt, start)[1] < 0.5)


def dependence(covariance: Float[Array, "d d"], kept: Bool[Array, " d"]) -> Float[Array, "d d"]:
    """The matrix D for which gaps @ D leaves the `kept` columns as they are, and regresses the others on them."""
    inverse = whiten_firmly(lax.stop_gradient(covariance), kept).matrix
    slopes = matmul(inverse.T, matmul(inverse, lax.stop_gradient(covariance)))
    return jnp.where(kept[None], jnp.eye(len(kept), dtype=slopes.dtype), slopes)

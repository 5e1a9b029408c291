"""Inverse-Wishart formulas, in terms of the strength m = ν − d − 1.

The strength counts pseudo-observations: the mean covariance is scale / m. Unlike ν it stays the same
when columns are dropped, so `kept` can mask columns of an array whose shape is fixed.
"""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float

from jgen._core.special import log_rising

_WEAKEST_POWER, _STRONGEST_POWER = -4, 20
_TIE_BREAK = 1e-3


def mode_divisor(strength: Array, dimension: ArrayLike, means: ArrayLike = 1) -> Array:
    """The scale over this is the covariance at the joint mode, where `means` means share it."""
    return strength + 2 * dimension + 2 + means


def predictive_dof(strength: Array) -> Array:
    """The predictive's degrees of freedom. Its shape matrix is scale / dof × (1 + 1 / mean strength)."""
    return strength + 2


def student_log_normaliser(dof: Array, dimension: Array) -> Array:
    return log_rising(dof / 2, dimension / 2) - dimension / 2 * jnp.log(dof * jnp.pi)


def student_log_kernel(squared_distance: Array, dof: Array, dimension: ArrayLike) -> Array:
    return -(dof + dimension) / 2 * jnp.log1p(squared_distance / dof)


def log_marginal(
    strength: Float[Array, "*batch"],
    added: Float[Array, "*batch"],
    prior_log_determinant: Float[Array, "*batch"],
    posterior_log_determinant: Float[Array, "*batch"],
    kept: Bool[Array, " d"],
) -> Float[Array, "*batch"]:
    """The log marginal likelihood of `added` zero-mean observations, from the two scale matrices."""
    dimension = kept.sum(dtype=strength.dtype)
    offsets, mask = (lax.broadcast_to_rank(a, strength.ndim + 1) for a in (_offsets(kept, strength), kept))
    gammas = jnp.where(mask, log_rising(strength[..., None] / 2 + offsets, added[..., None] / 2), 0).sum(-1)
    growth = (strength + dimension + 1) * (posterior_log_determinant - prior_log_determinant)
    return gammas - (growth + added * (posterior_log_determinant + dimension * jnp.log(jnp.pi))) / 2


def best_strength(
    diagonal: Float[Array, "k d"], subdiagonal: Float[Array, "k d_less_1"], added: Float[Array, " k"], dimension: Array
) -> Array:
    """The power of two that maximises `log_marginal`, summed over k scatter matrices.

    The prior's scale is strength × target. Each scatter matrix comes relative to the target and in
    tridiagonal form, with its dropped columns last. Terms free of the strength are left out, so that what
    remains is of the size of the smaller of strength and `added`, and float32 can tell the candidates apart.
    """
    powers = jnp.arange(_WEAKEST_POWER, _STRONGEST_POWER + 1, dtype=diagonal.dtype)
    kept = jnp.arange(diagonal.shape[1]) < dimension
    m, n, dimension = 2 ** powers[:, None], added[None], dimension.astype(diagonal.dtype)
    fewer, more = jnp.minimum(m, n) / 2, jnp.maximum(m, n) / 2

    def eliminate(state: tuple[Array, ...], column: tuple[Array, ...]) -> tuple[tuple[Array, ...], Array]:
        """The next pivot of scatter + m I, that of scatter + I, and their gap, which must not cancel."""
        (pivot, unit_pivot, gap), (value, coupling, offset) = state, column
        excess, unit_excess = (jnp.maximum(value - coupling * (coupling / own), 0) for own in (pivot, unit_pivot))
        gap = jnp.maximum(m - 1 + (coupling / pivot) * (coupling / unit_pivot) * gap, m - 1 - unit_excess)
        gammas = jnp.subtract(*log_rising(jnp.stack([offset + more, offset + 0 * more]), fewer[None]))
        fit = (m + dimension + 1) * jnp.log1p(excess / m) + n * jnp.log1p(gap / (1 + unit_excess))
        return (m + excess, 1 + unit_excess, gap), (gammas - fit / 2).sum(1)

    ones = jnp.ones_like(diagonal, shape=more.shape)
    start: tuple[Array, ...] = ones, ones[:1], ones
    columns: tuple[Array, ...]
    columns = diagonal.T[:, None], jnp.pad(subdiagonal.T, ((1, 0), (0, 0)))[:, None], _offsets(kept, diagonal)
    evidence = jnp.where(kept[:, None], lax.scan(eliminate, start, columns)[1], 0).sum(0)
    # Rounding must not choose along a plateau. Where the data say nothing, one pseudo-observation wins.
    preference = jnp.where(added.sum() > 0, _TIE_BREAK * powers, -abs(powers))
    return 2 ** powers[jnp.argmax(evidence + preference)]


def _offsets(kept: Bool[Array, " d"], like: Array) -> Float[Array, " d"]:
    """The arguments of the multivariate gamma function, less strength / 2."""
    return (jnp.cumsum(kept, dtype=like.dtype) + 1) / 2

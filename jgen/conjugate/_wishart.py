"""Inverse-Wishart formulas, in terms of the strength m = ν − d − 1.

The strength counts pseudo-observations: the mean covariance is scale / m. Unlike ν it stays the same
when columns are dropped, so `kept` can mask columns of an array whose shape is fixed.
"""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jgen._numerics.platform.tridiagonal import down_the_diagonal
from jgen._numerics.special import log_rising

# A prior far below one row's worth need only be weak enough, so the grid is coarse there.
_POWERS = (*range(-40, -4, 3), *range(-4, 21))
STRONGEST = 2.0 ** _POWERS[-1]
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
    diagonal: Float[Array, "k d"],
    subdiagonal: Float[Array, "k d_less_1"],
    added: Float[Array, " k"],
    dimension: Int[Array, ""],
    least: Float[Array, ""],
) -> tuple[Float[Array, ""], Float[Array, ""]]:
    """The power of two from `least` that maximises `log_marginal` summed over k scatter matrices, and that sum.

    The prior's scale is strength × target. Each scatter matrix comes relative to the target and in
    tridiagonal form, with its dropped columns last. Terms free of the strength are added last, so that what
    is compared is of the size of the smaller of strength and `added`, and float32 can tell the candidates apart.
    """
    powers = jnp.array(_POWERS, diagonal.dtype)
    kept = jnp.arange(diagonal.shape[1], dtype=dimension.dtype) < dimension
    m, n, dimension = 2 ** powers[:, None], added[None], dimension.astype(diagonal.dtype)
    fewer, more, offsets = jnp.minimum(m, n) / 2, jnp.maximum(m, n) / 2, _offsets(kept, diagonal)

    def eliminate(state: tuple[Array, ...], column: tuple[Array, ...]) -> tuple[tuple[Array, ...], tuple[Array, Array]]:
        """The next pivot of scatter + m I, that of scatter + I, and their gap, which must not cancel."""
        (pivot, unit_pivot, gap), (value, coupling, offset) = state, column
        excess, unit_excess = (jnp.maximum(value - coupling * (coupling / last), 0) for last in (pivot, unit_pivot))
        gap = jnp.maximum(m - 1 + (coupling / pivot) * (coupling / unit_pivot) * gap, m - 1 - unit_excess)
        pivot, unit_pivot = m + excess, 1 + unit_excess
        gammas = jnp.subtract(*log_rising(jnp.stack([offset + more, offset + 0 * more]), fewer[None]))
        log_ratio = jnp.where(2 * pivot < unit_pivot, jnp.log(pivot / unit_pivot), jnp.log1p(gap / unit_pivot))
        fit = (m + dimension + 1) * jnp.log1p(excess / m) + n * log_ratio
        return (pivot, unit_pivot, gap), ((gammas - fit / 2).sum(1), unit_pivot[0])

    ones = jnp.ones_like(diagonal, shape=more.shape)
    start: tuple[Array, ...] = ones, ones[:1], ones
    columns: tuple[Array, ...] = diagonal.T[:, None], jnp.pad(subdiagonal.T, ((1, 0), (0, 0)))[:, None], offsets
    terms, unit_pivots = down_the_diagonal(eliminate, start, columns)
    evidence = jnp.where(m[:, 0] >= least, jnp.where(kept[:, None], terms, 0).sum(0), -jnp.inf)
    # Rounding must not choose along a plateau. Where the data say nothing, one pseudo-observation wins.
    best = jnp.argmax(evidence + jnp.where(added.sum() > 0, _TIE_BREAK * powers, -abs(powers)))
    shared = log_rising(offsets[:, None], n / 2) - n / 2 * jnp.log(jnp.pi * unit_pivots)
    return m[best, 0], evidence[best] + jnp.where(kept[:, None], shared, 0).sum()


def _offsets(kept: Bool[Array, " d"], like: Array) -> Float[Array, " d"]:
    """The arguments of the multivariate gamma function, less strength / 2."""
    return (jnp.cumsum(kept, dtype=like.dtype) + 1) / 2

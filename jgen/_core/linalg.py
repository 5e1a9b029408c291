"""Matrix products at full precision, and Cholesky factors that know when they have failed."""

import math
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from jgen._core.lapack import cholesky, factor_change, invert_lower
from jgen._core.lapack import matmul as matmul
from jgen._core.special import FEW_COLUMNS

einsum = partial(jnp.einsum, precision="highest")

# From this width, float32 sums over rows or columns are long enough to cost a class's own covariance
# a digit, which `_split_square` wins back.
_WIDE = 128
_PRODUCT_LANE_LENGTH = 2048


class Whitening(NamedTuple):
    """`matrix` is the inverse Cholesky factor of a covariance, zero in the dropped columns."""

    matrix: Float[Array, "*batch d d"]
    log_determinant: Float[Array, "*batch"]
    singular: Bool[Array, "*batch d"]


def diagonal(matrix: Float[Array, "*batch d d"]) -> Float[Array, "*batch d"]:
    return jnp.diagonal(matrix, axis1=-2, axis2=-1)


def add_diagonal(matrix: Float[Array, "... d d"], values: Float[Array, "..."]) -> Float[Array, "... d d"]:
    """Add `values`, whose last axis has length d or 1, along the diagonal."""
    identity = lax.expand_dims(jnp.eye(matrix.shape[-1], dtype=bool), range(matrix.ndim - 2))
    return matrix + jnp.where(identity, lax.broadcast_to_rank(values[..., None], matrix.ndim), 0)


def rank_tolerance(matrix: Float[Array, "*batch d d"]) -> float:
    """The eigenvalue below which a correlation matrix is rounding noise."""
    return 8 * float(jnp.finfo(matrix.dtype).eps) * math.sqrt(matrix.shape[-1])


def whiten(covariance: Float[Array, "*batch d d"], kept: Bool[Array, " d"], *, firmly: bool = False) -> Whitening:
    """Factorise the `kept` rows and columns. The test for singularity ignores each column's units."""
    refine = _is_wide_stack(covariance) and covariance.dtype == jnp.float32
    return each_matrix(lambda own: _whiten(firmed(own, kept) if firmly else own, kept, refine), covariance)


def each_matrix(function: Callable[[Array], Any], matrices: Float[Array, "*batch d d"]) -> Any:
    """A batched `function`. On a CPU one wide matrix fits the cache, where a stack of them does not."""
    if not _is_wide_stack(matrices):
        return function(matrices)
    return lax.platform_dependent(cpu=lambda: lax.map(function, matrices), default=lambda: function(matrices))


def _is_wide_stack(matrices: Float[Array, "*batch d d"]) -> bool:
    return matrices.ndim == 3 and matrices.shape[-1] >= _WIDE


def _whiten(covariance: Float[Array, "*batch d d"], kept: Bool[Array, " d"], refine: bool) -> Whitening:
    both = lax.broadcast_to_rank(kept[:, None] & kept[None], covariance.ndim)
    identity = jnp.broadcast_to(jnp.eye(kept.shape[-1], dtype=covariance.dtype), covariance.shape)
    masked = jnp.where(both, covariance, identity)
    factor = cholesky(masked)
    inverse = jnp.where(both, invert_lower(factor), 0)
    # Row j of the inverse is the residual of column j on the earlier ones. In standard units its
    # squared norm is the reciprocal of the variance along that direction.
    stretch = (inverse**2 * diagonal(masked)[..., None, :]).sum(-1)
    sound = stretch * rank_tolerance(covariance) < 2
    log_determinant = 2 * jnp.log(diagonal(factor)).sum(-1)
    if refine:
        exact, rest = _split_square(lax.stop_gradient(factor).mT)
        step = lax.stop_gradient(factor_change(inverse, (masked - exact) - rest))
        inverse, log_determinant = inverse - matmul(step, inverse), log_determinant + 2 * diagonal(step).sum(-1)
    return Whitening(inverse, log_determinant, ~sound)


def _split_square(a: Float[Array, "*batch n d"]) -> tuple[Float[Array, "*batch d d"], Float[Array, "*batch d d"]]:
    """aᵀa as a part without rounding error, and a small matrix whose symmetric part is the rest.

    Rounded to 12 bits or fewer of its norm, a column makes products and partial sums that float32 holds exactly.
    """
    large = 2**13 * jnp.sqrt((a * a).sum(-2, keepdims=True))
    coarse = (a + large) - large
    return _symmetric_product(coarse, coarse), matmul((a + coarse).mT, a - coarse)


def gram(rows: Float[Array, "*batch n d"], weights: Float[Array, "*batch n"]) -> Float[Array, "*batch d d"]:
    """Σ weight × row rowᵀ."""
    factors = rows * weights[..., None], rows
    if rows.ndim > 2 or len(rows) <= _PRODUCT_LANE_LENGTH:
        return _symmetric_product(*factors)
    return lax.platform_dependent(*factors, cpu=_symmetric_product, default=product_in_lanes)


def product_in_lanes(a: Float[Array, "n i"], b: Float[Array, "n j"]) -> Float[Array, "i j"]:
    """aᵀb as a sum of short products. One long float32 accumulation would drift, and occupy few cores."""
    length = min(len(a), max(_PRODUCT_LANE_LENGTH, b.shape[1]))
    a, b = (jnp.pad(part, ((0, -len(part) % length), (0, 0))).reshape(-1, length, part.shape[1]) for part in (a, b))
    return einsum("lni,lnj->lij", a, b).sum(0)


def _symmetric_product(a: Float[Array, "*batch n d"], b: Float[Array, "*batch n d"]) -> Float[Array, "*batch d d"]:
    """aᵀb, which must be symmetric. Of a wide one, a quarter is copied instead of computed."""
    half = a.shape[-1] // 2
    if half < _WIDE:
        return einsum("...ni,...nj->...ij", a, b)
    top, corner = matmul(a[..., :half].mT, b), matmul(a[..., half:].mT, b[..., half:])
    return jnp.concatenate([top, jnp.concatenate([top[..., half:].mT, corner], -1)], -2)


@jax.custom_jvp
def careful_gram(rows: Float[Array, "*batch n d"], weights: Float[Array, "*batch n"]) -> Float[Array, "*batch d d"]:
    """`gram`, rounded only once where the rows are wide. That takes twice the arithmetic."""
    if rows.shape[-1] < _WIDE or rows.dtype != jnp.float32:
        return gram(rows, weights)
    exact, rest = _split_square(rows * jnp.sqrt(weights)[..., None])
    return exact + (rest + rest.mT) / 2


@careful_gram.defjvp
def _careful_gram_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    return careful_gram(*primals), jax.jvp(gram, primals, tangents)[1]


def firmed(covariance: Float[Array, "*batch d d"], kept: Bool[Array, " d"]) -> Float[Array, "*batch d d"]:
    """A matrix that is positive definite in theory, lifted a little if rounding has made it singular."""
    failed = whiten(lax.stop_gradient(covariance), kept).singular.any(-1, keepdims=True)
    lift = jnp.where(failed, 4 * rank_tolerance(covariance) * diagonal(covariance), 0)
    return add_diagonal(covariance, lift)


def whiten_firmly(covariance: Float[Array, "*batch d d"], kept: Bool[Array, " d"]) -> Whitening:
    return whiten(covariance, kept, firmly=True)


def independent_columns(covariance: Float[Array, "d d"], kept: Bool[Array, " d"]) -> Bool[Array, " d"]:
    """The `kept` columns that are not linear combinations of earlier ones."""
    covariance = lax.stop_gradient(covariance)
    variances = diagonal(covariance)

    def attempt(state: tuple[Array, Array]) -> tuple[Array, Array]:
        lift = 8 * state[0]
        inverse = whiten(add_diagonal(covariance, lift * variances), kept).matrix
        # The share of each residual's variance that comes from the lift alone.
        return lift, lift * (inverse**2 * variances[None]).sum(-1)

    def failed(state: tuple[Array, Array]) -> Array:
        return jnp.isnan(state[1]).any() & (state[0] < 0.1)

    start = jnp.asarray(rank_tolerance(covariance) / 8, covariance.dtype), variances * jnp.nan
    return kept & (lax.while_loop(failed, attempt, start)[1] < 0.5)


def squared_norms(rows: Float[Array, "n d"], lower: Float[Array, "d d"]) -> Float[Array, " n"]:
    """|lower @ row|² for each row. Panels skip most of a wide matrix's upper triangle."""
    width = lower.shape[0]
    if width <= FEW_COLUMNS:
        # A handful of multiplications fuse into one loop, where a matrix product would not.
        terms = [[rows[:, j] * lower[i, j] for j in range(i + 1)] for i in range(width)]
        return jax.tree.reduce(jnp.add, [jax.tree.reduce(jnp.add, own) ** 2 for own in terms])
    panels = min(4, max(1, width // 128))
    edges = [width * i // panels for i in range(panels + 1)]
    parts = [(matmul(rows[:, :stop], lower[start:stop, :stop].T) ** 2).sum(1) for start, stop in pairwise(edges)]
    return jax.tree.reduce(jnp.add, parts)

"""Matrix products at full precision, arranged so that long float32 sums keep their digits."""

from functools import partial
from itertools import pairwise

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jgen._numerics.platform.float64 import in_float64
from jgen._numerics.platform.rowwise import FEW_COLUMNS

# The default rounds float32 operands to TF32 on a GPU and to bfloat16 on a TPU.
matmul = partial(jnp.matmul, precision="highest")
einsum = partial(jnp.einsum, precision="highest")

MANY_COLUMNS = 128
"""From this width, float32 sums over rows or columns are long enough to cost a class's own covariance a digit."""

_LANE_LENGTH = 2048


def gram(rows: Float[Array, "*batch n d"], weights: Float[Array, "*batch n"]) -> Float[Array, "*batch d d"]:
    """Σ weight × row rowᵀ."""
    if rows.ndim > 2 or len(rows) <= _LANE_LENGTH:
        return _plain_gram(rows, weights)
    return lax.platform_dependent(rows, weights, cpu=_plain_gram, default=gram_in_lanes)


def _plain_gram(rows: Float[Array, "*batch n d"], weights: Float[Array, "*batch n"]) -> Float[Array, "*batch d d"]:
    return _symmetric_product(rows * weights[..., None], rows)


@jax.custom_jvp
def gram_in_lanes(rows: Float[Array, "n d"], weights: Float[Array, " n"]) -> Float[Array, "d d"]:
    """A sum of short products, as one long float32 accumulation would drift and occupy few cores.

    With the root of its weight in each row, both factors are one array. Panels above the diagonal are copied.
    """
    n, d = rows.shape
    length, count = min(n, max(_LANE_LENGTH, d)), min(4, max(1, d // (2 * MANY_COLUMNS)))
    scaled = jnp.pad(rows * jnp.sqrt(weights)[:, None], ((0, -n % length), (0, 0))).reshape(-1, length, d)
    panels = jnp.array_split(scaled, count, 2)
    lower = [[matmul(a.mT, b).sum(0) for b in panels[: i + 1]] for i, a in enumerate(panels)]
    return jnp.block([[lower[i][j] if j <= i else lower[j][i].T for j in range(count)] for i in range(count)])


@gram_in_lanes.defjvp
def _gram_in_lanes_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    # A root has no derivative at a weight of zero.
    return gram_in_lanes(*primals), jax.jvp(_plain_gram, primals, tangents)[1]


def _symmetric_product(a: Float[Array, "*batch n d"], b: Float[Array, "*batch n d"]) -> Float[Array, "*batch d d"]:
    """aᵀb, which must be symmetric. Of a wide one, a quarter is copied instead of computed."""
    half = a.shape[-1] // 2
    if half < MANY_COLUMNS:
        return einsum("...ni,...nj->...ij", a, b)
    top, corner = matmul(a[..., :half].mT, b), matmul(a[..., half:].mT, b[..., half:])
    return jnp.concatenate([top, jnp.concatenate([top[..., half:].mT, corner], -1)], -2)


@jax.custom_jvp
def careful_gram(rows: Float[Array, "*batch n d"], weights: Float[Array, "*batch n"]) -> Float[Array, "*batch d d"]:
    """`gram`, rounded only once where the rows are wide. That takes twice the arithmetic."""
    if rows.shape[-1] < MANY_COLUMNS or rows.dtype != jnp.float32:
        return gram(rows, weights)

    def by_splitting(scaled: Array) -> Array:
        exact, rest = split_square(scaled)
        return exact + (rest + rest.mT) / 2

    scaled = rows * jnp.sqrt(weights)[..., None]
    return lax.platform_dependent(scaled, cpu=lambda a: in_float64(_times_transpose, a.mT), default=by_splitting)


@careful_gram.defjvp
def _careful_gram_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    return careful_gram(*primals), jax.jvp(gram, primals, tangents)[1]


def _times_transpose(a: Float[Array, "*batch d n"]) -> Float[Array, "*batch d d"]:
    # XLA would fold the caller's transpose into the product, which then runs at half the speed.
    a = lax.optimization_barrier(a)
    return matmul(a, a.mT)


def split_square(a: Float[Array, "*batch n d"]) -> tuple[Float[Array, "*batch d d"], Float[Array, "*batch d d"]]:
    """aᵀa as a part without rounding error, and a small matrix whose symmetric part is the rest.

    Rounded to 12 bits or fewer of its norm, a column makes products and partial sums that float32 holds exactly.
    This is for accelerators, most of which have slow float64 or none.
    """
    large = 2**13 * jnp.sqrt((a * a).sum(-2, keepdims=True))
    coarse = (a + large) - large
    return _symmetric_product(coarse, coarse), matmul((a + coarse).mT, a - coarse)


def squared_norms(rows: Float[Array, "n d"], lower: Float[Array, "d d"]) -> Float[Array, " n"]:
    """|lower @ row|² for each row. Panels skip most of a wide matrix's upper triangle."""
    width = lower.shape[0]
    if width <= FEW_COLUMNS:
        # A handful of multiplications fuse into one loop, where a matrix product would not.
        terms = [[rows[:, j] * lower[i, j] for j in range(i + 1)] for i in range(width)]
        return jax.tree.reduce(jnp.add, [jax.tree.reduce(jnp.add, products) ** 2 for products in terms])
    panels = min(4, max(1, width // MANY_COLUMNS))
    edges = [width * i // panels for i in range(panels + 1)]
    parts = [(matmul(rows[:, :stop], lower[start:stop, :stop].T) ** 2).sum(1) for start, stop in pairwise(edges)]
    return jax.tree.reduce(jnp.add, parts)

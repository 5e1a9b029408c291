"""Matrix products at full precision."""

from functools import partial
from itertools import pairwise

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jgen._numerics.platform.rowwise import FEW_COLUMNS

# The default rounds float32 operands to TF32 on a GPU and to bfloat16 on a TPU.
matmul = partial(jnp.matmul, precision="highest")
einsum = partial(jnp.einsum, precision="highest")

MANY_COLUMNS = 128
"""From this width, float32 sums over rows or columns are long enough to cost a class's own covariance a digit."""

_MOST_STRIPS = 6


def strip_edges(width: int) -> list[tuple[int, int]]:
    """The strips in which a symmetric or triangular matrix is worked on, to skip most of one triangle."""
    count = min(_MOST_STRIPS, max(1, width // MANY_COLUMNS))
    return list(pairwise(width * i // count for i in range(count + 1)))


def lower_times(lower: Float[Array, "d d"], matrix: Float[Array, "d m"]) -> Float[Array, "d m"]:
    """lower @ matrix."""
    edges = strip_edges(len(lower))
    return jnp.concatenate([matmul(lower[start:stop, :stop], matrix[:stop]) for start, stop in edges])


def squared_norms(rows: Float[Array, "n d"], lower: Float[Array, "d d"]) -> Float[Array, " n"]:
    """|lower @ row|² for each row."""
    width = lower.shape[0]
    if width <= FEW_COLUMNS:
        # A handful of multiplications fuse into one loop, where a matrix product would not.
        terms = [[rows[:, j] * lower[i, j] for j in range(i + 1)] for i in range(width)]
        return jax.tree.reduce(jnp.add, [jax.tree.reduce(jnp.add, products) ** 2 for products in terms])
    parts = [(matmul(rows[:, :stop], lower[start:stop, :stop].T) ** 2).sum(1) for start, stop in strip_edges(width)]
    return jax.tree.reduce(jnp.add, parts)

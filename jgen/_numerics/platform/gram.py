"""Gram matrices, arranged so that long float32 sums keep their digits."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, PyTree

from jgen._numerics.platform.float64 import in_float64
from jgen._numerics.platform.products import MANY_COLUMNS, matmul, strip_edges

FEW_ROWS = 1024
"""Up to this many, a Gram matrix is one product."""

REMAINDER = "remainder"
"""Names the second half of a split product in a program, so that an audit can count the product once."""

Term = Callable[[PyTree, PyTree], Float[Array, "n d"]]

_LANE_LENGTH, _TILE_CELLS = 2048, 2**13


def gram(rows: Float[Array, "*batch n d"], weights: Float[Array, "*batch n"]) -> Float[Array, "*batch d d"]:
    """Σ weight × row rowᵀ."""
    if rows.ndim > 2 or len(rows) <= FEW_ROWS:
        return _symmetric_product(rows * weights[..., None], rows)
    return gram_of(_as_given, rows, None, weights)


def _as_given(rows: Float[Array, "n d"], _: None) -> Float[Array, "n d"]:
    return rows


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def gram_of(term: Term, rows: PyTree, shared: PyTree, weights: Float[Array, " n"]) -> Float[Array, "d d"]:
    """`gram` of `term(rows, shared)`, as a sum of short products: one long float32 accumulation would drift.

    With the root of its weight in each row, both factors are one array.
    """
    n, d = len(weights), jax.tree.leaves(rows)[0].shape[1]
    roots = jnp.sqrt(weights)

    def in_lanes() -> Array:
        length = min(n, max(_LANE_LENGTH, d))
        lanes = jnp.pad(term(rows, shared) * roots[:, None], ((0, -n % length), (0, 0))).reshape(-1, length, d)
        return _mirrored([strip.sum(0) for strip in _lower_strips(lanes, lanes)])

    def by_tiles() -> Array:
        # A tile stays in the cache, and is too small for XLA to share among threads that other blocks need.
        length = min(n, max(_TILE_CELLS // d, 128) if d < MANY_COLUMNS else max(256, d // 2))

        def strips(first: Array) -> list[Array]:
            start = jnp.minimum(first, n - length)
            some, scales = jax.tree.map(lambda part: lax.dynamic_slice_in_dim(part, start, length), (rows, roots))
            if n % length:
                scales = jnp.where(jnp.arange(length, dtype=first.dtype) >= first - start, scales, 0)
            tile = term(some, shared) * scales[:, None]
            return _lower_strips(tile, tile)

        def add(totals: list[Array], first: Array) -> tuple[list[Array], None]:
            return list(map(jnp.add, totals, strips(first))), None

        zeros = [jnp.zeros_like(roots, shape=(stop - start, stop)) for start, stop in strip_edges(d)]
        return _mirrored(lax.scan(add, zeros, jnp.arange(0, n, length, dtype=jnp.int32))[0])

    return lax.platform_dependent(cpu=by_tiles, default=in_lanes)


@gram_of.defjvp
def _gram_of_jvp(term: Term, primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Array, Array]:
    def plainly(rows: PyTree, shared: PyTree, weights: Array) -> Array:
        # A root has no derivative at a weight of zero.
        terms = term(rows, shared)
        return matmul((terms * weights[:, None]).T, terms)

    return gram_of(term, *primals), jax.jvp(plainly, primals, tangents)[1]


def _lower_strips(
    a: Float[Array, "*batch n d"], b: Float[Array, "*batch n d"], product: Callable[..., Array] = matmul
) -> list[Array]:
    """The rows of aᵀb in strips, each of which stops at the diagonal."""
    return [product(a[..., start:stop].mT, b[..., :stop]) for start, stop in strip_edges(a.shape[-1])]


def _mirrored(strips: list[Array]) -> Float[Array, "*batch d d"]:
    """The symmetric matrix that has these lower strips."""
    edges = strip_edges(strips[-1].shape[-1])
    rows = [
        jnp.concatenate([strip, *(later[..., start:stop].mT for later in strips[place + 1 :])], -1)
        for place, (strip, (start, stop)) in enumerate(zip(strips, edges, strict=True))
    ]
    return jnp.concatenate(rows, -2)


def _symmetric_product(
    a: Float[Array, "*batch n d"], b: Float[Array, "*batch n d"], product: Callable[..., Array] = matmul
) -> Float[Array, "*batch d d"]:
    """aᵀb, which must be symmetric. Of a wide one, nearly half is copied instead of computed."""
    return _mirrored(_lower_strips(a, b, product))


@jax.custom_jvp
def careful_gram(rows: Float[Array, "*batch n d"], weights: Float[Array, "*batch n"]) -> Float[Array, "*batch d d"]:
    """`gram`, rounded only once where the rows are wide. That takes twice the arithmetic."""
    if rows.shape[-1] < MANY_COLUMNS or rows.dtype != jnp.float32:
        return gram(rows, weights)

    def by_splitting(scaled: Array) -> Array:
        exact, rest = split_square(scaled)
        return exact + (rest + rest.mT) / 2

    scaled = rows * jnp.sqrt(weights)[..., None]
    return lax.platform_dependent(scaled, cpu=partial(in_float64, _square), default=by_splitting)


@careful_gram.defjvp
def _careful_gram_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    return careful_gram(*primals), jax.jvp(gram, primals, tangents)[1]


def _square(a: Float[Array, "*batch n d"]) -> Float[Array, "*batch d d"]:
    """aᵀa. In float64, a CPU is quickest on panels that are transposed first, which XLA would otherwise undo."""
    panels = lax.optimization_barrier([a[..., start:stop].mT for start, stop in strip_edges(a.shape[-1])])
    return _mirrored(
        [jnp.concatenate([matmul(p, q.mT) for q in panels[: place + 1]], -1) for place, p in enumerate(panels)]
    )


def split_square(a: Float[Array, "*batch n d"]) -> tuple[Float[Array, "*batch d d"], Float[Array, "*batch d d"]]:
    """aᵀa as a part without rounding error, and a small matrix whose symmetric part is the rest.

    Rounded to 11 bits or fewer of its norm, a column makes products and partial sums that float32 holds exactly.
    This is for accelerators, most of which have slow float64 or none.
    """
    large = 2**13 * jnp.sqrt((a * a).sum(-2, keepdims=True))
    coarse = (a + large) - large
    # A GPU's tensor cores round their operands to TF32, which holds the coarse part exactly.
    on_tensor_cores = partial(_symmetric_product, product=partial(jnp.matmul, precision="high"))
    exact = lax.platform_dependent(coarse, coarse, cuda=on_tensor_cores, default=_symmetric_product)
    with jax.named_scope(REMAINDER):
        return exact, matmul((a + coarse).mT, a - coarse)

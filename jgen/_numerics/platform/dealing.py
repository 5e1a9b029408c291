"""An accelerator's sums by group. Its scatters queue up on a few bins, so rows are dealt into tiles of one group."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from jgen._numerics.control import most_in_batch
from jgen._numerics.platform.products import careful_gram
from jgen._numerics.special import any_true
from jgen._numerics.wide import Real, Wide, difference, take_rows

STEP_CELLS = 2**28
"""How many numbers an accelerator takes on in one step of a loop."""

FEW_GROUPS = 128
"""Up to this many, comparing each row with every group is quicker than a scatter."""

# Comparing this many cells with a group takes about as long as launching a sort.
_FEW_COMPARISONS = 2**26
_LONGEST_SUM, _LONGEST_PRODUCT = 256, 2048
# Storing and adding a tile's matrix takes as long as multiplying this many of its rows.
_ROWS_OF_OVERHEAD = 150


class Deal(NamedTuple):
    """The `rows` of each tile, their `weights`, and the group that `owners` them. Padding has weight 0."""

    rows: Int[Array, "t r"]
    weights: Float[Array, "t r"]
    owners: Int[Array, " t"]


@partial(jax.jit, static_argnums=(2, 3, 4))
def deal(groups: Int[Array, " n"], weights: Float[Array, " n"], size: int, length: int, tiles: int) -> Deal:
    """Rows of no group are left out. Padding repeats a row of the tile, and spare tiles belong to no group."""
    given = groups.astype(np.min_scalar_type(size)), jnp.arange(len(groups), dtype=jnp.int32) + 0 * groups.astype("i4")

    def by_sorting() -> tuple[Array, ...]:
        return tuple(lax.sort(given, num_keys=1))

    def unless_sorted() -> tuple[Array, ...]:
        return lax.cond(most_in_batch(any_true(groups[1:] < groups[:-1])), by_sorting, lambda: given)

    # A CPU sorts slowly, even what is in order.
    keys, order = lax.platform_dependent(cpu=unless_sorted, default=by_sorting)
    edges = jnp.searchsorted(keys, jnp.arange(size + 1, dtype=keys.dtype), method="scan_unrolled")
    counts, tile = -(-jnp.diff(edges) // length), jnp.arange(tiles, dtype=jnp.int32)
    ends = jnp.cumsum(counts, dtype=jnp.int32)
    owners = jnp.searchsorted(ends, tile, "right", method="scan_unrolled")
    first = take_rows(edges, owners) + (tile - take_rows(ends - counts, owners)) * length
    places, last = first[:, None] + jnp.arange(length, dtype=jnp.int32)[None], take_rows(edges, owners + 1)[:, None] - 1
    rows = take_rows(order, jnp.minimum(places, last))
    # Or XLA would work these out again for every cell.
    return lax.optimization_barrier(Deal(rows, jnp.where(places <= last, take_rows(weights, rows), 0), owners))


def group_sum_of(
    term: Callable[[Real, Array], Array], x: Real, groups: Int[Array, " n"], weights: Float[Array, " n"], size: int
) -> Float[Array, "size d"]:
    """The weighted sum of `term(x, groups)` in each group."""
    n, d = x.shape
    if size <= FEW_GROUPS and (d == 1 or n * d * size <= _FEW_COMPARISONS):
        return _add_up(term(x, groups) * weights[:, None], groups, size)
    length = min(_LONGEST_SUM, max(8, 1 << (n // size // 8).bit_length()))
    dealt = deal(groups, weights, size, length, _most_tiles(n, size, length))
    terms = jax.vmap(term)(take_rows(x, dealt.rows), dealt.owners[:, None])
    return _add_up(lax.optimization_barrier((terms * dealt.weights[..., None]).sum(1)), dealt.owners, size)


def group_gram(x: Real, centres: Wide, groups: Int[Array, " n"], weights: Float[Array, " n"]) -> Float[Array, "k d d"]:
    """Each group's weighted scatter matrix about its centre. A tile is one matrix product."""
    (n, d), k = x.shape, centres.shape[0]
    # Each group wastes half a tile, which this length balances against the number of tiles.
    length = min(_LONGEST_PRODUCT, 8 + 8 * (min(math.isqrt(2 * _ROWS_OF_OVERHEAD * n // k), n // k) // 8))
    tiles = _most_tiles(n, k, length)
    steps = -(-tiles * d * max(d, length) // STEP_CELLS)
    dealt = deal(groups, weights, k, length, tiles + -tiles % steps)

    def products(some: Deal) -> Float[Array, "t d d"]:
        deviations = difference(take_rows(x, some.rows), take_rows(centres, some.owners)[:, None])
        return careful_gram(deviations, some.weights)

    def add(total: Array, some: Deal) -> tuple[Array, None]:
        return total.at[some.owners].add(products(some), mode="drop"), None

    if steps == 1:
        return _add_up(lax.optimization_barrier(products(dealt)), dealt.owners, k)
    in_steps = jax.tree.map(lambda part: part.reshape(steps, -1, *part.shape[1:]), dealt)
    return lax.scan(add, jnp.zeros_like(weights, shape=(k, d, d)), in_steps)[0]


def _most_tiles(rows: int, size: int, length: int) -> int:
    return rows // length + min(size, rows)


def _add_up(values: Float[Array, " n *rest"], groups: Int[Array, " n"], size: int) -> Float[Array, " size *rest"]:
    if size > FEW_GROUPS or size * values.size > 16 * _FEW_COMPARISONS:
        return jax.ops.segment_sum(values, groups, size)
    members = lax.expand_dims(jax.nn.one_hot(groups, size, dtype=bool, axis=0), range(2, values.ndim + 1))
    return jnp.where(members, values[None], 0).sum(1)

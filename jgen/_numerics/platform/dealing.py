"""An accelerator's sums by group. Its scatters queue up on a few bins, so rows are dealt into tiles of one group."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int, PyTree

from jgen._numerics.control import most_in_batch
from jgen._numerics.platform.gram import careful_gram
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
    # Each group needs a spare tile, which this length balances against the number of tiles.
    length = min(_LONGEST_PRODUCT, 8 + 8 * (min(math.isqrt(_ROWS_OF_OVERHEAD * n // k), n // k) // 8))

    def products(some: Deal) -> Float[Array, "t d d"]:
        deviations = difference(take_rows(x, some.rows), take_rows(centres, some.owners)[:, None])
        return careful_gram(deviations, some.weights)

    return _sum_in_steps(products, deal(groups, weights, k, length, _most_tiles(n, k, length)), k, d * max(d, length))


def tiles_of(groups: Int[Array, " n"], weights: Float[Array, " n"], size: int, longest: int) -> Deal:
    """Tiles of about half a usual group."""
    length = min(longest, max(8, 1 << (len(groups) // size).bit_length() >> 1))
    return deal(groups, weights, size, length, _most_tiles(len(groups), size, length))


def sum_over_tiles(of_tile: Callable[[Deal], Array], tiles: Deal, size: int, cells: int) -> Float[Array, "size ..."]:
    """The sum of `of_tile` over each group's tiles, where one needs `cells` numbers. A CPU takes them one by one."""
    of_tile = jax.jit(of_tile)
    shape = jax.eval_shape(of_tile, jax.tree.map(lambda part: part[0], tiles)).shape

    def add(total: Array, tile: Deal) -> tuple[Array, None]:
        return total.at[tile.owners].add(_if_in_use(of_tile, tile, size, shape), mode="drop"), None

    return lax.platform_dependent(
        cpu=lambda: lax.scan(add, jnp.zeros_like(tiles.weights, shape=(size, *shape)), tiles)[0],
        default=lambda: _sum_in_steps(jax.vmap(of_tile), tiles, size, max(cells, math.prod(shape))),
    )


def map_tiles(of_tile: Callable[[Deal], Array], tiles: Deal, size: int, cells: int) -> Float[Array, "t ..."]:
    """`of_tile` of each tile that is in use. What the others get means nothing."""
    of_tile = jax.jit(of_tile)
    shape = jax.eval_shape(of_tile, jax.tree.map(lambda part: part[0], tiles)).shape
    return lax.platform_dependent(
        cpu=lambda: lax.map(lambda tile: _if_in_use(of_tile, tile, size, shape), tiles),
        default=lambda: in_steps(of_tile, tiles, cells),
    )


def _if_in_use(of_tile: Callable[[Deal], Array], tile: Deal, size: int, shape: tuple[int, ...]) -> Array:
    """A block of few groups leaves many tiles spare."""
    nothing = jnp.zeros_like(tile.weights, shape=shape)
    return lax.cond(most_in_batch(tile.owners < size), lambda: of_tile(tile), lambda: nothing)


def in_steps(function: Callable[[PyTree], PyTree], stack: PyTree, cells: int) -> PyTree:
    """`lax.map`, taking at each step as many members of `cells` numbers as suit an accelerator."""
    members = len(jax.tree.leaves(stack)[0])
    if len(chosen := _steps(members, cells)) == 1:
        return jax.vmap(function)(stack)
    results = lax.map(lambda some: jax.vmap(function)(take_rows(stack, some)), chosen)
    return jax.tree.map(lambda result: result.reshape(-1, *result.shape[2:])[:members], results)


def _steps(members: int, cells: int) -> Int[Array, "steps each"]:
    """The members of each step. The last step runs on past the end, as a shorter one would be compiled apart."""
    steps = -(-members // max(1, STEP_CELLS // cells))
    return jnp.arange(members + -members % steps, dtype=jnp.int32).reshape(steps, -1)


def _sum_in_steps(of_tiles: Callable[[Deal], Array], tiles: Deal, size: int, cells: int) -> Float[Array, "size ..."]:
    if len(chosen := _steps(len(tiles.owners), cells)) == 1:
        return _add_up(lax.optimization_barrier(of_tiles(tiles)), tiles.owners, size)
    of_tiles = jax.jit(of_tiles)

    def add(total: Array, places: Array) -> tuple[Array, None]:
        some = take_rows(tiles, places)
        owners, parts = jnp.where(places < len(tiles.owners), some.owners, size), of_tiles(some)
        if size > FEW_GROUPS:
            return total.at[owners].add(parts, mode="drop"), None
        return total + _add_up(lax.optimization_barrier(parts), owners, size), None

    shape = jax.eval_shape(of_tiles, take_rows(tiles, chosen[0])).shape[1:]
    return lax.scan(add, jnp.zeros_like(tiles.weights, shape=(size, *shape)), chosen)[0]


def _most_tiles(rows: int, size: int, length: int) -> int:
    return rows // length + min(size, rows)


def _add_up(values: Float[Array, " n *rest"], groups: Int[Array, " n"], size: int) -> Float[Array, " size *rest"]:
    if size > FEW_GROUPS or size * values.size > 16 * _FEW_COMPARISONS:
        return jax.ops.segment_sum(values, groups, size)
    members = lax.expand_dims(jax.nn.one_hot(groups, size, dtype=bool, axis=0), range(2, values.ndim + 1))
    return jnp.where(members, values[None], 0).sum(1)

"""Grouped sums, products and look-ups, in the shape that suits each platform."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int, PyTree, Shaped

from jgen._numerics.platform import dealing
from jgen._numerics.platform.gram import careful_gram
from jgen._numerics.wide import Real, Wide, difference, leading, take_rows

_LANE_LENGTH = 256
_RUN = 32
_TILE_CELLS = 2**15
_FUSED_COLUMNS = 16
_CACHED_CELLS = 2**20


def scatter_sum(values: Float[Array, " n *rest"], index: Int[Array, " n"], size: int) -> Array:
    """Sum `values` by `index`, dropping indices outside [0, size)."""
    return _in_lanes(lambda cells, count: jax.ops.segment_sum(values, cells, count), index, size)


def scatter_cells(values: Float[Array, "r c"], index: Int[Array, "r c"], size: int) -> Float[Array, " size"]:
    """`scatter_sum` of every cell."""

    def flat(part: tuple[Array, Array]) -> Array:
        return scatter_sum(part[0].ravel(), part[1].ravel(), size)

    rows, width = index.shape
    if width.bit_count() == 1 or rows % 4 or index.size < max(_TILE_CELLS, 32 * size):
        return flat((values, index))
    # Outside a loop, XLA would flatten the work that makes the cells too, and divide by the width for each one.
    return lax.map(flat, (values.reshape(4, -1, width), index.reshape(4, -1, width))).sum(0)


def scatter_shared(
    values: Float[Array, "r c"], index: Int[Array, "r c"], shares: Float[Array, "r k"], size: int
) -> Float[Array, "size k"]:
    """`scatter_cells` for each column of `shares`. Each cell adds a row of the table, which one look-up finds."""
    rows, width = index.shape
    length = min(rows, 1 << (_TILE_CELLS // (width * shares.shape[1])).bit_length() >> 1 or 1)
    lanes = -(-index.size // max(_LANE_LENGTH, 32 * size))

    def add(total: Array, part: tuple[Array, ...]) -> tuple[Array, None]:
        amounts, cells, by_class, lane = part
        updates = (amounts[:, :, None] * by_class[:, None]).reshape(-1, shares.shape[1])
        places = jnp.where((cells >= 0) & (cells < size), lane[:, None] * size + cells, -1).ravel()
        return total.at[places].add(updates, mode="drop", wrap_negative_indices=False), None

    def in_steps(part: Array) -> Array:
        return jnp.pad(part, [(0, -rows % length)] + [(0, 0)] * (part.ndim - 1)).reshape(-1, length, *part.shape[1:])

    def together() -> Array:
        parts = values, index, shares, jnp.arange(rows, dtype=index.dtype) // -(-rows // lanes)
        start = jnp.zeros_like(shares, shape=(lanes * size, shares.shape[1]))
        return _add_lanes(lax.scan(add, start, tuple(map(in_steps, parts)))[0], lanes)

    def by_class() -> Array:
        return in_turn(lambda own: scatter_cells(values * own[:, None], index, size), shares.T, index.size).T

    return lax.platform_dependent(cpu=together, default=by_class)


def _in_lanes(scatter: Callable[[Array, int], Array], index: Int[Array, " n"], size: int) -> Array:
    """A scatter adds in sequence, which drifts in float32, so short runs of rows go to separate lanes."""
    n = len(index)
    shift = max(_LANE_LENGTH, 32 * size).bit_length() - 1
    lanes, lane = max(1, -(-n >> shift)), jnp.arange(n, dtype=index.dtype) >> min(shift, 31)
    sums = scatter(jnp.where((index >= 0) & (index < size), lane * size + index, -1), lanes * size)
    return _add_lanes(sums, lanes)


def _add_lanes(sums: Float[Array, " lanes_size *rest"], lanes: int) -> Float[Array, " size *rest"]:
    sums = sums.reshape(lanes, len(sums) // lanes, *sums.shape[1:])
    return jax.tree.reduce(jnp.add, list(sums)) if lanes <= _FUSED_COLUMNS else sums.sum(0)


def group_sum_of(
    term: Callable[[Real, Array], Array], x: Real, groups: Int[Array, " n"], weights: Float[Array, " n"], size: int
) -> Float[Array, "size d"]:
    """`group_sum` of `term(x, groups)`. A CPU makes the terms a few rows at a time, so they stay in its cache."""
    n, d = x.shape
    wanted = 1 << max(0, (_TILE_CELLS // d).bit_length() - 1)

    def by_tiles(cells: Array, count: int) -> Array:
        def add(total: Array, start: Array) -> tuple[Array, None]:
            rows, labels, shares, places = jax.tree.map(
                lambda part: lax.dynamic_slice_in_dim(part, start, wanted), (x, groups, weights, cells)
            )
            terms = term(rows, labels) * shares[:, None]
            return total.at[places].add(terms, mode="drop", wrap_negative_indices=False), None

        return lax.scan(add, jnp.zeros_like(leading(x), shape=(count, d)), jnp.arange(0, n, wanted))[0]

    def on_cpu() -> Array:
        if n % wanted or n < 8 * wanted:
            return scatter_sum(term(x, groups) * weights[:, None], groups, size)
        return _in_lanes(by_tiles, groups, size)

    return lax.platform_dependent(cpu=on_cpu, default=lambda: dealing.group_sum_of(term, x, groups, weights, size))


def group_sum(
    values: Float[Array, "n d"], groups: Int[Array, " n"], weights: Float[Array, " n"], size: int
) -> Float[Array, "size d"]:
    """Weighted sums of the rows in each group. A row of no group counts for nothing, even if it is not finite."""
    return lax.platform_dependent(
        cpu=lambda: scatter_sum(values * weights[:, None], groups, size),
        default=lambda: dealing.group_sum_of(lambda rows, _: leading(rows), values, groups, weights, size),
    )


def group_max(values: Shaped[Array, " n"], groups: Int[Array, " n"], size: int) -> Shaped[Array, " size"]:
    """The largest of each group's `values`, which are not negative. An empty group gets a negative number."""

    def by_scatter() -> Array:
        return jax.ops.segment_max(values, groups, size)

    def by_mask() -> Array:
        return jnp.where(jax.nn.one_hot(groups, size, dtype=bool, axis=0), values[None], -1).max(1)

    return by_scatter() if size > dealing.FEW_GROUPS else lax.platform_dependent(cpu=by_scatter, default=by_mask)


def column_max(x: Float[Array, "k size"]) -> Float[Array, " size"]:
    """A CPU reduces a leading axis slowly, so long rows are compared one after another."""

    def by_rows() -> Array:
        return lax.scan(lambda largest, row: (jnp.maximum(largest, row), None), x[0], x[1:])[0]

    return x.max(0) if x.shape[1] < _TILE_CELLS else lax.platform_dependent(cpu=by_rows, default=lambda: x.max(0))


def group_gram(x: Real, centres: Wide, groups: Int[Array, " n"], weights: Float[Array, " n"]) -> Float[Array, "k d d"]:
    """Each group's weighted scatter matrix about its centre, in one pass over the rows.

    Rows are dealt into tiles that hold one group each, so that each tile is one matrix product.
    """
    (n, d), k = x.shape, centres.shape[0]
    if k == 1:
        return careful_gram(difference(x, centres), weights)[None]
    tile = min(128 if d <= 128 else 256, max(8, 1 << (n // k).bit_length() >> 1))
    cached = max(1, _TILE_CELLS // (d * max(d, tile)))
    return lax.platform_dependent(
        cpu=lambda: _tiled_gram(x, centres, groups, weights, _rank_by_counting(groups, k), tile, cached),
        default=lambda: dealing.group_gram(x, centres, groups, weights),
    )


def _tiled_gram(
    x: Real, centres: Wide, groups: Array, weights: Array, ranks: Array, tile: int, at_once: int
) -> Float[Array, "k d d"]:
    (n, d), k = x.shape, centres.shape[0]
    most_tiles = n // tile + min(k, n)
    at_once = min(at_once, most_tiles)
    steps = -(-most_tiles // at_once)
    slots = steps * at_once * tile
    tiles = -(-jax.ops.segment_sum(jnp.ones_like(groups), groups, k) // tile)
    first_tile = jnp.cumsum(tiles, dtype=groups.dtype) - tiles
    slot = jnp.where(groups < k, take_rows(first_tile, groups) * tile + ranks, slots)
    dealt = jnp.full(slots, n, groups.dtype).at[slot].set(jnp.arange(n, dtype=groups.dtype), mode="drop")

    def products(rows: Int[Array, "t r"], owners: Int[Array, " t"]) -> Float[Array, "t d d"]:
        deviations = difference(take_rows(x, rows), take_rows(centres, owners)[:, None])
        shares = jnp.where(rows < n, take_rows(weights, rows), 0)
        return careful_gram(deviations[0], shares[0])[None] if at_once == 1 else careful_gram(deviations, shares)

    def nothing(rows: Array, owners: Array) -> Array:
        return jnp.zeros_like(weights, shape=(at_once, d, d))

    def add(total: Array, rows: Int[Array, "t r"]) -> tuple[Array, None]:
        owners = jnp.minimum(take_rows(groups, rows[:, 0]), k - 1)
        update = lax.cond(rows[0, 0] < n, products, nothing, rows, owners)
        return total.at[owners].add(update, mode="promise_in_bounds"), None

    start = jnp.zeros_like(weights, shape=(k, d, d))
    return lax.scan(add, start, dealt.reshape(steps, at_once, tile))[0]


def _rank_by_counting(groups: Int[Array, " n"], size: int) -> Int[Array, " n"]:
    """`rank_among_equals` without the sort: a row's rank in its short run, plus its group's count in earlier runs."""
    n, runs = len(groups), -(-len(groups) // _RUN)
    if runs < _RUN or runs * size > 2 * _CACHED_CELLS:
        return rank_among_equals(groups)
    labels, place = jnp.pad(groups, (0, -n % _RUN)).reshape(runs, _RUN), jnp.arange(_RUN)[None]
    within = sum(((labels == labels[:, j, None]) & (place > j)).astype(labels.dtype) for j in range(_RUN))
    cells = jnp.arange(runs, dtype=labels.dtype)[:, None] * (size + 1) + labels
    counts = jnp.zeros_like(labels, shape=runs * (size + 1)).at[cells].add(1).reshape(runs, -1)
    earlier = lax.scan(lambda seen, run: (seen + run, seen), jnp.zeros_like(counts[0]), counts)[1]
    return (within + earlier.ravel()[cells]).ravel()[:n]


def rank_among_equals(*keys: Int[Array, " n"]) -> Int[Array, " n"]:
    """For each position, how many earlier positions have the same keys."""
    position = jnp.arange(len(keys[0]), dtype=keys[0].dtype)
    *ordered, origin = lax.sort((*keys, position), num_keys=len(keys))
    changed = jnp.stack([key != jnp.roll(key, 1) for key in ordered]).any(0)
    ranks = position - lax.cummax(jnp.where(changed, position, 0))
    return jnp.zeros_like(origin).at[origin].set(ranks)


def over_classes(score: Callable[[Any], Float[Array, " n"]], parameters: PyTree, cells: int) -> Float[Array, "n k"]:
    """Score each class in turn where all at once, at `cells` numbers each, would leave the cache."""
    at_once = cells * len(jax.tree.leaves(parameters)[0]) <= _CACHED_CELLS
    return (jax.vmap(score)(parameters) if at_once else in_turn(score, parameters, cells)).T


def in_turn(function: Callable[[PyTree], PyTree], stack: PyTree, cells: int) -> PyTree:
    """`lax.map`, where a member needs `cells` numbers. An accelerator takes many at each step."""
    if 2 * cells > dealing.STEP_CELLS or len(jax.tree.leaves(stack)[0]) == 1:
        return lax.map(function, stack)
    # Jitted, so that one trace serves both platforms.
    function = jax.jit(function)
    return lax.platform_dependent(
        cpu=lambda: lax.map(function, stack), default=lambda: dealing.in_steps(function, stack, cells)
    )


def lookup_sum(
    table: Float[Array, "size k"], index: Int[Array, "n m"], weights: Float[Array, "n m"]
) -> Float[Array, "n k"]:
    """Σ_j weights[i, j] · table[index[i, j]] for each row i."""

    def sum_columns(start: Array | int, count: int) -> Array:
        cells, amounts = (lax.dynamic_slice_in_dim(part, start, count, 1) for part in (index, weights))
        return jax.tree.reduce(jnp.add, [take_rows(table, cells[:, j]) * amounts[:, j, None] for j in range(count)])

    def by_columns() -> Array:
        # Gathering everything before the sum would leave the cache.
        width = index.shape[1]
        first = width % _FUSED_COLUMNS or _FUSED_COLUMNS
        total, starts = sum_columns(0, first), jnp.arange(first, width, _FUSED_COLUMNS)
        if first == width:
            return total
        return lax.scan(lambda total, start: (total + sum_columns(start, _FUSED_COLUMNS), None), total, starts)[0]

    return lax.platform_dependent(cpu=by_columns, default=lambda: (take_rows(table, index) * weights[..., None]).sum(1))

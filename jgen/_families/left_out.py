"""Leaving a row out of a fit: its counts come off its own class's totals, unless that costs too many digits."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jgen._families.contract import Density, LeftOut, Method
from jgen._numerics.entries import Entries, Tiles, columns_of, row_sums, spread_rows, values_of
from jgen._numerics.special import divide, log, log_rising

Term = Callable[[Array, Array, Array, Array], Array]
"""A function of cells: their values and columns, and their rows' labels and weights."""

_ZERO_CELLS_AT_ONCE = 2**18


def pseudo_counts(alpha: Array, shape: tuple[int, ...], method: Method) -> Array:
    """What each method adds to the counts before it normalises them."""
    return jnp.broadcast_to(jnp.zeros_like(alpha) if method == "ml" else alpha - 1 if method == "map" else alpha, shape)


def remainder(total: Array, removed: Array, scale: Array | None = None) -> Array:
    """`total - removed`, and 0 where that is the rounding error of a sum as large as `scale`."""
    left = total - removed
    noise = 2 * jnp.finfo(left.dtype).eps * (total if scale is None else scale)
    return left - lax.stop_gradient(jnp.where((removed > 0) & (left < noise), left, 0))


def log_share(pseudo: Array, total: Array, removed: Array, scale: Array | None = None) -> Array:
    """The log of the share of `pseudo + total` that is left."""
    lost = divide(removed, pseudo + total)
    small = lost < 0.5
    left = divide(pseudo + remainder(total, removed, scale), pseudo + total)
    return jnp.where(small, jnp.log1p(-jnp.where(small, lost, 0)), log(jnp.where(small, 1, left)))


def change_in_draws(pseudo: Array, total: Array, draws: Array, weight: Array, method: Method) -> Array:
    """The change in one factor of a row's likelihood, from which the row makes `draws`."""
    if method == "predictive":
        return log_rising(pseudo + remainder(total, weight * draws), draws) - log_rising(pseudo + total, draws)
    return draws * log_share(pseudo, total, weight * draws)


def over_all_cells(term: Term, rows: LeftOut, num_classes: int) -> Float[Array, " n"]:
    """Σ `term` over each row's cells, with those that a sparse row leaves at zero."""
    x, values = rows.x, values_of(rows.x)
    place = columns_of(x), spread_rows(x, rows.labels)[:, None], spread_rows(x, rows.weights)[:, None]
    if not isinstance(x, Tiles):
        return term(values, *place).sum(1)

    def finite_parts(terms: Array) -> Array:
        # Infinities are counted, so that a stored cell can take back what its column added as a zero.
        flags = (terms == -jnp.inf), ~(terms < jnp.inf)
        return jnp.stack([jnp.where(jnp.isfinite(terms), terms, 0), *(flag.astype(terms.dtype) for flag in flags)])

    def of_zeros(row: tuple[Array, Array]) -> Array:
        columns = jnp.arange(x.shape[1])
        return finite_parts(term(jnp.zeros_like(values, shape=columns.shape), columns, *row)).sum(1)

    at_once = max(1, _ZERO_CELLS_AT_ONCE // x.shape[1])
    if rows.weighted:
        zeros = lax.map(of_zeros, (rows.labels, rows.weights), batch_size=at_once)
    else:
        each_class = jnp.arange(num_classes, dtype=rows.labels.dtype), jnp.ones(num_classes, values.dtype)
        zeros = lax.map(of_zeros, each_class, batch_size=at_once)[rows.labels]
    stored = finite_parts(term(values, *place)) - finite_parts(term(jnp.zeros_like(values), *place))
    total, impossible, undefined = (
        zeros[:, i] + row_sums(x, jnp.where(values != 0, stored[i], 0)) for i in range(len(stored))
    )
    return jnp.where(undefined > 0, jnp.nan, jnp.where(impossible > 0, -jnp.inf, total))


def with_change(density: Density, x: Entries, rows: LeftOut, change: Float[Array, " n"]) -> Float[Array, "n k"]:
    scores = density.log_likelihood(x, relative=True)
    return scores + rows.in_own_class(change, scores.shape[1])


def trusted(share: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """The share of a total that a subtraction leaves, or NaN if that cost over a quarter of the digits."""
    return jnp.where(share > jnp.finfo(share.dtype).eps ** 0.25, share, jnp.nan)

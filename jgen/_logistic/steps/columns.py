"""Sums over the cells of a block that work alike on dense and sparse rows."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jgen._numerics.entries import Entries, Tiles, dot, values_of, with_values
from jgen._numerics.platform.products import matmul
from jgen._numerics.wide import Real, Wide, difference


def column_sums(x: Entries, weights: Float[Array, "n rows"]) -> Float[Array, "rows d"]:
    """weightsᵀ x."""
    table = jnp.zeros_like(weights, shape=(x.shape[1], weights.shape[1]))
    return jax.vjp(lambda columns: dot(x, columns), table)[1](weights)[0].T


def column_squares(x: Real | Tiles, centre: Wide, weights: Float[Array, "n rows"]) -> Float[Array, "rows d_plus_1"]:
    """weightsᵀ (x − centre)², and then the sum of the weights, for the intercept's column of ones."""
    total = weights.sum(0)[:, None]
    cells = deviations(x, centre)
    squares = column_sums(with_values(cells, values_of(cells) ** 2), weights)
    if not isinstance(x, Tiles):
        return jnp.concatenate([squares, total], 1)
    absent = total - column_sums(with_values(x, (x.values != 0).astype(total.dtype)), weights)
    # In a full column that difference is rounding, which a distant centre would magnify.
    absent = jnp.where(absent > 64 * jnp.finfo(total.dtype).eps * total, absent, 0)
    return jnp.concatenate([squares + absent * centre.value[None] ** 2, total], 1)


def score_magnitudes(x: Real | Tiles, centre: Wide, weights: Float[Array, "k d"]) -> Float[Array, "n k"]:
    """The sum of the magnitudes of the terms that `linear_scores` adds up."""
    if isinstance(x, Tiles):
        return dot(with_values(x, abs(x.values)), abs(weights).T) + matmul(abs(weights), abs(centre.value))[None]
    return matmul(abs(difference(x, centre[None])), abs(weights).T)


def deviations(x: Real | Tiles, centre: Wide) -> Entries:
    """x − centre, in the cells that a sparse block stores."""
    if isinstance(x, Tiles):
        return with_values(x, jnp.where(x.values != 0, x.values - centre.value[x.columns], 0))
    return difference(x, centre[None])


def dense_columns(x: Tiles, chosen: Int[Array, " m"]) -> Float[Array, "n m"]:
    count = len(chosen)
    places = jnp.full(x.shape[1], count, jnp.int32).at[chosen].set(jnp.arange(count, dtype=jnp.int32))
    cells = jnp.zeros_like(x.values, shape=(x.shape[0], count))
    return cells.at[x.rows[:, None], places[x.columns]].add(x.values, mode="drop")

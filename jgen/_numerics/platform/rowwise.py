"""Reductions along each row. Rows are short, and a CPU does not vectorise along a short axis."""

from functools import reduce

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int, Shaped

from jgen._numerics.rare import rarely

FEW_COLUMNS = 8
_SHORT_ROW, _MANY_ROWS = 32, 1024


def _pieces(x: Shaped[Array, "n k"]) -> list[Shaped[Array, "n _"]]:
    """A few long columns are worked on one by one."""
    return jnp.split(x, x.shape[1], 1) if x.shape[1] <= FEW_COLUMNS and len(x) >= _MANY_ROWS else [x]


def row_sum(x: Float[Array, "n k"]) -> Float[Array, "n 1"]:
    return reduce(jnp.add, [piece.sum(1, keepdims=True) for piece in _pieces(x)])


def row_max(x: Shaped[Array, "n k"]) -> Shaped[Array, "n 1"]:
    return reduce(jnp.maximum, [piece.max(1, keepdims=True) for piece in _pieces(x)])


def row_argmax(x: Float[Array, "n k"]) -> Int[Array, " n"]:
    """The first largest column. Two float reductions take a fraction of the time of `argmax`."""
    x = lax.stop_gradient(x)
    if len(x) < _MANY_ROWS:
        return x.argmax(1)
    countdown = jnp.arange(x.shape[1], 0, -1, dtype=jnp.float32)[None]
    found = row_max(jnp.where(x == row_max(x), countdown, 0))[:, 0]
    # XLA may compute `x` twice and round it differently, so that no column equals the maximum.
    return rarely(found.min() == 0, lambda: x.argmax(1), lambda: x.shape[1] - found.astype(int))


def row_softmax(x: Float[Array, "n k"]) -> tuple[Float[Array, "n k"], Bool[Array, " n"]]:
    """Probabilities, and the rows that have none. Those are NaN."""
    if len(_pieces(x)) == 2:
        return _softmax_of_two(x[:, 0], x[:, 1])
    top = lax.stop_gradient(row_max(x))
    odds = [_exp(piece - top) for piece in _pieces(x)]
    total = reduce(jnp.add, map(row_sum, odds))
    # XLA's CPU compiler can fold exp of a NaN constant into a number, so NaN is put back last.
    bad = jnp.isnan(total) | ~jnp.isfinite(top)
    return jnp.concatenate([jnp.where(bad, jnp.nan, piece / total) for piece in odds], 1), bad[:, 0]


def _softmax_of_two(a: Float[Array, " n"], b: Float[Array, " n"]) -> tuple[Float[Array, "n 2"], Bool[Array, " n"]]:
    """The larger score's odds are 1, so one exponential serves."""
    first, bad = a > b, jnp.isnan(a - b) | (a == jnp.inf) | (b == jnp.inf)
    odds = jnp.exp(jnp.where(first, b - a, a - b))
    both = [jnp.where(bad, jnp.nan, jnp.where(wins, 1, odds) / (1 + odds)) for wins in (first, ~first)]
    return jnp.stack(both, 1), bad


def _exp(x: Float[Array, "n k"]) -> Float[Array, "n k"]:
    """A loop over two flat halves keeps XLA from restoring the short axis."""
    if len(x) % 2 or len(x) < _MANY_ROWS or not FEW_COLUMNS < x.shape[1] <= _SHORT_ROW:
        return jnp.exp(x)
    return lax.platform_dependent(x, cpu=lambda x: lax.map(jnp.exp, x.reshape(2, -1)).reshape(x.shape), default=jnp.exp)


@jax.custom_jvp
def log_softmax(x: Float[Array, "n k"]) -> Float[Array, "n k"]:
    """Normalised log-probabilities, exact in both tails: the winner's is −1e-20 rather than 0."""
    winner, shifted = jax.nn.one_hot(row_argmax(x), x.shape[1], dtype=bool), x - x.max(1, keepdims=True)
    rest = row_sum(jnp.where(winner, 0, _exp(shifted)))
    return jnp.where(winner, 0 * shifted, shifted) - jnp.log1p(rest)


@log_softmax.defjvp
def _log_softmax_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    result, (tangent,) = log_softmax(*primals), tangents
    return result, tangent - (jnp.exp(result) * tangent).sum(1, keepdims=True)

"""One set of operations over the entries of a dense, sparse or ragged block of rows."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PyTree

from jgen._numerics.platform.kernels import lookup_sum, over_classes, scatter_sum
from jgen._numerics.platform.products import matmul
from jgen._numerics.rare import rarely
from jgen._numerics.special import any_true, log_rising
from jgen._numerics.wide import Wide, leading, take_rows

_FEWEST_LEVELS, _MOST_LEVELS, _USES_OF_A_TERM = 8, 256, 16


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Tiles:
    """Rows of unequal length, each cut into consecutive tiles of equal width.

    Padding never exceeds one tile a row. It holds 0 in a sparse matrix and −1 in a sequence, where
    `columns` are positions.
    """

    values: Float[Array, "t w"]
    columns: Int[Array, "t w"]
    rows: Int[Array, " t"]
    shape: tuple[int, int] = field(metadata={"static": True})


Entries = Tiles | Float[Array, "n d"]


def values_of(x: Entries | Wide) -> Float[Array, "r c"]:
    return x.values if isinstance(x, Tiles) else leading(x)


def with_values(x: Entries, values: Float[Array, "r c"]) -> Entries:
    """`x` with other values. For a sparse block they must be 0 wherever the old ones are."""
    return replace(x, values=values) if isinstance(x, Tiles) else values


def columns_of(x: Entries) -> Int[Array, "r c"]:
    return x.columns if isinstance(x, Tiles) else lax.broadcasted_iota(jnp.int32, x.shape, 1)


def spread_rows(x: Entries | Wide, per_row: Array) -> Array:
    """A value for each row, lined up with the first axis of `values_of(x)`."""
    return take_rows(per_row, x.rows) if isinstance(x, Tiles) else per_row


def collect_rows(x: Entries | Wide, partial_sums: Array) -> Array:
    """Add up, for each row, sums over the second axis of `values_of(x)`."""
    return scatter_sum(partial_sums, x.rows, x.shape[0]) if isinstance(x, Tiles) else partial_sums


def row_sums(x: Entries | Wide, values: Float[Array, "r c"]) -> Float[Array, " n"]:
    return collect_rows(x, values.sum(1))


def any_in_row(x: Entries | Wide, mask: Bool[Array, "r c"]) -> Bool[Array, " n"]:
    return row_sums(x, mask.astype(jnp.float32)) > 0


def zero_rows(x: PyTree, rows: Bool[Array, " n"]) -> PyTree:
    mask = spread_rows(x, rows)[:, None]
    if isinstance(x, Tiles):
        return with_values(x, jnp.where(mask, 0, x.values))
    return jax.tree.map(lambda part: jnp.where(mask, 0, part), x)


def dot(x: Entries, table: Float[Array, "d k"]) -> Float[Array, "n k"]:
    if isinstance(x, Tiles):
        return collect_rows(x, lookup_sum(table, x.columns, x.values))
    return matmul(x, table)


Term = Callable[[Array, Any], Array]


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def sum_terms(term: Term, x: Entries, parameters: PyTree) -> Float[Array, "n k"]:
    """Σ_j term(x[i, j], parameters[c, j]) for row i and class c. `term` must vanish at 0.

    Where the entries are small whole numbers and far outnumber the columns, each distinct term is worked out once.
    """
    counts = values_of(x)
    levels = min(_MOST_LEVELS, counts.size // (_USES_OF_A_TERM * x.shape[1]))
    if levels < _FEWEST_LEVELS:
        return _term_by_term(term, x, parameters)

    def from_table() -> Array:
        distinct = jnp.arange(levels, dtype=counts.dtype)[None, None]
        table = term(distinct, jax.tree.map(lambda parameter: parameter[:, :, None], parameters))
        cells = columns_of(x) * levels + counts.astype(jnp.int32)
        return collect_rows(x, lookup_sum(table.reshape(len(table), -1).T, cells, jnp.ones_like(counts)))

    return rarely(_unlisted(counts, levels), lambda: _term_by_term(term, x, parameters), from_table)


@sum_terms.defjvp
def _sum_terms_jvp(term: Term, primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Array, Array]:
    return jax.jvp(partial(_term_by_term, term), primals, tangents)


def _term_by_term(term: Term, x: Entries, parameters: PyTree) -> Float[Array, "n k"]:
    def for_class(of_class: Any) -> Array:
        columns = x.columns if isinstance(x, Tiles) else jnp.arange(x.shape[1])[None]
        return row_sums(x, term(values_of(x), take_rows(of_class, columns)))

    return over_classes(for_class, parameters, values_of(x).size)


@jax.custom_jvp
def log_factorial(counts: Float[Array, "r c"]) -> Float[Array, "r c"]:
    """log Γ(count + 1). Many small whole numbers are looked up."""
    if counts.size < _USES_OF_A_TERM * _MOST_LEVELS:
        return _log_gamma_of_next(counts)
    table = jnp.asarray([math.lgamma(count + 1) for count in range(_MOST_LEVELS)], counts.dtype)
    flat = counts.ravel()
    found = rarely(
        _unlisted(flat, _MOST_LEVELS),
        lambda: _log_gamma_of_next(flat),
        lambda: take_rows(table, flat.astype(jnp.int32)),
    )
    return found.reshape(counts.shape)


@log_factorial.defjvp
def _log_factorial_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    return jax.jvp(_log_gamma_of_next, primals, tangents)


def _log_gamma_of_next(counts: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    return log_rising(jnp.ones((), counts.dtype), counts)


def _unlisted(counts: Float[Array, "*shape"], levels: int) -> Bool[Array, ""]:
    return any_true(counts != jnp.clip(jnp.floor(counts), 0, levels - 1))


def may_hold_non_finite(x: Entries | Wide) -> Bool[Array, ""]:
    """One sum finds any NaN or infinity, in less than half the time of a mask."""
    return ~jnp.isfinite(values_of(x).sum())


def lagged(x: Entries, values: Int[Array, "r c"], lag: int) -> Int[Array, "r c"]:
    """The value `lag` positions earlier in the same sequence; arbitrary where there is none."""
    if isinstance(x, Tiles):
        # A sequence's tiles are consecutive.
        return jnp.pad(values.ravel(), (lag, 0))[: values.size].reshape(values.shape)
    return jnp.pad(values, ((0, 0), (lag, 0)))[:, : values.shape[1]]


def zero_missing(x: Entries) -> Entries:
    return with_values(x, jnp.where(jnp.isnan(values_of(x)), 0, values_of(x)))


def over_observed(x: Entries, function: Callable[[Entries], Array]) -> Array:
    """`function(zero_missing(x))`, without copying a complete dense block."""
    if isinstance(x, Tiles):
        return function(zero_missing(x))
    return rarely(may_hold_non_finite(x), lambda: function(zero_missing(x)), lambda: function(x))


def over_missing(x: Entries, linear: Callable[[Entries], Array]) -> Array:
    """A `linear` function of the indicator of missing entries, skipped for a complete block."""
    values = values_of(x)

    def apply() -> Array:
        return linear(with_values(x, jnp.isnan(values).astype(values.dtype)))

    shape = jax.eval_shape(apply).shape
    return rarely(may_hold_non_finite(x), apply, lambda: jnp.zeros_like(values, shape=shape))

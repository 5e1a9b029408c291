"""Weighted quantiles and frequent values of each column of a sample. No result is the value of a single row."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.special import ndtr
from jaxtyping import Array, Bool, Float, Int

from jgen._numerics.special import divide
from jgen._numerics.wide import Real, Wide, difference, leading, take_rows, widen

FEWEST_AVERAGED = 3
"""Whatever a model keeps of a sample is an average over this many rows, or more."""
NO_CODE = -2

# The outermost knots but two, as normal scores.
_REACH = 2.5


class SortedColumn(NamedTuple):
    """Its `observed` values come first. The rest have no weight."""

    values: Wide
    weights: Float[Array, " n"]
    observed: Int[Array, ""]

    @staticmethod
    def of(column: Real, weights: Float[Array, " n"]) -> "SortedColumn":
        seen = (weights > 0) & ~jnp.isnan(leading(column))
        # So that sums and differences of what is kept stay finite.
        limit = jnp.finfo(weights.dtype).max ** 0.75
        keys = [jnp.where(seen, jnp.clip(leading(column), -limit, limit), 2 * limit)]
        if isinstance(column, Wide):
            keys.append(jnp.where(abs(keys[0]) < limit, column.low, 0))
        *words, shares = lax.sort((*keys, jnp.where(seen, weights, 0)), num_keys=len(keys))
        values = Wide(*words) if len(words) == 2 else widen(*words)
        return SortedColumn(values, divide(shares, shares.sum()), seen.sum(dtype=jnp.int32))

    @property
    def places(self) -> Int[Array, " n"]:
        return jnp.arange(len(self.weights), dtype=jnp.int32)

    def firsts(self) -> Bool[Array, " n"]:
        """Where each distinct value begins."""
        before = take_rows(self.values, jnp.maximum(self.places - 1, 0))
        return ((difference(self.values, before) != 0) | (self.places == 0)) & (self.places < self.observed)

    def masses(self) -> Float[Array, " n"]:
        """The share of each distinct value, at the place where it begins."""
        owners = lax.cummax(jnp.where(self.firsts(), self.places, 0))
        return jax.ops.segment_sum(self.weights, owners, len(owners))

    def mean_between(self, start: Int[Array, ""], stop: Int[Array, ""]) -> tuple[Wide, Float[Array, ""]]:
        """The unweighted mean of the rows at these places, exact if they are equal, and their mean distance from it."""
        inside, first = (self.places >= start) & (self.places < stop), take_rows(self.values, start)
        gaps, rows = difference(self.values, first), (stop - start).astype(self.weights.dtype)
        shift = divide(jnp.where(inside, gaps, 0).sum(), rows)
        return first.plus(shift), divide(jnp.where(inside, abs(gaps - shift), 0).sum(), rows)


def knots(column: SortedColumn, size: int) -> tuple[Wide, Float[Array, " size"]]:
    """Rising values that span the column, each the mean of a separate few rows, and the mid-rank of each."""
    shares = ndtr(jnp.linspace(-_REACH, _REACH, size - 2, dtype=column.weights.dtype))
    inner = jnp.searchsorted(jnp.cumsum(column.weights), shares, method="compare_all").astype(jnp.int32)
    last = jnp.maximum(column.observed // FEWEST_AVERAGED - 1, 0)
    groups = jnp.minimum(jnp.append(jnp.pad(inner // FEWEST_AVERAGED, (1, 0)), last), last)

    def knot(group: Array) -> tuple[Wide, Array]:
        start = group * FEWEST_AVERAGED
        value = column.mean_between(start, jnp.where(group == last, column.observed, start + FEWEST_AVERAGED))[0]
        return value, (1 + (column.weights * jnp.sign(difference(value, column.values))).sum()) / 2

    return lax.map(knot, groups)


def cuts(column: SortedColumn, bins: int) -> Int[Array, " bins_less_1"]:
    """The places where each bin but the first begins, or `observed` once the values have run out.

    Bins have about equal shares and never split a tie. A value with more than a bin's share counts as just that, which
    leaves the other bins to the other values.
    """
    masses, firsts, places = column.masses(), column.firsts(), column.places

    def lower_cap(_: int, cap: Array) -> Array:
        heavy = masses > cap
        return divide(jnp.where(heavy, 0, masses).sum(), bins - heavy.sum(dtype=masses.dtype))

    cap = lax.fori_loop(0, bins, lower_cap, jnp.ones((), masses.dtype))
    masses = jnp.where(firsts.sum() <= bins, firsts.astype(masses.dtype), jnp.minimum(masses, cap))
    below, total = jnp.cumsum(masses) - masses, masses.sum()

    def next_cut(previous: Array, bins_left: Array) -> tuple[Array, Array]:
        done = take_rows(below, previous)
        allowed = firsts & (places >= previous + FEWEST_AVERAGED) & (places <= column.observed - FEWEST_AVERAGED)
        nearest = jnp.where(allowed, abs(below - done - (total - done) / bins_left), jnp.inf).argmin()
        cut = jnp.where(allowed.any(), nearest.astype(jnp.int32), column.observed)
        return cut, cut

    return lax.scan(next_cut, jnp.zeros((), jnp.int32), jnp.arange(bins, 1, -1, dtype=masses.dtype))[1]


def frequent_codes(
    codes: Float[Array, "n d"], weights: Float[Array, " n"], most: int
) -> tuple[Float[Array, "d most"], Int[Array, " d"]]:
    """Each column's most frequent codes, commonest first and then `NO_CODE`, and how many codes it has in all."""

    def of_column(values: Array) -> tuple[Array, Array]:
        column = SortedColumn.of(jnp.where(values < 0, jnp.nan, values), weights)
        masses, places = lax.top_k(jnp.pad(column.masses(), (0, max(0, most - len(values)))), most)
        return jnp.where(masses > 0, take_rows(column.values.high, places), NO_CODE), column.firsts().sum()

    return jax.vmap(of_column, 1)(codes)

"""Rows of any kind as points among which distance means something, so that k-means can group them."""

from typing import Literal

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PyTree

from jgen._families.contract import Input
from jgen._numerics.entries import Entries, Tiles, columns_of, lagged, values_of
from jgen._numerics.special import divide
from jgen._numerics.wide import Real, Wide, difference, leading, widen
from jgen._registry import register

Form = Literal["numbers", "codes", "counts", "frequencies", "sequences"]

_FORMS: dict[Input, Form] = {
    Input.CODES: "codes",
    Input.COUNTS: "counts",
    Input.ADDENDS: "frequencies",
    Input.SEQUENCES: "sequences",
}
_MOST_AXES, _AXES_A_COLUMN = 256, 16
_PAIRING = 65599


@register("jgen.MixturePoints")
class Points(eqx.Module):
    """How one input becomes points. Numbers are measured from `origin` in their `unit`, and the rest are hashed."""

    origin: Wide | None
    unit: Float[Array, " d"] | None
    form: Form = eqx.field(static=True)

    @staticmethod
    def of(kind: Input, x: PyTree, weights: Float[Array, " n"]) -> "Points":
        form = _FORMS.get(kind, "counts" if isinstance(x, Tiles) else "numbers")
        return Points(*_mean_and_deviation(x, weights), form) if form == "numbers" else Points(None, None, form)

    def __call__(self, x: PyTree) -> Float[Array, "n axes"]:
        """A missing number lies at its column's mean, and any other missing cell adds nothing."""
        if self.origin is not None and self.unit is not None:
            return _or_zero(divide(difference(_dense(x), self.origin[None]), self.unit[None]))
        x = leading(x) if isinstance(x, Wide) else x
        values, columns = values_of(x), columns_of(x)
        present, codes = (values >= 0).astype(values.dtype), _or_zero(values).astype(jnp.int32)
        if self.form == "codes":
            return _hashed(x, columns * _PAIRING + codes, present, min(_MOST_AXES, _AXES_A_COLUMN * x.shape[1]))
        if self.form == "sequences":
            before = jnp.where(columns > 0, lagged(x, codes, 1), -1)
            sums = _hashed(x, before * _PAIRING + codes, present, _MOST_AXES)
        elif x.shape[1] > _MOST_AXES:
            sums = _hashed(x, columns, _or_zero(values), _MOST_AXES)
        else:
            sums = _or_zero(_dense(x))
        if self.form != "counts":
            sums = divide(sums, abs(sums).sum(1, keepdims=True))
        # The root of a count has about the same variance whatever its mean.
        return 2 * jnp.sign(sums) * jnp.sqrt(abs(sums))


def _mean_and_deviation(x: Real, weights: Float[Array, " n"]) -> tuple[Wide, Float[Array, " d"]]:
    """Of the observed cells. Measured from the largest, and in units of the range, no square can overflow."""
    seen: Bool[Array, "n d"] = (weights > 0)[:, None] & ~jnp.isnan(leading(x))
    shares = jnp.where(seen, weights[:, None], 0)
    shares = divide(shares, shares.sum(0, keepdims=True))
    largest = widen(x)[jnp.where(seen, leading(x), -jnp.inf).argmax(0), jnp.arange(x.shape[1])]
    largest = Wide(_or_zero(largest.high), _or_zero(largest.low))
    gaps = jnp.where(seen, difference(x, largest[None]), 0)
    reach = abs(gaps).max(0)
    gaps = divide(gaps, reach[None])
    mean = (shares * gaps).sum(0)
    return largest.plus(mean * reach), jnp.sqrt((shares * (gaps - mean[None]) ** 2).sum(0)) * reach


def _or_zero(values: Array) -> Array:
    return jnp.where(jnp.isfinite(values), values, 0)


def _dense(x: PyTree) -> PyTree:
    return _summed(x, x.columns, x.values, x.shape[1]) if isinstance(x, Tiles) else x


def _hashed(x: Entries, cells: Int[Array, "r c"], amounts: Float[Array, "r c"], axes: int) -> Float[Array, "n axes"]:
    """Each kind of cell goes to one axis, with a sign, which keeps distances on average."""
    bits = cells.astype(jnp.uint32) + 1
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        bits = (bits ^ (bits >> shift)) * np.uint32(factor)
    return _summed(x, ((bits >> 16) % axes).astype(jnp.int32), jnp.where(bits & 2**15, amounts, -amounts), axes)


def _summed(x: Entries, places: Int[Array, "r c"], amounts: Float[Array, "r c"], axes: int) -> Float[Array, "n axes"]:
    rows = x.rows if isinstance(x, Tiles) else jnp.arange(x.shape[0], dtype=jnp.int32)
    return jnp.zeros_like(amounts, shape=(x.shape[0], axes)).at[rows[:, None], places].add(amounts, mode="drop")

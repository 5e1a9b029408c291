"""Rows scaled to length 1."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jgen._families.contract import Input
from jgen._families.mapped.map import Map
from jgen._numerics.special import divide
from jgen._numerics.wide import Real, leading
from jgen._registry import register


@register("jgen.maps.UnitLength")
class UnitLength(Map):
    """Each row over its Euclidean length, as for embeddings. A row of zeros stays so.

    A missing cell stays missing, and is taken to be as large as the row's others.

    >>> (5 * UnitLength()([[30, 40], [0, 0]])).round().tolist()
    [[3.0, 4.0], [0.0, 0.0]]
    """

    def inputs(self) -> Input:
        return Input.MEASUREMENTS

    def width(self, columns: int) -> int:
        return columns

    def features(self, x: Real) -> Float[Array, "n d"]:
        missing = jnp.isnan(leading(x))
        values = jnp.where(missing, 0, leading(x))
        # Squares could overflow or vanish. A reciprocal of the very largest numbers would vanish too.
        largest = lax.stop_gradient(abs(values).max(1, keepdims=True))
        values = divide(values, jnp.minimum(largest, jnp.finfo(values.dtype).max / 8))
        squares = x.shape[1] * divide((values**2).sum(1), (~missing).sum(1, dtype=values.dtype))
        return jnp.where(missing, jnp.nan, values * lax.rsqrt(jnp.where(squares == 0, 1, squares))[:, None])

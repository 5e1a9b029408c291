"""A piecewise-linear code of normal scores (after Gorishniy, Rubachev and Babenko, 2022)."""

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from jgen._families.mapped.map import Map
from jgen._families.mapped.options import whole_number
from jgen._numerics.checks import non_negative
from jgen._registry import register

_REACH = 2.2


@register("jgen.maps.Ramps")
class Ramps(Map):
    """Each score itself, whether it is missing, and `count` ramps that rise to `height` one after another.

    `Landmarks` can then stretch the part of a column's range that tells the classes apart, and shrink the rest.
    """

    height: Float[Array, ""]
    count: int = eqx.field(static=True)

    def __init__(self, count: int, height: "ArrayLike") -> None:
        self.count, self.height = whole_number(count, "count", 0), non_negative(height, "height")

    def width(self, columns: int) -> int:
        return (self.count + 2) * columns

    def fills_missing(self) -> bool:
        return True

    def features(self, x: Float[Array, "n d"]) -> Float[Array, "n m"]:
        missing = jnp.isnan(x)
        x = jnp.where(missing, 0, x)
        steps = (x[:, None] + _REACH) * (self.count / (2 * _REACH)) - np.arange(self.count, dtype=x.dtype)[
            None, :, None
        ]
        ramps = self.height.astype(x.dtype) * jnp.clip(steps, 0, 1)
        return jnp.concatenate([x, missing.astype(x.dtype), ramps.reshape(len(x), self.count * x.shape[1])], 1)

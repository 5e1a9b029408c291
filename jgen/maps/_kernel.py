"""The Gaussian kernel exp(−|a − b|²) of rows that are centred and scaled, and what its two approximations share."""

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from jgen._numerics.platform.products import matmul
from jgen._numerics.special import divide
from jgen._numerics.wide import Real, Wide, difference, leading, widen
from jgen._registry import register

# A scaled row this far out is like no other, and its squares are still finite.
_FAR = 1e4


@register("jgen.maps.Scaling")
class Scaling(eqx.Module):
    """(x − `centre`) × `factors`, times any matrix `stretch`. A missing cell is at the centre."""

    centre: Wide
    factors: Float[Array, " d"]
    stretch: Float[Array, "d d"] | None = None

    @staticmethod
    def of(x: Real, shares: Float[Array, " n"]) -> "Scaling":
        """The one factor for all columns under which the mean squared length is 1. A constant column gets 0."""
        weights = jnp.where(jnp.isnan(leading(x)), 0, shares[:, None])
        place = weights.argmax(0), jnp.arange(x.shape[1])
        # Taken about one of its own values, the mean of a constant column is exact.
        anchor = widen(x)[place]
        anchor = Wide(*(jnp.where(weights[place] > 0, word, 0) for word in (anchor.high, anchor.low)))
        gaps = jnp.where(weights > 0, difference(x, anchor[None]), 0)
        shift = divide((weights * gaps).sum(0), weights.sum(0))
        gaps = jnp.where(weights > 0, gaps - shift[None], 0)
        reach = abs(gaps).max(0)
        spread = reach.max() * jnp.sqrt((weights * divide(gaps, reach.max()) ** 2).sum())
        return Scaling(anchor.plus(shift), jnp.where(reach > 0, divide(1, spread), 0))

    def __call__(self, x: Real) -> Float[Array, "n d"]:
        gaps = jnp.where(jnp.isnan(leading(x)), 0, difference(x, self.centre[None]))
        rows = jnp.clip(gaps * self.factors[None], -_FAR, _FAR)
        return rows if self.stretch is None else matmul(rows, self.stretch)

    def times(self, factors: Float[Array, "..."]) -> "Scaling":
        return Scaling(self.centre, self.factors * factors, self.stretch)


def squared_distances(a: Float[Array, "n d"], b: Float[Array, "m d"]) -> Float[Array, "n m"]:
    return jnp.maximum((a * a).sum(1)[:, None] + (b * b).sum(1)[None] - 2 * matmul(a, b.T), 0)


def kernel(a: Float[Array, "n d"], b: Float[Array, "m d"]) -> Float[Array, "n m"]:
    return jnp.exp(-squared_distances(a, b))

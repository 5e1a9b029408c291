"""Linear scores of dense rows, measured from a centre so that a distant origin costs no digits."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jgen._numerics.control import most_in_batch
from jgen._numerics.platform.products import matmul
from jgen._numerics.platform.sizes import on_cpu
from jgen._numerics.rare import rarely
from jgen._numerics.scaling import scaled
from jgen._numerics.wide import Real, Wide, difference, leading

# For fewer cells, centring them takes less time than compiling a way around it.
_MANY_CELLS = 2**17


def relative_scores(
    x: Real, centre: Wide, weights: Float[Array, "k d"], scale: Float[Array, " d"] | None = None
) -> Float[Array, "n k"]:
    """(x × scale − centre) · weights, up to a constant in each row. A column of `scale` 0 has no weight."""
    binary = len(weights) == 2
    # A CPU multiplies by one vector several times as fast as by two.
    slopes = weights[1:] - weights[:1] if binary else weights

    def centred() -> Array:
        return matmul(difference(x if scale is None else scaled(x, scale), centre[None]), slopes.T)

    def as_they_are() -> Array:
        return matmul(leading(x), slopes.T) - matmul(slopes, centre.high)[None]

    if leading(x).size < _MANY_CELLS:
        scores = centred()
    else:
        near = matmul(abs(slopes), abs(centre.high)).max() <= float(jnp.finfo(x.dtype).eps) ** -0.25
        plain = near if scale is None else near & ((scale == 1) | (scale == 0)).all()
        # A distant centre is common, and a CPU loses less by a branch than by compiling a second program.
        scores = (lax.cond if on_cpu() else rarely)(most_in_batch(~plain), centred, as_they_are)
    return jnp.concatenate([0 * scores, scores], 1) if binary else scores

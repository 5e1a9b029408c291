"""Powers of two that bring columns of any size to where their squares neither vanish nor overflow."""

from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, DTypeLike, Float, Int

from jgen._numerics.wide import Real

Rows = TypeVar("Rows", bound=Real)


def safe_exponents(dtype: DTypeLike) -> tuple[int, int]:
    """A column whose largest value lies between these powers of two needs no scaling: −24 and 44 in float32."""
    most = jnp.finfo(dtype).maxexp
    return -3 * most // 16, 11 * most // 32


def scale_for(x: Float[Array, "n d"], counted: Bool[Array, " n"]) -> Float[Array, " d"]:
    """For each column, 1 if that is safe for the `counted` rows. Large values shrink only as far as they must.

    Small ones grow until the largest is well above 1, which leaves room for far smaller ones beside it.
    """
    info, (least, most) = jnp.finfo(x.dtype), safe_exponents(x.dtype)
    # As bits, since a CPU reads a subnormal number as zero.
    sizes, bias = jnp.where(counted[:, None] & jnp.isfinite(x), _bits(x) & ~_sign_bit(x), 0), info.maxexp - 1
    top, has_tiny = sizes.max(0), ((sizes > 0) & ((sizes >> info.nmant) - bias < 2 * least)).any(0)
    largest = (top >> info.nmant) - bias
    raised = (has_tiny | (largest < least)) & (top > 0)
    shift = jnp.minimum(jnp.where(raised, jnp.clip(-least - largest, 0, bias - 1), 0), most - largest)
    return lax.bitcast_convert_type((shift + bias) << info.nmant, x.dtype)


def scaled(x: Rows, scale: Float[Array, " d"]) -> Rows:
    """The rows times `scale`, which has no gradient. Subnormal cells keep their value."""
    return jax.tree.map(lambda part: _times(part, lax.stop_gradient(scale)[None]), x)


def unscaled(x: Rows, scale: Float[Array, " d"]) -> Rows:
    return jax.tree.map(lambda part: part / lax.stop_gradient(scale)[None], x)


@jax.custom_jvp
def _times(x: Float[Array, "n d"], scale: Float[Array, "1 d"]) -> Float[Array, "n d"]:
    # Setting the lowest bit of its exponent adds the least normal number to a subnormal one.
    bits, lowest = _bits(x), 1 << jnp.finfo(x.dtype).nmant
    lift = jnp.where((bits & ~_sign_bit(x)) < lowest, (bits & _sign_bit(x)) | lowest, 0)
    return lax.bitcast_convert_type(bits | lift, x.dtype) * scale - lax.bitcast_convert_type(lift, x.dtype) * scale


_times.defjvps(lambda tangent, _, x, scale: tangent * scale, None)


def _bits(x: Float[Array, "n d"]) -> Int[Array, "n d"]:
    return lax.bitcast_convert_type(lax.stop_gradient(x), _sign_bit(x).dtype)


def _sign_bit(x: Float[Array, "n d"]) -> np.signedinteger:
    integer = np.dtype(f"int{jnp.finfo(x.dtype).bits}")
    return integer.type(np.iinfo(integer).min)

"""What the priors share: reading observations, and refusing what does not exist."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jgen._core.checks import as_float, first_index, is_traced, require
from jgen._core.errors import NoEstimateError


def observations(
    data: Any, valid: Callable[[Array], Array], requirement: str
) -> tuple[Float[Array, "n *batch"], Float[Array, "n *batch"]]:
    """The values, with 0 for the missing ones, and an indicator of those that were observed."""
    data = jnp.atleast_1d(as_float(data))
    missing = jnp.isnan(data)
    values = require(data, missing | (jnp.isfinite(data) & valid(data)), "data", requirement)
    return jnp.where(missing, 0, values), (~missing).astype(data.dtype)


def aligned(*arrays: Any) -> list[Float[Array, "..."]]:
    """Arrays broadcast against each other, also where implicit rank promotion is off."""
    return jnp.broadcast_arrays(*map(as_float, arrays))


def existing(value: Array, exists: Bool[Array, "..."], what: str, remedy: str) -> Array:
    """`value`, whose leading axes match `exists`. Where that is false: an error, or NaN if traced."""
    if is_traced(exists):
        return jnp.where(jnp.expand_dims(exists, range(exists.ndim, value.ndim)), value, jnp.nan)
    if not np.all(exists):
        index = first_index(~exists)
        place = f" at index {list(index)}" if index else ""
        raise NoEstimateError(f"The {what} does not exist{place}: {remedy}.")
    return value

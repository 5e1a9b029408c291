"""What the priors share: reading observations, and refusing what does not exist."""

from collections.abc import Callable
from typing import cast

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool
from numpy.typing import ArrayLike

from jgen._numerics.checks import first_index, is_traced, require
from jgen._numerics.errors import NoEstimateError
from jgen._numerics.members import SoftMembers
from jgen._numerics.moments import Layout, Moments
from jgen._numerics.wide import Wide
from jgen.conjugate._values import exact


def observations(data: ArrayLike, valid: Callable[[Array], Array], requirement: str) -> tuple[Array, Array]:
    """The values, with 0 for the missing ones, and an indicator of those that were observed."""
    data = exact(data)
    missing = data != data
    values = require(data, missing | ((abs(data) < np.inf) & valid(data)), "data", requirement)
    where = jnp.where if is_traced(data) else np.where
    return cast(Array, where(missing, 0, values)), (~missing).astype(data.dtype)


def counts(data: ArrayLike) -> tuple[Array, Array]:
    return observations(data, lambda x: x >= 0, "counts, finite and not negative")


def stacked(parts: tuple[Array, ...], single: bool = False) -> list[Array]:
    """`observations` along the first axis. A `single` one, or a number, is given that axis."""
    return [part[None] if single or part.ndim == 0 else part for part in parts]


def moments(rows: Wide, layout: Layout) -> Moments:
    """The moments of all the rows, as one class."""
    ones = jnp.ones(rows.shape[0], rows.dtype)
    return Moments.of(rows, SoftMembers(ones, ones[:, None]), layout)


def existing(value: Array, exists: Bool[Array, "..."], what: str, remedy: str) -> Array:
    """`value`, whose leading axes match `exists`. Where that is false: an error, or NaN if traced."""
    if is_traced(exists):
        return jnp.where(jnp.expand_dims(exists, range(exists.ndim, value.ndim)), value, jnp.nan)
    if not np.all(exists):
        index = first_index(~exists)
        place = f" at index {list(index)}" if index else ""
        raise NoEstimateError(f"The {what} does not exist{place}: {remedy}.")
    return value

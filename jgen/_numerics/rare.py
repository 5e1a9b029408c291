"""Branches that ordinary rows never take, and running without them."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import get_opaque_trace_state
from jaxtyping import Array, ArrayLike, Bool

from jgen._numerics.control import most_in_batch

Result = TypeVar("Result")

# The trace in which branches are being left out, and their conditions so far.
_hope: ContextVar[tuple[Any, list[Array]] | None] = ContextVar("hope", default=None)


def rarely(needed: Bool[ArrayLike, ""], rare: Callable[[], Result], usual: Callable[[], Result]) -> Result:
    """`lax.cond`, where `rare` is right in every case. So a whole `vmap` takes it if any member needs it."""
    hope = _hope.get()
    # A condition cannot leave an inner loop or branch.
    if hope is None or hope[0] != get_opaque_trace_state():
        return lax.cond(most_in_batch(jnp.asarray(needed)), rare, usual)
    hope[1].append(jnp.asarray(needed))
    return usual()


def hoping(compute: Callable[[], Result]) -> tuple[Result, Bool[Array, ""]]:
    """`compute()` without its rare branches, which are not even traced, and whether it needed one."""
    conditions: list[Array] = []
    token = _hope.set((get_opaque_trace_state(), conditions))
    try:
        return compute(), jax.tree.reduce(jnp.logical_or, conditions, jnp.array(False))
    finally:
        _hope.reset(token)

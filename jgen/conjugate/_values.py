"""Numbers that keep their digits: concrete ones stay in NumPy's float64 until JAX computes with them.

So a value annotated as an `Array` here, or in a prior's field, is a NumPy array unless it is traced.
"""

from collections.abc import Iterable
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree
from numpy.typing import ArrayLike

from jgen._numerics.checks import as_float, is_traced
from jgen._numerics.wide import Wide, widen


def exact(x: ArrayLike) -> Float[Array, "..."]:
    """`x` in NumPy's float64, or if it is traced, in at least float32."""
    if not any(map(is_traced, jax.tree.leaves(x))):
        return cast(Array, np.asarray(x, np.float64))
    x = as_float(x)
    return x if x.dtype.itemsize >= 4 else x.astype(jnp.float32)


def split(x: ArrayLike | Wide) -> Wide:
    """`x` as two parts, whose sum survives rounding each to float32. A distant origin then costs no digits."""
    if isinstance(x, Wide):
        return x
    x = exact(x)
    if is_traced(x):
        return widen(x)
    fits = abs(x) <= np.finfo(np.float32).max
    part = np.where(fits, x, 0)
    low = np.asarray(part - part.astype(np.float32))
    return Wide(np.asarray(x - low), low)  # type: ignore[arg-type]


def joined(x: Wide) -> Float[Array, "..."]:
    return add(x.high, x.low)


def add(a: ArrayLike, b: ArrayLike) -> Float[Array, "..."]:
    """In float64 where both are concrete, so that counts do not stall at 2²⁴."""
    first, second = broadcast(a, b)
    return first + second


def broadcast(*values: PyTree[ArrayLike]) -> list[PyTree[Array]]:
    """Like `aligned`, but in NumPy's float64 if all are concrete."""
    if any(map(is_traced, jax.tree.leaves(values))):
        return aligned(*values)
    shape = common_shape(map(np.shape, jax.tree.leaves(values)))
    return [jax.tree.map(lambda a: np.broadcast_to(exact(a), shape).copy(), value) for value in values]


def aligned(*values: PyTree[ArrayLike]) -> list[PyTree[Array]]:
    """Arrays or `Wide`s in JAX, of one precision and one shape, also where implicit promotion is off."""
    shape = common_shape(map(np.shape, jax.tree.leaves(values)))
    return jax.tree.map(lambda a: jnp.broadcast_to(a, shape), computable(*values))


def computable(*values: PyTree[ArrayLike]) -> list[PyTree[Array]]:
    """Arrays or `Wide`s in JAX, in the widest precision of those already there, or else the default one."""
    sizes = [a.dtype.itemsize for a in jax.tree.leaves(values) if isinstance(a, jax.Array)]
    dtype = np.float64 if jax.enable_x64.value and max(sizes, default=8) == 8 else np.float32
    return jax.tree.map(lambda a: jnp.asarray(a if a.dtype == dtype else exact(a), dtype), list(values))


def together(*parameters: PyTree[ArrayLike]) -> list[PyTree[Array]]:
    """Broadcast parameters. Under a transformation, one that is NaN makes its fellows so."""
    values = broadcast(*parameters)
    leaves = jax.tree.leaves(values)
    if not any(map(is_traced, leaves)):
        return values
    bad = jnp.isnan(jnp.stack(leaves)).any(0)
    return jax.tree.map(lambda a: jnp.where(bad, jnp.nan, a), values)


def repeated(value: Array, shape: tuple[int, ...]) -> Array:
    """`value`, once for each sample of a `shape`."""
    return jnp.broadcast_to(value, (*shape, *value.shape))


def common_shape(shapes: Iterable[tuple[int, ...]]) -> tuple[int, ...]:
    shapes = dict.fromkeys(shapes)
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        found = " and ".join(map(str, shapes))
        raise ValueError(
            f"The shapes {found} do not broadcast. A prior's parameters and each observation must share their "
            "batch axes, and data hold their observations along the first axis."
        ) from None

"""Bad values raise where they are concrete, and turn into NaN under a transformation."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import get_opaque_trace_state
from jaxtyping import Array, ArrayLike, Bool, DTypeLike, Float

Tree = TypeVar("Tree")

Faults = dict[str, Bool[Array, "..."]]
"""What can be wrong, and a mask of where it is. The text is the error message."""

with jax.core.eval_context():
    _UNTRANSFORMED = get_opaque_trace_state()


def transforming() -> bool:
    """Whether the caller runs under `jit`, `vmap`, `grad` or the like."""
    return get_opaque_trace_state() != _UNTRANSFORMED


def is_traced(x: object) -> bool:
    return isinstance(x, jax.core.Tracer)


def first_index(mask: ArrayLike) -> tuple[int, ...]:
    mask = np.asarray(mask)
    return tuple(int(i) for i in np.unravel_index(mask.argmax(), mask.shape))


def require(value: Any, valid: Any, name: str, requirement: str) -> Any:
    """Return `value`; where `valid` is false, raise if possible and otherwise return NaN."""
    if is_traced(valid):
        # A product, so that the gradient is NaN too.
        return value * jnp.where(valid, jnp.ones((), jnp.result_type(value, 1.0)), jnp.nan)
    if not np.all(valid):
        index = first_index(~np.asarray(valid))
        place = f"{name}{list(index)}" if index else "it"
        found = "invalid" if is_traced(value) else np.broadcast_to(value, np.shape(valid))[index]
        raise ValueError(f"{name} must be {requirement}, but {place} is {found}.")
    return value


def parameter(value: Any, name: str, valid: Callable[[Any], Any], requirement: str) -> Any:
    """A hyperparameter as an array, so that a new value does not recompile.

    Concrete values stay in NumPy's float64 until the data's precision is known.
    """
    traced = any(map(is_traced, jax.tree.leaves(value)))
    value = as_float(value) if traced else np.array(value, dtype=np.float64)
    return require(value, valid(value) & (abs(value) < np.inf), name, requirement)


def finite(value: Any, name: str) -> Any:
    return parameter(value, name, lambda v: v == v, "finite")


def positive(value: Any, name: str) -> Any:
    return parameter(value, name, lambda v: v > 0, "positive and finite")


def non_negative(value: Any, name: str) -> Any:
    return parameter(value, name, lambda v: v >= 0, "finite and not negative")


def fraction(value: Any, name: str) -> Any:
    return parameter(value, name, lambda v: (v >= 0) & (v <= 1), "between 0 and 1")


def as_float(x: Any) -> Float[Array, "..."]:
    x = jnp.asarray(x if isinstance(x, jax.Array) else _without_wrapping(x))
    return x if jnp.issubdtype(x.dtype, jnp.floating) else x.astype(float)


def _without_wrapping(x: Any) -> Any:
    # With x64 off, JAX would wrap large integers.
    if any(map(is_traced, jax.tree.leaves(x))):
        return x
    x = np.asarray(x)
    return x if x.dtype.kind == "f" else x.astype(np.float64)


def _map_floats(function: Callable[[Array], Array], tree: Tree) -> Tree:
    return jax.tree.map(lambda a: function(a) if jnp.issubdtype(a.dtype, jnp.floating) else a, tree)


def cast_floats(tree: Tree, dtype: DTypeLike) -> Tree:
    return _map_floats(lambda a: jnp.asarray(a, dtype), jax.tree.map(jnp.asarray, tree))


def poison(tree: Tree, bad: Bool[Array, ""]) -> Tree:
    """Make every float in `tree`, and its gradient, NaN if `bad`."""
    return _map_floats(lambda a: a * jnp.where(bad, jnp.nan, 1).astype(a.dtype), tree)

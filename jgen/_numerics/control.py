"""Branches that skip their work under `vmap` too, and iterations that can be differentiated."""

from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_batching import custom_vmap
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, Shaped

from jgen._numerics.checks import transforming

State = TypeVar("State")

_MOST_RELAXATIONS = 1000


@custom_vmap
def most_in_batch(value: Shaped[Array, ""]) -> Shaped[Array, ""]:
    """The largest `value` among the members of any `vmap`. A branch on it stays a branch."""
    return value


@most_in_batch.def_vmap
def _most_in_batch(size: int, batched: list[bool], values: Array) -> tuple[Array, bool]:
    return most_in_batch(values.max()), False


def surely_false(flag: Any) -> bool:
    """Whether `flag` can be read, as it can under `grad` alone, and is false."""
    try:
        return not flag
    except jax.errors.TracerBoolConversionError:
        return False


def iterate(
    step: Callable[[State], State],
    going: Callable[[State], Any],
    state: State,
    watch: Callable[[Iterator[State]], Iterator[State]] = iter,
) -> State:
    """Apply `step` while `going`: in Python, where `watch` sees the states pass, or as one loop if transformed."""
    if transforming():
        return lax.while_loop(going, step, state)

    def states(state: State) -> Iterator[State]:
        yield state
        while np.asarray(going(state)):
            yield (state := step(state))

    return deque(watch(states(state)), maxlen=1).pop()


def fixed_point(
    update: Callable[[State], State], solve: Callable[[State], tuple[State, Any]], start: State
) -> tuple[State, Any]:
    """`solve(start)`: a state that `update` leaves as it is, and a report of floats that has no gradient.

    The derivative is implicit, so reverse mode stores no steps.
    """
    if not transforming():
        return solve(start)
    # One vector, since a linear solve cannot be transposed where some leaves have no tangent.
    vector, unravel = ravel_pytree(start)

    def residual(vector: Array) -> Array:
        return vector - ravel_pytree(update(unravel(vector)))[0]

    def find(_: Any, vector: Array) -> tuple[Array, Any]:
        state, report = solve(unravel(vector))
        return ravel_pytree(state)[0], report

    def solve_tangent(linear: Callable[[Array], Array], target: Array) -> Array:
        return lax.custom_linear_solve(linear, target, _relax, _relax)

    vector, report = lax.custom_root(residual, vector, find, solve_tangent, has_aux=True)
    return unravel(vector), report


def _relax(linear: Callable[[Array], Array], target: Float[Array, " n"]) -> Float[Array, " n"]:
    """Richardson's iteration, which converges wherever the fixed point attracts."""

    def step(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        change = target - linear(state[0])
        return state[0] + change, abs(change).max(), state[2] + 1

    def going(state: tuple[Array, Array, Array]) -> Array:
        return (state[1] > size * float(jnp.finfo(size.dtype).eps) ** 0.75) & (state[2] < _MOST_RELAXATIONS)

    size = abs(target).max()
    return lax.while_loop(going, step, (target, size, jnp.int32(0)))[0]

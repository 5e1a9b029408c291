"""A step in float64 inside a float32 program, whatever JAX's x64 flag says.

The flag may not change under a transformation. So the step is a primitive, which transformations see as
float32, and which turns the flag on only while it is lowered.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir
from jaxtyping import Array, Float

Step = Callable[[Float[Array, "*batch d n"]], Float[Array, "*batch d d"]]

_primitive = Primitive("in_float64")


def in_float64(step: Step, matrices: Float[Array, "*batch d n"]) -> Float[Array, "*batch d d"]:
    """`step(matrices)`, rounded once. It has no derivative."""
    return _primitive.bind(matrices, step=step)


@_primitive.def_impl
def _run(matrices: Array, *, step: Step) -> Array:
    with jax.enable_x64(True):
        return step(matrices.astype(jnp.float64)).astype(matrices.dtype)


@_primitive.def_abstract_eval
def _result_type(matrices: Any, *, step: Step) -> Any:
    return matrices.update(shape=(*matrices.shape[:-1], matrices.shape[-2]))


def _lower(context: Any, matrices: Any, *, step: Step) -> Any:
    with jax.enable_x64(True):
        return mlir.lower_fun(_run, multiple_results=False)(context, matrices, step=step)


def _batch(arguments: tuple[Array], axes: tuple[int], *, step: Step) -> tuple[Array, int]:
    return in_float64(step, jnp.moveaxis(arguments[0], axes[0], 0)), 0


mlir.register_lowering(_primitive, _lower)
batching.primitive_batchers[_primitive] = _batch

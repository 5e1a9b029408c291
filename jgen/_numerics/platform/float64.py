"""A step in float64 inside a float32 program, whatever JAX's x64 flag says.

The flag may not change under a transformation. So the step is a primitive, which transformations see as
float32, and which turns the flag on only while the step itself is traced. A TPU has no float64, and runs
the step in float32.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.backend import clear_backends
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jaxtyping import Array, DTypeLike, PyTree

from jgen._numerics.checks import transforming
from jgen._numerics.forks import refuse_forked_process
from jgen._numerics.wide import Wide, leading, widen

Result = TypeVar("Result")
Step = Callable[..., list[Array]]
"""From whether the platform has float64, and flat arguments, to flat results."""

_MANY_CELLS = 2**18

_primitive = Primitive("in_float64")
_primitive.multiple_results = True


def in_float64(function: Callable[..., Result], *arguments: Any) -> Result:
    """`function(*arguments)`, rounded once: to two words where the result is `Wide`. It may close over no tracer."""
    leaves, structure = jax.tree.flatten(arguments)
    if not any(leaf.dtype == jnp.float32 for leaf in leaves):
        return function(*arguments)
    results = []

    def step(has_float64: bool, *leaves: Array) -> list[Array]:
        given = jax.tree.unflatten(structure, leaves)
        result = function(*(jax.tree.map(_joined, given, is_leaf=_is_wide) if has_float64 else given))
        flat, found = jax.tree.flatten(jax.tree.map(_rounded, result, is_leaf=_is_wide))
        results.append(found)
        return flat

    flat = _bind(step, leaves)
    return jax.tree.unflatten(results[0], flat)


def device_has_float64() -> bool:
    device = jax.default_device.value or jax.default_backend()
    return getattr(device, "platform", device) != "tpu"


def leave_tpu() -> None:
    """Move a process that needs float64 to the CPU, if it would otherwise use a TPU."""
    if not device_has_float64():
        jax.config.update("jax_platforms", "cpu")
        clear_backends()


def precision_of(dtype: DTypeLike) -> AbstractContextManager[Any]:
    """A context in which float64 arrays stay float64, whatever the global flag. All work on a model enters it."""
    refuse_forked_process()
    needed = dtype == np.float64 and not jax.enable_x64.value
    return jax.enable_x64(True) if needed and not transforming() else nullcontext()


def _is_wide(node: object) -> bool:
    return isinstance(node, Wide)


def _joined(node: PyTree) -> Any:
    if leading(node).dtype != jnp.float32:
        return node
    if isinstance(node, Wide):
        return widen(node.high.astype(jnp.float64) + node.low.astype(jnp.float64))
    return node.astype(jnp.float64)


def _rounded(node: PyTree) -> Any:
    if leading(node).dtype == jnp.int64:
        return node.astype(jnp.int32)
    if leading(node).dtype != jnp.float64:
        return node
    if not isinstance(node, Wide):
        return node.astype(jnp.float32)
    # XLA may drop a cast and its inverse, but not this.
    high = lax.reduce_precision(node.high, 8, 23)
    return Wide(high.astype(jnp.float32), lax.stop_gradient(node.high - high + node.low).astype(jnp.float32))


def _bind(step: Step, leaves: Sequence[Any], types: tuple[Any, ...] | None = None) -> list[Array]:
    """Given the `types` of its results, a step is traced only if it is lowered, which most derivatives never are."""
    # Jitted, so that one trace serves both for the shapes and for lowering.
    return _primitive.bind(*leaves, step=jax.jit(step, static_argnums=0), types=types)


@_primitive.def_impl
def _run(*leaves: Array, step: Step, types: Any) -> list[Array]:
    with jax.enable_x64(True):
        return step(True, *leaves)


@_primitive.def_abstract_eval
def _result_types(*given: Any, step: Step, types: tuple[Any, ...] | None) -> list[Any]:
    if types is not None:
        return list(types)
    with jax.enable_x64(True):
        return jax.make_jaxpr(partial(step, True))(*given).out_avals


def _lower(context: Any, *leaves: Any, step: Step, types: Any, has_float64: bool) -> Any:
    # An export for several platforms hands each function an index whose type follows the flag, which must then stay.
    x64 = jax.enable_x64.value or not context.dim_var_values
    with jax.enable_x64(x64):
        return mlir.lower_fun(partial(step, has_float64 and x64))(context, *leaves)


def _batch(
    leaves: Sequence[Array], axes: Sequence[int | None], *, step: Step, types: Any
) -> tuple[list[Array], list[int]]:
    mapped = [axis is not None for axis in axes]
    shared, stacks = _split(
        [leaf if axis is None else jnp.moveaxis(leaf, axis, 0) for leaf, axis in zip(leaves, axes, strict=True)], mapped
    )
    # Float64 doubles the memory, which a program sets aside even for a branch that it does not take.
    parts = math.gcd(len(stacks[0]), 4) if sum(stack.size for stack in stacks) > _MANY_CELLS else 1

    def each(flag: bool, *both: Array) -> list[Array]:
        member, batch = _with_some(step, flag, both[: len(shared)], mapped), both[len(shared) :]
        if parts == 1:
            return jax.vmap(member)(*batch)
        return lax.map(lambda one: member(*one), batch, batch_size=len(batch[0]) // parts)

    results = _bind(each, [*shared, *stacks])
    return results, [0] * len(results)


def _with_some(step: Step, flag: bool, fixed: Sequence[Array], free: Sequence[bool]) -> Callable[..., list[Array]]:
    """`step` as a function of its `free` arguments, the others being `fixed` in their order."""

    def call(*varied: Array) -> list[Array]:
        sources = iter(fixed), iter(varied)
        return step(flag, *(next(sources[is_free]) for is_free in free))

    return call


def _jvp(leaves: Sequence[Array], tangents: Sequence[Any], *, step: Step, types: Any) -> tuple[list[Array], list[Any]]:
    results, free = (
        _primitive.bind(*leaves, step=step, types=types),
        [type(tangent) is not ad.Zero for tangent in tangents],
    )
    smooth = [jnp.issubdtype(result.dtype, jnp.floating) for result in results]

    def derivative(flag: bool, *both: Array) -> list[Array]:
        fixed, varied = _split(both[: len(free)], free)
        return _split(jax.jvp(_with_some(step, flag, fixed, free), varied, list(both[len(free) :]))[1], smooth)[1]

    moving = tuple(jax.typeof(result).to_tangent_aval() for result in _split(results, smooth)[1])
    changes = iter(_bind(derivative, [*leaves, *_split(tangents, free)[1]], moving))
    pairs = zip(results, smooth, strict=True)
    return results, [next(changes) if moves else ad.Zero(jax.typeof(r).to_tangent_aval()) for r, moves in pairs]


def _transpose(cotangents: Sequence[Any], *leaves: Any, step: Step, types: Any) -> list[Any]:
    free, given = list(map(ad.is_undefined_primal, leaves)), [type(part) is not ad.Zero for part in cotangents]
    fixed, unknown = _split(leaves, free)

    def pull_back(flag: bool, *both: Array) -> list[Array]:
        linear = _with_some(step, flag, both[: len(fixed)], free)
        zeros = [ad.zeros_like_aval(leaf.aval) for leaf in unknown]
        return list(jax.vjp(lambda *varied: _split(linear(*varied), given)[1], *zeros)[1](list(both[len(fixed) :])))

    found = iter(_bind(pull_back, [*fixed, *_split(cotangents, given)[1]], tuple(leaf.aval for leaf in unknown)))
    return [next(found) if is_free else None for is_free in free]


def _split(items: Sequence[Any], flags: Sequence[bool]) -> tuple[list[Any], list[Any]]:
    """The items whose flag is false, and those whose flag is true."""
    pairs = list(zip(items, flags, strict=True))
    return [item for item, flag in pairs if not flag], [item for item, flag in pairs if flag]


mlir.register_lowering(_primitive, partial(_lower, has_float64=True))
mlir.register_lowering(_primitive, partial(_lower, has_float64=False), platform="tpu")
batching.primitive_batchers[_primitive] = _batch
ad.primitive_jvps[_primitive] = _jvp
ad.primitive_transposes[_primitive] = _transpose

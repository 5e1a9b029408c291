"""`program`: what jgen writes in place of `jax.jit`."""

import functools
from collections.abc import Callable
from contextvars import Context, ContextVar
from typing import Any, TypeVar

import jax
from jaxtyping import PyTree

from jgen._numerics.checks import transforming
from jgen._programs.executable import Executable
from jgen._programs.recent import Recent
from jgen._programs.signature import Signature, signature_of

Result = TypeVar("Result")

_kept = Recent[tuple[Signature, bool], Any]()
_next_steps: ContextVar[tuple[Callable[[PyTree], object], ...]] = ContextVar("next_steps", default=())


def program(function: Callable[..., Result], static_argnums: int | tuple[int, ...] = ()) -> Callable[..., Result]:
    """`jax.jit`, for a function at the top level of a module. Static arguments are passed by position."""
    static = (static_argnums,) if isinstance(static_argnums, int) else static_argnums

    @functools.wraps(function)
    def run(*arguments: Any, **keywords: Any) -> Any:
        signature, leaves = signature_of(function, static, arguments, keywords)
        if transforming() or not signature.suits_one_executable():
            # JAX frees what it has compiled for a function when the function goes.
            return _kept.get((signature, False), lambda: jax.jit(signature.flat_function()))(*leaves)
        executable = _kept.get((signature, True), lambda: Executable(signature))
        if executable.compiled is None:
            executable.start(leaves)
            for next_step in reversed(_next_steps.get()):
                # An empty context, as a step that runs a program must not set itself off again.
                Context().run(next_step, executable.blank_results())
        return executable(leaves)

    vars(run)["static"] = static
    return run


def on_one_core(function: Callable[..., Result]) -> Callable[..., Result]:
    """Marks a function, before it is made a `program`, whose loops XLA should not share among a CPU's cores."""
    vars(function)["on_one_core"] = True
    return function


def prepare(compiled: Callable[..., Any], *arguments: Any) -> PyTree:
    """Start to compile a `program` for arguments like these, and return zeros that are like its results."""
    signature, leaves = signature_of(vars(compiled)["__wrapped__"], vars(compiled)["static"], arguments, {})
    executable = _kept.get((signature, True), lambda: Executable(signature))
    executable.start(leaves)
    return executable.blank_results()


class meanwhile:
    """While a program compiles in this context, `next_step` gets zeros like its results, to `prepare` what follows.

    With `part`, it and the steps of outer contexts get only that one of the results.
    """

    def __init__(self, next_step: Callable[[PyTree], object], part: int | None = None) -> None:
        self.next_step, self.part = next_step, part

    def __enter__(self) -> None:
        steps = *_next_steps.get(), self.next_step
        if self.part is not None:
            steps = tuple(lambda results, step=step: step(results[self.part]) for step in steps)  # type: ignore[misc]
        self.token = _next_steps.set(steps)

    def __exit__(self, *error: object) -> None:
        _next_steps.reset(self.token)


def forget_programs() -> None:
    """Free every program in memory."""
    _kept.clear()

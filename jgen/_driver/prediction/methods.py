"""Methods that JAX's own transformations accept."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from jax.tree_util import Partial

Function = TypeVar("Function", bound=Callable[..., Any])


class _Method:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def __get__(self, instance: Any, owner: Any = None) -> Callable[..., Any]:
        if instance is None:
            return self.function
        bound = Partial(self.function, instance)
        bound.__doc__ = self.function.__doc__
        return bound


def transformable(function: Function) -> Function:
    """Bind a module's method as a `Partial`. Equinox's own binding hashes the arrays, so `jax.jit` refuses it."""
    return cast(Function, _Method(function))

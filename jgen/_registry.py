"""Lasting names for what files and pickles hold, so that the classes behind them are free to move.

Pickles name `restore` and `on_device`, so those two must stay in this module.
"""

import importlib
from collections.abc import Callable
from typing import Any, TypeVar

import equinox as eqx
import jax
import numpy as np

Item = TypeVar("Item", bound=Callable[..., Any])

REGISTERED: dict[str, Any] = {"equinox.nn.Identity": eqx.nn.Identity}
NAMES: dict[object, str] = {eqx.nn.Identity: "equinox.nn.Identity"}

plain_attribute: Any = object.__getattribute__
"""In place of Equinox's look-up, which makes a pytree of each bound method and takes a third of a small call."""


def register(name: str) -> Callable[[Item], Item]:
    """Let model files hold a class or function of your own, under `name`.

    A file stores the name and the fields of each instance. Loading looks the name up among those that the
    program has registered, and imports nothing.

    Arguments:

    - `name`: a name that will outlast your module's, such as `"lab.Exponential"`. Those that start with
      `"jgen."` are taken.

    Returns a decorator for an Equinox module or other dataclass, or for a function.

    >>> @register("example.double")
    ... def double(row):
    ...     return 2 * row
    """
    if not isinstance(name, str):
        raise TypeError('register takes a name and gives a decorator, as in @jgen.register("lab.Exponential").')

    def add(item: Item) -> Item:
        built_in, earlier = name.startswith("jgen."), REGISTERED.get(name, item)
        # Running a definition again, as in a notebook, replaces it.
        again = getattr(earlier, "__qualname__", "") == getattr(item, "__qualname__", "")
        if not again or (built_in and not item.__module__.startswith("jgen.")):
            raise ValueError(f"The name {name!r} is taken. Choose another.")
        REGISTERED[name], NAMES[item] = item, name
        if built_in:
            setattr(item, "__reduce__", pickled)  # noqa: B010
        return item

    return add


def pickled(instance: Any) -> tuple[Any, ...]:
    """A `__reduce__` that gives what a file holds: a registered name and the fields."""
    kind, name = type(instance), NAMES.get(type(instance), "")
    fields = instance._asdict() if issubclass(kind, tuple) else instance.__getstate__() or {}
    if isinstance(instance, eqx.Module):
        fields = jax.tree.map(lambda leaf: _Exact(leaf) if isinstance(leaf, jax.Array) else leaf, fields)
    return restore, (name if name.startswith("jgen.") else kind, fields)


def restore(name: str | type, fields: dict[str, Any]) -> Any:
    """An instance with these fields. Its constructor does not run."""
    if isinstance(name, str) and name not in REGISTERED:
        # "jgen.sklearn.GaussianNB" is registered by importing its edge.
        edges = {"sklearn": "jgen.sklearn", "tables": "jgen._tables.classifier"}
        importlib.import_module(edges.get(name.split(".")[1], "jgen._api"))
    kind = REGISTERED[name] if isinstance(name, str) else name
    if issubclass(kind, tuple):
        return kind(**fields)
    if issubclass(kind, eqx.Module):
        # `copy.copy` hands the fields over without pickling them.
        fields = jax.tree.map(lambda leaf: leaf.array if isinstance(leaf, _Exact) else leaf, fields)
    instance = object.__new__(kind)
    getattr(instance, "__setstate__", vars(instance).update)(fields)
    return instance


class _Exact:
    """An array that keeps its precision. JAX's own pickles round float64 to float32 where x64 is off."""

    def __init__(self, array: jax.Array) -> None:
        self.array = array

    def __deepcopy__(self, memo: object) -> jax.Array:
        return self.array

    def __reduce__(self) -> tuple[Any, ...]:
        return on_device, (np.asarray(self.array),)


def on_device(array: np.ndarray) -> jax.Array:
    with jax.enable_x64(True):
        return jax.device_put(np.array(array))

"""Probabilistic generative classifiers in JAX."""

import importlib
from typing import TYPE_CHECKING, Any

from jgen import _migration  # noqa: F401

if TYPE_CHECKING:
    from jgen._api import *  # noqa: F403

_SUBMODULES = ("conjugate", "maps", "plot", "sklearn")


def __getattr__(name: str) -> Any:
    # Importing JAX takes most of a second, which `jgen --help` should not wait for.
    if name in _SUBMODULES:
        return importlib.import_module(f"jgen.{name}")
    if name == "__all__" or not name.startswith("_"):
        api = importlib.import_module("jgen._api")
        if name == "__all__" or name in api.__all__:
            return globals().setdefault(name, getattr(api, name))
    raise AttributeError(f"module 'jgen' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*__getattr__("__all__"), *_SUBMODULES})

"""Probabilistic generative classifiers in JAX."""

import importlib.util
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jgen._api import *  # noqa: F403

_SUBMODULES = ("conjugate", "plot", "sklearn")
_AREAS = ("jgen._api", "jgen._api_files", "jgen._api_scale", "jgen._api_em", "jgen._api_validation")


def __getattr__(name: str) -> Any:
    # Importing JAX takes most of a second, which `jgen --help` should not wait for.
    if name in _SUBMODULES:
        return importlib.import_module(f"jgen.{name}")
    for area in _AREAS if not name.startswith("_") else ():
        if importlib.util.find_spec(area) and name in importlib.import_module(area).__all__:
            return getattr(importlib.import_module(area), name)
    if name == "__all__":
        api = importlib.import_module("jgen._api")
        if name == "__all__" or name in api.__all__:
            return globals().setdefault(name, getattr(api, name))
    raise AttributeError(f"module 'jgen' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*__getattr__("__all__"), *_SUBMODULES})

"""Probabilistic generative classifiers in JAX."""

import ast
import functools
import importlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jgen import _migration  # noqa: F401

if TYPE_CHECKING:
    from jgen._api import *  # noqa: F403

_SUBMODULES = ("conjugate", "maps", "plot", "sklearn")


@functools.cache
def _homes() -> dict[str, str]:
    """The module that `_api` imports each name from."""
    statements = ast.parse(Path(__file__).with_name("_api.py").read_bytes()).body
    imports = [statement for statement in statements if isinstance(statement, ast.ImportFrom)]
    return {alias.name: str(statement.module) for statement in imports for alias in statement.names}


def __getattr__(name: str) -> Any:
    # `jgen --help` should not wait for JAX, nor a closed-form fit for optax.
    if name in _SUBMODULES:
        return importlib.import_module(f"jgen.{name}")
    if name == "__all__":
        return importlib.import_module("jgen._api").__all__
    if not name.startswith("_") and name in _homes():
        return globals().setdefault(name, getattr(importlib.import_module(_homes()[name]), name))
    raise AttributeError(f"module 'jgen' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*_homes(), *_SUBMODULES})

"""Any tree of registered objects as JSON and named arrays, and back. Nothing is computed either way."""

import dataclasses
import importlib
from typing import Any

import jax
import numpy as np

from jgen._data.storage import Arrays, UnknownError, known
from jgen._numerics.wide import Wide
from jgen._registry import NAMES, REGISTERED, restore

# These fields add nothing to the names of the arrays inside them.
_UNNAMED = "rule", "statistics", "moments", "parts"


def encode(node: Any, arrays: Arrays, name: str) -> Any:
    """The record of `node`. Its arrays go into `arrays`, with names that start with `name`."""
    if isinstance(node, np.generic):
        node = node.item()
    if node is None or isinstance(node, bool | int | float | str):
        return node
    if isinstance(node, Wide):
        record = encode(node.high, arrays, name)
        return record | {"low": encode(node.low, arrays, f"{name}.low") if np.asarray(node.low).any() else None}
    if isinstance(node, jax.Array | np.ndarray):
        while name in arrays or name == "crc32":
            name += "_"
        arrays[name] = np.asarray(node)
        return {"array": name}

    def inside(key: object, child: object) -> Any:
        return encode(child, arrays, f"{name}/{key}".lstrip("/"))

    if type(node) in (tuple, list):
        items = [inside(*item) for item in enumerate(node)]
        return items if type(node) is tuple else {"list": items}
    if isinstance(node, dict) and all(isinstance(key, str) for key in node):
        items = sorted(node.items())
        return {"dict": {key: inside(key if _is_array(child) else i, child) for i, (key, child) in enumerate(items)}}
    if not dataclasses.is_dataclass(node):
        return {"function": _name_of(node)}
    fields = {field.name: getattr(node, field.name) for field in dataclasses.fields(node) if not _is_usual(node, field)}
    kind = _name_of(type(node))
    return {"type": kind} | {
        "fields": {key: encode(v, arrays, name) if key in _UNNAMED else inside(key, v) for key, v in fields.items()}
    }


def decode(record: Any, arrays: Arrays) -> Any:
    """The object of a `record`. It takes its arrays out of `arrays`, so that any others show."""
    match record:
        case None | bool() | int() | float() | str():
            return record
        case list():
            return tuple(decode(item, arrays) for item in record)
        case {"array": name, "low": low}:
            high = decode({"array": name}, arrays)
            return Wide(high, _placed(np.zeros(high.shape, high.dtype)) if low is None else decode(low, arrays))
        case {"array": name}:
            return _placed(arrays.pop(name))
        case {"list": items}:
            return [decode(item, arrays) for item in items]
        case {"dict": items}:
            return {key: decode(item, arrays) for key, item in items.items()}
        case {"function": name}:
            return _registered(name)
        case {"type": name, "fields": stored}:
            fields = {field.name: field.default for field in dataclasses.fields(_registered(name))}
            fields |= {known(key, fields, "field"): decode(item, arrays) for key, item in stored.items()}
            if lacking := [key for key, value in fields.items() if value is dataclasses.MISSING]:
                raise KeyError(lacking[0])
            return restore(name, fields)
    raise UnknownError(f"the record {record!r:.60}")


def _is_array(node: object) -> bool:
    return isinstance(node, Wide | jax.Array | np.ndarray)


def _is_usual(node: object, field: dataclasses.Field) -> bool:
    """A field at its default is left out, if it is static or that default is None."""
    return (bool(field.metadata.get("static")) or field.default is None) and getattr(node, field.name) is field.default


def _placed(array: np.ndarray) -> Any:
    """A hyperparameter that is more precise than its model stays in NumPy."""
    return jax.device_put(array) if jax.dtypes.canonicalize_dtype(array.dtype) == array.dtype else array


def _name_of(item: object) -> str:
    if not (callable(item) and item in NAMES):
        what = getattr(item, "__name__", type(item).__name__)
        raise TypeError(
            f"A file cannot hold {what}: loading runs no code, so it knows only what has a registered name. "
            'Give a class or function one with jgen.register("a name").'
        )
    return NAMES[item]


def _registered(name: str) -> Any:
    if name.startswith("jgen.") and name not in REGISTERED:
        importlib.import_module("jgen._api")
        known(name, REGISTERED, "type")
    if name not in REGISTERED:
        raise UnregisteredError(f"{name!r:.60}")
    return REGISTERED[name]


class UnregisteredError(Exception):
    """A file names something of the user's that the program has not registered."""

"""`save` and `load`."""

import os
from collections.abc import Mapping
from typing import Any

from jgen._data import storage
from jgen._data.storage import FilePath
from jgen._files import models
from jgen._files.tensors import UnknownError, known
from jgen._numerics.errors import DataError

_HEADER_KEYS = ("dtype", "family", "kind", "metadata", "method", "summary", "table")


def save(path: FilePath, obj: Any, *, metadata: Mapping[str, Any] | None = None) -> None:
    """Write a model or a summary. If writing fails, a file already at `path` is untouched.

    `metadata` is any JSON object of your own, kept in the file's header.
    """
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"The path comes first, as in save('model.jgen', model), not a {type(path).__name__}.")
    extras: dict[str, Any] = {} if metadata is None else {"metadata": dict(metadata)}
    if hasattr(obj, "restore"):
        # A `TableClassifier`, told without importing the extras that it needs.
        obj, extras["table"] = obj.model, obj.metadata()
    if not isinstance(obj, models.Storable):
        raise TypeError(f"save takes a fitted model or a summary, not a {type(obj).__name__}.")
    arrays, header = models.encode(obj)
    storage.write(path, arrays, header | extras)


def load(path: FilePath) -> Any:
    """The model or summary that `save` wrote, in the precision it had. Loading runs no code from the file."""
    return read(path)[0]


def read(path: FilePath) -> tuple[Any, dict[str, Any]]:
    """What `load` returns, and the metadata that was saved with it."""
    arrays, header = storage.read(path)
    name = os.fspath(path)
    if header.get("kind") == "checkpoint":
        raise ValueError(f"{name!r} is the checkpoint of a fit, not a model. Resume the fit, and save its result.")
    try:
        known(header["kind"], models.KINDS, "kind")
        for key in header:
            known(key, _HEADER_KEYS, "entry")
        obj: Any = models.decode(arrays, header)
        if "table" in header:
            # Tables need the extras, which other files must load without.
            from jgen._tables.classifier import TableClassifier

            obj = TableClassifier.restore(obj, header["table"])
    except UnknownError as error:
        raise ValueError(f"{name!r} holds {error}, which this jgen does not know. Upgrade jgen.") from None
    except DataError as error:
        raise ValueError(f"The model in {name!r} cannot be estimated here. {error}") from None
    except KeyError as error:
        raise storage.damaged(path, f"it lacks {error}") from None
    except (TypeError, ValueError, RecursionError) as error:
        raise storage.damaged(path, str(error).rstrip(".")) from None
    return obj, header.get("metadata", {})

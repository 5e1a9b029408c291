"""`save` and `load`."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jgen._calibration.conformal import ConformalSets
from jgen._calibration.model import CalibratedClassifier
from jgen._data import storage
from jgen._data.storage import FilePath, UnknownError, known
from jgen._files import records
from jgen._generative.model import Classifier
from jgen._generative.summary import Summary
from jgen._logistic.model import LogisticClassifier
from jgen._migration import files as version_1
from jgen._numerics.checks import is_traced
from jgen._numerics.errors import DataError
from jgen._numerics.forks import refuse_forked_process
from jgen._numerics.platform.float64 import precision_of

_KINDS = {
    "classifier": Classifier,
    "logistic": LogisticClassifier,
    "calibrated": CalibratedClassifier,
    "conformal": ConformalSets,
    "summary": Summary,
}
_SHARED_KEYS = "version", "kind", "dtype", "metadata", "table"
_HEADER_KEYS = {1: (*_SHARED_KEYS, "family", "method", "summary"), 2: (*_SHARED_KEYS, "content")}


def save(path: FilePath, obj: Any, *, summary: bool = True, metadata: Mapping[str, Any] | None = None) -> None:
    """Write a model or a summary. If writing fails, a file already at `path` is untouched.

    Arguments:

    - `path`: the file to write.
    - `obj`: a fitted model or a summary. Your own families and maps in it must have a name from `register`.
    - `summary`: whether a generative model keeps its summary. Without it the file is smaller and still predicts,
      but cannot be merged or updated.
    - `metadata`: any JSON object of your own, kept in the file's header.

    >>> import jgen, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save(f"{folder}/model.jgen", jgen.fit(jgen.Multinomial(), [[2, 0], [0, 6]], [0, 1]), summary=False)
    """
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"The path comes first, as in save('model.jgen', model), not a {type(path).__name__}.")
    header: dict[str, Any] = {} if metadata is None else {"metadata": dict(metadata)}
    if hasattr(obj, "restore"):
        # A `TableClassifier`, told without importing the extras that it needs.
        obj, header["table"] = obj.model, obj.metadata()
    if (kind := next((name for name, cls in _KINDS.items() if isinstance(obj, cls)), None)) is None:
        raise TypeError(f"save takes a fitted model or a summary, not a {type(obj).__name__}.")
    refuse_forked_process()
    _check_sound(obj)
    if not summary:
        obj = jax.tree.map(_without_summary, obj, is_leaf=lambda node: isinstance(node, Classifier))
    arrays: storage.Arrays = {}
    content = records.encode(obj, arrays, "summary" if kind == "summary" else "")
    storage.write(path, arrays, {"version": 2, "kind": kind, "dtype": obj.dtype.name, "content": content} | header)


def load(path: FilePath) -> Any:
    """The model or summary that `save` wrote, in the precision it had. Loading runs no code from the file.

    Arguments:

    - `path`: the file to read. Any family or map of your own in it must have been registered.

    >>> import jgen, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save(f"{folder}/model.jgen", jgen.fit(jgen.Multinomial(), [[2, 0], [0, 6]], [0, 1]))
    ...     load(f"{folder}/model.jgen").num_classes
    2
    """
    return read(path)[0]


def read(path: FilePath) -> tuple[Any, dict[str, Any]]:
    """What `load` returns, and the metadata that was saved with it."""
    (arrays, header), name = storage.read(path), os.fspath(path)
    if header.get("kind") == "checkpoint":
        raise ValueError(f"{name!r} is the checkpoint of a fit, not a model. Resume the fit, and save its result.")
    try:
        kind = _KINDS[known(header["kind"], _KINDS, "kind")]
        for key in header:
            known(key, _HEADER_KEYS[header["version"]], "entry")
        with precision_of(np.dtype(known(header["dtype"], ("float32", "float64"), "precision"))):
            old = header["version"] == 1
            obj = version_1.decode(arrays, header) if old else records.decode(header["content"], arrays)
        if arrays:
            raise UnknownError(f"the array {min(arrays)!r:.60}")
        if not isinstance(obj, kind):
            raise ValueError(f"it holds no {header['kind']}")
        if "table" in header:
            # Tables need the extras, which other files must load without.
            from jgen._tables.classifier import TableClassifier

            obj = TableClassifier.restore(obj, header["table"])
    except records.UnregisteredError as error:
        raise ValueError(f"{name!r} holds {error}. Import the code that registers that name first.") from None
    except UnknownError as error:
        raise ValueError(f"{name!r} holds {error}, which this jgen does not know. Upgrade jgen.") from None
    except DataError as error:
        raise ValueError(f"The model in {name!r} cannot be estimated here. {error}") from None
    except KeyError as error:
        raise storage.damaged(path, f"it lacks {error}") from None
    except (AttributeError, TypeError, ValueError, RecursionError) as error:
        raise storage.damaged(path, str(error).rstrip(".")) from None
    return obj, header.get("metadata", {})


def _without_summary(node: Any) -> Any:
    return replace(node, summary=None) if isinstance(node, Classifier) else node


def _check_sound(obj: Any) -> None:
    if any(map(is_traced, jax.tree.leaves(obj))):
        raise TypeError("Nothing can be saved under a transformation. Return the model from it, and save it then.")
    sums: object
    if isinstance(obj, Summary):
        by_class, sums = obj.class_weights.high, obj
    elif isinstance(obj, ConformalSets):
        by_class, sums = obj.thresholds, None
    elif isinstance(obj, CalibratedClassifier):
        by_class, sums = obj.log_prior, (obj.weights, obj.biases)
    else:
        by_class, sums = (obj.rule.log_prior, obj.summary) if isinstance(obj, Classifier) else (obj.rule.offsets, obj)
    if by_class.ndim != 1:
        raise ValueError(
            f"This is a stack of shape {by_class.shape[:-1]}, but a file holds one model or summary. "
            "Save member i as jax.tree.map(lambda a: a[i], stack)."
        )
    if any(np.isnan(leaf).any() for leaf in jax.tree.leaves((by_class, sums))):
        raise ValueError(
            "The model or summary is NaN: its fit failed under a transformation. Fit outside it to see why."
        )

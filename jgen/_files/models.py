"""Models as files hold them. A generative classifier is stored as what it was estimated from."""

from typing import Any, get_args

import jax
import numpy as np

from jgen._data.storage import Arrays
from jgen._families.contract import Method
from jgen._files import families, summaries
from jgen._files.tensors import Folder, UnknownError, known
from jgen._generative.model import Classifier
from jgen._generative.pipeline import estimate
from jgen._generative.summary import Summary
from jgen._logistic.model import LogisticClassifier
from jgen._logistic.steps.rule import LinearRule
from jgen._numerics.checks import is_traced
from jgen._numerics.platform.float64 import precision_of
from jgen._numerics.wide import Wide
from jgen.conjugate import Dirichlet

Storable = Classifier | LogisticClassifier | Summary

KINDS = ("classifier", "logistic", "summary")
# Compiled in other company, the same estimate may round differently.
_SAME_WITHIN = 1e-3


def encode(obj: Storable) -> tuple[Arrays, dict[str, Any]]:
    _check_single(obj)
    root = Folder({}, np.dtype(obj.dtype))
    header: dict[str, Any] = {"dtype": root.dtype.name}
    if isinstance(obj, Summary):
        header |= {"kind": "summary", "summary": summaries.encode(obj, root / "summary")}
    elif isinstance(obj, LogisticClassifier):
        header |= {"kind": "logistic"}
        for name, array in (("centre", obj.rule.centre), ("weights", obj.rule.weights), ("offsets", obj.rule.offsets)):
            root.put(name, array)
    else:
        header |= {"kind": "classifier", **_encode_classifier(obj, root)}
    if any(np.isnan(array).any() for array in root.arrays.values()):
        raise ValueError(
            "The model or summary is NaN: its fit failed under a transformation. Fit outside it to see why."
        )
    if isinstance(obj, Classifier):
        _check_reproducible(obj)
    return root.arrays, header


def decode(arrays: Arrays, header: dict[str, Any]) -> Storable:
    root = Folder(arrays, np.dtype(known(header["dtype"], ("float32", "float64"), "precision")))
    with precision_of(root.dtype):
        obj: Storable
        if header["kind"] == "summary":
            obj = summaries.decode(header["summary"], root / "summary")
        else:
            obj = _decode_logistic(root) if header["kind"] == "logistic" else _decode_classifier(header, root)
    if arrays:
        raise UnknownError(f"the array {min(arrays)!r:.60}")
    return obj


def _encode_classifier(model: Classifier, root: Folder) -> dict[str, Any]:
    prior = model.given_class_prior
    if isinstance(prior, Dirichlet):
        root.put("class_prior/concentration", prior.concentration)
    elif prior is not None:
        root.put("class_prior/probabilities", prior)
    family = families.encode(model.family, root / "family")
    return {"family": family, "summary": summaries.encode(model.summary, root / "summary"), "method": model.method}


def _decode_classifier(header: dict[str, Any], root: Folder) -> Classifier:
    folder = root / "class_prior"
    prior: Any = None
    if "concentration" in folder:
        prior = Dirichlet(folder.take("concentration"))
    elif "probabilities" in folder:
        prior = folder.take("probabilities")
    family = families.decode(header["family"], root / "family")
    summary = summaries.decode(header["summary"], root / "summary")
    return estimate(family, summary, method=known(header["method"], get_args(Method), "method"), class_prior=prior)


def _decode_logistic(root: Folder) -> LogisticClassifier:
    weights = root.take("weights", (None, None))
    centre, offsets = root.take_wide("centre", weights.shape[1:]), root.take("offsets", weights.shape[:1])
    return LogisticClassifier(LinearRule(centre, *jax.device_put((weights, offsets))))


def _check_single(obj: Storable) -> None:
    if any(map(is_traced, jax.tree.leaves(obj))):
        raise TypeError("Nothing can be saved under a transformation. Return the model from it, and save it then.")
    summary = obj.summary if isinstance(obj, Classifier) else obj
    per_class = summary.class_weights if isinstance(summary, Summary) else summary.rule.offsets
    if len(per_class.shape) != 1:
        raise ValueError(
            f"This is a stack of shape {per_class.shape[:-1]}, but a file holds one model or summary. "
            "Save member i as jax.tree.map(lambda a: a[i], stack)."
        )


def _check_reproducible(model: Classifier) -> None:
    """Refuse a model that loading would not give back, such as one edited with `equinox.tree_at`."""
    again = estimate(model.family, model.summary, method=model.method, class_prior=model.given_class_prior)
    own, other = (jax.tree.leaves(m.rule, is_leaf=lambda node: isinstance(node, Wide)) for m in (model, again))
    if len(own) != len(other) or not all(map(_same, own, other)):
        raise ValueError(
            "The model's parameters are not those that its summary gives, and a file holds only the summary. "
            "Store an edited model with equinox.tree_serialise_leaves, or estimate it afresh with jgen.estimate."
        )


def _same(a: Any, b: Any) -> bool:
    a, b = (np.asarray(x.high if isinstance(x, Wide) else x) for x in (a, b))
    size = np.max(abs(b), initial=0, where=np.isfinite(b))
    return a.shape == b.shape and np.allclose(a, b, rtol=0, atol=_SAME_WITHIN * size, equal_nan=True)

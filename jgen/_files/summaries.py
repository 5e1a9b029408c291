"""The sufficient statistics of each family, under their stored names."""

from dataclasses import replace
from typing import Any

import numpy as np

from jgen._families.categorical import LevelCounts
from jgen._families.contract import Family
from jgen._families.gaussian.statistics import ScaledMoments
from jgen._families.markov import Markov
from jgen._families.product import Product
from jgen._files.families import SCHEMAS, not_built_in
from jgen._files.tensors import Folder, known
from jgen._generative.summary import Summary, Widths, kind_of
from jgen._migration.statistics import upgraded
from jgen._numerics.moments import Moments
from jgen._numerics.statistics import Setting
from jgen._numerics.wide import Wide

Keys = tuple[str, ...]

# The families whose statistics are a dict of plain sums.
_SUMS = {
    "bernoulli": {"ones", "zeros"},
    "markov": {"steps"},
    "multinomial": {"counts"},
    "poisson": {"events", "exposure"},
}
# A Gaussian summary holds these only where they differ from what a reader assumes.
_OPTIONAL = "scale", "rounding", "unresolved"


def encode(summary: Summary, folder: Folder) -> dict[str, Any]:
    folder.put("class_weights", summary.class_weights)
    try:
        record = _encode(summary.statistics, folder, dict(summary.widths), ())
    except LookupError:
        raise not_built_in(f"summary of a {summary.kind}") from None
    if kind_of(_any_family(record)) != summary.kind:
        raise not_built_in(f"summary of a {summary.kind}")
    return record


def decode(record: dict[str, Any], folder: Folder) -> Summary:
    class_weights = folder.take_wide("class_weights", (None,))
    statistics = _decode(record, folder, class_weights.shape[0])
    return Summary(class_weights, statistics, _widths(record, ()), kind_of(_any_family(record)))


def _encode(node: Any, folder: Folder, widths: dict[Keys, int | None], keys: Keys) -> dict[str, Any]:
    if keys not in widths:
        parts = enumerate(node.items())
        records = [{"key": key, **_encode(part, folder / i, widths, (*keys, key))} for i, (key, part) in parts]
        return {"name": "product", "parts": records}
    record, arrays = _describe(node)
    for name, array in arrays.items():
        folder.put(name, array)
    return record | {"columns": widths[keys]}


def _describe(node: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    if isinstance(node, ScaledMoments):
        arrays: dict[str, Any] = {
            "count": node.moments.count,
            "mean": node.moments.mean,
            "scatter": node.moments.scatter,
        }
        assumed = upgraded(node.moments)
        arrays |= {
            key: getattr(node, key)
            for key in _OPTIONAL
            if not np.array_equal(getattr(node, key), getattr(assumed, key))
        }
        return {"name": "gaussian", "layout": node.layout}, arrays
    if isinstance(node, dict) and isinstance(threshold := node.get("threshold"), Setting):
        record, arrays = _describe({name: total for name, total in node.items() if name != "threshold"})
        return record, arrays | (
            {"threshold": threshold.most} if np.array_equal(threshold.least, threshold.most) else {}
        )
    if isinstance(node, LevelCounts):
        return {"name": "categorical", "levels": node.levels}, {"counts": node.counts}
    for name, sums in _SUMS.items():
        if isinstance(node, dict) and node.keys() == sums and all(isinstance(node[key], Wide) for key in sums):
            return {"name": name}, node
    raise LookupError


def _decode(record: dict[str, Any], folder: Folder, k: int) -> Any:
    if record["name"] == "product":
        return {part["key"]: _decode(part, folder / i, k) for i, part in enumerate(record["parts"])}
    name, d = known(record["name"], SCHEMAS, "family"), record["columns"]
    if name == "gaussian":
        scatters = {"diag": (k, d), "tied": (d, d), "full": (k, d, d)}
        layout = known(record["layout"], scatters, "layout")
        count = folder.take_wide("count", (k, d if layout == "diag" else 1))
        moments = Moments(
            count, folder.take_wide("mean", (k, d)), folder.take_wide("scatter", scatters[layout]), layout
        )
        assumed = upgraded(moments)
        return replace(
            assumed,
            **{key: folder.take_wide(key, getattr(assumed, key).shape).high for key in _OPTIONAL if key in folder},
        )
    if name == "categorical":
        levels = tuple(record["levels"])
        if len(levels) != d or min(levels) < 1:
            raise ValueError("the levels do not match the columns")
        return LevelCounts(folder.take_wide("counts", (k, sum(levels))), levels)
    sums = {key: folder.take_wide(key, (k, None, None) if name == "markov" else (k, d)) for key in _SUMS[name]}
    if name != "bernoulli" or "threshold" not in folder:
        return upgraded(sums)
    threshold = folder.take_wide("threshold", (d,)).high
    return sums | {"threshold": Setting(threshold, threshold)}


def _widths(record: dict[str, Any], keys: Keys) -> Widths:
    if record["name"] != "product":
        return ((keys, record["columns"]),)
    # JAX takes the parts in the order of their keys.
    parts = sorted(record["parts"], key=lambda part: part["key"])
    return tuple(width for part in parts for width in _widths(part, (*keys, part["key"])))


def _any_family(record: dict[str, Any]) -> Family:
    """Some family of the kind that made the summary."""
    if record["name"] == "product":
        return Product({part["key"]: _any_family(part) for part in record["parts"]})
    return Markov(1) if record["name"] == "markov" else SCHEMAS[record["name"]].family()

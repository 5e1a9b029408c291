"""A family's settings and prior, stored under the names of its constructor's arguments."""

from typing import Any, NamedTuple

import numpy as np

from jgen._families.bernoulli import Bernoulli
from jgen._families.categorical import Categorical
from jgen._families.contract import Family
from jgen._families.gaussian import Gaussian
from jgen._families.markov import Markov
from jgen._families.multinomial import Multinomial
from jgen._families.poisson import Poisson
from jgen._families.product import Product
from jgen._files.tensors import Folder, known
from jgen._numerics.wide import Wide
from jgen.conjugate import NormalInverseWishart


class Schema(NamedTuple):
    family: Any
    settings: tuple[str, ...]
    arrays: tuple[str, ...]


SCHEMAS = {
    "bernoulli": Schema(Bernoulli, (), ("alpha", "beta", "threshold")),
    "categorical": Schema(Categorical, ("num_levels",), ("alpha",)),
    "gaussian": Schema(Gaussian, ("covariance",), ("ddof", "strength", "shrinkage", "shrinkage_target", "ridge")),
    "markov": Schema(Markov, ("num_states", "order"), ("alpha",)),
    "multinomial": Schema(Multinomial, (), ("alpha",)),
    "poisson": Schema(Poisson, (), ("alpha", "beta")),
}
_NAMES = {schema.family: name for name, schema in SCHEMAS.items()}
_PRIOR_ARRAYS = ("mean_strength", "dof", "scale")


def encode(family: Any, folder: Folder) -> dict[str, Any]:
    if type(family) is Product:
        parts = enumerate(family.parts.items())
        return {"name": "product", "parts": [{"key": key, **encode(part, folder / i)} for i, (key, part) in parts]}
    if type(family) not in _NAMES:
        raise not_built_in(type(family).__name__)
    name = _NAMES[type(family)]
    for argument in SCHEMAS[name].arrays:
        if getattr(family, argument) is not None:
            folder.put(argument, getattr(family, argument))
    if name == "gaussian" and family.prior is not None:
        _encode_prior(family.prior, folder / "prior")
    return {"name": name, **{setting: getattr(family, setting) for setting in SCHEMAS[name].settings}}


def decode(record: dict[str, Any], folder: Folder) -> Family:
    if record["name"] == "product":
        return Product({part["key"]: decode(part, folder / i) for i, part in enumerate(record["parts"])})
    schema = SCHEMAS[known(record["name"], SCHEMAS, "family")]
    for setting in record:
        known(setting, ("name", "key", *schema.settings), "setting")
    arguments = {setting: record[setting] for setting in schema.settings}
    arguments |= {argument: folder.take(argument) for argument in schema.arrays if argument in folder}
    if "mean" in folder / "prior":
        arguments["prior"] = _decode_prior(folder / "prior")
    return schema.family(**arguments)


def _encode_prior(prior: NormalInverseWishart, folder: Folder) -> None:
    rounded: Any = np.asarray(prior.location, folder.dtype)
    folder.put("mean", Wide(rounded, prior.location - rounded))
    for name in _PRIOR_ARRAYS:
        folder.put(name, getattr(prior, name))


def _decode_prior(folder: Folder) -> NormalInverseWishart:
    mean = folder.take("mean").astype(np.float64) + (folder.take("mean.low") if "mean.low" in folder else 0)
    return NormalInverseWishart(mean, *map(folder.take, _PRIOR_ARRAYS))


def not_built_in(kind: str) -> TypeError:
    return TypeError(
        f"A file cannot hold a {kind}: loading runs no code, so it knows only jgen's own families. "
        "Store the arrays with equinox.tree_serialise_leaves."
    )

"""A family's settings and prior, stored under the names of its constructor's arguments."""

from typing import Any, NamedTuple

from jgen._families.base import Family
from jgen._families.bernoulli import Bernoulli
from jgen._families.categorical import Categorical
from jgen._families.gaussian import Gaussian
from jgen._families.markov import Markov
from jgen._families.multinomial import Multinomial
from jgen._families.poisson import Poisson
from jgen._families.product import Product
from jgen._files.tensors import Folder, known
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
# Each stored name, and the attribute that holds it.
_GAUSSIAN_PRIOR = {"mean": "location", "mean_strength": "mean_strength", "dof": "dof", "scale": "scale"}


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
        for stored, attribute in _GAUSSIAN_PRIOR.items():
            (folder / "prior").put(stored, getattr(family.prior, attribute))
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
        arguments["prior"] = NormalInverseWishart(*map((folder / "prior").take, _GAUSSIAN_PRIOR))
    return schema.family(**arguments)


def not_built_in(kind: str) -> TypeError:
    return TypeError(
        f"A file cannot hold a {kind}: loading runs no code, so it knows only jgen's own families. "
        "Store the arrays with equinox.tree_serialise_leaves."
    )

"""Model files of format 1. A generative classifier was stored as its family and summary, and is estimated again."""

from dataclasses import dataclass
from typing import Any, get_args

import jax
import numpy as np

from jgen._data.storage import Arrays, known
from jgen._families import bernoulli, categorical, gaussian, markov, multinomial, poisson, product
from jgen._families.contract import Family, Keys, Method, Widths
from jgen._generative.pipeline import estimate
from jgen._generative.summary import Summary
from jgen._logistic.model import LogisticClassifier
from jgen._logistic.steps.rule import LinearRule
from jgen._migration.statistics import upgraded
from jgen._numerics.moments import Moments
from jgen._numerics.wide import Wide
from jgen.conjugate import Dirichlet, NormalInverseWishart

Record = dict[str, Any]

# Each family's settings and arrays, named as its constructor's arguments, and the plain sums of its summary.
_FAMILIES: dict[str, tuple[Any, str, str, str]] = {
    "bernoulli": (bernoulli.Bernoulli, "", "alpha beta threshold", "ones zeros"),
    "categorical": (categorical.Categorical, "num_levels", "alpha", ""),
    "gaussian": (gaussian.Gaussian, "covariance", "ddof strength shrinkage shrinkage_target ridge", ""),
    "markov": (markov.Markov, "num_states order", "alpha", "steps"),
    "multinomial": (multinomial.Multinomial, "", "alpha", "counts"),
    "poisson": (poisson.Poisson, "", "alpha beta", "events exposure"),
}


@dataclass(frozen=True)
class _Folder:
    """The arrays whose names start with `prefix`. Taking one removes it, so that leftovers show."""

    arrays: Arrays
    prefix: str = ""

    def __truediv__(self, name: str | int) -> "_Folder":
        return _Folder(self.arrays, f"{self.prefix}{name}/")

    def __contains__(self, name: str) -> bool:
        return self.prefix + name in self.arrays

    def take(self, name: str) -> np.ndarray:
        return self.arrays.pop(self.prefix + name)

    def take_wide(self, name: str, *shape: int) -> Wide:
        """An array in two words, whose shape must start with `shape`."""
        high = self.take(name)
        low = self.take(f"{name}.low") if f"{name}.low" in self else np.zeros_like(high)
        if high.shape[: len(shape)] != shape or low.shape != high.shape:
            raise ValueError(f"{self.prefix + name} cannot be {high.dtype} of shape {high.shape}")
        if not np.isfinite(high + low).all():
            raise ValueError(f"{self.prefix + name} is not finite")
        return Wide(*jax.device_put((high, low)))


def decode(arrays: Arrays, header: Record) -> Any:
    root = _Folder(arrays)
    if header["kind"] == "logistic":
        weights, offsets = jax.device_put((root.take("weights"), root.take("offsets")))
        return LogisticClassifier(LinearRule(root.take_wide("centre", weights.shape[1]), weights, offsets))
    counts = root.take_wide("summary/class_weights")
    statistics, widths, kind = _summary(header["summary"], root / "summary", counts.shape[0], ())
    summary = Summary(counts, statistics, tuple(sorted(widths)), kind)
    if header["kind"] == "summary":
        return summary
    prior = root.take("class_prior/probabilities") if "class_prior/probabilities" in root else None
    class_prior = Dirichlet(root.take("class_prior/concentration")) if "class_prior/concentration" in root else prior
    method = known(header["method"], get_args(Method), "method")
    return estimate(_family(header["family"], root / "family"), summary, method=method, class_prior=class_prior)


def _family(record: Record, folder: _Folder) -> Family:
    if record["name"] == "product":
        return product.Product({part["key"]: _family(part, folder / i) for i, part in enumerate(record["parts"])})
    kind, settings, arrays, _ = _FAMILIES[known(record["name"], _FAMILIES, "family")]
    arguments = {known(key, settings.split(), "setting"): record[key] for key in record.keys() - {"name", "key"}}
    arguments |= {name: folder.take(name) for name in arrays.split() if name in folder}
    if "mean" in (prior := folder / "prior"):
        mean = prior.take("mean").astype(np.float64) + (prior.take("mean.low") if "mean.low" in prior else 0)
        arguments["prior"] = NormalInverseWishart(mean, *map(prior.take, ("mean_strength", "dof", "scale")))
    return kind(**arguments)


def _summary(record: Record, folder: _Folder, k: int, keys: Keys) -> tuple[Any, Widths, str]:
    """The statistics, the widths and the kind."""
    if record["name"] == "product":
        parts = {p["key"]: _summary(p, folder / i, k, (*keys, p["key"])) for i, p in enumerate(record["parts"])}
        kinds = ", ".join(f"{key!r}: {parts[key][2]}" for key in sorted(parts))
        widths = tuple(width for part in parts.values() for width in part[1])
        return {key: part[0] for key, part in parts.items()}, widths, f"Product({kinds})"
    name, d = known(record["name"], _FAMILIES, "family"), record["columns"]
    statistics: Any = {key: folder.take_wide(key, k, *[d] if d else []) for key in _FAMILIES[name][3].split()}
    if name == "gaussian":
        layout = known(record["layout"], ("diag", "tied", "full"), "layout")
        moments = folder.take_wide("count", k), folder.take_wide("mean", k, d), folder.take_wide("scatter")
        statistics = Moments(*moments, layout)
    if name == "categorical":
        statistics = categorical.LevelCounts(
            folder.take_wide("counts", k, sum(record["levels"])), tuple(record["levels"])
        )
    return upgraded(statistics), ((keys, d),), name.capitalize()

"""A model and its data: what to fit, what to predict, the right answer, and the least work that needs."""

import importlib
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any, Literal, cast, get_args

import numpy as np
import scipy.sparse

import jgen
from benchmarks import data, reference

Form = Literal[
    "plain", "sparse", "sorted", "float64", "integer", "fortran", "frame", "weights", "soft labels", "missing"
]

GAUSSIANS = ("tied", "full", "diag", "spherical")

# Training rows can be classified with certainty, which checks nothing. So the last rows are held out.
_HELD_OUT = 256


@dataclass
class Problem:
    """The last `predicted` rows are predicted: by default as many as were fitted.

    `levels` are for codes and sequences. With `predictive`, Gaussians get a fixed prior that the reference knows.
    """

    model: str
    rows: int
    columns: int
    classes: int
    levels: int = 0
    predicted: int = 0
    majority: float = 0.0
    form: Form = "plain"
    predictive: bool = False
    fitted: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.form not in get_args(Form):
            raise ValueError(f"form must be one of {get_args(Form)}, not {self.form!r}.")
        held_out, count = min(_HELD_OUT, self.rows // 4), self.predicted or self.rows
        x, y = self._generate(self.rows + held_out)
        x, y = self._in_form(x, y[: self.rows])
        self.x, self.y, self.queries = x[: self.rows], y, x[-count:]
        if self.form == "fortran":
            self.x, self.queries = np.asfortranarray(self.x), np.asfortranarray(self.queries)
        self.weights = np.random.default_rng(5).random(self.rows, np.float32) if self.form == "weights" else None
        spread = np.linspace(0, count - 1, min(count, _HELD_OUT), dtype=int)
        self.checked = np.union1d(spread, np.arange(max(0, count - held_out), count))

    @cached_property
    def expected(self) -> reference.Scores:
        options = {name: value for name in ("levels", "predictive") if (value := getattr(self, name))}
        return reference.probabilities(self.model, self.x, self.y, self.queries[self.checked], self.weights, **options)

    @cached_property
    def family(self) -> Any:
        """The family that `reference` computes under the model's name."""
        if self.model in GAUSSIANS:
            d = self.columns
            prior = jgen.conjugate.NormalInverseWishart(np.zeros(d), 1, d + 2, np.eye(d)) if self.predictive else None
            return jgen.Gaussian(cast(Any, self.model), prior=prior)
        if self.model == "poisson":
            return jgen.Poisson(beta=1)
        return getattr(jgen, self.model.capitalize())(*([self.levels] if self.levels else []))

    @property
    def method(self) -> Literal["predictive", "ml", "mean"]:
        return "predictive" if self.predictive else "ml" if self.model in GAUSSIANS else "mean"

    def as_given(self, x: Any) -> Any:
        """The rows as a user would hold them."""
        return importlib.import_module("pandas").DataFrame(x).add_prefix("x") if self.form == "frame" else x

    def labels_as_given(self) -> Any:
        if self.form != "frame":
            return self.y
        names = np.array([f"class {label:04}" for label in range(self.classes)])
        return importlib.import_module("pandas").Series(names[self.y])

    def least_work(self, operation: str) -> dict[str, Any]:
        """Input read once and output written once, and the matrix products at half cost where they are symmetric."""
        x, d, k = self.x if operation == "fit" else self.queries, self.columns, self.classes
        size = x.data.nbytes + x.indices.nbytes if scipy.sparse.issparse(x) else x.nbytes
        if operation == "fit":
            flops = {"tied": x.size * d + d**3 / 3, "full": x.size * d + k * d**3 / 3}.get(self.model, x.size)
            return {"bytes_moved": size + self.y.nbytes, "flops": flops}
        each = {"full": d, "diag": 4, "categorical": 1, "markov": 1}.get(self.model, 2)
        return {"bytes_moved": size + 4 * x.shape[0] * k, "flops": each * x.size * k}

    def _generate(self, rows: int) -> tuple[Any, np.ndarray]:
        shape = rows, self.columns, self.classes
        if self.model in GAUSSIANS:
            return data.gaussian(*shape, self.majority)
        if self.levels:
            return (data.sequences if self.model == "markov" else data.codes)(*shape, self.levels)
        return (data.documents if self.form == "sparse" else data.counts)(*shape)

    def _in_form(self, x: Any, y: np.ndarray) -> tuple[Any, np.ndarray]:
        rng = np.random.default_rng(6)
        match self.form:
            case "sorted":
                order = np.argsort(y, kind="stable")
                return np.concatenate([x[order], x[len(y) :]]), y[order]
            case "float64":
                return x + rng.normal(scale=1e-9, size=x.shape), y
            case "integer":
                return np.rint(10 * x if self.model in GAUSSIANS else x).astype(np.int64), y
            case "missing":
                return np.where(rng.random(x.shape, np.float32) < 0.1, np.nan, x), y
            case "soft labels":
                soft = 0.3 * rng.dirichlet(np.ones(self.classes), len(y)) + 0.7 * np.eye(self.classes)[y]
                return x, soft.astype(np.float32)
        return x, y


shared_problem = lru_cache(1)(Problem)
"""Consecutive rows of a config share the data, the reference and the fitted models."""

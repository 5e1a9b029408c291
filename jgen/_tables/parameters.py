"""A table model's parameters by name, in the form that R prints for `glm`, `multinom` and `lda`."""

import math
from dataclasses import replace
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from jgen._generative.model import Classifier
from jgen._logistic.model import LogisticClassifier
from jgen._tables.classifier import TableClassifier


class Coefficient(NamedTuple):
    """`error` is NaN where it was not worked out, or the rows leave the coefficient open."""

    term: str
    estimate: float
    error: float

    @property
    def z(self) -> float:
        return self.estimate / (self.error or math.nan)

    @property
    def p_value(self) -> float:
        return math.erfc(abs(self.z) / math.sqrt(2))

    def odds_ratio(self, errors: float = 0) -> float:
        """At so many standard `errors` from the estimate."""
        exponent = self.estimate + (errors and errors * self.error)
        return math.inf if exponent > 700 else math.exp(exponent)


class Discriminants(NamedTuple):
    """Each direction has unit variance within the classes, and `explains` a share of that between them."""

    loadings: Float[np.ndarray, "numbers r"]
    explains: Float[np.ndarray, " r"]


def coefficients(table: TableClassifier) -> dict[str, list[Coefficient]]:
    """For a logistic model, the log-odds of each class against the first, with each level against its first."""
    assert table.design is not None and isinstance(table.model, LogisticClassifier)
    names, terms = table.design.terms(table.encoder)
    by_class = np.column_stack([table.model.bias, table.model.weights])
    estimates = (terms @ (by_class[1:] - by_class[0]).T).T
    errors = np.array(table.design.errors or np.full(estimates.shape, np.nan), float)
    return {
        label: list(map(Coefficient, names, *columns))
        for label, *columns in zip(table.classes[1:], estimates.tolist(), errors.tolist(), strict=True)
    }


def class_means(table: TableClassifier) -> dict[str, list[float]]:
    """For each column of numbers, its mean in each class. NaN where a class never had it."""
    if not isinstance(table.model, Classifier) or "numbers" not in table.encoder.parts:
        return {}
    with jax.enable_x64(True):
        statistics = table.model.summary_for("A report of the means").statistics["numbers"]
        means = np.where(np.asarray(statistics.moments.count.high) > 0, statistics.mean.high, np.nan)
    return dict(zip(table.encoder.parts["numbers"], means.T.tolist(), strict=True))


def discriminants(table: TableClassifier) -> Discriminants:
    """Those of an `lda` model's numbers."""
    model = table.model
    assert isinstance(model, Classifier)
    rule = replace(model.rule, density=model.density.parts["numbers"], log_prior=np.log(table.prior))
    found, rows = replace(model, rule=rule).projection(), table.totals.sum()
    # Maximum likelihood divides the scatter by the rows, and R by the rows less the classes.
    factor = math.sqrt(max(0, 1 - len(table.classes) / rows)) if table.options.method == "ml" else 1
    return Discriminants(np.asarray(found.directions) * factor, np.asarray(found.explained))

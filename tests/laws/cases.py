"""The families that the laws hold for, each with data and an independent maximum-likelihood density."""

import sys
import types
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import jax
import numpy as np
from scipy import stats

import jgen
from tests.test_docs import EXAMPLE, ROOT

ROWS, COLUMNS, CLASSES, STATES = 90, 3, 3, 3


@dataclass(frozen=True)
class Case:
    name: str
    family: jgen.Family
    draw: Callable
    reference: Callable
    """Takes the training rows, their labels, a class and the queries. Gives log p(query | class)."""
    invalid: float = np.inf
    skips_missing: bool = True

    def data(self, seed, dtype, rows=ROWS):
        rng = np.random.default_rng(seed)
        y = rng.permutation(np.arange(rows) % CLASSES)
        return jax.tree.map(lambda part: part.astype(dtype), self.draw(rng, y)), y


def take(x, rows):
    return jax.tree.map(lambda part: part[rows], x)


def measurements(rng, y):
    mixing = np.eye(COLUMNS) + 0.4 * rng.uniform(-1, 1, (COLUMNS, COLUMNS))
    return (rng.normal(size=(len(y), COLUMNS)) * (1 + 0.3 * y[:, None]) + 0.7 * y[:, None]) @ mixing


def counts(rng, y):
    return rng.poisson(0.6 + 0.3 * ((y[:, None] + np.arange(COLUMNS)) % CLASSES))


def codes(rng, y):
    return rng.binomial(np.array([1, 2, 2]), 0.4 + 0.1 * y[:, None])


def sequences(rng, y):
    symbols = rng.binomial(STATES - 1, 0.4 + 0.1 * y[:, None], (len(y), 24))
    return np.where(np.arange(24) < rng.integers(12, 25, (len(y), 1)), symbols, -1)


def waits(rng, y):
    return rng.exponential(1 + y[:, None] * np.arange(COLUMNS))


def gaussian(covariance):
    def reference(x, y, label, queries):
        own = x[y == label]
        full = np.cov(own.T, bias=True)
        matrix = {
            "tied": sum(np.cov(x[y == c].T, bias=True) * np.mean(y == c) for c in range(CLASSES)),
            "full": full,
            "diag": np.diag(full),
            "spherical": np.diag(full).mean(),
        }[covariance]
        return stats.multivariate_normal(own.mean(0), matrix).logpdf(queries)

    return Case(covariance, jgen.Gaussian(covariance), measurements, reference, skips_missing=covariance[0] in "ds")


def low_rank_covariances(x, y, rank):
    """Probabilistic PCA of each class in the units of the pooled covariance, with one noise level for all."""
    classes, shares = range(y.max() + 1), np.bincount(y) / len(y)
    own = np.array([np.cov(x[y == c].T, bias=True) for c in classes])
    root = np.linalg.cholesky(np.tensordot(shares, own, 1))
    values, vectors = np.linalg.eigh(np.linalg.solve(root, np.linalg.solve(root, own).transpose(0, 2, 1)))
    noise = shares @ values[:, :-rank].mean(1)
    values[:, :-rank] = noise
    axes = root @ vectors
    return (axes * np.maximum(values, noise)[:, None]) @ axes.transpose(0, 2, 1)


def low_rank(x, y, label, queries):
    return stats.multivariate_normal(x[y == label].mean(0), low_rank_covariances(x, y, 1)[label]).logpdf(queries)


def bernoulli(x, y, label, queries):
    return stats.bernoulli((x[y == label] > 0).mean(0)).logpmf(queries > 0).sum(1)


def multinomial(x, y, label, queries):
    own = x[y == label].sum(0)
    return np.array([stats.multinomial.logpmf(row, row.sum(), own / own.sum()) if row.any() else 0 for row in queries])


def poisson(x, y, label, queries):
    return stats.poisson(x[y == label].mean(0)).logpmf(queries).sum(1)


def categorical(x, y, label, queries):
    with np.errstate(divide="ignore"):
        return np.log((x[y == label][None] == queries[:, None]).mean(1)).sum(1)


def markov(x, y, label, queries):
    def steps(row):
        return list(pairwise([STATES, *row[row >= 0].astype(int)]))

    table = np.zeros((STATES + 1, STATES))
    for row in x[y == label]:
        for step in steps(row):
            table[step] += 1
    with np.errstate(divide="ignore"):
        table = np.log(table / table.sum(1, keepdims=True))
    return np.array([sum(table[step] for step in steps(row)) for row in queries])


def exponential(x, y, label, queries):
    return stats.expon(scale=x[y == label].mean(0)).logpdf(queries).sum(1)


def product(*parts):
    def reference(x, y, label, queries):
        return sum(part.reference(x[part.name], y, label, queries[part.name]) for part in parts)

    family = jgen.Product({part.name: part.family for part in parts})
    return Case("product", family, lambda rng, y: {part.name: part.draw(rng, y) for part in parts}, reference)


def documented_family():
    module = sys.modules["manual"] = types.ModuleType("manual")
    exec(EXAMPLE.findall((ROOT / "docs/extending.md").read_text())[0], vars(module))
    return module.Exponential()


GAUSSIANS = [gaussian(covariance) for covariance in ("tied", "full", "diag", "spherical")]
COUNTS = [
    Case("bernoulli", jgen.Bernoulli(), counts, bernoulli),
    Case("multinomial", jgen.Multinomial(), counts, multinomial, invalid=-1),
    Case("poisson", jgen.Poisson(), counts, poisson, invalid=-1),
]
CATEGORICAL = Case("categorical", jgen.Categorical([2, 3, 3]), codes, categorical, invalid=0.5)
MARKOV = Case("markov", jgen.Markov(STATES), sequences, markov, invalid=STATES)
BUILT_IN = [*GAUSSIANS, *COUNTS, CATEGORICAL, MARKOV, product(GAUSSIANS[2], CATEGORICAL)]
LOW_RANK = Case("low-rank", jgen.Gaussian("low-rank", rank=1), measurements, low_rank, skips_missing=False)
CASES = [
    *BUILT_IN,
    LOW_RANK,
    Case("documented", documented_family(), waits, exponential, invalid=-1, skips_missing=False),
]


def name(case):
    return case.name

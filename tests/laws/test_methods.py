"""Laws that tie the four methods of estimation together."""

import equinox as eqx
import jax
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from scipy.special import gammaln

import jgen
from jgen.conjugate import NormalInverseWishart
from tests.laws.cases import BUILT_IN, CLASSES, COLUMNS, COUNTS, MARKOV, ROWS, name, take
from tests.laws.test_summaries import answers, summarize

PRIOR = {"mean": np.full(COLUMNS, 0.3), "mean_strength": 0.5, "dof": 7.0, "scale": np.eye(COLUMNS) + 0.25}


def with_fixed_prior(family):
    """A default prior depends on the data, which a ratio of marginal likelihoods must not."""
    if isinstance(family, jgen.Product):
        return jgen.Product({key: with_fixed_prior(part) for key, part in family.parts.items()})
    if isinstance(family, jgen.Gaussian):
        return jgen.Gaussian(family.covariance, prior=NormalInverseWishart(**PRIOR))
    return jgen.Poisson(2.0, beta=1.5) if isinstance(family, jgen.Poisson) else family


@pytest.mark.parametrize("case", BUILT_IN, ids=name)
def test_the_predictive_is_a_ratio_of_marginal_likelihoods(case, x64):
    x, y = case.data(3, np.float64)
    family = with_fixed_prior(case.family)

    def model(rows):
        return jgen.estimate(family, summarize(case, take(x, slice(rows)), y[:rows]), method="predictive")

    for row in range(20, 24):
        ratio = model(row + 1).log_evidence() - model(row).log_evidence()
        # The evidence leaves out the factorials that no prior affects.
        if case.name in ("multinomial", "poisson"):
            ratio += gammaln(x[row].sum() + 1) * (case.name == "multinomial") - gammaln(x[row] + 1).sum()
        assert_allclose(model(row).log_likelihood(x)[row, y[row]], ratio, rtol=1e-9)


@pytest.mark.parametrize("case", BUILT_IN, ids=name)
@pytest.mark.parametrize("method", ["map", "mean", "predictive"])
@pytest.mark.exhaustive
def test_every_method_approaches_maximum_likelihood(case, method):
    """In float32, where large counts make differences of log-gammas cancel."""
    x, y = case.data(1, np.float32)

    def gap(repeats):
        summary = summarize(case, x, y, np.full(ROWS, repeats))
        found, exact = (jgen.estimate(case.family, summary, method=m).predict_log_proba(x) for m in (method, "ml"))
        return abs(np.exp(found) - np.exp(exact)).max()

    assert gap(1e3) < 2e-3
    assert gap(1e7) < 1e-5


@pytest.mark.parametrize("case", [case for case in BUILT_IN if case.skips_missing], ids=name)
def test_a_wholly_missing_row_counts_only_for_the_class_prior(case):
    x, y = case.data(4, np.float32)
    gaps = jax.tree.map(lambda part: np.where(np.arange(ROWS)[:, None] < 11, np.nan, part), x)
    summary = summarize(case, gaps, y)
    assert_allclose(np.exp(answers(case, summary, gaps)[:11]), 1 / CLASSES, atol=1e-6)
    shift = np.log(np.bincount(y[11:]))
    found, expected = answers(case, summary, x), answers(case, summarize(case, take(x, slice(11, None)), y[11:]), x)
    assert_allclose(np.diff(found), np.diff(expected - shift), atol=2e-5)


@pytest.mark.parametrize(
    "case", [c for c in BUILT_IN if c.name in ("diag", "bernoulli", "poisson", "categorical")], ids=name
)
def test_missing_cells_are_skipped_exactly(case, dtype):
    x, y = case.data(5, dtype, rows=240)
    seen = np.random.default_rng(0).random(x.shape) > 0.2
    gaps = np.where(seen, x, np.nan)
    model = jgen.estimate(case.family, summarize(case, gaps, y), method="ml")

    def one_column(label, j):
        rows, column = seen[:, j], x[:, [j]].astype(np.float64)
        if case.name == "diag":
            own = column[rows & (y == label)]
            return rows * scipy.stats.norm(own.mean(), own.std()).logpdf(column[:, 0])
        return np.where(rows, case.reference(column[rows], y[rows], label, column), 0)

    expected = np.stack([sum(one_column(label, j) for j in range(COLUMNS)) for label in range(CLASSES)], 1)
    assert_allclose(model.log_likelihood(gaps), expected, rtol=2e-5, atol=2e-5)
    relative = np.asarray(model.predict_log_proba(gaps))
    assert_allclose(relative, scipy.special.log_softmax(expected, 1), rtol=2e-5, atol=2e-5)


@pytest.mark.parametrize("case", [*COUNTS, MARKOV], ids=name)
@pytest.mark.parametrize("method", ["mean", "predictive"])
def test_sparse_and_ragged_input_equal_dense(case, method):
    x, y = case.data(6, np.float32)
    x[3, 1] = np.nan
    if case is MARKOV:
        packed = [row[: (row != -1).sum()] for row in x]
    else:
        # Each cell is split over two entries, as an unsummed CSR matrix may hold it.
        half = scipy.sparse.csr_array(x / 2)
        packed = scipy.sparse.csr_array((half.data.repeat(2), half.indices.repeat(2), 2 * half.indptr), x.shape)
    dense, other = (jgen.estimate(case.family, summarize(case, rows, y), method=method) for rows in (x, packed))
    assert_allclose(other.log_likelihood(packed), dense.log_likelihood(x), rtol=2e-5, atol=2e-5)


@pytest.mark.parametrize("case", [case for case in BUILT_IN if hasattr(case.family, "alpha")], ids=name)
def test_a_new_hyperparameter_value_does_not_recompile(case, compilations):
    x, y = case.data(0, np.float32)
    first = answers(case, summarize(case, x, y), x)
    compilations.clear()
    family = eqx.tree_at(lambda tree: tree.alpha, case.family, np.array(30.0))
    second = np.asarray(jgen.fit(family, x, y, weights=np.ones(ROWS)).predict_log_proba(x))
    assert compilations == []
    assert abs(second - first).max() > 0.01

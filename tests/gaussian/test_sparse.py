"""Sparse rows give what their dense form gives, under independent Gaussian columns."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, stats

import jgen
from tests.laws.cases import CLASSES, ROWS

slow = pytest.mark.exhaustive
DIAG = jgen.Gaussian("diag")
rng = np.random.default_rng(0)
Y, WEIGHTS = np.arange(ROWS) % CLASSES, rng.uniform(0, 2, ROWS) * (np.arange(ROWS) % 7 > 0)
# Mostly zeros; then columns that are empty, constant, far from zero, tiny, and partly missing.
X = np.column_stack(
    [
        rng.normal(1 + Y[:, None], 1, (ROWS, 4)) * (rng.random((ROWS, 4)) < 0.4),
        np.zeros(ROWS),
        np.full(ROWS, 0.1),
        rng.normal(3e4 + Y, 1),
        rng.normal(Y, 1) * 1e-25,
        np.where(rng.random(ROWS) < 0.2, np.nan, rng.poisson(1 + Y)),
    ]
).astype(np.float32)


def test_maximum_likelihood_matches_scipy():
    rows = sparse.csr_array(X)
    model, x = jgen.fit(DIAG, rows, Y, weights=WEIGHTS, method="ml"), np.delete(X, [4, 5], 1).astype(np.float64)
    assert np.flatnonzero(~model.density.kept).tolist() == [4, 5]
    found = model.log_likelihood(rows)
    for label in range(CLASSES):
        shares = (WEIGHTS * (label == Y))[:, None] * ~np.isnan(x)
        mean = np.nansum(shares * x, 0) / shares.sum(0)
        deviation = np.sqrt(np.nansum(shares * (x - mean) ** 2, 0) / shares.sum(0))
        assert_allclose(found[:, label], np.nansum(stats.norm(mean, deviation).logpdf(x), 1), rtol=2e-5, atol=2e-5)


@slow
@pytest.mark.parametrize(("covariance", "soft"), [("diag", True), ("spherical", False)])
def test_student_densities_soft_labels_and_distances_match_dense_rows(covariance, soft):
    y = 0.7 * np.eye(CLASSES)[Y] + 0.1 if soft else Y
    family, forms = jgen.Gaussian(covariance), (sparse.csc_array(X), X)
    models = [jgen.fit(family, x, y, weights=WEIGHTS, method="predictive") for x in forms]
    for question in ("log_likelihood", "predict_log_proba", "mahalanobis"):
        assert_allclose(*(getattr(model, question)(x) for model, x in zip(models, forms, strict=True)), 3e-5, 3e-5)
    with pytest.raises(TypeError, match="toarray"):
        models[0].impute(forms[0])


def test_repeated_entries_are_added_up():
    half = sparse.csr_array(X / 2)
    split = sparse.csr_array((half.data.repeat(2), half.indices.repeat(2), 2 * half.indptr), X.shape)
    found, expected = (jgen.fit(DIAG, x, Y, weights=WEIGHTS, method="ml").density for x in (split, 2 * half))
    assert_allclose(found.covariance, expected.covariance, rtol=1e-6)


@slow
def test_rows_far_too_wide_to_densify():
    rows, width = 20_000, 300_000
    y, rng = np.arange(rows) % 2, np.random.default_rng(0)
    columns = np.column_stack([y, rng.integers(2, width, rows)]).ravel()
    x = sparse.csr_array((rng.uniform(1, 2, 2 * rows), columns, 2 * np.arange(rows + 1)), (rows, width))
    model = jgen.fit(DIAG, x, y)
    assert_allclose(model.density.means[1], x[y == 1].mean(0), rtol=1e-5)
    assert (model.predict(x) == y).all()


def test_a_bad_cell_is_named_and_correlated_columns_need_dense_rows():
    bad = X.copy()
    bad[17, 1] = np.inf
    with pytest.raises(jgen.DataError, match="row 17, column 1"):
        jgen.fit(DIAG, sparse.csr_array(bad), Y, weights=WEIGHTS, method="ml")
    with pytest.raises(jgen.DataError, match="toarray"):
        jgen.fit(jgen.Gaussian("tied"), sparse.csr_array(X), Y)

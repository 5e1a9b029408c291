import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import jgen
from tests.research import references as ref

X, Y = ref.correlated_rows()
QUERY = 2 * ref.correlated_rows(seed=5)[0]


def squared_distances(x, mean, matrix):
    seen = ~np.isnan(x)
    gaps = [(row - mean)[own] for row, own in zip(x, seen, strict=True)]
    return np.array([g @ np.linalg.solve(matrix[np.ix_(own, own)], g) for g, own in zip(gaps, seen, strict=True)])


@pytest.mark.parametrize(("covariance", "missing"), [("tied", 0.2), ("full", 0), ("diag", 0.2)])
def test_distances_match_the_definition(covariance, missing):
    model, query = jgen.fit(jgen.Gaussian(covariance), X, Y, method="ml"), ref.with_holes(QUERY, missing)
    expected = np.column_stack([squared_distances(query, *own) for own in zip(*ref.parameters(model), strict=True)])
    total = np.diag(X.var(0)) if covariance == "diag" else np.cov(X.T, ddof=0)
    background = squared_distances(query, X.mean(0), total)
    assert_allclose(model.mahalanobis(query, relative=True), expected - background[:, None], rtol=1e-4, atol=1e-3)
    if not missing:
        assert_allclose(model.mahalanobis(query), expected, rtol=1e-4)


def test_log_density_is_the_mixture():
    model = jgen.fit(jgen.Gaussian("full"), X, Y, method="ml")
    joint = ref.log_densities(QUERY, *ref.parameters(model)) + np.log(np.bincount(Y) / len(Y))
    assert_allclose(model.log_density(QUERY), special.logsumexp(joint, 1), rtol=1e-4)


def test_an_impossible_row_has_no_density_and_counts_have_no_distance():
    model = jgen.fit(jgen.Multinomial(), [[2, 0], [1, 0]], [0, 1], method="ml")
    assert_allclose(model.log_density([[3, 0], [0, 1]]), [0, -np.inf], atol=1e-6)
    with pytest.raises(AttributeError, match="log_density"):
        model.mahalanobis([[3, 0]])

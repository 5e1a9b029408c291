"""Prior means for each class, and models from given parameters."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import jgen
from jgen.conjugate import NormalInverseWishart
from tests.laws.cases import CLASSES, COLUMNS, COUNTS, GAUSSIANS

slow = pytest.mark.exhaustive
X, Y = GAUSSIANS[0].data(0, np.float32)
MEANS = np.arange(9.0).reshape(CLASSES, COLUMNS) / 4
SHARED, LOADINGS = np.eye(COLUMNS) + 0.3, MEANS[:, None] - 1
OWN = SHARED + LOADINGS.transpose(0, 2, 1) @ LOADINGS


@pytest.mark.parametrize("covariance", ["tied", pytest.param("low-rank", marks=slow), pytest.param("diag", marks=slow)])
@pytest.mark.exhaustive
def test_a_prior_mean_counts_as_rows_of_its_class(covariance):
    options = {"rank": 1} if covariance == "low-rank" else {}
    guessed = jgen.Gaussian(covariance, prior_means=MEANS, mean_strength=3, **options)
    rows, labels = np.vstack([X, MEANS.repeat(3, 0)]).astype(X.dtype), np.append(Y, np.arange(CLASSES).repeat(3))
    found, expected = (
        jgen.fit(guessed, X, Y).density,
        jgen.fit(jgen.Gaussian(covariance, **options), rows, labels).density,
    )
    assert_allclose(found.means, expected.means, atol=1e-6)
    assert_allclose(found.covariance, expected.covariance, rtol=1e-4, atol=1e-5)


@slow
def test_a_class_with_no_rows_is_predicted_from_its_prior_mean():
    family = jgen.Gaussian("tied", prior_means=np.vstack([MEANS, np.full(COLUMNS, -9)]))
    model = jgen.fit(family, X, Y, num_classes=4, class_prior=np.full(4, 0.25))
    assert model.predict(np.full((2, COLUMNS), -8.0)).tolist() == [3, 3]
    assert "mean_strength" in family.open_settings()


@slow
def test_em_climbs_with_prior_means():
    family = jgen.Gaussian("diag", prior_means=MEANS, mean_strength=10)
    info = jgen.fit_em(family, X, np.where(np.arange(len(Y)) % 4, -1, Y))[1]
    assert np.diff(info.objective).min() > -1e-4


def test_a_whole_prior_may_have_a_mean_for_each_tied_class():
    model = jgen.fit(jgen.Gaussian("tied", prior=NormalInverseWishart(MEANS, 2, 9, SHARED)), X, Y)
    averages, n = np.array([X[label == Y].mean(0) for label in range(CLASSES)]), len(Y) / CLASSES
    gaps, shifts = X - averages[Y], averages - MEANS
    scale = SHARED + gaps.T @ gaps + 2 * n / (2 + n) * shifts.T @ shifts
    assert_allclose(model.density.means, (n * averages + 2 * MEANS) / (n + 2), atol=1e-6)
    assert_allclose(model.density.covariance, scale / (9 + len(Y) - COLUMNS - 1), rtol=1e-5)
    with pytest.raises(ValueError, match="not its dof or scale"):
        jgen.Gaussian("tied", prior=NormalInverseWishart(MEANS, 2, 9, OWN))


@pytest.mark.parametrize(
    ("covariance", "given", "matrices"),
    [
        ("tied", [SHARED], [SHARED] * 3),
        pytest.param("full", [OWN], OWN, marks=slow),
        pytest.param("diag", [MEANS + 1], MEANS + 1, marks=slow),
        pytest.param("spherical", [[1, 2, 3]], [1, 2, 3], marks=slow),
        pytest.param("low-rank", [SHARED, LOADINGS], OWN, marks=slow),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_given_parameters_match_scipy(covariance, given, matrices, tmp_path):
    family, prior = jgen.Gaussian(covariance, rank=1 if len(given) == 2 else None), np.array([0.2, 0.3, 0.5])
    jgen.save(tmp_path / "model.jgen", jgen.from_density(family, family.density_of(MEANS, *given), class_prior=prior))
    scores = np.array([stats.multivariate_normal(*pair).logpdf(X) for pair in zip(MEANS, matrices, strict=True)]).T
    model = jgen.load(tmp_path / "model.jgen")
    assert_allclose(model.log_likelihood(X), scores, rtol=2e-5)
    assert_allclose(model.predict_proba(X), special.softmax(scores + np.log(prior), 1), atol=1e-5)


def test_any_density_makes_a_classifier():
    case = COUNTS[2]
    x, y = case.data(0, np.float32)
    fitted = jgen.fit(case.family, x, y)
    model = jgen.from_density(case.family, fitted.density, columns=COLUMNS)
    assert_allclose(model.predict_proba(x), fitted.predict_proba(x), atol=1e-6)
    for columns in (None, COLUMNS + 1):
        with pytest.raises(ValueError, match="columns"):
            jgen.from_density(case.family, fitted.density, columns=columns)


@pytest.mark.parametrize("matrix", [-SHARED, np.ones((3, 3)), np.triu(SHARED), np.eye(2), SHARED * np.nan])
def test_a_bad_covariance_is_refused(matrix):
    with pytest.raises(ValueError, match="covariance"):
        jgen.Gaussian("tied").density_of(MEANS, matrix)


@slow
def test_given_parameters_have_gradients_and_bad_ones_give_nan():
    family = jgen.Gaussian("spherical")

    def score(means, variances):
        return jgen.from_density(family, family.density_of(means, variances)).log_likelihood(X[:1])[0, 1]

    both = jax.jit(jax.value_and_grad(score))
    assert_allclose(both(MEANS, np.full(3, 2.0))[1][1], (X[0] - MEANS[1]) / 2, rtol=1e-5)
    assert np.isnan(both(MEANS, np.full(3, -2.0))[0])

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jgen
from tests.research import references as ref

X, Y = ref.correlated_rows()
HOLED = ref.with_holes(X)
HOLED[0] = np.nan


@pytest.mark.parametrize(("covariance", "method"), [("tied", "mean"), ("tied", "predictive"), ("full", "predictive")])
def test_prediction_marginalises_missing_cells(covariance, method):
    model = jgen.fit(jgen.Gaussian(covariance, strength=1 if method == "predictive" else None), X, Y, method=method)
    expected = ref.log_densities(HOLED, *ref.parameters(model), model.density.dof)
    assert_allclose(model.log_likelihood(HOLED), expected, atol=1e-4)
    probabilities = model.predict_proba(HOLED)
    assert_allclose(probabilities, ref.posterior(expected, model.class_prior), atol=1e-5)
    assert_allclose(probabilities[0], np.bincount(Y) / len(Y), atol=1e-6)


def test_wide_blocks_side_by_side_with_complete_rows_among_them():
    rng, y = np.random.default_rng(5), np.arange(1000) % 10
    x = rng.normal(size=(1000, 64)) + rng.normal(size=(10, 64))[y] / 4
    model, few = jgen.fit(jgen.Gaussian("full"), x, y, method="ml"), np.r_[ref.with_holes(x[:8]), x[8:10]]
    expected = ref.log_densities(few, *ref.parameters(model)).argmax(1)
    assert_array_equal(model.predict(np.tile(few, (4000, 1))), np.tile(expected, 4000))


@pytest.mark.parametrize("covariance", ["tied", "full", "diag"])
def test_impute_gives_the_conditional_mean_and_keeps_other_cells(covariance):
    shift = np.array([1.7e9, 0, 0, 0])
    model = jgen.fit(jgen.Gaussian(covariance), X + shift, Y)
    means, matrices = ref.parameters(model)
    means = np.array([X[c == Y].mean(0) for c in range(3)])
    shares = ref.posterior(ref.log_densities(HOLED, means, matrices), model.class_prior)
    by_class = [[ref.conditional(row, means[c], matrices[c])[0] for c in range(3)] for row in HOLED]
    found = model.impute(HOLED + shift)
    assert_allclose(found - shift, np.einsum("nk,nkd->nd", shares, by_class), atol=1e-4)
    assert_array_equal(found[~np.isnan(HOLED)], (HOLED + shift)[~np.isnan(HOLED)])
    if covariance == "tied":
        assert_allclose(model.project(HOLED + shift), model.project(found), atol=1e-4)


@pytest.mark.parametrize(("covariance", "soft"), [("tied", False), ("full", False), ("tied", True), ("full", True)])
def test_fit_reaches_the_maximum_likelihood_of_the_observed_cells(covariance, soft):
    weights = np.random.default_rng(2).integers(0, 4, len(Y)).astype(float)
    targets = np.eye(3)[Y] * 0.85 + 0.05 if soft else np.eye(3)[Y]
    model = jgen.fit(jgen.Gaussian(covariance), HOLED, targets if soft else Y, weights=weights, method="ml")
    expected = np.zeros((3, 4)), np.stack([np.eye(4)] * 3)
    for _ in range(50):
        expected = ref.em_step(HOLED, targets * weights[:, None], *expected, tied=covariance == "tied")
    for found, wanted in zip(ref.parameters(model), expected, strict=True):
        assert_allclose(found, wanted, atol=3e-3)


def test_constant_and_dependent_columns_survive_em():
    x = np.column_stack([X[:, :2], X[:, 0] - 2 * X[:, 1], np.full(len(X), 7.0)])
    holed = ref.with_holes(x, 0.1)
    model = jgen.fit(jgen.Gaussian("full"), holed, Y, weights=np.ones(len(Y)), method="ml")
    assert_array_equal(model.density.kept, [True, True, False, False])
    query = x.copy()
    query[:, 2:] = np.nan
    assert_allclose(model.impute(query), x, atol=2e-2)


def test_a_stream_gives_the_model_of_fit():
    family = jgen.Product({"size": jgen.Gaussian("tied"), "count": jgen.Poisson()})
    counts = np.random.default_rng(3).poisson(2 + Y[:, None], (len(Y), 2)).astype(float)

    def one_pass(stand_in):
        halves = slice(90), slice(90, None)
        return jgen.merge(*(jgen.summarize(stand_in, {"size": HOLED[s], "count": counts[s]}, Y[s]) for s in halves))

    model = jgen.estimate(family, jgen.summarize_incomplete(family, one_pass, method="ml"), method="ml")
    alone = jgen.fit(jgen.Gaussian("tied"), HOLED, Y, weights=np.ones(len(Y)), method="ml")
    assert_allclose(model.density.parts["size"].covariance, alone.density.covariance, atol=1e-4)
    events = (counts[:, None] * np.log(rates := np.asarray(model.density.parts["count"].rates)) - rates).sum(2)
    shares = ref.posterior(ref.log_densities(HOLED, *ref.parameters(alone)) + events, alone.class_prior)
    imputed = model.impute({"size": HOLED, "count": counts})
    assert_allclose(imputed["size"][0], shares[0] @ np.asarray(alone.density.means), atol=1e-3)
    assert imputed["count"] is counts


def test_complete_rows_compile_nothing_for_missing_cells(compilations):
    jgen.fit(jgen.Gaussian("full"), X[:, :3], Y).predict(X[:, :3])
    assert len(compilations) <= 3


def test_errors_name_the_cause():
    family, bad = jgen.Gaussian("tied"), HOLED.copy()
    bad[5, 2] = np.inf
    with pytest.raises(jgen.DataError, match="inf in row 5, column 2"):
        jgen.fit(family, bad, Y)
    with pytest.raises(jgen.DataError, match="inf in row 5, column 2"):
        jgen.fit(family, X, Y).predict_proba(bad)
    with pytest.raises(jgen.DataError, match=r"NaN in row 0, column 0.*jgen\.fit"):
        jgen.summarize(family, HOLED, Y)
    bad[:, 2] = np.where(Y == 1, np.nan, X[:, 2])
    with pytest.raises(jgen.NoEstimateError, match="Column 2 of x is missing in all of class 1"):
        jgen.fit(family, bad, Y, method="ml")


@pytest.mark.exhaustive
def test_vmap_agrees_with_eager_for_complete_and_incomplete_members():
    family, tables = jgen.Gaussian("tied"), np.stack([X, HOLED])

    def imputed(x):
        return jgen.fit(family, x, Y, weights=np.ones(len(Y)), method="ml").impute(x)

    found = jax.vmap(imputed)(jnp.asarray(tables))
    assert_allclose(found, [imputed(x) for x in tables], atol=1e-4)


@pytest.mark.exhaustive
def test_gradients_through_em_match_finite_differences(x64):
    holed, y = HOLED[:60], Y[:60]

    def loss(x, weights):
        model = jgen.fit(jgen.Gaussian("tied"), x, y, weights=weights, method="ml")
        return -(model.predict_log_proba(x) * np.eye(3)[y]).mean()

    rng, weights = np.random.default_rng(4), np.ones(60)
    gradients = jax.jit(jax.grad(loss, (0, 1)))(holed, weights)
    assert_array_equal(np.asarray(gradients[0])[np.isnan(holed)], 0)
    dx, dw, h = rng.normal(size=holed.shape), rng.normal(size=60), 1e-4
    slope = (loss(holed + h * dx, weights + h * dw) - loss(holed - h * dx, weights - h * dw)) / (2 * h)
    assert_allclose((gradients[0] * dx).sum() + gradients[1] @ dw, slope, rtol=1e-4)


def test_an_earlier_summary_of_other_columns_is_refused():
    x, y, family = np.random.default_rng(0).normal(size=(12, 3)), np.arange(12) % 2, jgen.Gaussian("tied")
    earlier = jgen.summarize(family, x[:, :2], y)
    with pytest.raises(jgen.DataError, match="has 3 columns, but the first summary has 2"):
        jgen.summarize_incomplete(family, lambda stand_in: jgen.summarize(stand_in, x, y), earlier=earlier)

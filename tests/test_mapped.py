import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.naive_bayes import CategoricalNB

import jgen

KEY, TIED = jax.random.key(0), jgen.Gaussian("tied")
Y = np.arange(90) % 3
LOGS = np.random.default_rng(0).normal(size=(90, 3)) @ (np.eye(3) + 0.3) + Y[:, None] * [1, 0, -1]
X = np.exp(LOGS).astype(np.float32)
LOG_NORMAL = jgen.Mapped(jnp.log, TIED, inverse=jnp.exp)


def lda(features, y=Y):
    return LinearDiscriminantAnalysis().fit(features, y).predict_proba(features)


def spoilt(value):
    x = X.copy()
    x[7, 1] = value
    return x


def test_padding_and_weightless_rows_may_be_outside_the_map():
    assert_allclose(jgen.fit(LOG_NORMAL, X, Y, method="ml").predict_proba(X), lda(LOGS), atol=1e-5)
    counted = np.arange(90) != 7
    model = jgen.fit(LOG_NORMAL, spoilt(-1), Y, weights=counted, method="ml")
    assert_allclose(model.predict_proba(X[counted]), lda(LOGS[counted], Y[counted]), atol=1e-5)


def test_a_map_sees_one_row_and_may_change_its_width():
    family = jgen.Mapped(lambda row: jnp.append(row[:2] / row.sum(), jnp.log(row.sum())), TIED)
    features = np.c_[X[:, :2] / X.sum(1, keepdims=True), np.log(X.sum(1))].astype(float)
    assert_allclose(jgen.fit(family, X, Y, method="ml").predict_proba(X), lda(features), atol=1e-5)
    model = jgen.fit(jgen.Mapped(lambda row: jnp.log(row[0]), TIED), X, Y, method="ml")
    assert_allclose(model.predict_proba(X), lda(LOGS[:, :1]), atol=1e-5)


def test_levels_are_those_of_the_features():
    model = jgen.fit(jgen.Mapped(lambda row: row > 1, jgen.Categorical()), X, Y)
    assert_allclose(model.predict_proba(X), CategoricalNB().fit(X > 1, Y).predict_proba(X > 1), atol=1e-6)


def test_gradients_reach_a_module(x64):
    def loss(network):
        model = jgen.fit(jgen.Mapped(network, jgen.Gaussian("tied")), LOGS, Y, method="ml")
        return -model.predict_log_proba(LOGS)[np.arange(90), Y].mean()

    def reference(weight):
        first, second = network.layers
        features = np.tanh(LOGS @ weight.T + np.asarray(first.bias)) @ np.asarray(second.weight).T
        return -np.log(lda(features)[np.arange(90), Y]).mean()

    network = eqx.nn.MLP(3, 2, 4, 1, jnp.tanh, key=KEY)
    weight, step = np.asarray(network.layers[0].weight), 1e-6 * np.random.default_rng(1).normal(size=(4, 3))
    slope = eqx.filter_jit(eqx.filter_grad(loss))(network).layers[0].weight
    assert_allclose((slope * step).sum(), (reference(weight + step) - reference(weight - step)) / 2, rtol=1e-5)


@jgen.register("tests.Projection")
class Projection(eqx.Module):
    matrix: jax.Array

    def __call__(self, row):
        return jnp.log(row) @ self.matrix


def test_a_module_is_saved_and_new_values_do_not_recompile(tmp_path, compilations):
    jgen.fit(jgen.Mapped(Projection(jnp.eye(3, 2)), TIED), X, Y, method="ml")
    matrix = np.float32([[1, 0], [2, 1], [0, 3]])
    compilations.clear()
    model = jgen.fit(jgen.Mapped(Projection(jax.device_put(matrix)), TIED), X, Y, method="ml")
    assert compilations == []
    jgen.save(tmp_path / "model.jgen", model)
    loaded = jgen.load(tmp_path / "model.jgen")
    assert_allclose(loaded.family.map.matrix, matrix)
    assert_allclose(loaded.predict_proba(X), lda(LOGS @ matrix), atol=1e-5)


def test_samples_and_imputations_come_back_through_the_inverse():
    model, plain = jgen.fit(LOG_NORMAL, X, Y), jgen.fit(TIED, np.log(X), Y)
    assert_allclose(model.sample(KEY, Y), np.exp(plain.sample(KEY, Y)), rtol=1e-4)
    assert_allclose(model.impute(spoilt(np.nan)), np.exp(plain.impute(np.log(spoilt(np.nan)))), rtol=1e-4)
    one_way = jgen.fit(jgen.Mapped(jnp.log, TIED), X, Y)
    for ask in (lambda: one_way.sample(KEY, Y), lambda: one_way.impute(X)):
        with pytest.raises(ValueError, match="inverse="):
            ask()


def test_a_nan_that_the_map_makes_is_no_missing_cell():
    family = jgen.Mapped(jnp.log, jgen.Gaussian("diag"))
    with pytest.raises(jgen.DataError, match="In row 7 of x, the map must not give NaN"):
        jgen.fit(family, spoilt(-1), Y)
    with pytest.raises(jgen.DataError, match="In row 7 of x, after the map, values must be finite"):
        jgen.fit(family, X, Y).predict(spoilt(0))
    with pytest.raises(jgen.DataError, match="In row 7 of x, the map spreads its missing cell"):
        jgen.fit(jgen.Mapped(Projection(jnp.eye(3, 2)), jgen.Gaussian("diag")), spoilt(np.nan), Y)


def test_what_cannot_be_mapped_or_saved_is_refused(tmp_path):
    with pytest.raises(jgen.DataError, match="cannot change sparse rows"):
        jgen.fit(jgen.Mapped(jnp.log1p, jgen.Multinomial()), scipy.sparse.csr_array(X), Y)
    with pytest.raises(TypeError, match="a function of a row and a family"):
        jgen.Mapped(TIED, jnp.log)
    with pytest.raises(TypeError, match=r"cannot hold log.*jgen.register"):
        jgen.save(tmp_path / "model.jgen", jgen.fit(LOG_NORMAL, X, Y))


class Handmade(jgen.Family):
    """A wrapper that passes on only what is required."""

    inside: jgen.Family

    def faults(self, x, *, fitting):
        return self.inside.faults(x, fitting=fitting)

    def summarize(self, x, members):
        return self.inside.summarize(x, members)

    def estimate(self, statistics, method):
        return self.inside.estimate(statistics, method)


def test_a_density_brings_its_own_capabilities():
    model, plain, holes = jgen.fit(Handmade(TIED), X, Y), jgen.fit(TIED, X, Y), spoilt(np.nan)
    assert_allclose(model.density.sample(KEY, Y), plain.density.sample(KEY, Y), rtol=1e-4, atol=1e-4)
    for predict in (model.predict_proba, jax.jit(model.predict_proba)):
        assert_allclose(predict(holes), plain.predict_proba(holes), atol=1e-5)
    with pytest.raises(jgen.DataError, match=r"no one-pass summary of missing cells\.$"):
        jgen.fit(Handmade(TIED), holes, Y)


def test_a_wrapper_draws_with_the_sample_that_it_overrides():
    class Rounded(jgen.WrappedDensity):
        def sample(self, key, labels):
            return jnp.round(self.density.sample(key, labels))

    class Rounding(jgen.Wrapper):
        def wrap(self, density):
            return Rounded(density)

    assert_allclose(jgen.fit(Rounding(TIED), X, Y).sample(KEY, Y), np.round(jgen.fit(TIED, X, Y).sample(KEY, Y)))

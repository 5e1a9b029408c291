"""A fitted model as a JAX value."""

import copy
import pickle

import chex
import equinox as eqx
import jax
import numpy as np
import pytest

import jgen

X = np.random.default_rng(0).normal(size=(6, 2)).astype(np.float32)
Y = np.array([0, 0, 0, 1, 1, 1])


@pytest.fixture(scope="module", params=["generative", "logistic"])
def model(request):
    return jgen.fit(jgen.Gaussian("diag"), X, Y) if request.param == "generative" else jgen.fit_logistic(X, Y)[0]


@pytest.mark.parametrize("jit", [jax.jit, eqx.filter_jit], ids=["jax", "equinox"])
def test_a_bound_method_can_be_jitted(model, jit):
    chex.assert_trees_all_close(jit(model.predict_proba)(X), model.predict_proba(X), atol=1e-6)


def test_a_model_is_an_argument_that_traces_once(model):
    chex.clear_trace_counter()
    predict = jax.jit(chex.assert_max_traces(lambda model, x: model.predict(x), 1))
    for each in (model, copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        chex.assert_trees_all_equal(predict(each, X), model.predict(X))


def test_a_model_does_not_alias_its_training_rows():
    x = X.copy()
    model = jgen.fit(jgen.Gaussian("diag"), x, Y)
    x[:] = 0
    chex.assert_trees_all_close(model.density.means, np.stack([X[:3].mean(0), X[3:].mean(0)]), atol=1e-6)

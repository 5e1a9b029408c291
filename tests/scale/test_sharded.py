import re

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

import jgen
from jgen._data.rows import base as rows
from jgen._data.rows import host
from jgen._numerics.platform import sizes
from tests.scale.cases import CLASSES, assert_moments, assert_same_summary, every_family, every_input, gaussian_rows

TIED = jgen.Gaussian("tied")
X, Y = gaussian_rows()
# Sorted labels leave each device without some class.
X, Y = X[np.argsort(Y)], np.sort(Y)


@pytest.fixture(params=["explicit", "automatic"])
def mesh(request):
    return jax.make_mesh((4,), ("rows",)) if request.param == "explicit" else Mesh(jax.devices(), "rows")


def sharded(mesh, *arrays, spec=None):
    return jax.device_put(arrays, NamedSharding(mesh, P("rows") if spec is None else spec))


def compiled_without_moving_rows(function, *arguments):
    program = jax.jit(function).lower(*arguments).compile()
    text = program.as_text()
    assert not re.search("all-gather|all-to-all|collective-permute", text)
    assert " all-reduce(" in text
    assert not re.search(r"\[400,4\]", text), "no device holds all the rows"
    return program


def test_concrete_arrays_match_one_device(mesh):
    x, y = sharded(mesh, X, Y)
    model, alone = jgen.fit(TIED, x, y), jgen.fit(TIED, X, Y)
    assert_moments(model.summary, X, Y)
    assert_moments(jgen.merge(jgen.summarize(TIED, x, Y), alone.summary), X, Y, np.full(400, 2))
    probabilities = jax.device_put(model, jax.devices()[1]).predict_proba(x)
    assert probabilities.sharding.shard_shape((400, CLASSES)) == (100, CLASSES)
    np.testing.assert_allclose(probabilities, alone.predict_proba(X), atol=1e-5)
    np.testing.assert_allclose(model.predict_proba(X), probabilities, atol=1e-6)


@pytest.mark.exhaustive
def test_under_jit_only_summaries_cross(mesh):
    def probabilities(x, y):
        return jgen.fit(TIED, x, y, num_classes=CLASSES).predict_proba(x)

    x, y = sharded(mesh, X, Y)
    found = compiled_without_moving_rows(probabilities, x, y)(x, y)
    np.testing.assert_allclose(found, probabilities(X, Y), atol=1e-5)


@pytest.mark.exhaustive
def test_every_family_under_a_mesh_context():
    def probabilities(x, y):
        return jgen.fit(every_family(), x, y, num_classes=CLASSES).predict_proba(x)

    mesh = jax.make_mesh((4,), ("rows",))
    x, y = sharded(mesh, *every_input())
    with jax.set_mesh(mesh):
        found = compiled_without_moving_rows(probabilities, x, y)(x, y)
    np.testing.assert_allclose(found, probabilities(*every_input()), atol=1e-5)


def test_concrete_arrays_under_a_mesh_context(mesh):
    with jax.set_mesh(mesh):
        x, y = sharded(mesh, X, Y)
        model = jgen.fit(TIED, x, y)
        np.testing.assert_allclose(model.predict_proba(x), model.predict_proba(X), atol=1e-6)
        long = gaussian_rows(70_000)
        assert_moments(jgen.summarize_stream(TIED, [long], num_classes=CLASSES), *long)
    assert_moments(model.summary, X, Y)


@pytest.mark.parametrize("spec", [P("b", "a"), P(None, "a")], ids=["rows and columns", "columns"])
def test_a_mesh_of_two_axes(spec):
    mesh = jax.make_mesh((2, 2), ("a", "b"))
    assert_moments(jgen.summarize(TIED, *sharded(mesh, X, spec=spec), Y), X, Y)


def test_levels_and_classes_are_read_on_the_devices(mesh):
    codes = every_input()[0]["codes"]
    found = jgen.summarize(jgen.Categorical(), *sharded(mesh, codes, Y))
    assert found.statistics.levels == tuple(codes.max(0) + 1)
    np.testing.assert_array_equal(found.counts, np.bincount(Y))


@pytest.mark.exhaustive
def test_logistic_regression_is_data_parallel(mesh):
    x, y = sharded(mesh, X, Y)
    model, info = jgen.fit_logistic(x, y)
    assert info.converged
    np.testing.assert_allclose(model.predict_proba(x), jgen.fit_logistic(X, Y)[0].predict_proba(X), atol=1e-4)


@pytest.mark.exhaustive
def test_logistic_regression_under_jit_gathers_no_rows(mesh):
    def weights(x, y):
        return jgen.fit_logistic(x, y, num_classes=CLASSES)[0].weights

    x, y = sharded(mesh, X, Y)
    np.testing.assert_allclose(compiled_without_moving_rows(weights, x, y)(x, y), weights(X, Y), atol=1e-4)


def test_mini_batches_sum_their_gradients_over_the_devices():
    x, y = sharded(jax.make_mesh((4,), ("rows",)), X, Y)
    model, info = jgen.fit_logistic(
        x, y, optimizer=optax.sgd(optax.linear_schedule(0.5, 0, 1000)), batch_size=199, max_steps=500, tolerance=3e-3
    )
    assert info.converged
    np.testing.assert_allclose(model.predict_proba(X), jgen.fit_logistic(X, Y)[0].predict_proba(X), atol=1e-2)


def test_gradients_flow_to_sharded_rows():
    def total_scatter(x):
        return jnp.trace(jgen.summarize(TIED, x, Y).statistics.scatter.value)

    means = np.stack([X[np.equal(Y, label)].mean(0, dtype=np.float64) for label in range(CLASSES)])
    found = jax.jit(jax.grad(total_scatter))(*sharded(Mesh(jax.devices(), "rows"), X))
    np.testing.assert_allclose(found, 2 * (X - means[Y]), atol=1e-4)


def test_bad_values_give_their_place(mesh):
    bad, weights = X.copy(), np.ones(400, np.float32)
    bad[7, 0], bad[333, 2], weights[7] = np.inf, -np.inf, 0
    with pytest.raises(jgen.DataError, match="-inf in row 333, column 2"):
        jgen.fit(TIED, *sharded(mesh, bad, Y), weights=sharded(mesh, weights)[0])
    with pytest.raises(jgen.DataError, match="inf in row 7, column 0"):
        jgen.fit(TIED, X, Y).predict_proba(*sharded(mesh, bad))
    with pytest.raises(jgen.DataError, match="y is -1 in row 205"):
        jgen.fit(TIED, *sharded(mesh, X, np.where(np.arange(400) == 205, -1, Y)))
    with pytest.raises(jgen.DataError, match="weights is nan in row 7"):
        jgen.fit(TIED, X, Y, weights=sharded(mesh, np.where(weights == 0, np.nan, weights))[0])


@pytest.mark.parametrize("soft", [False, True], ids=["hard", "soft"])
@pytest.mark.exhaustive
def test_summaries_merge_over_a_named_axis_of_shard_map(soft):
    mesh, (x, y) = jax.make_mesh((4,), ("rows",)), every_input()

    @jax.jit
    @jax.shard_map(mesh=mesh, in_specs=P("rows"), out_specs=(P(), P("rows")))
    def pooled(x, y):
        summary = jgen.merge(jgen.summarize(every_family(), x, y, num_classes=CLASSES), axis_name="rows")
        return summary, None if soft else jgen.estimate(every_family(), summary).predict_proba(x)

    summary, probabilities = pooled(*sharded(mesh, x, np.eye(CLASSES, dtype=np.float32)[y] if soft else y))
    alone = jgen.fit(every_family(), x, y)
    assert_same_summary(summary, alone.summary)
    if not soft:
        np.testing.assert_allclose(probabilities, alone.predict_proba(x), atol=1e-5)


def test_long_shards_and_distant_means_in_shard_map(monkeypatch):
    monkeypatch.setattr(sizes, "_CPU_BLOCK", 128)
    mesh = Mesh(jax.devices(), "rows")

    @jax.jit
    @jax.shard_map(mesh=mesh, in_specs=P("rows"), out_specs=(P(), P("rows")))
    def pooled(x, y):
        summary = jgen.merge(jgen.summarize(TIED, x, y, num_classes=CLASSES), axis_name="rows")
        return summary, jgen.estimate(TIED, summary).predict(x)

    summary, labels = pooled(X + 30_000, Y)
    assert_moments(summary, X + 30_000, Y)
    np.testing.assert_array_equal(labels, jgen.fit(TIED, X + 30_000, Y).predict(X + 30_000))


def test_summaries_merge_over_a_named_axis_of_vmap():
    def pooled(x, y):
        return jgen.merge(jgen.summarize(TIED, x, y, num_classes=CLASSES), axis_name="sites")

    summary = jax.jit(jax.vmap(pooled, axis_name="sites", out_axes=None))(X.reshape(4, 100, 4), Y.reshape(4, 100))
    assert_moments(summary, X, Y)


def test_host_arrays_use_every_local_device(monkeypatch):
    x, y = gaussian_rows(1001)
    used, run_block = set(), rows.run_block

    def watched(*arguments):
        result = run_block(*arguments)
        used.update(jax.tree.leaves(result)[0].devices())
        return result

    monkeypatch.setattr(host, "run_block", watched)
    with jgen.local_devices():
        model = jgen.fit(TIED, x, y)
        probabilities = model.predict_proba(x)
        logistic, _ = jgen.fit_logistic(x, y)
    assert used == set(jax.devices())
    assert_moments(model.summary, x, y)
    np.testing.assert_allclose(probabilities, model.predict_proba(x), atol=1e-6)
    np.testing.assert_allclose(logistic.weights, jgen.fit_logistic(x, y)[0].weights, atol=1e-4)

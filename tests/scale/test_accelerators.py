"""What can be checked of a GPU or TPU without one: the lowered programs, and their kernels on a CPU."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from jax import lax
from scipy.linalg import eigvalsh_tridiagonal
from sklearn import discriminant_analysis, linear_model, naive_bayes

import jgen
import jgen.sklearn
from jgen import _cli
from jgen._data.rows import host
from jgen._numerics import linalg
from jgen._numerics.platform import dealing, float64, gram, kernels, products, sizes, tridiagonal
from jgen._numerics.wide import widen
from jgen._programs import forget_programs
from tests.scale.cases import CLASSES, every_family, every_input, gaussian_rows

X, Y = gaussian_rows(5000)
TIED = jgen.Gaussian("tied")


def faults_of(function, *arguments, platform="tpu"):
    # With x64 off, float64 could not appear at all.
    with jax.enable_x64(True):
        text = jax.export.export(jax.jit(function), platforms=[platform])(*arguments).mlir_module()
    lines = text.splitlines()
    products = [line for line in lines if re.search(r"stablehlo\.(dot|convolution)", line)]
    assert products
    return {
        "rounded products": [line for line in products if "HIGHEST, HIGHEST" not in line],
        "callbacks": [line for line in lines if re.search(r"custom_call @\w*callback|stablehlo\.(send|recv)", line)],
        # Python's numbers and optax's blank state start as float64. No array may be computed in it.
        "float64": [line for line in lines if "xf64>" in line and not re.search("broadcast_in_dim|convert", line)],
    }


def assert_fit_for_accelerators(function, *arguments):
    for platform in ("tpu", "cuda"):
        faults = faults_of(function, *arguments, platform=platform)
        # A GPU has float64, and uses it where a covariance needs the digits.
        assert {
            name: lines[:3] for name, lines in faults.items() if lines and (platform, name) != ("cuda", "float64")
        } == {}


@pytest.mark.exhaustive
def test_without_float64_doubtful_columns_give_nan():
    """An export for several platforms, with x64 off, runs what a TPU does."""
    x = np.stack([X[:99], np.where(np.arange(99)[:, None] < 3, np.float32(-9999), X[:99])])

    def run(x):
        return jgen.estimate(TIED, jgen.summarize(TIED, x, Y[:99], num_classes=CLASSES)).predict_proba(x)

    found = jax.export.export(jax.jit(jax.vmap(run)), platforms=["cpu", "cuda", "tpu"])(x).call(x)
    np.testing.assert_allclose(found[0], run(x[0]), atol=1e-5)
    assert np.isnan(found[1]).all()


def test_the_inspection_sees_each_fault():
    def careless(x):
        return jax.pure_callback(np.sin, jax.typeof(x), x).T @ x

    assert faults_of(lambda x: x.T @ x, X)["rounded products"]
    assert faults_of(lambda x: products.matmul(x.T, x).astype(jnp.float64) * 2, X)["float64"]
    with pytest.raises((NotImplementedError, ValueError), match=r"callback|lowering platform"):
        faults_of(careless, X)


@pytest.mark.parametrize("method", ["ml", "map", "mean", "predictive"])
@pytest.mark.exhaustive
def test_every_family_exports(method):
    family = jgen.Product({"all": every_family(), "tied": jgen.Gaussian("tied"), "round": jgen.Gaussian("spherical")})

    def outputs(x, y):
        model = jgen.fit(family, x, y, num_classes=CLASSES, method=method)
        return model.predict_proba(x), (model.predict(x), model.log_likelihood(x)) if method == "mean" else None

    x = {"all": every_input(5000)[0], "tied": X, "round": X}
    assert_fit_for_accelerators(outputs, x, np.eye(CLASSES, dtype=np.float32)[Y] if method == "map" else Y)


@pytest.mark.parametrize(
    "options", [{"standard_errors": True}, {"l1": 1.0, "optimizer": optax.adam(0.1), "batch_size": 100}]
)
def test_logistic_regression_exports(options):
    def outputs(x, y):
        model, info = jgen.fit_logistic(x, y, num_classes=CLASSES, **options)
        return model.predict_log_proba(x), jax.tree.leaves(info)

    assert_fit_for_accelerators(outputs, X, Y)


def use_branches_of(platform, monkeypatch):
    def choose(*arguments, **branches):
        return branches.get(platform, branches["default"])(*arguments)

    monkeypatch.setattr(lax, "platform_dependent", choose)


@pytest.fixture(params=["cpu", "tpu"])
def run(request, monkeypatch):
    """Compiles a kernel for the CPU, with the branches of a CPU or of an accelerator."""
    use_branches_of(request.param, monkeypatch)
    return lambda function, *arguments: jax.jit(lambda *own: function(*own))(*arguments)


@pytest.fixture
def grouped():
    """Rows in groups 0 to 2 of 4, and some rows of no group."""
    weights = np.random.default_rng(0).random(len(Y), np.float32)
    groups = np.where(np.arange(len(Y)) % 7 == 0, 4, Y).astype(np.int32)
    weights[groups == 4] = 0
    return groups, weights, np.eye(5)[groups, :4].T * weights


@pytest.mark.parametrize("limit", ["_FEW_COMPARISONS", "FEW_GROUPS", None], ids=["tiles", "many groups", "few rows"])
def test_group_sums(run, grouped, monkeypatch, limit):
    if limit:
        monkeypatch.setattr(dealing, limit, 2)
    groups, weights, shares = grouped
    junk = np.where((groups == 4)[:, None], np.float32("inf"), X)
    np.testing.assert_allclose(run(lambda *a: kernels.group_sum(*a, 4), junk, groups, weights), shares @ X, rtol=2e-6)


def test_group_maxima(run, grouped):
    groups, weights, shares = grouped
    found = run(lambda *a: kernels.group_max(*a, 4), weights, groups)
    np.testing.assert_array_equal(found[:3], shares.max(1)[:3])
    assert found[3] < 0


@pytest.mark.parametrize("step_cells", [2**12, 2**25], ids=["several steps", "one step"])
def test_scatter_matrices(run, grouped, monkeypatch, step_cells):
    monkeypatch.setattr(dealing, "STEP_CELLS", step_cells)
    groups, weights, shares = grouped
    centres = np.full((4, 4), 50, np.float32) + np.arange(4, dtype=np.float32)[:, None]
    deviations = X.astype(np.float64)[None] - centres[:, None]
    expected = np.einsum("kn,kni,knj->kij", shares, deviations, deviations)
    np.testing.assert_allclose(run(kernels.group_gram, X, widen(centres), groups, weights), expected, rtol=1e-5)
    np.testing.assert_allclose(run(gram.gram, X - 50, shares[0].astype(np.float32)), expected[0], rtol=1e-5)


def test_look_ups(run):
    rng = np.random.default_rng(0)
    table, index, weights = rng.random((9, 3), np.float32), rng.integers(9, size=(20, 19)), rng.random((20, 19))
    expected = np.einsum("nmk,nm->nk", table[index], weights)
    np.testing.assert_allclose(run(kernels.lookup_sum, table, index, weights), expected, rtol=1e-5)


def test_whitening_a_stack_of_wide_matrices(run):
    rows = np.random.default_rng(0).normal(size=(2, 128, 400))
    covariances = rows @ rows.mT / 400
    found = run(linalg.whiten, covariances, np.ones(128, bool))
    np.testing.assert_allclose(found.matrix, np.linalg.inv(np.linalg.cholesky(covariances)), atol=1e-5)


@pytest.mark.parametrize(
    "cells", [1, dealing.STEP_CELLS // 3, dealing.STEP_CELLS], ids=["one step", "uneven", "singly"]
)
def test_a_stack_taken_in_steps(run, cells):
    np.testing.assert_array_equal(run(lambda stack: kernels.in_turn(jnp.square, stack, cells), X[:7]), X[:7] ** 2)


def test_rows_on_an_accelerator_form_few_equal_blocks(monkeypatch):
    monkeypatch.setattr(sizes, "accelerator_cells", lambda: 60 * 2**30 // 4)
    assert sizes.resident_block_rows(3_000_000, 64, 64 * 74) == 3_000_000
    assert sizes.resident_block_rows(6_000_001, 64, 64 * 74) == 3_000_001
    # A summary as large as its rows is written once.
    assert sizes.resident_block_rows(1_280_000, 768, 1000 * 768**2) == 1_280_000


def test_shares_of_cells(run):
    rng = np.random.default_rng(0)
    values, index, shares = rng.random((999, 8), "f"), rng.integers(-1, 6, size=(999, 8)), rng.random((999, 3), "f")
    expected = np.einsum("rc,rcs,rk->sk", values.astype(float), index[..., None] == np.arange(5), shares)
    np.testing.assert_allclose(
        run(lambda *a: kernels.scatter_shared(*a, 5), values, index, shares), expected, rtol=1e-5
    )


@pytest.mark.parametrize("step_cells", [3, 2**25], ids=["several steps", "one step"])
def test_sums_over_tiles(run, grouped, monkeypatch, step_cells):
    monkeypatch.setattr(dealing, "STEP_CELLS", step_cells * 4)
    groups, weights, shares = grouped

    def sums(x, groups, weights):
        tiles = dealing.tiles_of(groups, weights, 4, 128)
        return dealing.sum_over_tiles(lambda tile: products.matmul(tile.weights, x[tile.rows]), tiles, 4, 4)

    np.testing.assert_allclose(run(sums, X, groups, weights), shares @ X, rtol=1e-5)


def test_a_tridiagonal_form_keeps_the_eigenvalues_and_the_trailing_zeros(run):
    rows = np.random.default_rng(0).normal(size=(130, 100)) * np.geomspace(1e10, 1e12, 130)[:, None]
    rows[-3:] = 0
    main, sub = run(lambda matrix: tridiagonal.tridiagonal(matrix, 1000), rows @ rows.T)
    expected = np.linalg.eigvalsh(rows @ rows.T)
    found = eigvalsh_tridiagonal(np.float64(main), np.float64(sub))
    np.testing.assert_allclose(found, expected, atol=2e-6 * expected[-1])
    assert not np.any(main[-3:]) and not np.any(sub[-3:])


def test_a_gpu_multiplies_on_tensor_cores_only_what_tf32_holds_exactly(monkeypatch):
    rows = np.random.default_rng(0).standard_t(2, size=(300, 40)).astype(np.float32)
    assert len(faults_of(gram.split_square, rows, platform="cuda")["rounded products"]) == 1
    assert faults_of(gram.split_square, rows, platform="tpu")["rounded products"] == []
    operands = []
    monkeypatch.setattr(lax, "platform_dependent", lambda coarse, _, **branches: operands.append(coarse))
    gram.split_square(jnp.asarray(rows))
    # TF32 drops the last 13 bits of a float32.
    assert not (np.asarray(operands[0]).view(np.uint32) & 0x1FFF).any()


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("family", "columns"),
    [
        (jgen.Gaussian("full"), 128),
        (jgen.Gaussian("low-rank", rank=2), 70),
        (jgen.Mixture(jgen.Gaussian("tied"), 2), 3),
    ],
    ids=["wide classes", "low-rank", "mixture"],
)
def test_a_whole_fit_gives_the_same_with_an_accelerators_branches(family, columns, monkeypatch):
    rng, y = np.random.default_rng(0), np.arange(2400) % 8
    x = (rng.normal(size=(2400, columns)) + rng.normal(size=(8, columns))[y] / columns**0.5).astype(np.float32)
    queries = x[:50] + rng.normal(size=(50, columns)).astype(np.float32) / 2
    expected = jgen.fit(family, x, y).predict_proba(queries)
    use_branches_of("cuda", monkeypatch)
    try:
        forget_programs(), jax.clear_caches()
        np.testing.assert_allclose(jgen.fit(family, x, y).predict_proba(queries), expected, atol=2e-4)
    finally:
        forget_programs(), jax.clear_caches()


def test_outputs_of_host_rows_stay_on_an_accelerator_that_has_room(monkeypatch):
    monkeypatch.setattr(sizes, "_CPU_BLOCK", 2**13)
    model = jgen.fit(TIED, X[:200], Y[:200], method="ml")
    monkeypatch.setattr(host, "has_room_for", lambda cells: True)
    monkeypatch.setattr(host, "aligned", None)
    expected = discriminant_analysis.LinearDiscriminantAnalysis().fit(np.float64(X[:200]), Y[:200]).predict_proba(X)
    np.testing.assert_allclose(model.predict_proba(X), expected, atol=1e-4)


@pytest.mark.parametrize(
    "peer",
    [
        discriminant_analysis.LinearDiscriminantAnalysis(),
        naive_bayes.GaussianNB(),
        linear_model.LogisticRegression(tol=1e-8),
    ],
    ids=lambda peer: type(peer).__name__,
)
def test_estimators_ask_a_tpu_for_no_float64_and_keep_the_digits_of_integers(peer, monkeypatch):
    monkeypatch.setattr("jgen.sklearn._estimator.device_has_float64", lambda: False)
    small, y = np.int64(4 * X[:200]) - 200, Y[:200]
    found = getattr(jgen.sklearn, type(peer).__name__)().fit(small + 10**10, y).predict_proba(small + 10**10)
    assert found.dtype == np.float32
    np.testing.assert_allclose(found, peer.fit(small, y).predict_proba(small), atol=2e-4)


def test_mixed_columns_ask_a_tpu_for_no_float64(monkeypatch):
    table = pd.DataFrame(
        {"time": np.float64(X[:60, 0]) + 1e9, "flag": X[:60, 1] > 51, "level": np.array([*"abc"])[Y[60:120]]}
    )
    expected = jgen.sklearn.MixedNB().fit(table, Y[:60]).predict_proba(table)
    monkeypatch.setattr("jgen.sklearn._estimator.device_has_float64", lambda: False)
    found = jgen.sklearn.MixedNB().fit(table, Y[:60]).predict_proba(table)
    assert found.dtype == np.float32
    np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize(("backend", "expected"), [("tpu", [("jax_platforms", "cpu"), "restart"]), ("gpu", [])])
def test_the_command_leaves_a_tpu_for_the_cpu(backend, expected, monkeypatch, tmp_path):
    done = []
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    monkeypatch.setattr(jax.config, "update", lambda *setting: done.append(setting))
    monkeypatch.setattr(float64, "clear_backends", lambda: done.append("restart"))
    assert _cli.run(["show", str(tmp_path / "absent.jgen")]) == 1
    assert done == expected

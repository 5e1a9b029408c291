import warnings

import jax
import numpy as np
import optax
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from scipy.special import log_softmax
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression

import jgen

pytestmark = pytest.mark.filterwarnings("error::jgen.ConvergenceWarning")

L, L_LABELS = np.repeat([[0.0], [1]], 4, 0), np.array([0, 0, 0, 1, 0, 1, 1, 1])
B, B_LABELS = np.array([[0.0], [1], [2], [4], [5], [6]]), np.array([0, 0, 0, 1, 1, 1])
TOLERANCE = {np.float32: 1e-4, np.float64: 1e-7}


def draw(classes, rows=200):
    rng = np.random.default_rng(0)
    y = rng.integers(0, classes, rows)
    x = (rng.normal(size=(rows, 4)) + np.eye(4)[y]) @ (np.eye(4) + 0.3)
    return x.astype(np.float32).astype(np.float64), y, rng.uniform(0.2, 2, rows)


def peer(x, y, weights=None, **options):
    return LogisticRegression(**({"solver": "newton-cg", "tol": 1e-12, "max_iter": 20_000} | options)).fit(
        x, y, weights
    )


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(("l2", "intercept"), [(0, True), (3, True), (3, False)])
def test_probabilities_and_objective_match_scikit_learn(dtype, classes, l2, intercept):
    x, y, weights = draw(classes)
    model, info = jgen.fit_logistic(x.astype(dtype), y, l2=l2, weights=weights, intercept=intercept)
    expected = peer(x, y, weights, C=1 / l2 if l2 else np.inf, fit_intercept=intercept)
    assert_allclose(model.predict_proba(x.astype(dtype)), expected.predict_proba(x), atol=TOLERANCE[dtype])
    assert_allclose(model.weights[-len(expected.coef_) :], expected.coef_, atol=10 * TOLERANCE[dtype])
    loss = -weights @ expected.predict_log_proba(x)[np.arange(len(y)), y]
    assert_allclose([info.log_likelihood, info.objective], [-loss, loss + l2 / 2 * (expected.coef_**2).sum()], 1e-5)


@pytest.mark.parametrize(("classes", "l1", "l2"), [(2, 16, 0), (3, 6, 2)])
def test_l1_and_elastic_net_match_scikit_learn_and_give_exact_zeros(x64, classes, l1, l2):
    x, y, _ = draw(classes)
    model, _ = jgen.fit_logistic(x, y, l1=l1, l2=l2)
    expected = peer(x, y, solver="saga", C=1 / (l1 + l2), l1_ratio=l1 / (l1 + l2), random_state=0)
    weights = np.asarray(model.weights)[-len(expected.coef_) :]
    assert_allclose(weights, expected.coef_, atol=1e-6)
    assert (weights == 0).any() and np.array_equal(weights == 0, expected.coef_ == 0)


def test_sparse_input_matches_scikit_learn(dtype):
    x, y, _ = draw(3)
    x = scipy.sparse.csr_array(np.where(x > 0.5, x, 0))
    model, _ = jgen.fit_logistic(x.astype(dtype), y)
    assert_allclose(model.predict_proba(x.astype(dtype)), peer(x, y).predict_proba(x), atol=TOLERANCE[dtype])


def test_soft_labels_are_weighted_copies_of_the_row():
    x, y, _ = draw(3)
    soft = 0.7 * np.eye(3)[y] + 0.1
    model, _ = jgen.fit_logistic(x.astype(np.float32), soft)
    expected = peer(x.repeat(3, 0), np.tile([0, 1, 2], len(y)), soft.ravel()).predict_proba(x)
    assert_allclose(model.predict_proba(x.astype(np.float32)), expected, atol=1e-4)


@pytest.mark.parametrize("x", [L, L + 10_000, L * 1e-4], ids=["plain", "shifted", "small"])
def test_units_and_origins_do_not_matter_without_a_penalty(dtype, x):
    model, info = jgen.fit_logistic(x.astype(dtype), L_LABELS, l2=0)
    assert_allclose(model.predict_proba(x.astype(dtype))[[0, -1], 1], [0.25, 0.75], atol=1e-5)
    assert info.converged and not info.separable


def test_dependent_and_constant_columns_are_not_mistaken_for_separation(dtype):
    x, y, weights = draw(3)
    x[:, 2], x[:, 3] = x[:, 0] - x[:, 1], 7
    model, _ = jgen.fit_logistic(x.astype(dtype), y, l2=0, weights=weights)
    expected = peer(x[:, :2], y, weights, C=np.inf).predict_proba(x[:, :2])
    assert_allclose(model.predict_proba(x.astype(dtype)), expected, atol=TOLERANCE[dtype])


def rare_indicator():
    x, y, _ = draw(2)
    x[:, 3] = np.arange(len(y)) == y.argmax()
    return x, y


@pytest.mark.parametrize(
    ("x", "y"),
    [
        (B, B_LABELS),
        (np.minimum(B, 3) + np.array([[0], [0], [1], [0], [1], [2]]), B_LABELS),
        rare_indicator(),
        load_iris(return_X_y=True),
    ],
    ids=["complete", "touching", "one column", "one class"],
)
def test_separation_is_reported_and_never_called_convergence(dtype, x, y):
    with pytest.warns(jgen.ConvergenceWarning, match=r"separable.*Set l2"):
        model, info = jgen.fit_logistic(x.astype(dtype), y, l2=0)
    assert info.separable and not info.converged
    assert np.isfinite(model.predict_proba(x.astype(dtype))).all()


def test_a_narrow_overlap_is_not_separation(dtype):
    x, y = load_iris(return_X_y=True)
    model, _ = jgen.fit_logistic(x[50:].astype(dtype), y[50:] - 1, l2=0)
    assert_allclose(model.weights[1], peer(x[50:], y[50:], C=np.inf).coef_[0], rtol=1e-3)


def test_a_weak_penalty_on_separable_classes_converges(dtype):
    model, _ = jgen.fit_logistic(B.astype(dtype), B_LABELS, l2=1e-5)
    assert_allclose(model.weights[1], peer(B, B_LABELS, C=1e5).coef_[0], rtol=1e-3)


def test_running_out_of_steps_is_reported():
    x, y, weights = draw(3)
    with pytest.warns(jgen.ConvergenceWarning, match="Not converged after 2 steps"):
        assert not jgen.fit_logistic(x.astype(np.float32), y, weights=weights, max_steps=2)[1].converged


def test_a_class_without_weight_gets_probability_zero(dtype):
    x, y, weights = draw(3)
    x[y == 2] = np.nan
    model, _ = jgen.fit_logistic(x.astype(dtype), y, weights=weights * (y < 2), l2=0)
    kept = y < 2
    probabilities = np.asarray(model.predict_proba(x[kept].astype(dtype)))
    assert (probabilities[:, 2] == 0).all()
    expected = peer(x[kept], y[kept], weights[kept], C=np.inf).predict_proba(x[kept])
    assert_allclose(probabilities[:, :2], expected, atol=TOLERANCE[dtype])


def test_an_outlier_that_ruins_the_starting_point_does_no_harm(dtype):
    x, y, weights = draw(2)
    x[y.argmax()] = -300
    model, _ = jgen.fit_logistic(x.astype(dtype), y, weights=weights)
    assert_allclose(model.predict_proba(x.astype(dtype)), peer(x, y, weights).predict_proba(x), atol=TOLERANCE[dtype])


def test_multinomial_standard_errors_match_the_inverse_hessian(x64):
    x, y, _ = draw(3)
    model, info = jgen.fit_logistic(x, y, l2=0, standard_errors=True)
    p, design = np.asarray(model.predict_proba(x)), np.column_stack([x, np.ones(len(y))])
    spread = p[:, :, None] * (np.eye(3) - p[:, None])
    hessian = np.einsum("nab,ni,nj->aibj", spread, design, design).reshape(15, 15)
    expected = np.sqrt(np.diag(np.linalg.pinv(hessian, rcond=1e-10))).reshape(3, 5)
    assert_allclose(np.column_stack(info.standard_errors), expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("optimizer", "batch_size"), [(optax.adam(optax.cosine_decay_schedule(0.05, 400)), 64), (optax.lbfgs(), None)]
)
def test_any_optax_optimizer_reaches_the_optimum_on_sorted_unscaled_rows(optimizer, batch_size):
    x, y, _ = draw(3)
    x, y = x[np.argsort(y)] * [1, 1000, 0.01, 1] + 50, np.sort(y)
    with warnings.catch_warnings(action="ignore", category=jgen.ConvergenceWarning):
        model, _ = jgen.fit_logistic(x.astype(np.float32), y, optimizer=optimizer, batch_size=batch_size)
    assert_allclose(model.predict_proba(x.astype(np.float32)), peer(x, y).predict_proba(x), atol=0.01)


def test_jit_and_vmap_agree_with_eager_and_turn_bad_values_into_nan():
    x, y, _ = draw(3)
    xs, ys = np.stack([x.astype(np.float32)] * 5), np.stack([y] * 5)
    xs[2, 0, 0], ys[3, 0] = np.inf, 3

    def run(rows, labels, l2):
        model, info = jgen.fit_logistic(rows, labels, l2=l2, num_classes=3)
        return model.predict_proba(x.astype(np.float32)), info.converged

    found, converged = jax.jit(jax.vmap(run))(xs, ys, np.array([1, 10, 1, 1, -1], np.float32))
    assert converged.tolist() == [True, True, False, False, False]
    assert_allclose(found[:2], [peer(x, y, C=c).predict_proba(x) for c in (1, 0.1)], atol=1e-4)
    assert np.isnan(found[2:]).all()


def test_many_blocks_reach_the_optimum():
    x, y, _ = draw(3, rows=150_001)
    model, _ = jgen.fit_logistic(x.astype(np.float32), y)
    scores = x @ np.asarray(model.weights, np.float64).T + np.asarray(model.bias)
    assert_allclose(log_softmax(scores, 1), peer(x, y).predict_log_proba(x), atol=2e-4)

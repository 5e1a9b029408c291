"""Logistic regression on data that mislead its first pass: it reaches the optimum, or says that it has not."""

import warnings

import jax
import numpy as np
import optax
import pytest
import scipy.sparse
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.special import log_softmax
from sklearn.linear_model import LogisticRegression

import jgen
import jgen.sklearn
from jgen._logistic import finishing
from tests.logistic_reference import ROWS, SPOILERS, draw, log_loss, optimum, penalty_of, sentinel_rows

pytestmark = [pytest.mark.exhaustive, pytest.mark.filterwarnings("error::jgen.ConvergenceWarning")]

PENALTIES = {"l2": {"l2": 1.0, "l1": 0.0}, "none": {"l2": 0.0, "l1": 0.0}, "l1": {"l2": 0.0, "l1": 1.0}}
# What `converged` promises of the objective.
LARGEST_GAP = 2e-4


def spoiled(place, value, classes=2, dtype=np.float32):
    case = draw(np.random.default_rng(0), classes).rounded(dtype)
    case.x[place] = value
    return case


def sentinels(**options):
    return spoiled(np.s_[:40, :2], 999_999, **options)


def assert_optimal(model, case, penalty, layout=np.asarray):
    expected = optimum(case, **penalty)
    # The stored coefficients are scored in float64: in float32, a sentinel's score is itself uncertain.
    rule = jax.tree.map(lambda part: np.asarray(part, np.float64), model.rule)
    scores = (case.x - rule.centre.high - rule.centre.low) @ rule.weights.T + rule.offsets
    objective = log_loss(log_softmax(scores, 1), case.y) + penalty_of(model.weights, **penalty)
    assert_allclose(objective, expected.objective, rtol=LARGEST_GAP)
    held_out = log_loss(model.predict_log_proba(layout(case.held_out)), case.truth)
    assert_allclose(held_out, expected.held_out_loss, rtol=2e-3)


@pytest.mark.parametrize(("classes", "l2", "l1"), [(2, 0, 0), (3, 2, 0), (2, 0, 20)])
def test_the_reference_matches_scikit_learn_where_that_converges(classes, l2, l1):
    case = draw(np.random.default_rng(0), classes)
    options = {"solver": "saga", "l1_ratio": 1, "random_state": 0} if l1 else {"solver": "newton-cholesky"}
    peer = LogisticRegression(C=1 / (l1 + l2) if l1 + l2 else np.inf, tol=1e-9, **options).fit(case.x, case.y)
    objective = log_loss(peer.predict_log_proba(case.x), case.y) + penalty_of(peer.coef_, l2, l1)
    assert_allclose(
        optimum(case, l2, l1), [objective, log_loss(peer.predict_log_proba(case.held_out), case.truth)], 1e-6
    )


@pytest.mark.parametrize("penalty", PENALTIES.values(), ids=PENALTIES)
@pytest.mark.parametrize(
    "case",
    [
        sentinels(),
        spoiled(np.s_[:40], -9999),
        spoiled(np.s_[:40, 0], 1e9),
        spoiled(0, 1e5),
        spoiled(0, 1e12),
        spoiled(0, -1e12),
        spoiled((0, 0), 1e12),
        spoiled((0, 0), -1e12),
    ],
    ids=["999999", "-9999", "1e9", "row 1e5", "row 1e12", "row -1e12", "cell 1e12", "cell -1e12"],
)
def test_sentinels_and_outliers(case, penalty):
    model, _ = jgen.fit_logistic(case.x, case.y, **penalty)
    assert_optimal(model, case, penalty)


@pytest.mark.parametrize("penalty", [PENALTIES["l2"], PENALTIES["none"]], ids=["l2", "none"])
@pytest.mark.parametrize("distant", [False, True], ids=["sentinels", "distant mean"])
def test_sparse_rows(distant, penalty):
    case = draw(np.random.default_rng(0), 2, [lambda rng, x, y: x.__iadd__(1e4)]) if distant else sentinels()
    case = case.rounded(np.float32)
    model, _ = jgen.fit_logistic(scipy.sparse.csr_array(case.x), case.y, **penalty)
    assert_optimal(model, case, penalty, scipy.sparse.csr_array)


def test_sentinels_among_more_columns_than_are_whitened_together():
    case = sentinels()
    words = scipy.sparse.random_array((ROWS, 300), density=0.01, rng=0)
    x = scipy.sparse.hstack([words, case.x], format="csr", dtype=np.float32)
    model, _ = jgen.fit_logistic(x, case.y)
    peer = LogisticRegression(solver="newton-cholesky", tol=1e-8).fit(x.toarray().astype(np.float64), case.y)
    expected = log_loss(peer.predict_log_proba(x.astype(np.float64)), case.y) + penalty_of(peer.coef_, 1, 0)
    assert_allclose(
        log_loss(model.predict_log_proba(x), case.y) + penalty_of(model.weights, 1, 0), expected, LARGEST_GAP
    )


def test_l1_still_gives_exact_zeros():
    case = sentinels()
    case.x[:, 4:] = np.random.default_rng(1).normal(size=(ROWS, 2))
    model, _ = jgen.fit_logistic(case.x, case.y, l2=0, l1=50)
    assert_optimal(model, case, {"l2": 0, "l1": 50})
    assert (model.weights[1, 4:] == 0).all()


def test_under_jit_and_vmap():
    cases, strengths = [sentinels(), spoiled(0, 1e5), sentinels(), spoiled(0, 0)], np.float32([0, 0, 1, 1])
    fit = jax.jit(jax.vmap(lambda x, l2: jgen.fit_logistic(x, cases[0].y, l2=l2, num_classes=2)))
    models, info = fit(np.stack([case.x for case in cases]), strengths)
    assert info.converged.all()
    for i, case in enumerate(cases):
        assert_optimal(jax.tree.map(lambda leaf, i=i: leaf[i], models), case, {"l2": strengths[i], "l1": 0})


def test_a_stream_and_scikit_learns_interface():
    case = sentinels()
    batches = [(case.x[start : start + 700], case.y[start : start + 700]) for start in range(0, ROWS, 700)]
    assert_optimal(jgen.fit_logistic_stream(batches, num_classes=2, l2=0)[0], case, PENALTIES["none"])
    estimator = jgen.sklearn.LogisticRegression(C=np.inf).fit(case.x, case.y)
    assert estimator.converged_
    assert_optimal(estimator.model_, case, PENALTIES["none"])


def test_a_stream_whose_squares_overflow():
    case = draw(np.random.default_rng(0), 2, [lambda rng, x, y: x.__imul__(1e30)]).rounded(np.float32)
    assert_optimal(jgen.fit_logistic_stream([(case.x, case.y)], num_classes=2, l2=0)[0], case, PENALTIES["none"])


def test_an_optimizer_that_stops_short_is_not_believed():
    case = sentinels()
    model, _ = jgen.fit_logistic(case.x, case.y, optimizer=optax.sgd(1.0), tolerance=3e-3)
    assert_optimal(model, case, PENALTIES["l2"])
    with pytest.raises(jgen.DataError, match="lower learning rate"):
        jgen.fit_logistic(case.x, case.y, optimizer=optax.sgd(1e30))


def test_an_optimum_beyond_float32_is_reported_and_float64_reaches_it():
    case = spoiled(np.s_[:40, :2], 1e9)
    with pytest.warns(jgen.ConvergenceWarning, match="more digits than float32 has. Use float64"):
        model, info = jgen.fit_logistic(case.x, case.y)
    assert info.imprecise and not info.converged and not info.separable
    held_out = log_loss(model.predict_log_proba(case.held_out), case.truth)
    assert_allclose(held_out, optimum(case, l2=1).held_out_loss, rtol=2e-3)
    case = case.rounded(np.float64)
    assert_optimal(jgen.sklearn.LogisticRegression().fit(case.x, case.y).model_, case, PENALTIES["l2"])


@pytest.mark.parametrize("seed", range(10))
def test_cauchy_columns_are_not_separable_and_have_statsmodels_standard_errors(seed):
    rng = np.random.default_rng(seed)
    x = rng.standard_cauchy((ROWS, 6)).astype(np.float32)
    y = x @ rng.normal(size=6) + rng.logistic(size=ROWS) > 0
    model, info = jgen.fit_logistic(x, y, l2=0, standard_errors=True)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        peer = sm.GLM(y, sm.add_constant(x.astype(np.float64), prepend=False), sm.families.Binomial()).fit(tol=1e-12)
    assert_allclose(np.append(model.weights[1], model.bias[1]), peer.params, atol=2e-3)
    assert_allclose(np.column_stack(info.standard_errors)[1], peer.bse, rtol=1e-3)


def test_standard_errors_beside_sentinels_and_in_extreme_units():
    case, units = spoiled(np.s_[:40, :2], -9999), np.array([1, 1, 1e-30, 1e30, 1, 1, 1])
    _, info = jgen.fit_logistic((case.x * units[:-1]).astype(np.float32), case.y, l2=0, standard_errors=True)
    peer = sm.Logit(case.y, sm.add_constant(case.x.astype(np.float64), prepend=False)).fit(disp=False)
    assert_allclose(np.column_stack(info.standard_errors)[1] * units, peer.bse, rtol=2e-3)


def test_a_column_is_dropped_only_if_it_follows_from_the_others():
    rng = np.random.default_rng(0)
    case = draw(rng, 2)
    celsius, start = (20 + 5 * case.x[:, 0]).astype(np.float32), 1.7e9 + rng.uniform(0, 3e7, ROWS)
    # Float32 holds these times to 128 seconds, so their difference is hardly more than rounding.
    end = start + rng.normal(60 + 60 * case.y, 10)
    x = np.column_stack([celsius, celsius + np.float32(273.15), start, end, case.x[:, 4:]]).astype(np.float32)
    model, info = jgen.fit_logistic(x, case.y, l2=0)
    assert (np.asarray(model.weights[1]) == 0).tolist() == [False, True, False, False, False, False]
    independent = np.delete(x, 1, 1)
    assert_allclose(
        info.objective, optimum(case._replace(x=independent, held_out=independent, truth=case.y)).objective, 1e-3
    )


@pytest.mark.parametrize("kind", ["apart", "touching", "rare value", "beside an outlier"])
def test_partial_separation_of_four_classes(kind):
    rng = np.random.default_rng(0)
    x, y, _, _ = draw(rng, 4)
    x[:, 0] = {
        "apart": x[:, 0] + 30 * (y < 2),
        "touching": rng.integers(4, size=ROWS) + 3 * (y < 2),
    }.get(kind, (y < 2) & (rng.random(ROWS) < 0.02))
    if kind == "beside an outlier":
        x[0, 1] = 1e5
    with pytest.warns(jgen.ConvergenceWarning, match="separable"):
        _, info = jgen.fit_logistic(x.astype(np.float32), y, l2=0)
    assert info.separable and not info.converged


@pytest.mark.parametrize(("dtype", "classes"), [("float32", 2), ("float32", 4), ("float64", 2)])
def test_spoiled_problems_reach_the_optimum_or_say_so(dtype, classes):
    """Only sentinels can put the optimum out of float32's reach: weights must cancel on rows of several classes."""
    failures = 0
    for seed in range(36):
        rng, penalty = np.random.default_rng([seed, classes]), list(PENALTIES.values())[seed % 3]
        spoilers = [SPOILERS[i] for i in sorted(rng.choice(len(SPOILERS), rng.choice([1, 1, 2]), replace=False))]
        case = draw(rng, classes, spoilers).rounded(dtype)
        with jax.enable_x64(dtype == "float64"), warnings.catch_warnings(record=True, action="always") as warned:
            model, info = jgen.fit_logistic(case.x, case.y, **penalty)
        assert not info.separable and np.isfinite(np.asarray(model.weights)).all(), seed
        assert (jgen.ConvergenceWarning in [warning.category for warning in warned]) != bool(info.converged), seed
        if info.converged:
            assert_optimal(model, case, penalty)
        else:
            assert info.imprecise and dtype == "float32" and sentinel_rows in spoilers, seed
            failures += 1
    assert failures <= 4


@pytest.mark.parametrize("penalty", PENALTIES.values(), ids=PENALTIES)
def test_well_behaved_data_need_no_newton_steps(monkeypatch, penalty):
    monkeypatch.delattr(finishing, "rescale")
    case = draw(np.random.default_rng(0), 2).rounded(np.float32)
    assert_optimal(jgen.fit_logistic(case.x, case.y, **penalty)[0], case, penalty)
    if penalty["l2"]:
        incomes = case._replace(x=3e4 * case.x, held_out=3e4 * case.held_out)
        assert_optimal(jgen.fit_logistic(incomes.x, case.y, **penalty)[0], incomes, penalty)

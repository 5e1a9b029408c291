import pickle

import jax
import numpy as np
import pytest
import scipy.sparse
from scipy import optimize, special

import jgen
from jgen._calibration import fit, newton
from jgen._calibration.settings import best_settings
from jgen._programs import forget_programs
from tests.calibration.rows import COPIES, flags, log_loss

X, Y, _ = flags(2000)
NEW, NEW_Y, TRUTH = flags(2000, seed=1)
FIXED = jgen.Bernoulli(alpha=1)


@pytest.fixture(scope="module")
def model():
    return jgen.fit_calibrated(FIXED, X, Y)


def test_evidence_that_is_counted_four_times_gets_a_quarter_of_the_weight(model):
    assert float(model.weights[0]) == pytest.approx(1 / COPIES, rel=0.15)
    assert np.abs(model.predict_proba(NEW) - TRUTH).mean() < 0.02
    assert np.abs(jgen.fit(FIXED, X, Y).predict_proba(NEW) - TRUTH).mean() > 0.1
    np.testing.assert_allclose(model.experts[0].predict_proba(NEW), jgen.fit(FIXED, X, Y).predict_proba(NEW), atol=1e-5)


def test_the_weights_minimise_the_stated_objective():
    folds, shares, n = np.arange(len(Y)) % 5, np.bincount(Y) / len(Y), len(Y)
    model = jgen.fit_calibrated(FIXED, X, Y, folds=folds)
    held_out = np.asarray(jgen.out_of_fold(FIXED, X, Y, folds=folds, class_prior=shares), np.float64)

    def log_probabilities(parameters, scores):
        curves = [c * (np.arcsinh(scores / c) - np.arcsinh(np.log(shares) / c)) for c in (400, 20, 1)]
        return special.log_softmax(np.log(shares) + parameters[3:] + np.tensordot(parameters[:3], curves, 1), 1)

    def objective(parameters):
        penalty = ((parameters - np.repeat([0.05 / 3, 0], 3)) ** 2).sum() / 2
        return penalty - ((n * np.eye(3)[Y] + 1 / 3) / (n + 1) * log_probabilities(parameters, held_out)).sum()

    best = optimize.minimize(objective, np.zeros(6), bounds=[(0, None)] * 3 + [(None, None)] * 3, tol=1e-12).x
    expected = np.exp(log_probabilities(best, np.asarray(model.experts[0].predict_log_proba(NEW))))
    np.testing.assert_allclose(model.predict_proba(NEW), expected, atol=2e-3)
    loss = -log_probabilities(best, held_out)[np.arange(n), Y].mean()
    assert float(model.log_loss) == pytest.approx(loss, abs=1e-4)
    assert float(model.worth[0]) == pytest.approx(-shares @ np.log(shares) - loss, abs=1e-4)


def test_out_of_fold_is_what_refits_give():
    folds = np.arange(len(Y)) % 5
    found = np.asarray(jgen.out_of_fold(FIXED, X, Y, folds=folds))
    for fold in range(5):
        refit = jgen.fit(FIXED, X[folds != fold], Y[folds != fold])
        np.testing.assert_allclose(
            found[folds == fold], np.asarray(refit.predict_log_proba(X))[folds == fold], atol=2e-5
        )


def test_a_pool_takes_its_own_parts_and_drops_what_adds_nothing():
    noise = np.random.default_rng(2).integers(2, size=X.shape).astype(np.float32)
    families = {name: jgen.Product({name: FIXED}) for name in ("noise", "flags")}
    pool = jgen.fit_calibrated(families | {"again": families["flags"]}, {"flags": X, "noise": noise}, Y)
    assert pool.names == ("flags",)
    assert np.abs(pool.predict_proba({"flags": NEW, "noise": noise}) - TRUTH).mean() < 0.02
    assert pool.experts[0].sample(jax.random.key(0), [0, 1]).keys() == {"flags"}


def test_it_decides_and_takes_a_new_class_prior(model):
    found, costs = np.asarray(model.predict_proba(NEW)), np.array([[0, 1], [5, 0], [1, 1.5]])
    np.testing.assert_array_equal(model.decide(NEW, costs), (found @ costs).argmin(1))
    expected = found * [0.1, 0.1, 0.8] / np.bincount(Y)
    shifted = jgen.with_class_prior(model, [0.1, 0.1, 0.8])
    np.testing.assert_allclose(shifted.predict_proba(NEW), expected / expected.sum(1, keepdims=True), atol=1e-5)
    np.testing.assert_allclose(jgen.with_class_prior(shifted, None).predict_proba(NEW), found, atol=1e-6)


def test_it_saves_and_pickles(model, tmp_path):
    for summary in (True, False):
        jgen.save(tmp_path / "model.jgen", model, summary=summary)
        loaded = jgen.load(tmp_path / "model.jgen")
        assert (loaded.names, loaded.experts[0].summary is not None) == (model.names, summary)
        np.testing.assert_array_equal(loaded.predict_proba(NEW), model.predict_proba(NEW))
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict_proba(NEW), model.predict_proba(NEW))


def test_a_stream_and_a_bounded_sample_still_fit_the_experts_to_every_row(model, monkeypatch):
    monkeypatch.setattr(fit, "scored_rows", lambda _: 1000)
    order = np.argsort(Y, kind="stable")
    x, y = X[order], Y[order]
    passes = []

    def batches():
        passes.append(None)
        return ((x[start : start + 300], y[start : start + 300]) for start in range(0, len(y), 300))

    streamed, whole = jgen.fit_calibrated_stream(FIXED, batches, num_classes=3), jgen.fit_calibrated(FIXED, x, y)
    assert len(passes) == 2
    np.testing.assert_allclose(streamed.predict_proba(NEW), whole.predict_proba(NEW), atol=1e-5)
    np.testing.assert_allclose(streamed.experts[0].predict_proba(NEW), model.experts[0].predict_proba(NEW), atol=1e-5)
    assert np.abs(streamed.predict_proba(NEW) - TRUTH).mean() < 0.03


def test_the_rows_of_a_group_outside_the_sample_do_not_give_its_class_away(monkeypatch):
    monkeypatch.setattr(fit, "scored_rows", lambda _: 1000)
    groups = np.arange(len(Y)) % 20
    # A group's rows are all alike, and its class is arbitrary.
    x, y = np.random.default_rng(0).integers(2, size=(20, X.shape[1])).astype(np.float32)[groups], groups % 3
    by_row, by_group = (jgen.fit_calibrated(FIXED, x, y, folds=folds) for folds in (5, groups % 5))
    assert by_row.log_loss < 0.8 < 1 < by_group.log_loss
    np.testing.assert_array_equal(by_group.experts[0].summary.counts, np.bincount(y))


def test_every_class_keeps_its_share_though_classes_outnumber_the_scored_rows(monkeypatch):
    monkeypatch.setattr(fit, "scored_rows", lambda _: 2)
    np.testing.assert_allclose(jgen.fit_calibrated(FIXED, X, Y).class_prior, np.bincount(Y) / len(Y), rtol=1e-5)


@pytest.mark.parametrize("row", [3, 1500])
@pytest.mark.parametrize("bound", [1000, 4000])
def test_a_bad_cell_is_named_by_its_place_among_all_the_rows(monkeypatch, row, bound):
    monkeypatch.setattr(fit, "scored_rows", lambda _: bound)
    x = X.copy()
    x[row, 2] = np.inf
    with pytest.raises(jgen.DataError, match=f"inf in row {row}, column 2"):
        jgen.fit_calibrated(FIXED, x, Y, weights=np.arange(len(Y)) > 0)


def test_a_row_of_weight_zero_may_hold_anything(model):
    x, y = np.concatenate([np.full((1, X.shape[1]), np.inf, np.float32), X]), np.concatenate([[-1], Y])
    weighted = jgen.fit_calibrated(FIXED, x, y, weights=y >= 0)
    np.testing.assert_allclose(weighted.predict_proba(NEW), model.predict_proba(NEW), atol=1e-6)


def test_weights_shift_the_probabilities_as_the_class_shares_do():
    weighted = jgen.fit_calibrated(FIXED, X, Y, weights=np.where(Y == 2, 3.0, 1.0))
    expected = TRUTH * [1, 1, 3]
    assert np.abs(weighted.predict_proba(NEW) - expected / expected.sum(1, keepdims=True)).mean() < 0.025


@pytest.mark.parametrize("each", [1, 2])
def test_classes_of_one_or_two_rows_are_ranked_but_never_sure(each):
    x, y = np.repeat(np.eye(3, dtype=np.float32), each, 0).repeat(4, 1), np.arange(3).repeat(each)
    found = np.asarray(jgen.fit_calibrated(FIXED, x, y).predict_proba(np.resize(x, X.shape)))[: len(y)]
    np.testing.assert_array_equal(found.argmax(1), y)
    assert found.max() < 0.98 < np.asarray(jgen.fit(FIXED, x, y).predict_proba(np.resize(x, X.shape))).max()


def test_a_class_without_rows_has_no_probability():
    model = jgen.fit_calibrated(FIXED, X, 2 * (Y > 0))
    assert not np.asarray(model.predict_proba(NEW))[:, 1].any()
    with pytest.raises(jgen.NoEstimateError, match="Class 1 had no rows"):
        jgen.with_class_prior(model, [0.2, 0.3, 0.5])


def test_smoothing_is_chosen_only_where_it_was_left_out():
    random = np.random.default_rng(0)
    # Each column has a rare sign that is seen in one class alone, which a pseudo-count of 1 drowns.
    x = ((random.random(X.shape) < 0.02) & (np.arange(X.shape[1]) % 3 == Y[:, None])).astype(np.float32)
    x[:, :3] = X[:, :3]
    assert jgen.Bernoulli(1).open_settings() == jgen.Multinomial(1).open_settings() == {}
    assert jax.tree.structure(jgen.Markov(2)) == jax.tree.structure(jgen.Markov(2, alpha=3))
    family = jgen.fit_calibrated(jgen.Bernoulli(), x, Y).experts[0].family
    assert family.alpha == family.beta < 1


def test_the_search_finds_the_least_of_a_bowl_without_trying_everything():
    tried = []

    def loss(chosen):
        tried.append(tuple(chosen.values()))
        return abs(np.log((chosen["strength"] or 1) / 1000)) + (chosen["target"] != "b")

    options = {"strength": (None, 1, 10, 100, 1000, 10_000), "target": ("a", "b")}
    assert best_settings(options, loss) == {"strength": 1000, "target": "b"}
    assert len(set(tried)) == len(tried) < 12


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: jgen.fit_calibrated([], X, Y), ValueError, "at least one"),
        (lambda: jgen.fit_calibrated("tied", X, Y), TypeError, "must be a family"),
        (lambda: jgen.fit_calibrated(FIXED, X, Y, folds=1), ValueError, "folds must be"),
        (lambda: jgen.fit_calibrated(FIXED, X, Y, folds=[0, 1]), jgen.DataError, "for each of the 2000 rows"),
        (lambda: jgen.fit_calibrated(FIXED, X, Y, weights=0 * Y), jgen.DataError, "all zero"),
        (lambda: jgen.fit_calibrated([FIXED, jgen.Product({"a": FIXED})], X, Y), ValueError, "name that part"),
        (lambda: jgen.fit_calibrated_stream(FIXED, iter([(X, Y)]), num_classes=3), TypeError, "read twice"),
        (lambda: jax.jit(lambda x: jgen.fit_calibrated(FIXED, x, Y))(X), ValueError, "transformation"),
    ],
)
def test_bad_arguments_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.exhaustive
def test_sparse_rows_and_soft_labels_give_what_dense_rows_and_hard_labels_do(model):
    other = jgen.fit_calibrated(FIXED, scipy.sparse.csr_array(X), np.eye(3)[Y])
    np.testing.assert_allclose(other.predict_proba(scipy.sparse.csr_array(NEW)), model.predict_proba(NEW), atol=1e-4)


def heavy_tailed(rows, seed):
    random = np.random.default_rng(seed)
    y = random.integers(2, size=rows)
    return (random.normal(size=(rows, 3)) / np.sqrt(random.chisquare(2, (rows, 1)) / 2) + 2 * y[:, None]), y


@pytest.mark.exhaustive
def test_open_settings_are_chosen_and_the_result_transforms():
    (x, y), (new, new_y) = heavy_tailed(1000, 0), heavy_tailed(1000, 1)
    model = jgen.fit_calibrated([jgen.Gaussian("tied"), jgen.Bernoulli(threshold=1)], x, y)
    assert model.experts[0].family.tail_dof <= 5
    assert log_loss(model, new, new_y) < 0.8 * log_loss(jgen.fit(jgen.Gaussian("tied"), x, y), new, new_y)

    rows = new[:4].astype(np.float32)
    expected = model.predict_proba(rows)
    np.testing.assert_allclose(jax.jit(lambda m, x: m.predict_proba(x))(model, rows), expected, atol=1e-5)
    np.testing.assert_allclose(jax.vmap(model.predict_proba)(rows[:, None])[:, 0], expected, atol=1e-5)
    slope = jax.jit(jax.grad(lambda x: model.predict_proba(x)[:, 0].sum()))(rows)
    ahead, behind = (model.predict_proba(rows + np.float32([step, 0, 0]))[:, 0] for step in (0.01, -0.01))
    np.testing.assert_allclose(slope[:, 0], (ahead - behind) / 0.02, atol=2e-3)


@pytest.mark.exhaustive
def test_missing_cells_are_fitted_by_em_in_arrays_and_in_streams(monkeypatch):
    monkeypatch.setattr(fit, "scored_rows", lambda _: 600)
    x, y = heavy_tailed(1000, 0)
    x = np.where(np.random.default_rng(1).random(x.shape) < 0.1, np.nan, np.clip(x, -5, 5)).astype(np.float32)
    family = jgen.Gaussian("tied", tail_dof=5, strength=4, target="diag")
    model = jgen.fit_calibrated(family, x, y)
    np.testing.assert_allclose(model.experts[0].density.means, jgen.fit(family, x, y).density.means, atol=0.02)
    streamed = jgen.fit_calibrated_stream(family, [(x[:500], y[:500]), (x[500:], y[500:])], num_classes=2)
    np.testing.assert_allclose(streamed.predict_proba(x), model.predict_proba(x), atol=1e-3)
    assert log_loss(model, x, y) == pytest.approx(float(model.log_loss), abs=0.04)


@pytest.mark.exhaustive
def test_hundreds_of_classes_reach_the_optimum_of_the_full_newton_step(monkeypatch):
    random = np.random.default_rng(0)
    y = random.integers(300, size=2400)
    x = (random.random((2400, 24)) < random.uniform(0.05, 0.95, (300, 24))[y]).astype(np.float32).repeat(2, 1)
    by_diagonal = jgen.fit_calibrated(FIXED, x, y)
    monkeypatch.setattr(newton, "_MANY_CLASSES", 300)
    forget_programs()
    assert float(by_diagonal.log_loss) == pytest.approx(float(jgen.fit_calibrated(FIXED, x, y).log_loss), rel=1e-3)
    assert by_diagonal.log_loss < np.log(300) - 1


@pytest.mark.exhaustive
def test_sharded_rows_in_float64_give_what_host_rows_do(x64, monkeypatch):
    monkeypatch.setattr(fit, "scored_rows", lambda _: 1000)
    rows = jax.NamedSharding(jax.make_mesh((4,), ("rows",)), jax.P("rows"))
    x = X.astype(np.float64)
    sharded, host = jgen.fit_calibrated(FIXED, *jax.device_put((x, Y), rows)), jgen.fit_calibrated(FIXED, x, Y)
    assert sharded.dtype == np.float64
    np.testing.assert_allclose(sharded.predict_proba(x), host.predict_proba(x), atol=1e-10)

"""Cross-validation from one summary of each fold, against real refits."""

import jax
import numpy as np
import pytest
import scipy.sparse
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import GridSearchCV, PredefinedSplit, cross_val_score
from sklearn.naive_bayes import MultinomialNB

import jgen
from jgen._generative.validation import cross_validation, subsets
from jgen._generative.validation.folds import FoldDealer

ROWS = 60
RNG = np.random.default_rng(0)
LABELS = np.arange(ROWS) % 3
FOLDS = RNG.permutation(np.repeat(np.arange(4), [9, 14, 17, 20]))
NUMBERS = (RNG.normal(size=(ROWS, 4)) @ RNG.normal(size=(4, 4)) + LABELS[:, None]).astype(np.float32)
WORDS = RNG.poisson(0.5 + np.eye(3, 6)[LABELS]).astype(np.float32)
SHRINKAGES = [0.0, 0.1, 0.7]


def shrunk_lda(x, y=LABELS, shrinkages=SHRINKAGES, folds=FOLDS):
    return jgen.cross_validate([jgen.Gaussian(shrinkage=s) for s in shrinkages], x, y, folds=folds, method="ml")


def test_a_shrinkage_grid_matches_grid_search():
    search = GridSearchCV(
        LinearDiscriminantAnalysis(solver="lsqr"),
        {"shrinkage": SHRINKAGES},
        scoring=["accuracy", "neg_log_loss"],
        cv=PredefinedSplit(FOLDS),
        refit=False,
    ).fit(NUMBERS.astype(float), LABELS)
    accuracy, gain = (
        np.stack([search.cv_results_[f"split{i}_test_{name}"] for i in range(4)], 1) for name in search.scoring
    )
    scores = shrunk_lda(NUMBERS)
    np.testing.assert_allclose(scores.fold_accuracy, accuracy, rtol=1e-6)
    np.testing.assert_allclose(scores.fold_log_loss, -gain, rtol=1e-4)
    np.testing.assert_allclose(scores.accuracy, accuracy @ np.bincount(FOLDS) / ROWS, rtol=1e-6)
    np.testing.assert_allclose(scores.log_loss, -gain @ np.bincount(FOLDS) / ROWS, rtol=1e-4)
    np.testing.assert_array_equal(scores.summary.counts, [20, 20, 20])


def test_other_folds_and_priors_compile_nothing(compilations):
    shrunk_lda(NUMBERS)
    compilations.clear()
    shrunk_lda(NUMBERS, shrinkages=[0.2, 0.3, 0.4], folds=np.repeat(list("abcd"), [3, 30, 12, 15]))
    assert compilations == []


def test_a_wild_fold_does_not_spoil_the_fit_without_it():
    """Subtracting this fold's moments from the whole would leave nothing of the others in float32."""
    wild = np.where(FOLDS[:, None] == 1, NUMBERS * 1e5, NUMBERS)
    model = LinearDiscriminantAnalysis(solver="lsqr", shrinkage=0.1).fit(NUMBERS[FOLDS != 1], LABELS[FOLDS != 1])
    scores = model.decision_function(wild[FOLDS == 1].astype(float))
    expected = (scores.max(1) - scores[np.arange(14), LABELS[FOLDS == 1]]).mean()
    assert shrunk_lda(wild).fold_log_loss[1, 1] == pytest.approx(expected, rel=1e-4)


@pytest.mark.exhaustive
def test_every_family_matches_refits_with_weights_and_soft_labels(x64):
    def family(prior):
        discrete = {"bernoulli": jgen.Bernoulli, "multinomial": jgen.Multinomial, "poisson": jgen.Poisson}
        parts = {name: kind(prior) for name, kind in discrete.items()}
        parts |= {"categorical": jgen.Categorical(alpha=prior), "markov": jgen.Markov(3, alpha=prior)}
        return jgen.Product(parts | {kind: jgen.Gaussian(kind, strength=prior) for kind in ("full", "diag")})

    rng = np.random.default_rng(1)
    x = {"bernoulli": WORDS, "multinomial": scipy.sparse.csr_array(WORDS), "poisson": WORDS, "full": NUMBERS}
    x |= {"diag": np.where(rng.random(NUMBERS.shape) < 0.1, np.nan, NUMBERS.astype(float))}
    x |= {"categorical": rng.integers(0, 2, (ROWS, 2)), "markov": [rng.integers(0, 3, i % 7) for i in range(ROWS)]}
    y = 0.7 * np.eye(3)[LABELS] + 0.3 * rng.dirichlet(np.ones(3), ROWS)
    weights = rng.uniform(0.5, 2, ROWS) * (np.arange(ROWS) > 2)
    scores = jgen.cross_validate([family(0.5), family(8)], x, y, folds=FOLDS, weights=weights)
    for (candidate, fold), loss in np.ndenumerate(scores.fold_log_loss):
        model = jgen.fit(family([0.5, 8][candidate]), x, y, weights=weights * (fold != FOLDS))
        found, held_out = np.asarray(model.predict_log_proba(x)), weights * (fold == FOLDS)
        assert loss == pytest.approx(np.average(-(y * found).sum(1), weights=held_out), rel=1e-10)
        right = np.average(y[np.arange(ROWS), found.argmax(1)], weights=held_out)
        assert float(scores.fold_accuracy[candidate, fold]) == pytest.approx(right, rel=1e-10)


def multinomial_loss(alpha):
    losses = cross_val_score(
        MultinomialNB(alpha=alpha), WORDS.astype(float), LABELS, cv=PredefinedSplit(FOLDS), scoring="neg_log_loss"
    )
    return -losses @ np.bincount(FOLDS) / ROWS


def test_many_blocks_and_batches_of_candidates_match_scikit_learn(monkeypatch):
    monkeypatch.setattr(cross_validation, "_GRID_CELLS", 2 * 3 * 6)
    monkeypatch.setattr(subsets, "block_rows", lambda *_: 8)
    monkeypatch.setattr(subsets, "_FEWEST_ROWS", 8)
    alphas = [0.1, 1, 10]
    scores = jgen.cross_validate([jgen.Multinomial(alpha) for alpha in alphas], WORDS, LABELS, folds=FOLDS)
    np.testing.assert_allclose(scores.log_loss, [multinomial_loss(alpha) for alpha in alphas], rtol=1e-5)


def test_the_score_is_differentiable_and_a_bad_value_makes_it_nan():
    @jax.jit
    @jax.value_and_grad
    def loss(alpha, x, y):
        return jgen.cross_validate(jgen.Multinomial(alpha), x, y, folds=FOLDS, num_classes=3).log_loss

    expected = multinomial_loss(2), (multinomial_loss(2.001) - multinomial_loss(1.999)) / 0.002
    np.testing.assert_allclose(loss(2.0, WORDS, LABELS), expected, rtol=1e-4)
    assert np.isnan(loss(2.0, WORDS - np.eye(ROWS, 6, dtype=np.float32) * 9, LABELS)[0])
    assert np.isnan(loss(2.0, WORDS, LABELS + 1)[0])


def test_a_number_of_folds_shares_out_each_class():
    y = np.repeat([0, 1, 2], [4, 16, 40])
    folds = FoldDealer(4).deal(y, range(3))
    assert [np.bincount(y[folds == fold]).tolist() for fold in range(4)] == [[1, 4, 10]] * 4
    np.testing.assert_array_equal(
        shrunk_lda(NUMBERS, y, folds=4).log_loss, shrunk_lda(NUMBERS, y, folds=folds).log_loss
    )


def test_a_class_that_one_fold_holds_whole_costs_infinite_loss_there():
    scores = shrunk_lda(NUMBERS, np.where(FOLDS == 0, 2, LABELS % 2))
    assert np.isposinf(scores.fold_log_loss).tolist() == [[True, False, False, False]] * 3
    assert not np.any(scores.fold_accuracy[:, 0])


def test_a_missing_estimate_names_the_candidate_and_the_fold():
    x = NUMBERS.copy()
    x[FOLDS != 2, 0] = LABELS[FOLDS != 2]
    with pytest.raises(jgen.NoEstimateError, match=r"Candidate 1 cannot be fitted without fold 2\. The pooled"):
        shrunk_lda(x, shrinkages=[0.5, 0, 0.1])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"folds": 1}, "from 2 to the 60 rows"),
        ({"folds": 61}, "from 2 to the 60 rows"),
        ({"folds": FOLDS[1:]}, "each of the 60 rows"),
        ({"folds": 0 * FOLDS}, "same fold"),
        ({"families": []}, "at least one"),
        ({"families": [jgen.Bernoulli(), jgen.Poisson()]}, "candidate 1 differs"),
        ({"families": [jgen.Bernoulli(), jgen.Bernoulli(threshold=1)]}, "one summary cannot serve"),
        ({"x": np.where(np.arange(ROWS)[:, None] == 41, np.inf, WORDS)}, "inf in row 41, column 0"),
    ],
)
def test_bad_arguments_are_named(change, message):
    with pytest.raises(ValueError, match=message):
        jgen.cross_validate(**{"families": jgen.Bernoulli(), "x": WORDS, "y": LABELS, "folds": FOLDS} | change)


@pytest.mark.parametrize("covariance", ["tied", "full"])
@pytest.mark.exhaustive
def test_missing_cells_are_refitted_by_em(covariance):
    rng, y, folds = np.random.default_rng(0), np.arange(120) % 2, np.arange(120) // 40
    x = (rng.normal(size=(120, 3)) @ np.triu(np.ones((3, 3))) + y[:, None]).astype(np.float32)
    x[rng.random(x.shape) < 0.15] = np.nan
    candidates = [jgen.Gaussian(covariance, strength=strength) for strength in (1, 100)]
    found = jgen.cross_validate(candidates, x, y, folds=folds)
    for number, family in enumerate(candidates):
        for fold in range(3):
            held = folds == fold
            scores = np.asarray(jgen.fit(family, x[~held], y[~held]).predict_log_proba(x[held]))
            np.testing.assert_allclose(
                found.fold_log_loss[number, fold], -scores[np.arange(40), y[held]].mean(), rtol=1e-3
            )
    best = int(found.log_loss.argmin())
    np.testing.assert_allclose(
        jgen.estimate(candidates[best], found.summary).logits(x), jgen.fit(candidates[best], x, y).logits(x), atol=1e-3
    )

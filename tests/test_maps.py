"""The maps of `jgen.maps`."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.metrics.pairwise import euclidean_distances, rbf_kernel
from sklearn.preprocessing import OneHotEncoder, normalize

import jgen
from jgen import maps

ROWS, KEY = 1000, jax.random.key(0)
RNG = np.random.default_rng(0)
X = RNG.normal(size=(ROWS, 4)).astype(np.float32)
CODES = RNG.integers(0, [2, 3, 5, 1], (ROWS, 4))
Y = ((X[:, 0] > 0) ^ (CODES[:, 0] == 1)).astype(int)
DIAG, TIED = jgen.Gaussian("diag"), jgen.Gaussian("tied", target="spherical")
TABLE = maps.Joined({"numbers": maps.NormalScores(), "codes": maps.OneHot()})
KERNEL = jgen.Mapped(maps.Chain(TABLE, maps.Landmarks(64)), TIED)


def learned(map, x, **options):
    return jgen.learn(jgen.Mapped(map, DIAG), x, Y, **options).map


def with_holes(x):
    return np.where(np.random.default_rng(1).random(x.shape) < 0.05, np.nan, x).astype(np.float32)


def test_normal_scores_follow_the_mid_ranks():
    x = with_holes(np.c_[X[:, 0], np.exp(3 * X[:, 1]), CODES[:, 2], np.full(ROWS, 0.1)])
    found = np.asarray(learned(maps.NormalScores(), x)(x))
    expected = stats.norm.ppf((stats.rankdata(x, axis=0, nan_policy="omit") - 0.5) / (~np.isnan(x)).sum(0))
    assert_array_equal(np.isnan(found), np.isnan(x))
    assert abs(found - expected)[abs(expected) < 2.4].max() < 0.1
    assert_allclose(found[:, 2:], expected[:, 2:], atol=1e-5)
    assert_array_equal(learned(maps.NormalScores(fill=True), x)(x), np.nan_to_num(found))


def test_normal_scores_respect_weights_and_disclose_no_value():
    weights = np.where(X[:, 0] > 0, 4, 1)
    scores = learned(maps.NormalScores(), X, weights=weights)
    assert_allclose(
        scores(np.zeros((1, 4)))[0, 0], stats.norm.ppf(weights[X[:, 0] < 0].sum() / weights.sum()), atol=0.05
    )
    assert not np.isin(scores.knots.high, X).any()


@pytest.mark.exhaustive
def test_normal_scores_keep_far_digits_and_bear_huge_values():
    family, x = jgen.Mapped(maps.NormalScores(), DIAG), X.astype(np.float64)
    near, far = (jgen.fit(family, x + origin, Y).predict_proba(x + origin) for origin in (0, 1.7e9))
    assert_allclose(far, near, atol=1e-4)
    x[:9], x[9:18] = 3e38, -3e38
    assert np.isfinite(jgen.fit(family, x, Y).predict_proba(x)).all()


@pytest.mark.exhaustive
def test_normal_scores_give_a_copula_that_samples_and_imputes():
    x = np.exp(X + 3 * X[:, :1] * [0, 1, 0, 0]).astype(np.float32)
    model = jgen.fit(jgen.Mapped(maps.NormalScores(), jgen.Gaussian("tied")), with_holes(x), Y)
    drawn = np.asarray(model.sample(KEY, Y))
    assert stats.ks_2samp(drawn, x).statistic.max() < 0.06
    assert_allclose(stats.spearmanr(drawn).statistic, stats.spearmanr(x).statistic, atol=0.12)
    lacking = np.isnan(with_holes(x)[:, 1])
    assert stats.spearmanr(model.impute(with_holes(x))[lacking, 1], x[lacking, 1]).statistic > 0.85


def test_one_hot_has_a_feature_for_each_level():
    one_hot, expected = learned(maps.OneHot(), CODES), OneHotEncoder(sparse_output=False).fit_transform(CODES)
    assert_array_equal(one_hot(CODES), np.pad(expected, ((0, 0), (0, 5))))
    assert not one_hot(np.tile([-1, np.nan, 9, 1e6], (ROWS, 1))).any()


def test_unit_length():
    x = np.float32([[3, 4, 0, 0], [3e30, 4e30, 0, 1], [0, 0, 0, 0], [3e-30, 0, 4e-30, 0], [1, 1, np.nan, 1]])
    found = maps.UnitLength()(x)
    assert_allclose(found[:4], normalize(x[:4] / np.float64([[1], [1e30], [1], [1e-30]])), atol=1e-6)
    assert_allclose(found[4], [0.5, 0.5, np.nan, 0.5], atol=1e-6)


def test_landmarks_are_nystroem_features_of_centres_that_are_no_rows():
    landmarks = learned(maps.Landmarks(64, bandwidth=0.5, guided=False), X)
    rows = (X - X.mean(0)) / np.sqrt(X.var(0, dtype=float).sum()) / 0.5
    centres, features = np.asarray(landmarks.landmarks, float), np.asarray(landmarks(X), float)
    across = rbf_kernel(rows, centres, gamma=1)
    expected = across @ np.linalg.pinv(rbf_kernel(centres, gamma=1), 1e-6, hermitian=True) @ across.T
    assert_allclose(features @ features.T, expected, atol=1e-3)
    assert euclidean_distances(centres, rows).min() > 1e-3


@pytest.mark.exhaustive
def test_random_features_approach_the_kernel_whatever_the_order_of_columns():
    x = X * np.float32([1, 2, 3, 0]) + 5
    features, swapped = (np.asarray(learned(maps.RandomFeatures(4096, bandwidth=2), a)(a)) for a in (x, x[:, ::-1]))
    assert_allclose(features @ features.T, rbf_kernel(x, gamma=1 / (4 * x.var(0).sum())), atol=0.06)
    assert_allclose(swapped, features, atol=1e-5)
    assert not np.allclose(learned(maps.RandomFeatures(4096, bandwidth=2, seed=1), x)(x), features, atol=1e-3)


def test_a_kernel_on_numbers_and_categories_finds_their_interaction(tmp_path):
    x = {"numbers": with_holes(X), "codes": with_holes(CODES)}
    model = jgen.fit(KERNEL, x, Y)
    found, complete = np.asarray(model.predict_proba(x)), ~np.isnan(x["numbers"][:, 0] + x["codes"][:, 0])
    assert (found.argmax(1) == Y)[complete].mean() > 0.95
    factors = np.diag(model.family.map.maps[1].scaling.stretch)
    assert factors[16] > 2 * factors[17:].max()

    jgen.save(tmp_path / "model.jgen", pickle.loads(pickle.dumps(model)))
    assert_array_equal(jgen.load(tmp_path / "model.jgen").predict_proba(x), found)

    # The last column of codes is constant already.
    other = {"numbers": x["numbers"][:, ::-1], "codes": np.c_[np.full(ROWS, np.nan), x["codes"][:, 2::-1]]}
    x["codes"][:, 3], other["codes"] = 0, other["codes"].astype(np.float32)
    assert_allclose(jgen.fit(KERNEL, other, Y).predict_proba(other), jgen.fit(KERNEL, x, Y).predict_proba(x), atol=2e-3)


@pytest.mark.exhaustive
@pytest.mark.parametrize("rows", [1, 2, 3, 7, 40])
def test_a_kernel_bears_almost_no_rows(rows):
    x = {"numbers": X[:rows], "codes": CODES[:rows]}
    found = jgen.fit(KERNEL, x, Y[:rows], num_classes=2).predict_proba({"numbers": X[:9] * 1e30, "codes": CODES[:9]})
    assert_allclose(found.sum(1), 1, rtol=1e-6)


class Repeated(maps.Map):
    """So many features that a block takes several chunks. Only the first four are not 0."""

    def features(self, x):
        assert len(x) <= 256
        return jnp.pad(jnp.tanh(x), ((0, 0), (0, 2**12)))


def test_wide_features_are_made_a_few_rows_at_a_time():
    family, y = jgen.Mapped(Repeated(), jgen.Gaussian("diag", ridge=1)), (X[:, 0] > 0.5).astype(int)
    model, plain = jgen.fit(family, X, y, method="ml"), jgen.fit(family.family, np.tanh(X), y, method="ml")
    assert_allclose(model.predict_proba(X), plain.predict_proba(np.tanh(X)), atol=1e-4)


@pytest.mark.exhaustive
def test_a_chain_takes_functions_and_names_the_row_that_they_fail_on():
    family, x = jgen.Mapped(maps.Chain(jnp.log, maps.UnitLength()), jgen.Gaussian("tied")), np.exp(X)
    expected = LinearDiscriminantAnalysis().fit(normalize(X), Y).predict_proba(normalize(X))
    assert_allclose(jgen.fit(family, x, Y, method="ml").predict_proba(x), expected, atol=1e-5)
    x[7, 1] = -1
    with pytest.raises(jgen.DataError, match="In row 7 of x, the map must give finite values"):
        jgen.fit(family, x, Y)
    with pytest.raises(jgen.DataError, match=r"In row \d+ of x, after the map, a count must be"):
        jgen.fit(jgen.Mapped(maps.UnitLength(), jgen.Poisson()), X, Y)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: maps.Landmarks(0), "count must be a whole number"),
        (lambda: maps.Landmarks(bandwidth=[1, 2]), "bandwidth must be a single number"),
        (lambda: maps.RandomFeatures(7), "count must be even"),
        (lambda: maps.Chain(maps.NormalScores), "takes maps, such as"),
        (lambda: maps.Chain(maps.UnitLength(), TABLE), "only the first may take a dict"),
        (lambda: maps.NormalScores()(X), "yet to learn"),
        (lambda: learned(maps.NormalScores(), X)(X[:, :1]), "x has 1 columns, but NormalScores has learned from 4"),
        (lambda: jgen.Mapped(TABLE, jgen.Product({"numbers": DIAG})), "one matrix, not a dict"),
    ],
)
def test_bad_arguments_are_named(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()


@pytest.mark.exhaustive
def test_very_wide_rows_are_stretched_along_their_columns():
    x = np.pad(X, ((0, 0), (0, 1021)))
    landmarks = jgen.learn(jgen.Mapped(maps.Landmarks(32), DIAG), x, X[:, 2] > 0).map
    factors = np.asarray(landmarks.scaling.factors)
    assert landmarks.scaling.stretch is None and factors[2] > 2 * np.delete(factors, 2).max()

"""`Binned` and `TreeAugmented`."""

import itertools
import pickle

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.sparse.csgraph import minimum_spanning_tree
from sklearn.metrics import mutual_info_score
from sklearn.naive_bayes import CategoricalNB

import jgen
from jgen import maps

ROWS, KEY = 1000, jax.random.key(0)
RNG = np.random.default_rng(0)
Y = np.arange(ROWS) % 2
NUMBERS = (RNG.normal(size=(ROWS, 4)) * (1 + Y[:, None])).astype(np.float32)


def chained():
    """Column 0 leads to 1 and 3, and 1 to 2. Column 4 depends on the class alone."""
    x = RNG.integers(0, 3, (ROWS, 5))
    x[:, 0] = RNG.binomial(2, 0.2 + 0.6 * Y)
    for child, parent in (1, 0), (2, 1), (3, 0):
        x[:, child] = np.where(RNG.random(ROWS) < 0.6, (x[:, parent] + Y) % 3, x[:, child])
    return x.astype(np.float32)


CODES = chained()
HOLES = np.where(RNG.random(CODES.shape) < 0.25, np.nan, CODES).astype(np.float32)


def links(model):
    return {frozenset(pair) for pair in enumerate(np.asarray(model.density.parents).tolist()) if pair[1] >= 0}


def reference(x, parents, shrinkage, queries):
    """log p(query | class) of complete queries, by counting."""

    def shrunk(column, rows, simpler):
        counts = np.array([(x[rows, column] == code).sum() for code in range(3)])
        return (counts + shrinkage * simpler) / (counts.sum() + shrinkage)

    scores = np.zeros((len(queries), 2))
    for label, (column, parent) in itertools.product(range(2), enumerate(parents)):
        overall = np.array([(x[:, column] == code).sum() + 1 for code in range(3)])
        naive = shrunk(column, label == Y, overall / overall.sum())
        table = [naive if parent < 0 else shrunk(column, (label == Y) & (x[:, parent] == p), naive) for p in range(3)]
        scores[:, label] += np.log(np.array(table)[queries[:, parent].astype(int), queries[:, column].astype(int)])
    return scores


def test_binned_is_naive_bayes_on_quantile_bins():
    model = jgen.fit(jgen.Binned(4), NUMBERS, Y)
    edges = np.quantile(NUMBERS.astype(float), [0.25, 0.5, 0.75], 0, method="averaged_inverted_cdf").T
    assert_allclose(model.family.map.edges, edges, atol=1e-7)
    codes = (NUMBERS[:, :, None] > edges[None]).sum(2)
    assert_allclose(model.predict_proba(NUMBERS), CategoricalNB().fit(codes, Y).predict_proba(codes), atol=1e-6)


def test_ties_share_a_bin_and_leave_the_other_bins_to_the_other_values():
    order = np.arange(ROWS)
    x = np.c_[np.maximum(order - 909, 0), np.minimum(order, 90), np.digitize(order, [5, 10, 20]), np.full(ROWS, 7)]
    edges = jgen.learn(jgen.Binned(4), x.astype(np.float32), Y).map.edges
    assert [each.tolist() for each in edges] == [[0.5, 30.5, 60.5], [29.5, 59.5, 89.5], [0.5, 1.5, 2.5], []]


def test_a_constant_or_missing_column_says_nothing():
    x, y = NUMBERS.copy(), (np.arange(ROWS) % 10 == 0).astype(int)
    x[:, 2], x[:, 3] = 7, np.nan
    model = jgen.fit(jgen.Binned(4), x, y)
    codes = np.asarray(model.family.map(x))[:, :2]
    assert_allclose(model.predict_proba(NUMBERS), CategoricalNB().fit(codes, y).predict_proba(codes), atol=1e-6)


@pytest.mark.exhaustive
def test_samples_of_bins_are_numbers_like_the_rows():
    x = np.c_[NUMBERS[:, :3], CODES[:, 0]]
    model = jgen.fit(jgen.Binned(16), x, Y)
    drawn = np.asarray(model.sample(KEY, Y))
    assert max(stats.ks_2samp(drawn[label == Y], x[label == Y]).statistic.max() for label in (0, 1)) < 0.08
    assert set(drawn[:, 3]) == {0, 1, 2}


def test_the_tree_is_chow_and_lius_without_the_edges_that_do_not_pay():
    def gain(i, j):
        return sum(ROWS / 2 * mutual_info_score(*CODES[label == Y][:, [i, j]].T.astype(int)) - 4 for label in (0, 1))

    gains = np.array([[max(gain(i, j), 0) * (i < j) for j in range(5)] for i in range(5)])
    expected = {frozenset(map(int, pair)) for pair in zip(*minimum_spanning_tree(-gains).nonzero(), strict=True)}
    assert links(jgen.fit(jgen.TreeAugmented(), CODES, Y)) == expected
    assert expected == {frozenset(pair) for pair in [(0, 1), (1, 2), (0, 3)]}


@pytest.mark.parametrize("x", [CODES, HOLES], ids=["complete", "holes"])
def test_tables_shrink_toward_the_naive_ones_and_missing_cells_are_summed_out(x):
    model, grid = jgen.fit(jgen.TreeAugmented(7.0), x, Y), np.array(list(itertools.product(range(3), repeat=5)))
    joint = np.exp(reference(x, np.asarray(model.density.parents), 7, grid))
    for queries in (CODES, HOLES):
        matches = ((queries[:, None] == grid[None]) | np.isnan(queries)[:, None]).all(2)
        assert_allclose(model.log_likelihood(queries), np.log(matches @ joint), atol=1e-5)
    # A new level is a missing one.
    assert_array_equal(model.log_likelihood(np.nan_to_num(HOLES, nan=9)), model.log_likelihood(HOLES))


def test_the_order_of_columns_and_the_names_of_levels_do_not_matter():
    family = jgen.TreeAugmented(7.0)
    renamed = 1000 - 7 * HOLES[:, ::-1]
    found = jgen.fit(family, renamed, Y).log_likelihood(renamed)
    assert_allclose(found, jgen.fit(family, HOLES, Y).log_likelihood(HOLES), atol=1e-5)


@pytest.mark.exhaustive
def test_a_long_row_with_missing_cells_does_not_underflow():
    x = np.where(RNG.random((ROWS, 200)) < 0.2, CODES[:, :1], RNG.integers(0, 3, (ROWS, 200))).astype(np.float32)
    x[:, 0] = CODES[:, 0]
    model = jgen.fit(jgen.TreeAugmented(), x, Y)
    found = [model.log_likelihood(np.c_[np.full(ROWS, np.float32(code)), x[:, 1:]]) for code in (-1, 0, 1, 2)]
    assert_allclose(found[0], np.logaddexp.reduce(found[1:]), rtol=2e-6)


@pytest.mark.exhaustive
def test_samples_follow_the_tree():
    model, grid = jgen.fit(jgen.TreeAugmented(7.0), CODES, Y), np.array(list(itertools.product(range(3), repeat=5)))
    drawn = np.asarray(model.sample(KEY, np.ones(200_000, int)))
    expected = np.exp(reference(CODES, np.asarray(model.density.parents), 7, grid)[:, 1]) * len(drawn)
    assert stats.chisquare(np.bincount(drawn @ 3 ** np.arange(5)[::-1], minlength=len(grid)), expected).pvalue > 1e-3


@pytest.mark.exhaustive
def test_the_rarer_levels_of_a_crowded_column_count_as_one():
    x = np.c_[CODES[:, :4], np.where(CODES[:, 4] == 2, np.arange(ROWS) + 5, CODES[:, 4])].astype(np.float32)
    found = jgen.fit(jgen.TreeAugmented(most_levels=3), x, Y).log_likelihood(x)
    assert_allclose(found, jgen.fit(jgen.TreeAugmented(), CODES, Y).log_likelihood(CODES), atol=1e-5)


@pytest.mark.exhaustive
def test_one_tree_links_bins_and_categories(tmp_path):
    family = jgen.Mapped(maps.Joined({"size": maps.Bins(4), "kind": maps.Codes()}), jgen.TreeAugmented())
    x = {"size": NUMBERS[:, :1] / 10 + (CODES[:, 4:] + Y[:, None]) % 3, "kind": CODES[:, 4:]}
    model = jgen.fit(family, x, Y)
    assert links(model) == {frozenset((0, 1))} and (model.predict(x) == Y).mean() > 0.85
    drawn = model.sample(KEY, Y)
    assert (model.predict(drawn) == Y).mean() > 0.85 and set(np.asarray(drawn["kind"])[:, 0]) == {0, 1, 2}
    jgen.save(tmp_path / "model.jgen", pickle.loads(pickle.dumps(model)))
    assert_array_equal(jgen.load(tmp_path / "model.jgen").predict_proba(x), model.predict_proba(x))


def test_shrinkage_is_open_until_it_is_given_and_new_values_do_not_recompile(compilations):
    assert jgen.TreeAugmented(2).open_settings() == {}
    family = jgen.learn(jgen.TreeAugmented(), CODES, Y)
    summary, found = jgen.summarize(family, CODES, Y), []
    for value in family.open_settings()["shrinkage"]:
        compilations.clear()
        model = jgen.estimate(family.with_settings({"shrinkage": value}), summary)
        found.append((model.log_likelihood(CODES), reference(CODES, np.asarray(model.density.parents), value, CODES)))
    assert compilations == []
    assert_allclose(*zip(*found, strict=True), atol=1e-5)

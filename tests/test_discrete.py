"""Inputs that break naive Bayes and Markov classifiers."""

import tracemalloc

import jax
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.naive_bayes import BernoulliNB

import jgen


def chance(family, x, y, query, **options):
    return np.asarray(jgen.fit(family, x, y, **options).predict_proba([query]))[0]


def test_zero_times_log_zero_is_zero():
    assert_allclose(
        chance(jgen.Multinomial(), [[3, 1, 0], [1, 1, 2]], [0, 1], [1, 0, 0], method="ml"), [0.75, 0.25], 1e-6
    )
    assert chance(jgen.Multinomial(), [[3, 1, 0], [1, 1, 2]], [0, 1], [1, 0, 1], method="ml").tolist() == [0, 1]


def test_a_row_impossible_under_every_class_is_an_error():
    model = jgen.fit(jgen.Categorical(), [[0, 0], [1, 1]], [0, 1], method="ml")
    for ask in (model.predict, model.predict_proba):
        with pytest.raises(jgen.DataError, match=r"Row 1 .* alpha"):
            ask([[0, 0], [0, 1]])


@pytest.mark.parametrize("code", [2, -1, np.nan, 2**32])
def test_an_unseen_level_counts_as_missing(code):
    assert_allclose(chance(jgen.Categorical(), [[0, 0], [1, 1]], [0, 1], [0, code]), [2 / 3, 1 / 3], 1e-6)


@pytest.mark.parametrize(
    ("family", "x"), [(jgen.Categorical(), [[0, 0.2], [1, 0.8]]), (jgen.Multinomial(), [[0, -1, 0], [1, 1, 1]])]
)
def test_bad_codes_and_counts_name_the_column(family, x):
    with pytest.raises(jgen.DataError, match="row 0, column 1"):
        jgen.fit(family, x, [0, 1])


def test_a_bad_sparse_entry_names_its_place():
    x = scipy.sparse.csr_array(([1.0, 2, -3], ([0, 2, 2], [5, 1, 77])), (3, 90))
    with pytest.raises(jgen.DataError, match=r"-3.0 in row 2, column 77"):
        jgen.fit(jgen.Poisson(), x, [0, 1, 1])


def test_the_threshold_applies_in_prediction():
    found = chance(jgen.Bernoulli(), [[5], [5], [5], [0], [0]], [0, 0, 1, 1, 2], [8])
    assert_allclose(found, np.array([0.4 * 3 / 4, 0.4 * 2 / 4, 0.2 / 3]) / (17 / 30), 1e-6)


def test_small_integer_types_do_not_wrap():
    counts = jgen.fit(jgen.Multinomial(), np.full((2, 1), 200, np.uint8), np.zeros(2, np.uint8))
    assert counts.posterior().concentration.item() == 401
    assert jgen.fit(jgen.Bernoulli(), np.ones((300, 1), bool), np.zeros(300, bool)).posterior().alpha.item() == 301
    symbols, y = np.random.default_rng(0).integers(0, 20, (6, 30)), np.arange(6) % 2
    narrow, wide = (jgen.fit(jgen.Markov(20), symbols.astype(kind), y) for kind in (np.uint8, np.int32))
    assert_allclose(narrow.density.transitions, wide.density.transitions)
    assert narrow.posterior().concentration[0, 1 + symbols[0, 0], symbols[0, 1]] >= 2


def test_one_class_a_batch():
    family = jgen.Multinomial()
    parts = [jgen.summarize(family, [row], [label]) for label, row in enumerate([[5, 1], [1, 5], [3, 3]])]
    assert_allclose(
        jgen.estimate(family, jgen.merge(*parts)).predict_proba([[2, 0]])[0], np.array([9, 1, 4]) / 14, 1e-6
    )


def test_parts_that_saw_different_levels_merge():
    family = jgen.Categorical()
    merged = jgen.merge(
        jgen.summarize(family, [[2, 0], [0, 0]], [0, 1]), jgen.summarize(family, [[0, 1], [0, 1]], [0, 1])
    )
    first, second = jgen.estimate(family, merged).density.probabilities
    assert_allclose(first, np.array([[2, 1, 2], [3, 1, 1]]) / 5, 1e-6)
    assert_allclose(second, 0.5)


def test_asymmetric_priors_and_a_dirichlet_class_prior():
    prior = jgen.conjugate.Dirichlet([3, 1])
    model = jgen.fit(jgen.Multinomial([10, 1, 1]), [[3, 1, 0], [1, 1, 2]], [0, 1], class_prior=prior)
    assert_allclose(model.density.probabilities, np.array([[13, 2, 1], [11, 2, 3]]) / 16, 1e-6)
    assert_allclose(model.class_prior, [4 / 6, 2 / 6], 1e-6)


def test_a_mode_that_does_not_exist_names_the_class():
    with pytest.raises(jgen.NoEstimateError, match=r"class 0 .* alpha"):
        jgen.fit(jgen.Multinomial(0.5), [[3, 1, 0], [1, 1, 2]], [0, 1], method="map")
    model = jgen.fit(jgen.Multinomial(2), [[3, 1, 0], [1, 1, 2]], [0, 1], method="map")
    assert_allclose(model.density.probabilities[0], np.array([4, 2, 1]) / 7, 1e-6)


def test_count_predictives_match_scipy(dtype):
    x, queries = np.array([[3, 1, 0], [1, 1, 2]], dtype), np.array([[0, 4, 1], [7, 0, 0]], dtype)
    found = jgen.fit(jgen.Multinomial(), x, [0, 1], method="predictive").log_likelihood(queries)
    assert_allclose(found[:, 0], stats.dirichlet_multinomial.logpmf(queries, x[0] + 1, queries.sum(1)), 1e-5)
    found = jgen.fit(jgen.Poisson(2, beta=1.5), x, [0, 1], method="predictive").log_likelihood(queries)
    assert_allclose(found[:, 0], stats.nbinom.logpmf(queries, x[0] + 2, 2.5 / 3.5).sum(1), 1e-5)


def test_the_default_poisson_prior_suits_large_counts():
    rates = jgen.fit(jgen.Poisson(), [[1000, 0, 1], [1200, 0, 1]], [0, 1]).density.rates
    assert_allclose(rates[:, 0], [1000, 1200], rtol=2e-3)


@pytest.mark.parametrize("method", ["ml", "map", "mean"])
def test_a_state_that_is_never_left_has_a_uniform_row(method):
    transitions = jgen.fit(jgen.Markov(3), [[0, 1, 0, 2]], [0], method=method).density.transitions[0]
    assert_allclose(transitions.sum(1), 1, 1e-6)
    assert_allclose(transitions[2], 1 / 3, 1e-6)


def test_short_and_empty_sequences():
    model = jgen.fit(jgen.Markov(2), [[0], [0], [1, 0]], [0, 0, 1])
    assert_allclose(model.predict_proba([[0], []]), [[9 / 11, 2 / 11], [2 / 3, 1 / 3]], 1e-6)
    assert_allclose(model.predict_proba([[]]), [[2 / 3, 1 / 3]], 1e-6)


def test_no_transition_crosses_a_gap_or_joins_two_sequences():
    counts = jgen.fit(jgen.Markov(2), [[0, -1, 1], [1, 1]], [0, 0]).posterior().concentration[0] - 1
    assert counts.tolist() == [[1, 1], [0, 0], [0, 1]]


def test_all_classes_share_one_alphabet():
    assert_allclose(chance(jgen.Markov(3), [[0, 0, 0], [0, 1, 2]], [0, 1], [0, 2]), [4 / 9, 5 / 9], 1e-6)


def test_a_second_order_chain_counts_triples_across_tiles():
    sequence = np.random.default_rng(0).integers(0, 3, 400)
    triples = np.zeros((3, 3, 3))
    np.add.at(triples, (sequence[:-2], sequence[1:-1], sequence[2:]), 1)
    model = jgen.fit(jgen.Markov(3, order=2), [[1, 2], sequence], [0, 1])
    assert_allclose(model.density.transitions[1], (triples + 1) / (triples + 1).sum(2, keepdims=True), 1e-6)


def test_one_long_sequence_does_not_pad_the_short_ones():
    sequences = [np.arange(300_000) % 2, *[np.array([0, 0])] * 2000]
    y = np.minimum(np.arange(2001), 1)
    jgen.fit(jgen.Markov(2), sequences, y)
    tracemalloc.start()
    model = jgen.fit(jgen.Markov(2), sequences, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6
    assert model.posterior().concentration[0, 1, 1] == 150_001
    assert model.predict(sequences).tolist() == y.tolist()


def test_a_huge_sparse_matrix_is_never_made_dense():
    rows, columns = 200_000, 500_000
    y = np.arange(rows) % 2
    x = scipy.sparse.csr_array((np.ones(rows), (np.arange(rows), y * (columns - 1))), (rows, columns))
    for family in (jgen.Bernoulli(), jgen.Multinomial(), jgen.Poisson()):
        assert np.array_equal(jgen.fit(family, x, y).predict(x), y)


def test_tables_too_large_are_refused_with_their_size():
    with pytest.raises(ValueError, match=r"100\^6"):
        jgen.Markov(100, order=5)
    with pytest.raises(ValueError, match="GiB"):
        jgen.fit(jgen.Markov(100, order=3), [[0]], [0], num_classes=50)
    with pytest.raises(ValueError, match="Column 1 holds the code 4,000,000,000"):
        jgen.fit(jgen.Categorical(), [[0, 4_000_000_000]], [0])


def test_bernoulli_counts_remember_their_threshold(tmp_path):
    x, y = np.float32([[1, 6], [7, 0], [3, 3], [0, 9]]), [0, 0, 1, 1]
    low, high = (jgen.summarize(jgen.Bernoulli(threshold=threshold), x, y) for threshold in (0, [0, 5]))
    jgen.save(tmp_path / "high.jgen", high)
    for other in (high, jgen.load(tmp_path / "high.jgen")):
        with pytest.raises(ValueError, match="different thresholds"):
            jgen.merge(low, other)
        with pytest.raises(jgen.DataError, match="Column 1 of x was summarized with another threshold"):
            jgen.estimate(jgen.Bernoulli(), other)
    assert np.isnan(
        jax.jit(lambda a, b: jgen.estimate(jgen.Bernoulli(), jgen.merge(a, b)).predict_proba(x))(low, high)
    ).all()
    assert_allclose(jgen.estimate(jgen.Bernoulli(2), jgen.merge(low, low)).density.probabilities[0], [6 / 8, 4 / 8])


def test_a_threshold_survives_a_traced_fit_of_several_blocks(monkeypatch):
    monkeypatch.setattr("jgen._numerics.platform.sizes._CPU_BLOCK", 32)
    x, y = np.random.default_rng(0).random((100, 2), np.float32), np.arange(100) % 2
    found = jax.jit(lambda x: jgen.fit(jgen.Bernoulli(threshold=0.5), x, y).predict_proba(x))(x)
    np.testing.assert_allclose(found, BernoulliNB(binarize=0.5).fit(x, y).predict_proba(x), atol=1e-6)

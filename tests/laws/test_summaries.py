"""Laws that every family obeys, in float32 and float64."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import log_softmax

import jgen
from tests.laws.cases import CASES, CLASSES, ROWS, name, take

pytestmark = pytest.mark.parametrize("case", CASES, ids=name)
seeds = st.integers(0, 2**16)
TOLERANCE = {np.float32: 2e-5, np.float64: 1e-11}


def summarize(case, x, y, weights=None):
    # Always passing weights lets these tests share one compiled program.
    weights = np.ones(len(y)) if weights is None else weights
    return jgen.summarize(case.family, x, y, weights=weights, num_classes=CLASSES)


def answers(case, summary, queries):
    return np.asarray(jgen.estimate(case.family, summary).predict_log_proba(queries))


def assert_same(case, summary, other, queries, dtype):
    assert_allclose(summary.counts, other.counts, rtol=TOLERANCE[dtype])
    expected = answers(case, other, queries)
    assert_allclose(answers(case, summary, queries), expected, rtol=TOLERANCE[dtype], atol=TOLERANCE[dtype])


@given(seed=seeds, cuts=st.lists(st.integers(2, ROWS // 2 - 1), min_size=1, max_size=4, unique=True))
def test_merging_any_split_in_any_order_gives_the_whole(case, dtype, seed, cuts):
    x, y = case.data(seed, dtype)
    # Sorted labels leave classes absent from most parts.
    parts = [summarize(case, take(x, rows), y[rows]) for rows in np.split(np.argsort(y), 2 * np.sort(cuts))]
    shuffled = [parts[i] for i in np.random.default_rng(seed).permutation(len(parts))]
    assert_same(case, jgen.merge(*shuffled), summarize(case, x, y), x, dtype)


@given(seed=seeds)
def test_an_integer_weight_repeats_the_row(case, dtype, seed):
    x, y = case.data(seed, dtype)
    weights = np.random.default_rng(seed).integers(0, 4, ROWS)
    rows = np.repeat(np.arange(ROWS), weights)
    assert_same(case, summarize(case, x, y, weights), summarize(case, take(x, rows), y[rows]), x, dtype)


@pytest.mark.parametrize("junk", [np.nan, np.inf, -7.5, 3e38])
def test_weight_zero_drops_the_row_whatever_it_holds(case, dtype, junk):
    x, y = case.data(0, dtype)
    kept = np.arange(ROWS) % 5 > 0
    spoiled = jax.tree.map(lambda part: np.where(kept[:, None], part, dtype(junk)), x)
    weighted = summarize(case, spoiled, np.where(kept, y, -3), kept)
    assert_same(case, weighted, summarize(case, take(x, kept), y[kept]), x, dtype)


@given(seed=seeds)
def test_soft_labels_are_weighted_copies_of_the_row(case, dtype, seed):
    x, y = case.data(seed, dtype, rows=60)
    assert_same(case, summarize(case, x, np.eye(CLASSES)[y]), summarize(case, x, y), x, dtype)
    soft = (np.eye(CLASSES)[y] + np.random.default_rng(seed).dirichlet(np.ones(CLASSES), len(y))) / 2
    rows, labels = np.divmod(np.arange(soft.size), CLASSES)
    assert_same(case, summarize(case, x, soft), summarize(case, take(x, rows), labels, soft.ravel()), x, dtype)


@given(seed=seeds, classes=st.permutations(range(CLASSES)))
def test_permuting_rows_and_classes_changes_only_the_order(case, dtype, seed, classes):
    x, y = case.data(seed, dtype)
    rows = np.random.default_rng(seed).permutation(ROWS)
    permuted = answers(case, summarize(case, take(x, rows), np.array(classes)[y[rows]]), x)
    expected = answers(case, summarize(case, x, y), x)
    assert_allclose(permuted[:, classes], expected, rtol=TOLERANCE[dtype], atol=TOLERANCE[dtype])


def test_maximum_likelihood_densities_match_scipy(case, dtype):
    x, y = case.data(1, dtype)
    model = jgen.estimate(case.family, summarize(case, x, y), method="ml")
    exact = jax.tree.map(np.float64, x)
    expected = np.stack([case.reference(exact, y, label, exact) for label in range(CLASSES)], 1)
    assert_allclose(model.log_likelihood(x), expected, rtol=TOLERANCE[dtype], atol=TOLERANCE[dtype])
    found = model.predict_log_proba(x)
    assert found.dtype == dtype
    assert_allclose(found, log_softmax(expected, 1), rtol=TOLERANCE[dtype], atol=TOLERANCE[dtype])


@given(seed=seeds, rows=st.integers(2, 12))
def test_probabilities_are_finite_and_sum_to_one_with_almost_no_data(case, dtype, seed, rows):
    x, y = case.data(seed, dtype)
    probabilities = np.exp(answers(case, summarize(case, take(x, slice(rows)), y[:rows]), x))
    assert_allclose(probabilities.sum(1), 1, rtol=TOLERANCE[dtype])


def test_a_bad_value_raises_with_its_place(case):
    x, y = case.data(0, np.float32)
    model = jgen.estimate(case.family, summarize(case, x, y))
    jax.tree.leaves(x)[0][17, 1] = case.invalid
    with pytest.raises(jgen.DataError, match=r"row 17, (column|position) 1, but"):
        summarize(case, x, y)
    with pytest.raises(jgen.DataError, match=r"row 17, (column|position) 1, but"):
        model.predict_log_proba(x)


@pytest.mark.exhaustive
def test_jit_and_vmap_agree_with_eager_and_turn_bad_values_into_nan(case):
    x, y = case.data(2, np.float32)
    weights = np.random.default_rng(0).uniform(0.5, 2, ROWS).astype(np.float32)
    xs, ys, ws, queries = jax.tree.map(lambda part: np.stack([part] * 5), (x, y, weights, x))
    jax.tree.leaves(xs)[0][1, 5, 0] = jax.tree.leaves(queries)[0][4, 9, 0] = case.invalid
    ys[2, 5], ws[3, 5] = -1, -0.5

    def run(x, y, weights, queries):
        return jgen.fit(case.family, x, y, weights=weights, num_classes=CLASSES).predict_log_proba(queries)

    found = np.asarray(jax.jit(jax.vmap(run))(xs, ys, ws, queries))
    assert_allclose(found[0], answers(case, summarize(case, x, y, weights), x), rtol=2e-5, atol=2e-5)
    assert np.isnan(found[1:4]).all()
    assert np.isnan(found[4, 9]).all() and np.isfinite(np.delete(found[4], 9, 0)).all()

"""The sample that a family learns from, and what becomes of what it learns."""

import jax
import numpy as np
import pytest
import scipy.sparse
from jax.sharding import NamedSharding, PartitionSpec
from numpy.testing import assert_allclose, assert_array_equal

import jgen
from jgen._data.dataset import labelled
from jgen._data.sample import sample_of

ROWS, SIZE = 50_000, 1000
X = np.arange(ROWS, dtype=np.float32)[:, None]
Y = np.searchsorted([30_000, ROWS - 4], X[:, 0], "right")
FEW_X, FEW_Y = np.random.default_rng(0).normal(size=(90, 3)).astype(np.float32), np.arange(90) % 3
BINNED = jgen.Binned(4)


def sample(*batches, family=None):
    parts = (labelled(family or jgen.Poisson(), x, y, *weights or [None], 3) for x, y, *weights in batches)
    return sample_of(parts, SIZE)


def test_sorted_rows_are_sampled_from_end_to_end_and_rare_classes_whole():
    found = sample((X, Y))
    assert found.num_rows == SIZE and (found.y == 2).sum() == 4
    assert_allclose(np.bincount(found.y, found.weights), np.bincount(Y))
    assert_allclose(np.histogram(found.x.array[:, 0], 5, (0, ROWS), weights=found.weights)[0], ROWS / 5, rtol=0.15)


def test_weights_are_respected():
    weights = np.where(X[:, 0] < 5000, 20.0, 1.0)
    weights[40_000] = 1e4
    found = sample((X, Y, weights))
    rows = found.x.array[:, 0]
    assert_allclose(found.weights[rows < 5000].sum(), 1e5, rtol=0.05)
    assert_allclose(found.weights[rows == 40_000], [1e4], rtol=0.15)


def test_neither_weightless_rows_nor_the_cut_into_batches_change_the_sample():
    kept = np.arange(ROWS) % 7 > 0
    expected = sample((X[kept], Y[kept]))
    spoilt = np.where(kept[:, None], X, np.nan), np.where(kept, Y, -5), kept
    for found in sample(spoilt), sample(*zip(*(np.array_split(a, 93) for a in spoilt), strict=True)):
        assert_array_equal(found.x.array, expected.x.array)
        assert_allclose(found.weights, expected.weights)


def test_sparse_batches_and_soft_labels_give_the_same_sample():
    found, expected = sample((scipy.sparse.csr_array(X[:900]), np.eye(3)[Y[:900]]), (X[900:], Y[900:])), sample((X, Y))
    assert_array_equal(found.x.matrix.toarray(), expected.x.array)
    assert_array_equal(found.y.argmax(1), expected.y)


@pytest.mark.exhaustive
@pytest.mark.parametrize("axis", [jax.sharding.AxisType.Explicit, jax.sharding.AxisType.Auto])
def test_sharded_rows_give_the_same_model(axis):
    sharding = NamedSharding(jax.make_mesh((4,), ("rows",), (axis,)), PartitionSpec("rows"))
    found, expected = jgen.fit(BINNED, *jax.device_put((X, Y), sharding)), jgen.fit(BINNED, X, Y)
    assert_array_equal(found.family.map.edges, expected.family.map.edges)
    assert_allclose(found.density.flat_probabilities, expected.density.flat_probabilities)


def test_every_way_to_a_model_learns_the_same():
    model, batches = jgen.fit(BINNED, FEW_X, FEW_Y), [(FEW_X[:40], FEW_Y[:40]), (FEW_X[40:], FEW_Y[40:])]
    learned = jgen.learn_stream(BINNED, iter(batches), num_classes=3)
    assert jgen.learn(learned, FEW_X + 1, FEW_Y) is learned
    for other in (
        jgen.estimate(BINNED, jgen.summarize(BINNED, FEW_X, FEW_Y)),
        jgen.estimate(BINNED, jgen.summarize_stream(BINNED, batches, num_classes=3)),
        jgen.estimate(learned, jgen.merge(*(jgen.summarize(model.family, *batch) for batch in batches))),
        jgen.update(jgen.fit(learned, *batches[0]), *batches[1]),
    ):
        assert_array_equal(other.family.map.edges, model.family.map.edges)
        assert_allclose(other.predict_proba(FEW_X), model.predict_proba(FEW_X), atol=1e-6)


def test_what_was_learned_apart_does_not_mix():
    model, other = jgen.fit(BINNED, FEW_X, FEW_Y), jgen.summarize(BINNED, FEW_X + 1, FEW_Y)
    with pytest.raises(ValueError, match=r"learned apart.*jgen\.learn\("):
        jgen.merge(model.summary, other)
    with pytest.raises(jgen.NoEstimateError, match="made with another map"):
        jgen.estimate(model.family, other)
    assert np.isnan(jax.jit(jgen.merge)(model.summary, other).statistics["map"].known)


def test_where_no_sample_can_be_drawn_the_error_says_what_to_do():
    batches = [(FEW_X, FEW_Y)]
    with pytest.raises(ValueError, match=r"read only once.*learn_stream"):
        jgen.summarize_stream(BINNED, iter(batches), num_classes=3)
    with pytest.raises(ValueError, match="each host would draw another"):
        jgen.summarize_stream(BINNED, batches, num_classes=3, across_hosts=True)
    with pytest.raises(ValueError, match=r"jgen\.learn\(family, x, y\) outside"):
        jax.jit(lambda x: jgen.fit(BINNED, x, FEW_Y))(FEW_X)
    with pytest.raises(jgen.DataError, match="weights are all zero"):
        jgen.learn(BINNED, FEW_X, FEW_Y, weights=np.zeros(90))


def test_a_bad_row_is_named_with_its_place():
    x = FEW_X.copy()
    x[57, 1] = np.inf
    with pytest.raises(jgen.DataError, match="inf in row 57, column 1"):
        jgen.learn(BINNED, x, FEW_Y)
    with pytest.raises(jgen.BatchError, match=r"In batch 1: .* row 17, column 1"):
        jgen.summarize_stream(BINNED, [(x[:40], FEW_Y[:40]), (x[40:], FEW_Y[40:])], num_classes=3)

import io
import pickle
import sys
import tracemalloc

import jax
import numpy as np
import pytest
import scipy.sparse

import jgen
from jgen._data.rows import progress
from jgen._generative import by_class
from jgen._numerics.platform import sizes as tuning
from tests.scale.cases import CLASSES, assert_moments, assert_same_summary, batches_of, gaussian_rows

TIED = jgen.Gaussian("tied")
X, Y = gaussian_rows(150_000)


def summarize(batches, family=TIED, **options):
    return jgen.summarize_stream(family, batches, num_classes=CLASSES, **options)


def test_batches_of_any_sizes_share_their_programs(compilations):
    assert_moments(summarize(batches_of([10_000], X, Y)), X, Y)
    compilations.clear()
    for sizes, n in ([0, 1, 777, 70_001, 3], 150_000), ([7], 500), ([32_768], 65_536):
        assert_moments(summarize(batches_of(sizes, X[:n], Y[:n])), X[:n], Y[:n])
    assert compilations == []


def test_a_source_may_reuse_its_buffer():
    def source():
        x, y = np.empty((30_000, 4), np.float32), np.empty(30_000, np.int32)
        for x[:], y[:] in batches_of([30_000], X, Y):
            yield x, y
            x[:], y[:] = np.nan, -1

    assert_moments(summarize(source()), X, Y)


def test_batches_may_differ_in_kind():
    weights = np.concatenate([np.ones(100), np.arange(100), np.ones(200)])
    junk = X[100:200].copy()
    junk[0] = np.inf
    batches = [
        ([], []),
        (X[:100], Y[:100].tolist()),
        (np.asfortranarray(junk), Y[100:200].astype(np.uint8), np.arange(100)),
        (X[200:300], np.eye(CLASSES)[Y[200:300]]),
        (jax.device_put(X[300:400]), Y[300:400]),
    ]
    assert_moments(summarize(batches), X[:400], Y[:400], weights)


def test_sparse_rows_sequences_and_levels_that_appear_late():
    rng = np.random.default_rng(0)
    family = jgen.Product({"words": jgen.Multinomial(), "chain": jgen.Markov(3), "codes": jgen.Categorical()})
    words = scipy.sparse.csr_array(rng.poisson(0.5, (60, 9)))
    chain = [rng.integers(3, size=length) for length in rng.integers(12, size=60)]
    codes = (np.arange(60) // 20)[:, None]
    parts = batches_of([7, 0, 11], words, chain, codes, Y[:60])
    summary = summarize((({"words": w, "chain": s, "codes": c}, y) for w, s, c, y in parts), family)
    assert_same_summary(summary, jgen.summarize(family, {"words": words, "chain": chain, "codes": codes}, Y[:60]))


def test_sequences_padded_to_different_lengths():
    batches = [(np.array([[0, 1]], np.uint8), [0]), (np.array([[1, 1, 1, 0]], np.uint8), [0])]
    model = jgen.estimate(jgen.Markov(2), summarize(batches, jgen.Markov(2)), method="ml")
    np.testing.assert_allclose(model.density.transitions[0], [[0, 1], [1 / 3, 2 / 3]], atol=1e-6)


def test_large_summaries_are_built_one_class_at_a_time(monkeypatch):
    monkeypatch.setattr(by_class, "_LARGE_CLASS_CELLS", 1)
    monkeypatch.setattr(by_class, "_SORTED_AT_ONCE", 150)
    monkeypatch.setattr(tuning, "_ACCELERATOR_IN_FLIGHT", 1)
    monkeypatch.setattr(tuning, "_CPU_IN_FLIGHT", 1)
    x, y = X[:400], Y[:400]
    found = summarize(batches_of([170], x, y), jgen.Gaussian("full")).statistics.scatter.value
    expected = [np.cov(x[y == label].T, ddof=0) * np.sum(y == label) for label in range(CLASSES)]
    np.testing.assert_allclose(found, expected, rtol=1e-5)


def test_totals_stay_exact_past_two_to_the_31():
    x, y = X[:32_768], Y[:32_768]
    heavy, light = np.full(len(y), 2.0**18), np.ones(len(y))
    summary = summarize([(x, y, heavy)] + [(x + 1, y, light)] * 20)
    counts = np.asarray(summary.class_weights.high, np.float64) + np.asarray(summary.class_weights.low)
    assert counts.min() > 2**31 and summary.dtype == np.float32
    np.testing.assert_array_equal(counts, np.bincount(y) * (2**18 + 20))
    assert_moments(summary, np.concatenate([x, x + 1]), np.tile(y, 2), np.concatenate([heavy, 20 * light]))


@pytest.mark.parametrize(
    ("size", "row"), [(10_000, 45_678), (100, 32_790), (50_000, 149_999), (32_768, 65_536)], ids=str
)
def test_a_bad_value_gives_its_place_and_the_batches_before(size, row):
    x = X.copy()
    x[row, 2] = np.inf
    batch = row // size
    with pytest.raises(jgen.BatchError, match=f"batch {batch}: x holds inf in row {row % size}, column 2") as caught:
        summarize(batches_of([size], x, Y))
    assert caught.value.place["first_row"] == batch * size
    assert_moments(pickle.loads(pickle.dumps(caught.value)).summary, X[: batch * size], Y[: batch * size])


@pytest.mark.parametrize(
    ("batch", "message"),
    [
        ((X[:2], [0, 3]), "y is 3 in row 1"),
        ((X[:2, :3], Y[:2]), "3 columns, but the first batch has 4"),
        ((X[:2], Y[:2], [1, -1]), "weights is -1 in row 1"),
        ((X[:2], []), "x has 2 rows"),
        (X[:2], r"a batch must be \(x, y\)"),
        ((X[:2], [0, 0], [3e38, 3e38]), "overflow"),
    ],
)
def test_a_malformed_batch_keeps_the_work_before_it(batch, message):
    with pytest.raises(jgen.BatchError, match=f"In batch 2: .*{message}") as caught:
        summarize([(X[:40_000], Y[:40_000]), (X[40_000:40_100], Y[40_000:40_100]), batch, (X, Y)])
    assert_moments(caught.value.summary, X[:40_100], Y[:40_100])


def test_the_earliest_fault_is_the_one_reported():
    with pytest.raises(jgen.BatchError, match="In batch 0: x holds inf") as caught:
        summarize([(X[:5] * np.inf, Y[:5]), (X[:5], Y[:5] + 9)])
    assert caught.value.summary is None


def test_a_stream_without_rows_or_under_jit_is_refused():
    with pytest.raises(jgen.DataError, match="no rows"):
        summarize([(X[:0], Y[:0])])
    with pytest.raises(ValueError, match="transformation"):
        jax.jit(lambda: summarize([(X, Y)]))()


def test_memory_does_not_grow_with_the_stream():
    def peak(repeats):
        tracemalloc.start()
        try:
            summarize((X[:50_000].copy(), Y[:50_000]) for _ in range(repeats))
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(2)
    assert peak(200) < peak(20) + 4 * X[:50_000].nbytes


@pytest.mark.parametrize("terminal", [True, False])
def test_long_work_shows_progress_in_a_terminal_only(monkeypatch, tmp_path, terminal):
    screen = io.StringIO()
    screen.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    summarize([(X, Y)], progress=False)
    assert screen.getvalue() == ""
    summarize([(X, Y)])
    assert ("rows/s" in screen.getvalue()) == terminal
    np.save(tmp_path / "x.npy", np.tile(X, (2, 1)))
    summary = jgen.summarize(TIED, np.load(tmp_path / "x.npy", mmap_mode="r"), np.tile(Y, 2))
    assert_moments(summary, X, Y, np.full(len(Y), 2))
    assert ("/300k" in screen.getvalue()) == terminal

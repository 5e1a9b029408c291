"""A Categorical's programs do not depend on how many levels each column has, and no result shows it."""

import pickle

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import gammaln
from sklearn.naive_bayes import CategoricalNB

import jgen

ROWS = 200
Y = np.arange(ROWS) % 3


def table(levels, seed=0):
    x = np.random.default_rng(seed).integers(0, levels, (ROWS, len(levels)))
    x[0] = np.array(levels) - 1
    return x


def test_other_levels_do_not_compile(compilations):
    def everything(levels):
        x = table(levels)
        model = jgen.fit(jgen.Categorical(), x, Y)
        batches = [(x[100:] // 2, Y[100:]), (x[:100], Y[:100])]
        streamed = jgen.summarize_stream(jgen.Categorical(), batches, num_classes=3)
        merged = jgen.merge(*(jgen.summarize(jgen.Categorical(), *batch) for batch in batches))
        assert streamed.statistics.levels == merged.statistics.levels == tuple(levels)
        assert np.array_equal(streamed.statistics.counts.high, merged.statistics.counts.high)
        return x, model, np.asarray(model.predict_proba(x))

    everything([2, 3, 4, 5, 6, 7])
    compilations.clear()
    x, model, probabilities = everything([9, 2, 2, 30, 1, 8])
    assert compilations == []
    assert_allclose(probabilities, CategoricalNB().fit(x, Y).predict_proba(x), atol=1e-6)
    for each in (model, pickle.loads(pickle.dumps(model))):
        assert each.density.flat_probabilities.shape == each.summary.statistics.counts.shape == (3, 52)
        assert isinstance(each.density.flat_probabilities, jax.Array)


@pytest.mark.exhaustive
def test_other_levels_do_not_compile_beside_numbers(compilations):
    family = jgen.Product({"size": jgen.Gaussian("diag"), "kind": jgen.Categorical()})
    for levels in ([2, 3, 4, 5, 6, 7], [9, 2, 2, 30, 1, 8]):
        compilations.clear()
        x = {"size": np.random.default_rng(0).normal(size=(ROWS, 5)), "kind": table(levels)}
        jgen.estimate(family, jgen.summarize(family, x, Y))
        jgen.fit(family, x, Y).predict(x)
    assert compilations == []


def test_the_estimate_does_not_grow_with_the_distinct_sizes():
    def operations(levels):
        family = jgen.Categorical(levels)
        summary = jax.eval_shape(lambda: jgen.summarize(family, table(levels), Y))
        return len(str(jax.make_jaxpr(lambda each: jgen.estimate(family, each))(summary)).splitlines())

    assert operations(list(range(1, 101))) < 1.1 * operations([50] * 100)


def test_one_column_of_very_many_levels_costs_the_others_nothing():
    """Padded to the longest, these columns would hold more numbers than a summary may."""
    levels = [1_000_000] + [2] * 399
    x = table(levels)
    model = jgen.fit(jgen.Categorical(), x, Y)
    expected = (np.bincount(x[Y == 1, 0], minlength=levels[0]) + 1) / ((Y == 1).sum() + levels[0])
    assert_allclose(np.asarray(model.density.flat_probabilities)[1, : levels[0]], expected, rtol=2e-6)


def test_columns_of_unequal_levels_share_a_batch_unnoticed():
    levels = [5, 8, 6]
    x = table(levels)
    model = jgen.fit(jgen.Categorical(alpha=0.5), x, Y)
    counts = [np.bincount(x[c == Y, j], minlength=size) for c in range(3) for j, size in enumerate(levels)]
    terms = [(gammaln(n + 0.5) - gammaln(0.5)).sum() + gammaln(len(n) / 2) - gammaln((n + 0.5).sum()) for n in counts]
    assert_allclose(model.log_evidence(), sum(terms), rtol=1e-6)
    drawn = np.asarray(model.sample(jax.random.key(0), np.zeros(20_000, int)))
    for column, expected in zip(drawn.T, counts, strict=False):
        assert_allclose(np.bincount(column) / len(drawn), (expected + 0.5) / (expected + 0.5).sum(), atol=0.01)


def test_a_wrapper_of_ones_own_sees_exact_levels():
    class Looking(jgen.Wrapper):
        def estimate(self, statistics, method):
            seen.append(statistics.levels)
            return super().estimate(statistics, method)

    seen = []
    jgen.fit(Looking(jgen.Categorical()), table([2, 3]), Y)
    assert seen == [(2, 3)]

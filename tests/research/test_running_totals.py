"""Empty and scaled summaries, for `lax.scan` and forgetting."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jgen
from tests.laws.cases import BUILT_IN, CLASSES, GAUSSIANS, ROWS, name
from tests.laws.test_capabilities import quick_or_exhaustive
from tests.laws.test_summaries import assert_same, summarize


@pytest.mark.parametrize("case", BUILT_IN, ids=name)
def test_scaling_a_summary_scales_its_weights(case):
    x, y = case.data(0, np.float32)
    assert_same(case, summarize(case, x, y).scaled(0.3), summarize(case, x, y, np.full(ROWS, 0.3)), x, np.float32)


@pytest.mark.parametrize("case", quick_or_exhaustive([GAUSSIANS[1], BUILT_IN[-1]], "product"))
def test_a_scan_from_the_empty_summary_forgets_geometrically(case):
    x, y = case.data(0, np.float32)

    def step(total, batch):
        return jgen.merge(total.scaled(0.5), jgen.summarize(case.family, *batch, num_classes=CLASSES)), None

    batches = jax.tree.map(lambda part: part.reshape(3, -1, *part.shape[1:]), (x, y))
    total, _ = jax.lax.scan(step, jgen.empty_summary(case.family, x, num_classes=CLASSES), batches)
    assert_same(case, total, summarize(case, x, y, np.repeat([0.25, 0.5, 1], ROWS // 3)), x, np.float32)


def test_an_empty_summary_goes_with_any_threshold_or_components():
    x, y = GAUSSIANS[2].data(0, np.float32)
    for family in (jgen.Bernoulli(threshold=0.5), jgen.learn(jgen.Mixture(jgen.Gaussian("diag"), 2), x, y)):
        summary = jgen.summarize(family, x, y)
        merged = jgen.merge(jgen.empty_summary(family, x, num_classes=CLASSES), summary.scaled(1))
        assert_allclose(*(jgen.estimate(family, each).predict_proba(x) for each in (merged, summary)), atol=1e-6)


def test_a_bad_factor_is_refused():
    summary = summarize(GAUSSIANS[2], *GAUSSIANS[2].data(0, np.float32))
    for factor, message in ((-1, "factor must be finite and not negative"), ([1, 2], "a single number")):
        with pytest.raises(ValueError, match=message):
            summary.scaled(factor)
    assert np.isnan(jax.jit(jgen.Summary.scaled)(summary, -1.0).counts).all()

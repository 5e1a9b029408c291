"""A single row, and rows with several leading axes."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jgen
from tests.laws.cases import BUILT_IN, GAUSSIANS, MARKOV, take
from tests.laws.test_summaries import summarize


def fitted(case):
    x, y = case.data(0, np.float32)
    return jgen.estimate(case.family, summarize(case, x, y)), x


def stacked(x):
    return jax.tree.map(lambda part: part.reshape(5, 18, *part.shape[1:]), x)


@pytest.mark.parametrize("case", [GAUSSIANS[2], MARKOV, BUILT_IN[-1]], ids=["numbers", "sequences", "product"])
def test_leading_axes_and_single_rows_give_what_a_matrix_gives(case):
    model, x = fitted(case)
    expected = np.asarray(model.predict_log_proba(x))
    assert_allclose(model.predict_log_proba(stacked(x)), stacked(expected), strict=True)
    assert_allclose(model.predict_log_proba(take(x, 7)), expected[7], atol=1e-5, strict=True)
    assert_allclose(jax.jit(jax.vmap(model.predict_log_proba))(x), expected, atol=1e-5, strict=True)


def test_every_kind_of_output_keeps_the_axes():
    model, x = fitted(GAUSSIANS[2])
    holes = np.where(x > 2, np.nan, x)
    for method in (model.predict, model.log_density, model.impute):
        assert_allclose(method(stacked(holes)), stacked(np.asarray(method(holes))), strict=True)
    assert model.predict(x[7].tolist()).shape == ()


def test_errors_name_the_place_along_each_axis():
    model, x = fitted(BUILT_IN[-1])
    with pytest.raises(jgen.DataError, match=r"same leading axes, but categorical has one, diag has \(5, 18\)"):
        model.predict({"categorical": x["categorical"], "diag": stacked(x["diag"])})
    x["diag"][20, 1] = np.inf
    with pytest.raises(jgen.DataError, match=r"row \(1, 2\), column 1"):
        model.predict_log_proba(stacked(x))
    with pytest.raises(jgen.DataError, match="for a single column"):
        fitted(GAUSSIANS[2])[0].predict(np.zeros(7))

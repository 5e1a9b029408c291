"""Wrapping a family in the identity map changes nothing, and loses no capability."""

import pickle

import jax
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import jgen
from tests.laws.cases import CASES, CATEGORICAL, CLASSES, COUNTS, GAUSSIANS, LOW_RANK, MARKOV, name

KEY = jax.random.key(0)


@jgen.register("tests.identity")
def identity(row):
    return row


def quick_or_exhaustive(cases, *quick):
    return [pytest.param(c, id=name(c), marks=() if c.name in quick else pytest.mark.exhaustive) for c in cases]


def assert_same(question, *subjects):
    """`question` has the same answer for both, or raises the same kind of error. Returns whether it has one."""
    try:
        expected = question(subjects[0])
    except (AttributeError, NotImplementedError, TypeError, ValueError) as error:
        with pytest.raises(type(error)):
            question(subjects[1])
        return False
    for a, b in zip(jax.tree.leaves(question(subjects[1])), jax.tree.leaves(expected), strict=True):
        assert_allclose(a, b, rtol=2e-5, atol=2e-5, strict=True)
    return True


def with_holes(x):
    return jax.tree.map(lambda part: np.where(np.random.default_rng(1).random(part.shape) < 0.1, np.nan, part), x)


@pytest.mark.parametrize("case", quick_or_exhaustive(CASES, "multinomial", "documented"))
def test_a_fitted_model_answers_every_question_alike(case, tmp_path):
    x, y = case.data(0, np.float32)
    families = case.family, jgen.Mapped(identity, case.family)
    models, holes = [jgen.fit(family, x, y, method="ml") for family in families], with_holes(x)

    def reloaded(model):
        jgen.save(tmp_path / "model.jgen", pickle.loads(pickle.dumps(model)))
        return jgen.load(tmp_path / "model.jgen").predict_proba(x)

    always = [
        lambda model: model.log_likelihood(x),
        lambda model: model.sample(KEY, y),
        *([] if case is LOW_RANK else [lambda model: model.posterior()]),
        reloaded,
    ]
    assert all(assert_same(question, *models) for question in always)
    offered = [
        assert_same(lambda model: model.predict_proba(holes), *models),
        assert_same(lambda model: model.log_evidence(), *models),
        assert_same(lambda model: jgen.leave_one_out(model.family, x, y, method="ml"), *models),
        assert_same(lambda model: model.impute(holes), *models),
        assert_same(lambda model: model.mahalanobis(holes, relative=True), *models),
        assert_same(lambda model: (model.weights, model.bias, model.project(holes), model.density.means), *models),
    ]
    known = {"documented": 0, "product": 4, "tied": 6, "full": 5, "diag": 5, "spherical": 5}.get(case.name, 3)
    assert offered == [number in (0, 3, 4) if case is LOW_RANK else number < known for number in range(6)]


@pytest.mark.parametrize("case", quick_or_exhaustive([case for case in CASES if case is not LOW_RANK], "documented"))
def test_every_way_of_fitting_agrees(case):
    x, y = case.data(0, np.float32)
    x = x if case.name == "documented" else with_holes(x)
    partly = np.where(np.arange(len(y)) % 4 == 0, -1, y)
    families = case.family, jgen.Mapped(identity, case.family)
    assert assert_same(lambda family: jgen.fit_em(family, x, partly)[0].predict_proba(x), *families)
    assert assert_same(lambda family: jgen.cross_validate(family, x, y, folds=2).log_loss, *families)


@pytest.mark.exhaustive
def test_missing_cells_are_fitted_by_em():
    x, y = GAUSSIANS[0].data(0, np.float32)
    family = GAUSSIANS[0].family
    for wrapped in (jgen.Mapped(identity, family), jgen.Wrapper(family)):
        assert assert_same(lambda each: jgen.fit(each, with_holes(x), y).density.covariance, family, wrapped)


@pytest.mark.parametrize("case", quick_or_exhaustive([*COUNTS, MARKOV], "multinomial"))
def test_sparse_rows_and_lists_of_sequences_pass_through(case):
    x, y = case.data(0, np.float32)
    x = [row[row >= 0] for row in x] if case is MARKOV else scipy.sparse.csr_array(x)
    families = case.family, jgen.Mapped(identity, case.family)
    assert assert_same(lambda family: jgen.fit(family, x, y).log_likelihood(x), *families)


def test_categories_still_grow():
    x, y = CATEGORICAL.data(0, np.int32)

    def streamed(family):
        batches = [(np.minimum(x[:50], 1), y[:50]), (x[50:], y[50:])]
        return jgen.estimate(family, jgen.summarize_stream(family, batches, num_classes=CLASSES)).density.probabilities

    assert assert_same(streamed, jgen.Categorical(), jgen.Mapped(identity, jgen.Categorical()))


def test_float64_rows_keep_their_digits():
    x, y = GAUSSIANS[0].data(0, np.float64)
    far = jgen.fit(jgen.Mapped(identity, jgen.Gaussian("tied")), x + 1.7e9, y).predict_proba(x + 1.7e9)
    assert_allclose(far, jgen.fit(jgen.Gaussian("tied"), x, y).predict_proba(x), atol=1e-5)

"""Classes, columns and vocabularies round up to a few sizes, and nobody can tell."""

import jax
import numpy as np
import pytest
import scipy.sparse
import scipy.special
import sklearn.discriminant_analysis
import sklearn.linear_model
import sklearn.naive_bayes

import jgen
import jgen.sklearn
from jgen._data import padding


def rows(width, num_classes, num_rows=200):
    rng = np.random.default_rng(width)
    y = np.arange(num_rows) % num_classes
    return rng.poisson(rng.uniform(1, 6, (num_classes, width))[y]).astype(np.float32), y


def unpadded(monkeypatch):
    monkeypatch.setattr(padding, "rounded", lambda count, *cells: count)


FAMILIES = {
    "tied": jgen.Gaussian("tied"),
    "diag with a ridge": jgen.Gaussian("diag", ridge=0.5),
    "multinomial": jgen.Multinomial(0.5),
    "Bernoulli": jgen.Bernoulli(threshold=2),
    "Poisson": jgen.Poisson(),
    "full": pytest.param(jgen.Gaussian("full"), marks=pytest.mark.exhaustive),
    "spherical": pytest.param(jgen.Gaussian("spherical", tail_dof=5), marks=pytest.mark.exhaustive),
}


@pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)
def test_padding_changes_no_array_of_a_model_and_no_result(family, monkeypatch):
    x, y = rows(5, 6)

    def results():
        halves = [jgen.summarize(family, x[y < 5], y[y < 5]), jgen.summarize(family, x[y == 5], y[y == 5])]
        model = jgen.estimate(family, jgen.merge(*halves), class_prior=np.arange(1, 7) / 21)
        return model, model.logits(x), model.log_likelihood(x)

    found = results()
    unpadded(monkeypatch)
    expected = results()
    assert jax.tree.structure(found) == jax.tree.structure(expected)
    for mine, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        assert (type(mine), mine.shape, mine.dtype) == (type(theirs), theirs.shape, theirs.dtype)
        np.testing.assert_allclose(mine, theirs, rtol=1e-4, atol=1e-4)


PAIRS = {
    "LinearDiscriminantAnalysis": sklearn.discriminant_analysis.LinearDiscriminantAnalysis(),
    "GaussianNB": sklearn.naive_bayes.GaussianNB(),
    "MultinomialNB": sklearn.naive_bayes.MultinomialNB(),
    "LogisticRegression": sklearn.linear_model.LogisticRegression(solver="newton-cholesky", tol=1e-10),
}


@pytest.mark.parametrize("name", PAIRS)
def test_another_width_or_class_compiles_nothing(name, compilations):
    for step, (width, num_classes) in enumerate([(5, 5), (6, 7), (7, 6), (8, 8)]):
        x, y = rows(width, num_classes)
        compilations.clear()
        found = getattr(jgen.sklearn, name)().fit(x, y).predict_proba(x)
        assert step == 0 or compilations == []
        np.testing.assert_allclose(found, PAIRS[name].fit(x.astype(float), y).predict_proba(x), atol=2e-4)


@pytest.mark.parametrize("name", ["MultinomialNB", "LogisticRegression"])
def test_a_new_word_compiles_nothing(name, compilations):
    for step, words in enumerate([300, 301, 417]):
        rng = np.random.default_rng(words)
        x = scipy.sparse.csr_array((np.ones(600), rng.integers(words, size=600), np.arange(0, 601, 6)), (100, words))
        x.sum_duplicates()
        y = np.arange(100) % 2
        compilations.clear()
        found = getattr(jgen.sklearn, name)().fit(x, y).predict_proba(x)
        assert step == 0 or compilations == []
        np.testing.assert_allclose(found, PAIRS[name].fit(x, y).predict_proba(x), atol=1e-6)


def test_only_the_parts_of_a_product_that_allow_it_are_padded(compilations):
    family = jgen.Product({"fixed": jgen.Multinomial([1, 2, 3]), "words": jgen.Multinomial()})
    for step, width in enumerate([5, 7]):
        (fixed, y), (words, _) = rows(3, 5), rows(width, 5)
        compilations.clear()
        found = jgen.fit(family, {"fixed": fixed, "words": words}, y).predict_log_proba(
            {"fixed": fixed, "words": words}
        )
        assert step == 0 or compilations == []
        parts = [
            sklearn.naive_bayes.MultinomialNB(alpha=a).fit(x, y).predict_log_proba(x)
            for a, x in [([1, 2, 3], fixed), (1, words)]
        ]
        np.testing.assert_allclose(found, scipy.special.log_softmax(sum(parts), 1), atol=1e-4)


def test_an_error_names_the_real_place():
    x, y = rows(5, 6)
    x[7, 4] = np.inf
    with pytest.raises(jgen.DataError, match=r"x\[7, 4\]|[Rr]ow 7"):
        jgen.fit(jgen.Gaussian("tied"), x, y)
    with pytest.raises(jgen.DataError, match="labels must be integers from 0 to 4"):
        jgen.fit(jgen.Gaussian("tied"), x, y, num_classes=5)

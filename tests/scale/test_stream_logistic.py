import numpy as np
import optax
import pytest
import scipy.sparse
from sklearn.linear_model import LogisticRegression

import jgen
from tests.scale.cases import CLASSES, batches_of, gaussian_rows

X, Y = gaussian_rows(70_000)


@pytest.fixture(scope="module")
def expected():
    centred = X.astype(np.float64) - 50
    return LogisticRegression(solver="newton-cholesky", tol=1e-10).fit(centred, Y).predict_proba(centred[:400])


def test_lbfgs_matches_scikit_learn(expected):
    model, info = jgen.fit_logistic_stream(lambda: batches_of([999, 0, 40_000], X, Y), num_classes=CLASSES)
    assert info.converged
    np.testing.assert_allclose(model.predict_proba(X[:400]), expected, atol=1e-4)


def test_mini_batches_approach_the_same_optimum(expected):
    optimizer = optax.adam(optax.cosine_decay_schedule(0.03, 3500))
    options = {"optimizer": optimizer, "batch_size": 1000, "tolerance": 3e-3}
    model, info = jgen.fit_logistic_stream(list(batches_of([9999], X, Y)), num_classes=CLASSES, **options)
    assert info.converged
    np.testing.assert_allclose(model.predict_proba(X[:400]), expected, atol=1e-2)


def test_sparse_batches():
    rng = np.random.default_rng(0)
    x = scipy.sparse.csr_array(rng.poisson(0.3 + 0.2 * Y[:300, None], (300, 4)).astype(float))
    model, _ = jgen.fit_logistic_stream(list(batches_of([70], x, Y[:300])), num_classes=CLASSES)
    reference = LogisticRegression(solver="newton-cholesky", tol=1e-10).fit(x, Y[:300])
    np.testing.assert_allclose(model.weights, reference.coef_, atol=1e-4)


def test_a_source_that_runs_only_once_is_refused():
    once = batches_of([1000], X, Y)
    with pytest.raises(TypeError, match="fresh iterator"):
        jgen.fit_logistic_stream(once, num_classes=CLASSES)
    with pytest.raises(jgen.DataError, match="70,000 rows at first, but 0"):
        jgen.fit_logistic_stream(lambda: once, num_classes=CLASSES)


def test_a_bad_batch_gives_its_place():
    x = X.copy()
    x[41_007, 1] = np.nan
    with pytest.raises(jgen.BatchError, match="In batch 41: x holds NaN in row 7, column 1") as caught:
        jgen.fit_logistic_stream(lambda: batches_of([1000], x, Y), num_classes=CLASSES)
    assert caught.value.summary is None

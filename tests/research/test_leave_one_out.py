"""Closed-form leave-one-out, against fits that really lack the row."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import LeaveOneOut, cross_val_predict
from sklearn.naive_bayes import MultinomialNB

import jgen
from jgen._generative.validation import leave_one_out as driver
from jgen.conjugate import Dirichlet

ROWS = 30
LABELS = np.arange(ROWS) % 3
WEIGHTS = np.append(0, np.random.default_rng(0).uniform(0.5, 2, ROWS - 1))
GAUSSIANS = jgen.Product({kind: jgen.Gaussian(kind, ddof=1) for kind in ("tied", "full", "diag", "spherical")})


def by_refitting(family, x, y, weights=None, **options):
    weights = np.ones(len(y)) if weights is None else weights
    models = (jgen.fit(family, x, y, weights=weights * (np.arange(len(y)) != i), **options) for i in range(len(y)))
    return np.stack([np.asarray(model.predict_log_proba(x))[i] for i, model in enumerate(models)])


@pytest.fixture
def refitted(monkeypatch):
    """The rows that the closed form passed on to a real refit."""
    rows, refit = [], driver._refit
    monkeypatch.setattr(driver, "_refit", lambda *args: rows.append(args[-1]) or refit(*args))
    return rows


def measurements():
    rng = np.random.default_rng(1)
    x = {kind: rng.normal(size=(ROWS, 3)) + LABELS[:, None] / 2 for kind in GAUSSIANS.parts}
    for kind in ("diag", "spherical"):
        x[kind][rng.random((ROWS, 3)) < 0.1] = np.nan
    return x


@pytest.mark.exhaustive
def test_gaussians_match_refits(x64, refitted):
    x = measurements()
    found = jgen.leave_one_out(GAUSSIANS, x, LABELS, weights=WEIGHTS, method="ml")
    np.testing.assert_allclose(found, by_refitting(GAUSSIANS, x, LABELS, WEIGHTS, method="ml"), rtol=1e-9)
    assert refitted == []


@pytest.mark.parametrize("kind", GAUSSIANS.parts)
def test_a_column_that_one_row_makes_vary_is_refitted(kind, x64, refitted):
    x = measurements()
    x[kind][:, 0] = np.arange(ROWS) == 4
    if kind in ("full", "diag"):
        # These need some spread in every class, so let the row hold nearly all of its class's.
        x[kind][:, 0] += 1e-4 * x["tied"][:, 0]
    found = jgen.leave_one_out(GAUSSIANS, x, LABELS, weights=WEIGHTS, method="ml")
    expected = by_refitting(GAUSSIANS, x, LABELS, WEIGHTS, method="ml")
    np.testing.assert_allclose(found, expected, rtol=1e-7)
    assert refitted == [4]


def test_a_row_without_which_there_is_no_estimate_is_named(x64):
    x = measurements()
    x["diag"][LABELS == 1, 2] = np.arange(10) == 2
    with pytest.raises(jgen.NoEstimateError, match=r"no fit without row 7\. The covariance of class 1 is singular"):
        jgen.leave_one_out(GAUSSIANS, x, LABELS, weights=WEIGHTS, method="ml")


def test_float32_lda_matches_scikit_learn_far_from_the_origin():
    x = (measurements()["tied"] + 3000).astype(np.float32)
    expected = cross_val_predict(
        LinearDiscriminantAnalysis(solver="lsqr"),
        x - np.float64(3000),
        LABELS,
        cv=LeaveOneOut(),
        method="predict_proba",
    )
    np.testing.assert_allclose(np.exp(jgen.leave_one_out(jgen.Gaussian(), x, LABELS, method="ml")), expected, atol=1e-5)


def discrete(sparse):
    rng = np.random.default_rng(2)
    x = {name: rng.poisson(1 + LABELS[:, None] / 3, (ROWS, 4)).astype(float) for name in ("bernoulli", "multinomial")}
    x["poisson"] = rng.poisson(1 + LABELS[:, None] / 3, (ROWS, 4)).astype(float)
    x["categorical"] = rng.integers(0, [2, 3, 2], (ROWS, 3)).astype(float)
    x["markov"] = rng.integers(0, 2, (ROWS, 11)).astype(float)
    for part in x.values():
        part[rng.random(part.shape) < 0.05] = np.nan
    # Outcomes that one row alone shows, or that its class shows in no other row or in every row.
    x["categorical"][5, 0], x["markov"][6, :3], x["markov"][7, -1] = 2, (0, 2, 1), 2
    x["multinomial"][LABELS == 1, 0], x["multinomial"][4, 0] = 0, 2
    x["poisson"][LABELS == 1, 0], x["poisson"][4, 0] = 0, 3
    x["bernoulli"][LABELS == 2, 0], x["bernoulli"][LABELS == 0, 1], x["bernoulli"][3, 1] = 1, 1, 0
    # The symbol 2 follows 0 in every class, so that ML finds those rows possible.
    x["markov"][[9, 10, 11, 13], -2:], x["markov"][7, -2] = (0, 2), 0
    if sparse:
        x |= {name: scipy.sparse.csr_array(x[name]) for name in ("bernoulli", "multinomial", "poisson")}
        x["markov"] = [row[i % 3 * (i > 7) :] for i, row in enumerate(x["markov"])]
    family = {
        "bernoulli": jgen.Bernoulli(1.5, beta=[2, 3, 2, 3]),
        "categorical": jgen.Categorical(alpha=[1.5, 2, 3]),
        "multinomial": jgen.Multinomial([1.5, 2, 2, 3]),
        "poisson": jgen.Poisson(2, beta=None if sparse else 3),
        "markov": jgen.Markov(3, alpha=1.5),
    }
    return jgen.Product(family), x


@pytest.mark.parametrize(
    ("method", "sparse", "weights", "class_prior"),
    [("ml", True, WEIGHTS, None), ("map", False, WEIGHTS, [0.2, 0.3, 0.5]), ("predictive", True, None, "dirichlet")],
    ids=["ml", "map", "predictive"],
)
@pytest.mark.exhaustive
def test_discrete_families_match_refits(method, sparse, weights, class_prior, x64, refitted):
    family, x = discrete(sparse)
    options = {"method": method, "class_prior": Dirichlet([1, 2, 3]) if class_prior == "dirichlet" else class_prior}
    found = jgen.leave_one_out(family, x, LABELS, weights=weights, **options)
    expected = []
    for row in range(ROWS):
        others = (np.ones(ROWS) if weights is None else weights) * (np.arange(ROWS) != row)
        model = jgen.fit(
            family.sized({**dict.fromkeys(x), "categorical": [2, 2, 1]}), x, LABELS, weights=others, **options
        )
        alone = {name: [part[row]] if isinstance(part, list) else part[[row]] for name, part in x.items()}
        expected.append(np.asarray(model.predict_log_proba(alone))[0])
    np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-12)
    assert refitted == []
    assert np.isinf(expected).any() == (method == "ml")


def words():
    return np.random.default_rng(3).poisson(0.3 + 0.2 * np.eye(3, 12)[LABELS]).astype(np.float32)


def test_sparse_cells_in_pieces_match_scikit_learn():
    x = words()
    rows, columns = np.repeat(np.nonzero(x), x[x > 0].astype(int), axis=1)
    tokens = scipy.sparse.csr_array((np.ones(len(rows)), columns, np.searchsorted(rows, np.arange(ROWS + 1))), x.shape)
    expected = cross_val_predict(MultinomialNB(), x, LABELS, cv=LeaveOneOut(), method="predict_log_proba")
    np.testing.assert_allclose(jgen.leave_one_out(jgen.Multinomial(), tokens, LABELS), expected, rtol=1e-5)


def test_the_only_row_of_a_class_leaves_it_impossible():
    y = np.append(LABELS[:-1] % 2, 2)
    found = np.asarray(jgen.leave_one_out(jgen.Multinomial(), words(), y))
    np.testing.assert_allclose(found, by_refitting(jgen.Multinomial(), words(), y, num_classes=3), rtol=1e-5)
    assert found[-1, 2] == -np.inf


def test_the_gradient_to_the_prior_matches_refits_in_scikit_learn():
    def loss(alpha):
        return -jgen.leave_one_out(jgen.Multinomial(alpha), words(), LABELS)[jnp.arange(ROWS), LABELS].sum()

    def reference(alpha):
        model, x = MultinomialNB(alpha=alpha), words().astype(float)
        return -cross_val_predict(model, x, LABELS, cv=LeaveOneOut(), method="predict_log_proba")[
            range(ROWS), LABELS
        ].sum()

    assert jax.jit(jax.grad(loss))(0.5) == pytest.approx((reference(0.5001) - reference(0.4999)) / 2e-4, rel=1e-4)


def test_what_has_no_closed_form_is_refused():
    x = measurements()["tied"].astype(np.float32)
    with pytest.raises(ValueError, match='only under method="ml"'):
        jgen.leave_one_out(jgen.Gaussian(), x, LABELS)
    with pytest.raises(jgen.DataError, match="soft labels"):
        jgen.leave_one_out(jgen.Gaussian(), x, np.eye(3)[LABELS], method="ml")
    x[8, 1] = np.inf
    with pytest.raises(jgen.DataError, match="inf in row 8, column 1"):
        jgen.leave_one_out(jgen.Gaussian(), x, LABELS, method="ml")


def test_a_row_that_no_class_can_explain_without_it_is_named():
    x = np.pad(words()[:, 1:] + 1, ((0, 0), (0, 1)))
    x[11, -1] = 1
    with pytest.raises(jgen.DataError, match="Row 11 of x is impossible under every class"):
        jgen.leave_one_out(jgen.Multinomial(), x, LABELS, method="ml")

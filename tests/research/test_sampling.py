import itertools

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import jgen
from tests.research import references as ref

X, Y = ref.correlated_rows()
KEY, LABELS = jax.random.key(0), np.arange(60_000) % 3


def discrete_model(method, rows):
    rng, y = np.random.default_rng(0), Y[:rows]
    family = jgen.Product(
        {
            "bits": jgen.Bernoulli(threshold=[0, 2.5]),
            "codes": jgen.Categorical([5, 2, 5]),
            "words": jgen.Multinomial(),
            "events": jgen.Poisson(),
            "chain": jgen.Markov(2, order=2),
        }
    )
    x = {
        "bits": rng.poisson(1 + y[:, None], (rows, 2)),
        "codes": rng.binomial([4, 1, 4], 0.2 + 0.3 * y[:, None]),
        "words": rng.poisson(1 + y[:, None] * np.arange(3)),
        "events": rng.poisson((1 + y[:, None]) * np.array([2, 1e6])),
        "chain": np.cumsum(rng.random((rows, 6)) < 0.2 + 0.3 * y[:, None], 1) % 2,
    }
    return jgen.fit(family, x, y, method=method), x


def follows(values, law):
    return stats.kstest(np.asarray(values, float), law.cdf).pvalue > 1e-3


@pytest.mark.parametrize("covariance", ["tied", "full", "spherical"])
def test_refitting_recovers_a_gaussian(covariance):
    model = jgen.fit(jgen.Gaussian(covariance), X, Y)
    rows = np.asarray(model.sample(KEY, LABELS))
    for c, (mean, matrix) in enumerate(zip(*ref.parameters(model), strict=True)):
        scale = np.sqrt(np.diag(matrix))
        assert_allclose((rows[c == LABELS].mean(0) - mean) / scale, 0, atol=0.03)
        assert_allclose((np.cov(rows[c == LABELS].T) - matrix) / np.outer(scale, scale), 0, atol=0.04)


@pytest.mark.parametrize("covariance", ["tied", "full", "diag"])
def test_predictive_rows_are_student_t(covariance):
    model = jgen.fit(jgen.Gaussian(covariance, strength=1), X[:12], Y[:12], method="predictive")
    means, matrices = ref.parameters(model)
    gaps, dof = np.asarray(model.sample(KEY, LABELS))[LABELS == 1] - means[1], float(model.density.dof[1].ravel()[0])
    assert follows(gaps[:, 2] / np.sqrt(matrices[1, 2, 2]), stats.t(dof))
    # Only a scale that all columns share makes the distance F-distributed.
    assert follows((gaps @ np.linalg.inv(matrices[1]) * gaps).mean(1), stats.f(4, dof)) == (covariance != "diag")


def test_dropped_columns_keep_their_relations():
    x = np.column_stack([X[:, 0], np.full(len(X), 7.5), 3 - 2 * X[:, 0], X[:, 1]])
    rows = np.asarray(jgen.fit(jgen.Gaussian("full"), x, Y).sample(KEY, LABELS))
    assert_array_equal(rows[:, 1], 7.5)
    assert_allclose(rows[:, 2], 3 - 2 * rows[:, 0], atol=1e-4)
    assert_allclose(rows[LABELS == 0].std(0), x[Y == 0].std(0), rtol=0.15)


def test_refitting_recovers_every_discrete_family():
    model, x = discrete_model("mean", len(Y))
    lengths = 4 + np.arange(len(LABELS)) % 5
    rows = model.sample(KEY, LABELS, lengths={"chain": lengths})
    assert_array_equal((rows["chain"] >= 0).sum(1), lengths)
    assert_array_equal(rows["words"].sum(1)[:3], [round(x["words"][c == Y].sum(1).mean()) for c in range(3)])
    found, wanted = jgen.fit(model.family, rows, LABELS).density.parts, model.density.parts
    for name in ("bits", "words", "chain"):
        assert_allclose(found[name].probabilities, wanted[name].probabilities, atol=0.025)
    assert_allclose(found["codes"].flat_probabilities, wanted["codes"].flat_probabilities, atol=0.015)
    assert_allclose(found["events"].rates, wanted["events"].rates, rtol=0.02)
    assert_allclose(np.asarray(rows["events"], float)[LABELS == 0].var(0), wanted["events"].rates[0], rtol=0.04)


@pytest.mark.exhaustive
def test_predictive_counts_and_sequences_have_their_exact_laws():
    model, x = discrete_model("predictive", 3)
    rows = {name: np.asarray(part)[LABELS == 1] for name, part in model.sample(KEY, LABELS, lengths=6).items()}

    def agrees(found, outcomes, probabilities):
        shares = [(found == outcome).reshape(len(found), -1).all(1).mean() for outcome in outcomes]
        assert_allclose(shares, probabilities, atol=4 * np.sqrt(max(probabilities) / len(found)))

    alpha = 1 + x["words"][1]
    agrees(rows["words"][:, 0], range(7), stats.betabinom(6, alpha[0], alpha[1:].sum()).pmf(range(7)))
    rate = 1 + 4 / (x["events"][:, 0].sum() + 1)
    agrees(rows["events"][:, 0], range(9), stats.nbinom(1 + x["events"][1, 0], rate / (rate + 1)).pmf(range(9)))

    def urn(sequences):
        seen, chance = {}, 1.0
        for sequence in sequences:
            for i, symbol in enumerate(sequence):
                counts = seen.setdefault(tuple(sequence[max(0, i - 2) : i]), [1, 1])
                chance *= counts[symbol] / sum(counts)
                counts[symbol] += 1
        return chance

    outcomes, trained = list(itertools.product([0, 1], repeat=6)), x["chain"][1].tolist()
    agrees(rows["chain"], outcomes, [urn([trained, outcome]) / urn([trained]) for outcome in outcomes])


def test_bad_labels_raise_or_give_nan():
    model = jgen.fit(jgen.Gaussian("tied"), X, np.where(Y == 1, 0, Y))
    with pytest.raises(jgen.DataError, match="labels is 3 in row 1"):
        model.sample(KEY, [0, 3])
    with pytest.raises(jgen.DataError, match="Class 1 has no rows"):
        model.sample(KEY, [0, 1])
    with pytest.raises(ValueError, match="Multinomial and Markov"):
        model.sample(KEY, [0], lengths=3)
    rows = jax.jit(jgen.Classifier.sample)(model, KEY, np.array([0, 1, 2, 3, -1]))
    assert_array_equal(np.isnan(rows).all(1), [False, True, False, True, True])

"""Inputs that break Gaussian classifiers, and what is particular to the family."""

import subprocess
import sys

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import jgen

B = np.array([[0.0], [1], [2], [4], [5], [6]])
Y = np.array([0, 0, 0, 1, 1, 1])
P = special.softmax([-(2.25**2) * 0.75, -(1.75**2) * 0.75])

covariances = pytest.mark.parametrize("covariance", ["tied", "full", "diag"])


def chance(covariance, x, query, dtype, y=Y, method="ml", **options):
    model = jgen.fit(jgen.Gaussian(covariance), np.asarray(x, dtype), y, method=method, **options)
    return np.asarray(model.predict_proba(np.array([query] * 2, dtype)))[0]


def beside(column):
    return np.column_stack([B, column])


@covariances
@pytest.mark.parametrize(
    ("x", "query"),
    [
        (beside(np.zeros(6)), [3.25, 1]),
        (beside(np.full(6, 0.1)), [3.25, 1e6]),
        (beside(np.zeros(6)), [3.25, 0]),
        (beside(np.zeros(6)) * 0.01, [0.0325, 0]),
        (beside(np.zeros(6)) * 1e-6, [3.25e-6, 0]),
        (beside(np.zeros(6)) + 30000, [30003.25, 0]),
    ],
    ids=["zero column", "constant column", "plain", "small", "tiny", "shifted"],
)
def test_units_origins_and_constant_columns_do_not_matter(covariance, dtype, x, query):
    assert_allclose(chance(covariance, x, query, dtype), P, atol=2e-6)


@covariances
def test_one_columns_units_set_no_floor_for_another(covariance, dtype):
    # Within a class, (−1e6, 0, 1e6) is a multiple of B: only a diagonal covariance exists then.
    column = [-1e6, 0, 1e6] if covariance == "diag" else [-1e6, 2e6, -1e6]
    assert_allclose(chance(covariance, beside(column * 2), [3.25, 0], dtype), P, atol=2e-6)


@covariances
def test_float64_timestamps_keep_their_digits_with_x64_off(covariance):
    assert_allclose(chance(covariance, B + 1.7e9, [1.7e9 + 3.25], np.float64), P, atol=2e-6)
    assert_allclose(chance(covariance, 4 * B + 2**40, [2**40 + 13], np.int64), P, atol=2e-6)


@pytest.mark.parametrize("covariance", ["tied", "full"])
def test_a_repeated_column_is_fitted_on_its_subspace(covariance, dtype):
    assert_allclose(chance(covariance, beside(B), [3.25, 3.25], dtype), P, atol=2e-6)


def test_thousands_of_shared_terms_do_not_swamp_one(dtype):
    assert_allclose(chance("diag", np.tile(B, 2000), [3.25] + [3] * 1999, dtype), P, atol=2e-6)


def test_a_query_far_out_in_a_shared_column_changes_nothing(dtype):
    assert_allclose(chance("diag", beside([-1, 0, 1] * 2), [3.25, 1e5], dtype), P, atol=2e-6)


@covariances
@pytest.mark.parametrize("far", [3000, 3e6])
def test_close_classes_far_from_a_third_are_told_apart(covariance, far):
    x, y = np.vstack([B + far, B[:3]]), np.repeat([0, 1, 2], 3)
    assert_allclose(chance(covariance, x, [far + 3.25], np.float32, y), [*P, 0], atol=1e-4)


@covariances
@pytest.mark.parametrize("second", [[0, 0, 0, 0], [0.1, 0.9, 0.2, 1.0]])
def test_classes_without_spread_are_separated_by_default(covariance, dtype, second):
    x = np.column_stack([[2, 2, 5, 5], second]).astype(dtype)
    assert jgen.fit(jgen.Gaussian(covariance), x, [0, 0, 1, 1]).predict(x).tolist() == [0, 0, 1, 1]


@pytest.mark.parametrize("covariance", ["full", "diag"])
def test_a_class_of_one_row_needs_the_prior(covariance, dtype):
    x, y = beside(np.zeros(6))[:4].astype(dtype), Y[:4]
    assert jgen.fit(jgen.Gaussian(covariance), x, y).predict(x).tolist() == y.tolist()
    with pytest.raises(jgen.NoEstimateError, match="class 1 is singular"):
        jgen.fit(jgen.Gaussian(covariance), x, y, method="ml")


@pytest.mark.parametrize("covariance", ["tied", "full"])
def test_fewer_rows_than_columns_need_the_prior(covariance):
    x = (np.random.default_rng(0).normal(size=(6, 8)) + 3 * Y[:, None]).astype(np.float32)
    assert jgen.fit(jgen.Gaussian(covariance), x, Y).predict(x).tolist() == Y.tolist()
    with pytest.raises(jgen.NoEstimateError, match="singular"):
        jgen.fit(jgen.Gaussian(covariance), x, Y, method="ml")


def test_the_default_prior_survives_a_class_that_is_singular_in_very_many_rows():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(200, 2)).astype(np.float32), np.arange(200) % 2
    x[y == 0, 1] = 3 * x[y == 0, 0]
    model = jgen.fit(jgen.Gaussian("full"), x, y, weights=np.full(200, 1e9))
    assert np.mean(np.asarray(model.predict(x)) == y) > 0.98


@covariances
def test_one_row_at_a_time_equals_one_fit(covariance, dtype):
    x, family = beside([0, 0, 0, 0, 1, 2]).astype(dtype), jgen.Gaussian(covariance)
    merged = jgen.merge(*(jgen.summarize(family, x[[i]], Y[[i]], num_classes=2) for i in range(6)))
    assert_allclose(jgen.estimate(family, merged).predict_proba(x), jgen.fit(family, x, Y).predict_proba(x), atol=1e-6)


def test_totals_do_not_stall_in_float32():
    family, zero = jgen.Gaussian("diag"), np.zeros((1, 2), np.float32)
    heavy = jgen.summarize(family, zero, [0], weights=[2.0**24], num_classes=2)
    merged = jgen.merge(heavy, *[jgen.summarize(family, zero + 1, [0], num_classes=2)] * 10)
    assert merged.counts[0] == 2**24 + 10
    assert_allclose(jgen.estimate(family, merged, method="ml").density.means[0], 10 / (2**24 + 10), rtol=1e-6)


def test_class_priors_leave_the_pooled_covariance_alone(dtype):
    x = np.column_stack([[0, 1, 2, 2, 5, 8], np.zeros(6)])
    assert_allclose(chance("tied", x, [4, 0], dtype, class_prior=[0.9, 0.1])[1], 0.269487, atol=1e-6)


@covariances
def test_a_class_with_prior_zero_gets_exactly_zero(covariance):
    x, y = np.vstack([B, B + 8]), np.repeat([0, 1, 2, 3], 3)
    assert chance(covariance, x, [13], np.float32, y, class_prior=[0.7, 0.2, 0.1, 0])[3] == 0
    assert chance(covariance, x[:9], [13], np.float32, y[:9], num_classes=4)[3] == 0
    with pytest.raises(jgen.NoEstimateError, match="Class 3 has no rows"):
        chance(covariance, x[:9], [13], np.float32, y[:9], num_classes=4, class_prior=[0.25] * 4)


@covariances
def test_log_probabilities_are_exact_in_both_tails(covariance, dtype):
    model = jgen.fit(jgen.Gaussian(covariance), beside(np.zeros(6)).astype(dtype), Y, method="ml")
    odds = 6 * (np.array([13.0, 203.0]) - 3)
    found = model.predict_log_proba(np.array([[13, 0], [203, 0]], dtype))
    assert_allclose(found, special.log_expit(np.column_stack([-odds, odds])), rtol=1e-4)


@pytest.fixture(scope="module")
def blobs():
    rng = np.random.default_rng(0)
    y = rng.choice(3, 90, p=[0.5, 0.3, 0.2])
    return rng.normal(size=(90, 3)) * (1 + y[:, None]) @ (np.eye(3) + 0.4) + np.eye(3)[y] * 2, y


@pytest.mark.parametrize("covariance", ["tied", "full", "diag", "spherical"])
def test_shifting_and_rescaling_columns_changes_no_probability(covariance, dtype, blobs):
    x, y = blobs
    scale = 2.0**-17 if covariance == "spherical" else np.array([2.0**-20, 1, 3e5])
    x = np.round(x * 64) / 64
    plain, moved = x.astype(dtype), ((x + np.array([1000, -50, 0])) * scale).astype(dtype)
    found, expected = (jgen.fit(jgen.Gaussian(covariance), rows, y).predict_proba(rows) for rows in (moved, plain))
    assert_allclose(found, expected, atol=1e-5)


def best_strength(scatters, freedoms, target):
    def evidence(m):
        d = len(target)
        dof = d + 1 + m
        return sum(
            special.multigammaln((dof + n) / 2, d)
            - special.multigammaln(dof / 2, d)
            + dof / 2 * np.linalg.slogdet(m * target)[1]
            - (dof + n) / 2 * np.linalg.slogdet(m * target + scatter)[1]
            for scatter, n in zip(scatters, freedoms, strict=True)
        )

    return max(2.0 ** np.arange(-4, 21), key=evidence)


def by_the_evidence(x, y, repeats=1):
    """The default prior's covariances, where its target need not give way."""
    counts = np.bincount(y) * repeats
    scatters, free = np.array([np.cov(x[y == c].T, bias=True) * n for c, n in enumerate(counts)]), counts - 1
    unit = np.diag(np.diag(scatters.sum(0)) / free.sum())
    pooled_strength = best_strength([scatters.sum(0)], [free.sum()], unit)
    pooled = (scatters.sum(0) + pooled_strength * unit) / (free.sum() + pooled_strength)
    strength = best_strength(scatters, free, pooled)
    return {
        "tied": pooled,
        "full": (scatters + strength * pooled) / (free + strength)[:, None, None],
        "diag": np.diagonal(scatters + unit, axis1=1, axis2=2) / counts[:, None],
    }


@pytest.mark.parametrize("repeats", [1, 10])
def test_the_default_prior_maximises_the_evidence(dtype, blobs, repeats):
    x, y = blobs
    expected = by_the_evidence(x, y, repeats)
    for covariance, matrix in expected.items():
        model = jgen.fit(jgen.Gaussian(covariance), x.astype(dtype), y, weights=np.full(90, repeats))
        assert_allclose(model.density.covariance, matrix, rtol=1e-5)


def test_a_whole_prior_gives_the_textbook_student_t(x64, blobs):
    x, y = blobs
    mean, kappa, dof, scale = np.array([1.0, 0, -1]), 0.5, 6.0, np.eye(3) + 0.2
    prior = jgen.conjugate.NormalInverseWishart(mean, kappa, dof, scale)
    model = jgen.fit(jgen.Gaussian("full", prior=prior), x, y, method="predictive")
    own = x[y == 1]
    n, gap = len(own), own.mean(0) - mean
    after = scale + np.cov(own.T, bias=True) * n + kappa * n / (kappa + n) * np.outer(gap, gap)
    shape = after * (kappa + n + 1) / ((kappa + n) * (dof + n - 2))
    expected = stats.multivariate_t(mean + gap * n / (kappa + n), shape, dof + n - 2)
    assert_allclose(model.log_likelihood(x)[:, 1], expected.logpdf(x), rtol=1e-10)
    assert_allclose(model.posterior().scale[1], after, rtol=1e-10)


def test_a_whole_priors_mean_keeps_its_digits_with_x64_off():
    def run(origin):
        family = jgen.Gaussian("diag", prior=jgen.conjugate.NormalInverseWishart([origin + 3], 1, 4, [[1]]))
        return jgen.fit(family, B + origin, Y).predict_proba([[origin + 3.25]])

    assert_allclose(run(1.7e9 + 50), run(0.0), atol=1e-5)


def test_the_evidence_of_an_overwhelming_prior_is_that_of_a_known_covariance(blobs):
    x, y = blobs[0] * 1e3, blobs[1]
    counts, residuals = np.bincount(y), x - np.array([x[y == c].mean(0) for c in range(3)])[y]
    noise = stats.multivariate_normal(np.zeros(3), residuals.var(0, ddof=3))
    expected = noise.logpdf(residuals).sum() - 3 * noise.logpdf(np.zeros(3)) - 1.5 * np.log(counts).sum()
    found = jgen.fit(jgen.Gaussian("tied", strength=2.0**22), x.astype(np.float32), y).log_evidence()
    assert_allclose(found, expected, atol=0.01)


def test_wide_correlated_classes_with_few_rows_keep_four_digits_in_float32():
    rng = np.random.default_rng(0)
    y = np.arange(1800) % 3
    x = (rng.normal(size=(1800, 260)) + rng.normal(size=(1800, 8)) @ rng.normal(size=(8, 260)) / 2).astype(np.float32)
    train, queries = x[:1500].astype(np.float64), x[1500:]
    own = [train[y[:1500] == c] for c in range(3)]
    scores = [stats.multivariate_normal(rows.mean(0), np.cov(rows.T, bias=True)).logpdf(queries) for rows in own]
    found = jgen.fit(jgen.Gaussian("full"), x[:1500], y[:1500], method="ml").predict_proba(queries)
    assert_allclose(found, special.softmax(np.transpose(scores), 1), atol=1e-4)


@pytest.mark.parametrize("width", [3, 260])
def test_summaries_leave_an_absent_class_empty(width):
    x, family = np.random.default_rng(0).normal(size=(1500, width)).astype(np.float32), jgen.Gaussian("full")
    summary = jgen.summarize(family, x, 2 * (np.arange(1500) % 2))
    assert summary.counts.tolist() == [750, 0, 750]
    assert not any(leaf[1].any() for leaf in jax.device_get(jax.tree.leaves(summary.statistics.moments)))


def test_a_full_summary_serves_every_covariance(x64, blobs):
    x, y = blobs
    summary = jgen.summarize(jgen.Gaussian("full"), x, y)
    for family in map(jgen.Gaussian, ["tied", "diag", "spherical"]):
        assert_allclose(jgen.estimate(family, summary).predict_proba(x), jgen.fit(family, x, y).predict_proba(x))


def test_a_tied_model_is_linear_and_projects_like_scikit_learn(x64, blobs):
    x, y = blobs
    model, peer = jgen.fit(jgen.Gaussian("tied"), x, y, method="ml"), LinearDiscriminantAnalysis().fit(x, y)
    assert_allclose(special.softmax(x @ np.asarray(model.weights).T + np.asarray(model.bias), 1), peer.predict_proba(x))
    assert_allclose(abs(model.project(x)), abs(peer.transform(x)), atol=1e-9)
    assert_allclose(model.projection().explained, peer.explained_variance_ratio_)


@pytest.mark.parametrize(("covariance", "columns"), [("tied", 40), ("full", 40), ("diag", 40), ("full", 260)])
@pytest.mark.exhaustive
def test_many_blocks_match_float64(covariance, columns):
    """Sorted, skewed classes far from the origin. At 260 columns classes are summarized one at a time."""
    rng = np.random.default_rng(0)
    y = np.sort(rng.choice(3, 2_000_000 // columns, p=[0.8, 0.1, 0.1]))
    x = (rng.normal(size=(len(y), columns)) + 0.1 * y[:, None] + 1e4).astype(np.float32)
    exact = x.astype(np.float64)
    full = np.array([np.cov(exact[y == c].T, bias=True) for c in range(3)])
    shares = np.bincount(y) / len(y)
    matrices = {"full": full, "tied": [np.tensordot(shares, full, 1)] * 3, "diag": full * np.eye(columns)}[covariance]
    scores = [stats.multivariate_normal(exact[y == c].mean(0), matrices[c]).logpdf(exact) for c in range(3)]
    expected = special.softmax(np.transpose(scores) + np.log(shares), 1)

    def run(x, y):
        return jgen.fit(jgen.Gaussian(covariance), x, y, num_classes=3, method="ml").predict_proba(x)

    assert_allclose(run(x, y), expected, atol=1e-4)
    if columns == 40:
        assert_allclose(jax.jit(run)(x, y), expected, atol=1e-4)


def test_folds_of_unequal_size_and_new_strengths_compile_once(compilations):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(147, 2)).astype(np.float32), np.arange(147) % 2
    for fold, held in enumerate(np.array_split(np.arange(147), 10)):
        family = jgen.Gaussian("tied", strength=1 + fold)
        jgen.fit(family, np.delete(x, held, 0), np.delete(y, held)).predict_proba(x[held])
        if fold == 0:
            assert compilations
            compilations.clear()
    assert compilations == []


def test_factorisations_side_by_side_do_not_deadlock():
    program = """
import concurrent.futures, jgen, numpy as np
x, y = np.random.default_rng(0).normal(size=(3000, 48)).astype(np.float32), np.arange(3000) % 20
family = jgen.Product({"a": jgen.Gaussian("full"), "b": jgen.Gaussian("full")})
summary = jgen.summarize(family, {"a": x, "b": x}, y)
jgen.estimate(family, summary)
print(len(list(concurrent.futures.ThreadPoolExecutor(4).map(lambda _: jgen.estimate(family, summary), range(60)))))
"""
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=200).stdout.strip() == b"60"

"""The few-shot Gaussian is the tied one, worked out from the rows."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import jgen

slow = pytest.mark.exhaustive
CLASSES, WIDTH, STRENGTH = 3, 40, 5
rng = np.random.default_rng(0)
Y = np.arange(12) % CLASSES
X, NEW = (rng.normal(0.3 * Y[:, None], 1, (2, len(Y), WIDTH)) * rng.uniform(0.5, 3, WIDTH) + 10).astype(np.float32)
WEIGHTS, FAMILY = rng.uniform(0.8, 2, len(Y)), jgen.FewShotGaussian(STRENGTH)


def by_hand(x, shares, spherical=False):
    count = shares.sum(0)
    means = shares.T @ x / count[:, None]
    scatter = sum((own[:, None] * (x - mean)).T @ (x - mean) for own, mean in zip(shares.T, means, strict=True))
    free = (count - 1).sum()
    unit = np.full(WIDTH, np.diag(scatter).mean() / free) if spherical else np.diag(scatter) / free
    return means, (scatter + STRENGTH * np.diag(unit)) / (free + STRENGTH)


@pytest.mark.parametrize(("soft", "target"), [(False, "diag"), (False, "spherical"), (True, "diag")])
def test_densities_match_scipy(soft, target, tmp_path):
    labels = 0.7 * np.eye(CLASSES)[Y] + 0.1 if soft else np.eye(CLASSES)[Y]
    model = jgen.fit(jgen.FewShotGaussian(STRENGTH, target=target), X, labels if soft else Y, weights=WEIGHTS)
    jgen.save(tmp_path / "model.jgen", model)
    model, shares = jgen.load(tmp_path / "model.jgen"), labels * WEIGHTS[:, None]
    means, covariance = by_hand(X.astype(np.float64), shares, target == "spherical")
    scores = np.array([stats.multivariate_normal(mean, covariance).logpdf(NEW) for mean in means]).T
    assert_allclose(model.density.means, means, rtol=1e-6)
    assert_allclose(model.density.covariance, covariance, atol=2e-5)
    assert_allclose(model.log_likelihood(NEW), scores, rtol=2e-5)
    assert_allclose(model.predict_proba(NEW), special.softmax(scores + np.log(shares.sum(0)), 1), atol=2e-5)


@slow
def test_it_agrees_with_the_tied_gaussian_on_awkward_columns_and_merges():
    def awkward(x):
        return np.column_stack([x[:, 2:-1], x[:, 0] * 1e-25, np.full(len(x), 0.1), Y]).astype(np.float32)

    tied = jgen.fit(jgen.Gaussian("tied", strength=STRENGTH), awkward(X), Y)
    parts = [jgen.summarize(FAMILY, awkward(X)[rows], Y[rows]) for rows in (slice(2), slice(2, None))]
    merged = jgen.estimate(FAMILY, jgen.merge(*parts))
    assert_allclose(merged.log_likelihood(awkward(NEW)), tied.log_likelihood(awkward(NEW)), rtol=2e-5)


@slow
def test_samples_have_the_covariance():
    model = jgen.fit(FAMILY, X, Y, weights=WEIGHTS)
    distances = model.mahalanobis(model.sample(jax.random.key(0), np.zeros(256, int)))[:, 0]
    assert stats.kstest(distances, stats.chi2(WIDTH).cdf).pvalue > 0.01


def test_a_gradient_step_is_right_and_holds_no_matrix_of_columns():
    def loss(x):
        return -jgen.fit(FAMILY, x, Y, num_classes=CLASSES).predict_log_proba(NEW)[np.arange(len(Y)), Y].sum()

    def exact(x):
        means, covariance = by_hand(x, np.eye(CLASSES)[Y])
        scores = np.array([stats.multivariate_normal(mean, covariance).logpdf(NEW) for mean in means]).T
        return -special.log_softmax(scores, 1)[np.arange(len(Y)), Y].sum()

    lowered, step = jax.jit(jax.grad(loss)).lower(X), 1e-6 * np.random.default_rng(1).normal(size=X.shape)
    assert f"x{WIDTH}x" in lowered.as_text() and f"{WIDTH}x{WIDTH}x" not in lowered.as_text()
    assert_allclose((lowered.compile()(X) * step.astype(X.dtype)).sum(), (exact(X + step) - exact(X - step)) / 2, 1e-3)


def test_what_it_cannot_do_is_named():
    with pytest.raises(jgen.DataError, match="missing cells"):
        jgen.fit(FAMILY, np.where(X > 14, np.nan, X), Y, weights=WEIGHTS)
    with pytest.raises(ValueError, match="method"):
        jgen.fit(FAMILY, X, Y, weights=WEIGHTS, method="ml")
    with pytest.raises(ValueError, match="4,096 rows"):
        jgen.fit(FAMILY, np.zeros((5000, 2)), np.arange(5000) % 2)

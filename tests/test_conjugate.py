"""Each prior against SciPy. A marginal likelihood is checked by Bayes' rule, or by integration."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, special, stats

from jgen import NoEstimateError
from jgen.conjugate import Beta, Dirichlet, Gamma, Normal, NormalInverseWishart

KEY, DRAWS = jax.random.key(0), (20_000,)
MEAN, SCALE = np.array([1.0, -2]), np.array([[2, 0.6], [0.6, 1]])
ROWS = np.array([[0.5, -1], [2, 0], [1.5, -3]])

# For each prior: a constructor from one positive number, and three observations.
EXAMPLES = {
    "beta": (lambda a: Beta(a, 3), np.array([1.0, 0, 1])),
    "dirichlet": (lambda a: Dirichlet([a, 1, 3]), np.array([[3.0, 0, 1], [0, 0, 0], [2, 5, 0]])),
    "gamma": (lambda a: Gamma(a, 0.5), np.array([3.0, 0, 7])),
    "normal": (lambda a: Normal(1, a, 2), np.array([1.0, 2, 4])),
    "wishart": (lambda a: NormalInverseWishart(MEAN, a, 6, SCALE), ROWS),
}
every_prior = pytest.mark.parametrize(("make", "data"), EXAMPLES.values(), ids=EXAMPLES)


def close(found, expected, rtol=2e-5, atol=0.0):
    np.testing.assert_allclose(found, expected, rtol=rtol, atol=atol)


def integral(function, low, high):
    return integrate.quad(function, low, high, epsabs=0, epsrel=1e-11)[0]


def wishart_posterior(rows, mean, kappa, dof, scale):
    n, gap = len(rows), rows.mean(0) - mean
    scale = scale + n * np.cov(rows.T, ddof=0) + kappa * n / (kappa + n) * np.outer(gap, gap)
    return mean + gap * n / (kappa + n), kappa + n, dof + n, scale


def wishart_density(mu, sigma, mean, kappa, dof, scale):
    return stats.invwishart(dof, scale).logpdf(sigma) + stats.multivariate_normal(mean, sigma / kappa).logpdf(mu)


def wishart_marginal(rows, *prior):
    after = wishart_posterior(rows, *prior)
    mu, sigma = after[0], after[3] / after[2]
    likelihood = stats.multivariate_normal(mu, sigma).logpdf(rows).sum()
    return likelihood + wishart_density(mu, sigma, *prior) - wishart_density(mu, sigma, *after)


def test_worked_examples():
    coin = Beta(2, 2).update([1] * 7 + [0] * 3)
    close([coin.mean(), coin.mode()], [9 / 14, 2 / 3], rtol=2e-7)
    level = Normal(mean=0, variance=4, noise_variance=1).update([1, 2, 3])
    close([level.mean(), level.mode(), level.variance()], [24 / 13, 24 / 13, 4 / 13], rtol=2e-7)


def test_beta():
    prior, exact = Beta(2.5, 3), stats.beta(2.5, 3)
    close([prior.mean(), prior.mode(), prior.variance()], [exact.mean(), 1.5 / 3.5, exact.var()])
    points = np.array([-0.1, 0, 0.2, 1, 1.1, np.nan])
    close(prior.log_prob(points), exact.logpdf(points))
    close(prior.log_predictive([1, 0, np.nan]), np.log([2.5 / 5.5, 3 / 5.5, 1]))
    marginal = integral(lambda p: p * p * (1 - p) * exact.pdf(p), 0, 1)
    close(prior.log_marginal_likelihood([True, False, True]), np.log(marginal))
    assert stats.kstest(prior.sample(KEY, DRAWS), exact.cdf).pvalue > 1e-3


def test_dirichlet():
    alpha, data = np.array([2.5, 1, 30]), EXAMPLES["dirichlet"][1]
    prior, exact, after = Dirichlet(alpha), stats.dirichlet(alpha), alpha + data.sum(0)
    close([prior.mean(), prior.mode(), prior.variance()], [exact.mean(), [1.5 / 30.5, 0, 29 / 30.5], exact.var()])
    points = [[0.1, 0.2, 0.7], [0.1, 0, 0.9], [0.5, 0.5, 0.5]]
    close(prior.log_prob(points), [exact.logpdf(points[0]), exact.logpdf(points[1]), -np.inf])
    close(prior.update(data).concentration, after)
    close(prior.log_predictive(data), [stats.dirichlet_multinomial.logpmf(x, alpha, x.sum()) for x in data])
    p = after / after.sum()
    likelihood = sum(stats.multinomial.logpmf(x, x.sum(), p) for x in data)
    close(prior.log_marginal_likelihood(data), likelihood + exact.logpdf(p) - stats.dirichlet.logpdf(p, after))
    # The urn gives the first outcome twice, then the second.
    close(prior.log_sequence_probability([2, 1, 0]), np.log(2.5 / 33.5 * 3.5 / 34.5 * 1 / 35.5))
    assert stats.kstest(prior.sample(KEY, DRAWS)[:, 0], stats.beta(2.5, 31).cdf).pvalue > 1e-3


def test_gamma():
    prior, exact, data = Gamma(2.5, 0.5), stats.gamma(2.5, scale=2), EXAMPLES["gamma"][1]
    close([prior.mean(), prior.mode(), prior.variance()], [exact.mean(), 3, exact.var()])
    close(prior.log_prob([-1, 0, 0.3, 40, np.inf]), [*exact.logpdf([-1, 0, 0.3, 40]), -np.inf])
    close(prior.update(data).mean(), 12.5 / 3.5)
    close(prior.log_predictive(data), stats.nbinom(2.5, 0.5 / 1.5).logpmf(data))
    marginal = np.log(integral(lambda rate: stats.poisson.pmf(data, rate).prod() * exact.pdf(rate), 0, 40))
    close(prior.log_marginal_likelihood(data), marginal)
    close(prior.log_marginal_of_totals(10, 3), marginal + special.gammaln(data + 1).sum())
    assert stats.kstest(prior.sample(KEY, DRAWS), exact.cdf).pvalue > 1e-3


def test_normal():
    prior, exact, data = Normal(1, 4, 2), stats.norm(1, 2), EXAMPLES["normal"][1]
    close(prior.log_prob(data), exact.logpdf(data))
    close(prior.log_predictive(data), stats.norm(1, np.sqrt(6)).logpdf(data))
    close(prior.log_marginal_likelihood(data), stats.multivariate_normal(np.ones(3), 4 + 2 * np.eye(3)).logpdf(data))
    assert stats.kstest(prior.sample(KEY, DRAWS), exact.cdf).pvalue > 1e-3


def test_normal_inverse_wishart():
    parameters = MEAN, 0.5, 8, SCALE
    prior, exact = NormalInverseWishart(*parameters), stats.invwishart(8, SCALE)
    after = prior.update(ROWS)
    found = after.location, after.mean_strength, after.dof, after.scale
    jax.tree.map(close, found, wishart_posterior(ROWS, *parameters))
    jax.tree.map(close, prior.mean(), (MEAN, exact.mean()))
    jax.tree.map(close, prior.mode(), (MEAN, SCALE / (8 + 2 + 2)))
    jax.tree.map(close, prior.variance(), (np.diag(exact.mean()) / 0.5, exact.var()))
    sigma = np.array([[0.5, -0.1], [-0.1, 0.3]])
    close(prior.log_prob(ROWS[0], [sigma, -sigma]), [wishart_density(ROWS[0], sigma, *parameters), -np.inf])
    close(prior.log_predictive(ROWS), stats.multivariate_t(MEAN, SCALE * 3 / 7, 7).logpdf(ROWS))
    close(prior.log_marginal_likelihood(ROWS), wishart_marginal(ROWS, *parameters))

    means, covariances = map(np.asarray, prior.sample(KEY, DRAWS))
    for direction in np.array([[1, 0], [1, -2]]):
        size = direction @ SCALE @ direction
        assert stats.kstest(size / (covariances @ direction @ direction), stats.chi2(7).cdf).pvalue > 1e-3
        assert stats.kstest((means - MEAN) @ direction / np.sqrt(size / 7 / 0.5), stats.t(7).cdf).pvalue > 1e-3


@every_prior
def test_updates_and_likelihoods_chain(make, data):
    prior = make(2)
    first = prior.update(data[:2])
    jax.tree.map(close, first.update(data[2:]).mean(), prior.update(data).mean())
    close(prior.log_marginal_likelihood(data[:2]) + first.log_predictive(data[2]), prior.log_marginal_likelihood(data))
    jax.tree.map(close, prior.update(data[:0]).mean(), prior.mean())
    assert prior.log_marginal_likelihood(data[:0]) == 0


@pytest.mark.parametrize("name", ["beta", "dirichlet", "gamma", "normal"])
def test_missing_observations_are_skipped(name):
    prior, data = EXAMPLES[name][0](2), EXAMPLES[name][1].copy()
    data[2] = np.nan
    close(prior.update(data).mean(), prior.update(data[:2]).mean())
    close(prior.log_marginal_likelihood(data), prior.log_marginal_likelihood(data[:2]))
    assert prior.log_predictive(data[2]) == 0


@every_prior
def test_a_batch_is_its_members(make, data):
    members, own = [make(2), make(0.5)], [data, 1 - data if data.max() == 1 else 2 * data]
    batch, both = jax.tree.map(lambda *parts: np.stack(parts), *members), np.stack(own, 1)
    found = batch.update(both).mean(), batch.log_marginal_likelihood(both)
    each = [(prior.update(x).mean(), prior.log_marginal_likelihood(x)) for prior, x in zip(members, own, strict=True)]
    jax.tree.map(lambda whole, *parts: close(whole, parts), found, *each)
    close(batch.log_predictive(data[:, None]), np.transpose([prior.log_predictive(data) for prior in members]))


@every_prior
def test_under_jit_vmap_and_grad(make, data, x64):
    def outputs(a, data):
        after = make(a).update(data)
        return make(a).log_marginal_likelihood(data), (after.mean(), after.variance())

    # Around one value for a finite difference, then a bad parameter, then bad data.
    values = np.array([2, 2 - 1e-5, 2 + 1e-5, -1, 2])
    spoilt = data.copy()
    spoilt[0] = np.inf
    run = jax.jit(jax.vmap(jax.value_and_grad(outputs, has_aux=True)))
    (marginal, moments), slope = jax.tree.map(np.asarray, run(values, np.stack([data] * 4 + [spoilt])))
    close(slope[0], (marginal[2] - marginal[1]) / 2e-5, rtol=1e-6)
    assert all(a.dtype == np.float64 and np.isnan(a[3:]).all() for a in jax.tree.leaves((marginal, moments)))
    with jax.enable_x64(False):
        expected = outputs(2, data)
    jax.tree.map(lambda a, b: close(a[0], b), (marginal, moments), expected)


@every_prior
def test_traced_float32_stays_float32(make, data, x64):
    def outputs(data):
        after = make(2).update(data)
        return after, after.mode(), after.sample(KEY), make(2).log_marginal_likelihood(data)

    assert {a.dtype.name for a in jax.tree.leaves(jax.eval_shape(outputs, data.astype(np.float32)))} == {"float32"}


def test_float64_is_exact_on_both_sides_of_the_series(x64):
    shapes, points = np.array([0.01, 1, 19.9, 20.1, 500]), np.array([1e-9, 0, 30, 1e-3, 240])
    close(Gamma(shapes, 2).log_prob(points), stats.gamma(shapes, scale=0.5).logpdf(points), rtol=1e-12)
    counts = np.array([3, 0, 19, 20, 700])
    close(Gamma(shapes, 2).log_predictive(counts), stats.nbinom(shapes, 2 / 3).logpmf(counts), rtol=1e-12)


def test_large_counts_keep_their_digits_in_float32():
    # The textbook formulas subtract numbers of ten million or so here.
    close(Beta(3e6, 1e6).log_prob(0.7502), stats.beta(3e6, 1e6).logpdf(0.7502), atol=1e-3)
    close(Gamma(4e6, 2e6).log_prob(2.001), stats.gamma(4e6, scale=1 / 2e6).logpdf(2.001), atol=1e-3)
    close(Gamma(4e6, 2).log_predictive(2_001_000), stats.nbinom(4e6, 2 / 3).logpmf(2_001_000), atol=1e-3)
    close(Dirichlet([1, 1, 1]).log_predictive([3e6, 1e6, 5]), -np.log(special.comb(4e6 + 7, 2)), atol=1e-3)
    close(Dirichlet([1, 1, 1]).log_sequence_probability([1e7, 0, 0]), -np.log(special.comb(1e7 + 2, 2)), atol=1e-3)
    counts = np.array([1_000_000, 1_001_000, 999_500])
    chain = [stats.nbinom(2 + counts[:i].sum(), 1 - 1 / (i + 1 + 2e-6)).logpmf(counts[i]) for i in range(3)]
    close(Gamma(2, 2e-6).log_marginal_likelihood(counts), sum(chain), atol=1e-3)
    strong = MEAN, 1e6, 1e6, 1e6 * SCALE
    close(NormalInverseWishart(*strong).log_marginal_likelihood(ROWS), wishart_marginal(ROWS, *strong), atol=1e-3)
    close(NormalInverseWishart(*strong).log_prob(MEAN, SCALE), wishart_density(MEAN, SCALE, *strong), atol=1e-3)


def test_lopsided_and_huge_priors():
    close(Beta(1e9, 2).variance(), stats.beta(1e9, 2).var())
    close(Beta(1 + 1e-9, 1 + 3e-9).mode(), 0.25)
    assert Beta(2**30, 1).update([1]).alpha == 2**30 + 1
    assert Gamma(1, 1).update(np.full(3, 2**40 + 1)).shape == 3 * 2**40 + 4
    assert jax.jit(Beta.update)(Beta(1, 1), jnp.ones(999, jnp.bfloat16)).alpha == 1000


def test_timestamps_keep_their_digits_without_x64():
    origin = 1.7e9 + 0.3
    after = Normal(origin, 4, 1).update(origin + np.array([1, 2, 3]))
    close(after.mean() - origin, 24 / 13)
    close(after.log_predictive(origin + 2), stats.norm(24 / 13, np.sqrt(17 / 13)).logpdf(2))
    close(np.std(after.sample(KEY, DRAWS)), np.sqrt(4 / 13), rtol=0.02)
    close(Normal(0, 1e30, 1).update(origin + np.array([1, 2, 3])).mean() - origin, 2)

    prior, expected = NormalInverseWishart(origin + MEAN, 0.5, 8, SCALE), wishart_posterior(ROWS, MEAN, 0.5, 8, SCALE)
    close(prior.update(origin + ROWS).location - origin, expected[0])
    close(prior.update(origin + ROWS).scale, expected[3])


def test_rows_far_from_the_prior_mean():
    parameters, rows = (MEAN, 1, 8, SCALE), ROWS + 3e4
    close(NormalInverseWishart(*parameters).log_marginal_likelihood(rows), wishart_marginal(rows, *parameters))


@pytest.mark.parametrize(
    ("prior", "method", "message"),
    [
        (Beta(0.5, 3), "mode", "at least 1"),
        (Beta(1, 1), "mode", "one above 1"),
        (Dirichlet([[2, 2], [2, 0.5]]), "mode", r"at index \[1\]"),
        (Gamma(0.5, 1), "mode", "shape is below 1"),
        (NormalInverseWishart(MEAN, 1, 3, SCALE), "mean", r"exceed d \+ 1"),
        (NormalInverseWishart(MEAN, 1, 5, SCALE), "variance", r"exceed d \+ 3"),
    ],
)
def test_what_does_not_exist_is_an_error_or_nan(prior, method, message):
    with pytest.raises(NoEstimateError, match=message):
        getattr(prior, method)()
    assert np.isnan(np.ravel(jax.tree.leaves(jax.jit(getattr(type(prior), method))(prior))[-1])[-1])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Beta(0, 1), "alpha must be positive"),
        (lambda: Beta([1, 2], [1, 2, 3]), r"\(2,\) and \(3,\) do not broadcast"),
        (lambda: Beta(1, 1).update([0, 1, 2]), r"0 or 1, but data\[2\] is 2"),
        (lambda: Beta(1, 1).update([1 + 1e-9]), "0 or 1"),
        (lambda: Beta([1, 2], 1).update(np.ones((2, 3))), "observations along the first axis"),
        (lambda: Dirichlet(1), "one pseudo-count for each outcome"),
        (lambda: Dirichlet([1, 1]).update([1, -1]), r"data\[1\] is -1"),
        (lambda: Dirichlet([1, 1]).update([1, 2, 3]), "must hold 2 numbers"),
        (lambda: Dirichlet([1, 1]).log_predictive([4]), "must hold 2 numbers"),
        (lambda: Dirichlet([1, 1]).log_prob(0.5), "must hold 2 numbers"),
        (lambda: Gamma(1, np.inf), "rate must be positive and finite"),
        (lambda: Gamma(1, 1).log_predictive(-1), "not negative"),
        (lambda: Normal(np.nan, 1, 1), "mean must be finite"),
        (lambda: Normal(0, 1, 1).update([1, np.inf]), r"data\[1\] is inf"),
        (lambda: NormalInverseWishart(MEAN, 1, 1, SCALE), "dof must be above 1"),
        (lambda: NormalInverseWishart(MEAN, 1, 4, np.eye(3)), r"scale \[..., d, d\]"),
        (lambda: NormalInverseWishart(MEAN, 1, 4, np.ones((2, 2))), "positive definite"),
        (lambda: NormalInverseWishart(MEAN, 1, 4, [[1, 0.5], [0, 1]]), "symmetric"),
        (lambda: NormalInverseWishart(MEAN, 1, 4, SCALE).update(MEAN), r"data\[None\]"),
        (lambda: NormalInverseWishart(MEAN, 1, 4, SCALE).update([[1, np.nan]]), r"data\[0, 1\] is nan"),
        (lambda: NormalInverseWishart(MEAN, 1, 4, SCALE).log_predictive([1]), "must have 2 columns"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()

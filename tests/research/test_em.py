import jax
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from scipy import special

import jgen
from jgen.conjugate import Dirichlet, NormalInverseWishart
from tests.research import references as ref

X, Y = ref.correlated_rows()
PARTLY = np.where(np.arange(len(Y)) < 24, Y, -1)
COUNTS = np.random.default_rng(0).poisson(0.5 + np.eye(3, 5)[Y]).astype(float)


def shares_and_objective(joint, weight):
    known = PARTLY >= 0
    shares = np.where(known[:, None], np.eye(3)[Y], weight * special.softmax(joint, 1))
    return shares, joint[known, Y[known]].sum() + weight * special.logsumexp(joint[~known], 1).sum()


def test_multinomial_steps_match_the_textbook(x64):
    model, info = jgen.fit_em(jgen.Multinomial(0.5), scipy.sparse.csr_array(COUNTS), PARTLY, unlabelled_weight=0.3)
    arrangements = special.gammaln(COUNTS.sum(1) + 1) - special.gammaln(COUNTS + 1).sum(1)
    shares, objectives = np.eye(3)[Y] * (PARTLY >= 0)[:, None], []
    for _ in range(int(info.steps) + 1):
        table = shares.T @ COUNTS + 0.5
        table /= table.sum(1, keepdims=True)
        joint = COUNTS @ np.log(table).T + np.log(shares.sum(0) / shares.sum()) + arrangements[:, None]
        shares, objective = shares_and_objective(joint, 0.3)
        objectives.append(objective + 0.5 * np.log(table).sum())
    assert info.converged and info.steps > 5
    assert_allclose(info.objective, objectives[1:], rtol=1e-12)
    assert_allclose(model.density.probabilities, table, rtol=1e-10)


@pytest.mark.exhaustive
def test_missing_cells_and_labels_together_reach_a_fixed_point(x64):
    holed = ref.with_holes(X, 0.1)
    model, info = jgen.fit_em(jgen.Gaussian("tied"), holed, PARTLY, method="ml", tolerance=1e-12, max_steps=1000)
    found = ref.parameters(model)
    shares, objective = shares_and_objective(ref.log_densities(holed, *found) + np.log(model.class_prior)[None], 1)
    assert np.diff(info.objective).min() > -1e-10
    assert_allclose(info.objective[-1], objective, rtol=1e-12)
    for own, after in zip(found, ref.em_step(holed, shares, *found, tied=True), strict=True):
        assert_allclose(own, after, atol=1e-5)


PRIOR = NormalInverseWishart(np.ones(4), 5.0, 12.0, 9 * np.eye(4))
GAUSSIANS = {
    "full": jgen.Gaussian("full"),
    "diag": jgen.Gaussian("diag", strength=30),
    "tied": jgen.Gaussian("tied", prior=PRIOR),
    "spherical": jgen.Gaussian("spherical", prior=PRIOR),
}
DISCRETE = {
    "bits": jgen.Bernoulli(4),
    "codes": jgen.Categorical(9, 3),
    "events": jgen.Poisson(5),
    "chain": jgen.Markov(9, 0, 2),
}


@pytest.mark.parametrize(("parts", "x", "method"), [(GAUSSIANS, X, "map"), (DISCRETE, COUNTS, "mean")])
@pytest.mark.exhaustive
def test_the_objective_never_falls(x64, parts, x, method):
    options = {"method": method, "class_prior": Dirichlet([30, 2, 2]), "unlabelled_weight": 0.7, "tolerance": 0}
    _, info = jgen.fit_em(jgen.Product(parts), dict.fromkeys(parts, x), PARTLY, **options)
    gains = np.diff(info.objective)
    assert gains.min() > -1e-10
    assert info.converged and 5 < info.steps < 200


@pytest.mark.exhaustive
def test_gradient_to_the_unlabelled_weight_matches_finite_differences(x64):
    def loss(weight):
        options = {"unlabelled_weight": weight, "tolerance": 0, "max_steps": 1000}
        model, _ = jgen.fit_em(jgen.Multinomial(), COUNTS, PARTLY, **options)
        return model.density.probabilities[0, 0]

    assert_allclose(jax.grad(loss)(0.2), (loss(0.21) - loss(0.19)) / 0.02, rtol=2e-3)


def test_errors_and_warnings(x64):
    family = jgen.Multinomial()
    with pytest.raises(jgen.DataError, match="Every label is −1"):
        jgen.fit_em(family, COUNTS, np.full(len(Y), -1))
    with pytest.raises(jgen.DataError, match="y is -2 in row 0"):
        jgen.fit_em(family, COUNTS, np.r_[-2, PARTLY[1:]])
    with pytest.raises(jgen.DataError, match=r"-1\.0 in row 199, column 0"):
        jgen.fit_em(family, np.r_[COUNTS[:-1], -np.ones((1, 5))], PARTLY)
    with pytest.warns(jgen.ConvergenceWarning, match="after 2 steps"):
        assert not jgen.fit_em(family, COUNTS, PARTLY, max_steps=2)[1].converged

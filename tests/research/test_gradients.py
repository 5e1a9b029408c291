"""Gradients of a validation loss through the fit, against finite differences.

Each model is one compiled program, which every data set below reuses.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg

import jgen
from jgen.conjugate import NormalInverseWishart

ROWS, QUERIES, COLUMNS, CLASSES = 32, 8, 3, 4
STEP = 1e-6


def gaussians(**options):
    return {kind: jgen.Gaussian(kind, **options) for kind in ("tied", "full", "diag", "spherical")}


def counts(a):
    return {
        "bernoulli": jgen.Bernoulli(a[0], beta=a[1]),
        "categorical": jgen.Categorical(3, a[2]),
        "multinomial": jgen.Multinomial(a[3:6]),
        "poisson": jgen.Poisson(a[6]),
        "markov": jgen.Markov(3, alpha=a[7]),
    }


def default_priors(a):
    return gaussians() | {"diag": jgen.Gaussian("diag", strength=a[0])}


def whole_priors(a):
    return gaussians(prior=NormalInverseWishart(a[:3], a[3], 4 + a[4], jnp.diag(a[5:8])))


def shrunk(a):
    return gaussians(ddof=a[0] / 4) | {"tied": jgen.Gaussian("tied", shrinkage=a[1] / 4, ridge=a[2])}


def generative(parts, method):
    def fit(x, y, weights, a):
        family = jgen.Product(parts(a))
        summary = jgen.summarize(family, x, y, weights=weights, num_classes=CLASSES)
        return jgen.estimate(family, summary, method=method).predict_log_proba

    return fit, list(parts(np.ones(8)))


def logistic(sparse):
    def fit(x, y, weights, a):
        options = {"l2": a[0], "l1": a[1] if sparse else 0.0, "tolerance": 1e-13}
        model, _ = jgen.fit_logistic(x["linear"], y, weights=weights, num_classes=CLASSES, **options)
        return lambda query: model.predict_log_proba(query["linear"])

    return fit, ["linear"]


# The fit, the names of its inputs, and whether its labels are soft.
MODELS = {
    "gaussian-mean": (*generative(default_priors, "mean"), False),
    "gaussian-predictive": (*generative(whole_priors, "predictive"), True),
    "gaussian-ml": (*generative(shrunk, "ml"), False),
    "counts-map": (*generative(counts, "map"), False),
    "counts-predictive": (*generative(counts, "predictive"), True),
    "ridge": (*logistic(False), True),
    "elastic-net": (*logistic(True), False),
}
UNDER_VMAP = "gaussian-ml", "counts-map", "elastic-net"


@functools.cache
def program(model):
    def loss(inputs, labels, truth):
        predict = MODELS[model][0](inputs["x"], inputs.get("y", labels), inputs["weights"], inputs["prior"])
        return -jnp.take_along_axis(predict(inputs["query"]), truth[:, None], 1).mean()

    def of_batch(inputs, *labels):
        heavier = inputs | {"weights": 2 * inputs["weights"]}
        both = jax.tree.map(lambda *pair: jnp.stack(pair), inputs, heavier)
        return jax.vmap(loss, (0, None, None))(both, *labels) @ jnp.array([0.3, 0.7])

    quick_to_compile = {"xla_backend_optimization_level": 0}
    return jax.jit(jax.value_and_grad(of_batch if model in UNDER_VMAP else loss), compiler_options=quick_to_compile)


def draw(rng, name, labels):
    if name in ("categorical", "markov", "bernoulli"):
        return rng.integers(0, 3, (len(labels), COLUMNS)).astype(float)
    if name in ("multinomial", "poisson"):
        return rng.poisson(1 + labels[:, None] / 2, (len(labels), COLUMNS)).astype(float)
    return rng.normal(size=(len(labels), COLUMNS)) + labels[:, None] / 3


def problem(model, situation):
    rng, (_, names, soft) = np.random.default_rng(0), MODELS[model]
    present = CLASSES - (situation == "absent class")
    labels, truth = np.arange(ROWS) % present, np.arange(QUERIES) % present
    x, query = ({name: draw(rng, name, own) for name in names} for own in (labels, truth))
    weights, y = rng.uniform(0.5, 2, ROWS), np.eye(CLASSES)[labels]
    if situation == "repeated eigenvalues":
        # Orthogonal columns make each class's covariance the identity.
        design = scipy.linalg.hadamard(8)[np.arange(ROWS) // CLASSES, 1 : 1 + COLUMNS] + np.eye(CLASSES)[labels, :3]
        x, weights = dict.fromkeys(names, design), np.ones(ROWS)
    else:
        weights[:3] = 0
        y[::2, :present] = 0.7 * y[::2, :present] + 0.3 * rng.dirichlet(np.ones(present), ROWS // 2)
    if situation == "padding":
        for part in x.values():
            part[0], part[1] = np.nan, np.inf
    if situation == "missing cells":
        for part in (*query.values(), *(x[name] for name in names if name not in ("tied", "full"))):
            part[rng.random(part.shape) < 0.15] = np.nan
    if situation == "outcome seen only without weight":
        x["bernoulli"][:], x["bernoulli"][:3] = 1, 0
        x["poisson"][3:, 0] = np.nan
    inputs = {"x": x, "query": query, "weights": weights, "prior": rng.uniform(1.2, 2, 8)}
    return inputs | ({"y": y} if soft else {}), labels, truth


def directions(inputs, present):
    """For each argument, a direction that stays within its domain."""
    rng = np.random.default_rng(1)
    usable = np.isfinite(np.concatenate(list(inputs["x"].values()), 1)).any(1)
    zero = jax.tree.map(np.zeros_like, inputs)
    for rows in ("x", "query"):
        for name in inputs[rows].keys() - {"categorical", "markov", "bernoulli"}:
            yield f"{rows}[{name}]", zero | {rows: zero[rows] | {name: rng.random(inputs[rows][name].shape)}}
    for name, chosen in (("weights", inputs["weights"] > 0), ("zero weights", inputs["weights"] == 0)):
        yield name, zero | {"weights": rng.random(ROWS) * (chosen & usable)}
    for i, unit in enumerate(np.eye(8)):
        yield f"prior[{i}]", zero | {"prior": unit}
    if "y" in inputs:
        elsewhere = np.pad(rng.dirichlet(np.ones(present), ROWS), ((0, 0), (0, CLASSES - present)))
        yield "y", zero | {"y": elsewhere - inputs["y"]}


def cases():
    for model in MODELS:
        discrete = model.startswith("counts")
        yield from ((model, situation) for situation in ("plain", "absent class", "padding"))
        yield model, "outcome seen only without weight" if discrete else "repeated eigenvalues"
        if discrete or model.startswith("gaussian"):
            yield model, "missing cells"


@pytest.mark.parametrize(("model", "situation"), list(cases()))
@pytest.mark.exhaustive
def test_gradients_match_finite_differences(model, situation, x64):
    inputs, labels, truth = problem(model, situation)
    value, gradient = jax.device_get(program(model)(inputs, labels, truth))
    assert np.isfinite(value)
    assert [path for path, leaf in jax.tree.leaves_with_path(gradient) if not np.isfinite(leaf).all()] == []

    found, expected = {}, {}
    for name, direction in directions(inputs, labels.max() + 1):
        moved = (jax.tree.map(lambda a, b, t=t: a + t * STEP * b, inputs, direction) for t in (1, 2))
        near, far = (float(program(model)(point, labels, truth)[0]) for point in moved)
        # One-sided, since weights, counts and soft labels sit on the edge of their domains.
        expected[name] = (4 * near - 3 * value - far) / (2 * STEP)
        found[name] = sum(jax.tree.leaves(jax.tree.map(np.vdot, gradient, direction)))
    assert found == pytest.approx(expected, rel=1e-5, abs=1e-6)
    assert abs(expected["weights"]) > 1e-4


def logistic_outputs(a, x, y):
    weights = 1 + a[1] * jnp.arange(ROWS, dtype=float) / ROWS
    options = {"l2": a[0], "weights": weights, "tolerance": 1e-13, "standard_errors": True}
    model, info = jgen.fit_logistic(x, y, num_classes=2, **options)
    errors = info.standard_errors
    return jnp.stack([model.weights[1, 0], info.objective, info.log_likelihood, errors.weights[1, 0], errors.bias[1]])


def evidence(a, x, y):
    family = jgen.Gaussian("full", prior=NormalInverseWishart(jnp.zeros(3), 1.0, 4 + a[0], a[1] * jnp.eye(3)))
    return jgen.fit(family, x, y, num_classes=2, weights=jnp.ones(ROWS)).log_evidence()[None]


@pytest.mark.parametrize("outputs", [logistic_outputs, evidence])
@pytest.mark.exhaustive
def test_first_and_second_derivatives_match_finite_differences(outputs, x64):
    y = np.arange(ROWS) % 2
    x, start, direction = draw(np.random.default_rng(0), "linear", y), np.array([1.5, 0.7]), np.array([1.0, 0.6])

    def along(t):
        return outputs(start + t * direction, x, y)

    def with_slope(t):
        return along(t), jax.jacrev(along)(t)

    run = jax.jit(lambda t: jax.jvp(with_slope, (t,), (1.0,)))
    (middle, slope), (_, bend) = run(0.0)
    before, after = (run(t)[0][0] for t in (-1e-3, 1e-3))
    np.testing.assert_allclose(slope, (after - before) / 2e-3, rtol=1e-5)
    np.testing.assert_allclose(bend, (after - 2 * middle + before) / 1e-6, rtol=1e-3)

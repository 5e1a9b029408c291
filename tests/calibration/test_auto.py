import pickle

import jax
import numpy as np
import pytest
import scipy.sparse

import jgen
from jgen._auto.experts import Sizes, experts_for
from jgen._auto.parts import Alphabets, Part, described, kinds_of, reader_of
from jgen._data.dataset import labelled
from jgen._families.focused import Focused
from tests.calibration.rows import flags, log_loss


def table(rows, seed):
    """The class turns on a product of two skewed columns, flipped by a category, and on whether a cell is missing."""
    random = np.random.default_rng(seed)
    z, kind, hidden = random.normal(size=(rows, 3)), random.integers(2, size=rows), random.random(rows) < 0.1
    odds = np.where(hidden, 4, 6 * z[:, 0] * z[:, 1] * (2 * kind - 1))
    y = random.random(rows) < 1 / (1 + np.exp(-odds))
    numbers = np.c_[np.exp(z[:, :2]) * [1e6, 1e-6], np.where(hidden, np.nan, z[:, 2]), np.ones(rows)]
    least_loss = np.logaddexp(0, np.where(y, -odds, odds)).mean()
    return {"numbers": numbers.astype(np.float32), "categories": kind[:, None]}, y.astype(int), least_loss


@pytest.fixture(scope="module")
def model():
    return jgen.fit_auto(*table(1000, 0)[:2])


def test_it_finds_an_interaction_whatever_the_units_and_survives_a_file(model, tmp_path):
    x, y, least_loss = table(1000, 1)
    assert log_loss(model, x, y) < least_loss + 0.1 < 0.5
    assert "kernel" in model.names[int(model.worth.argmax())]
    jgen.save(tmp_path / "auto.jgen", model)
    for copy in (jgen.load(tmp_path / "auto.jgen"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(copy.predict_log_proba(x), model.predict_log_proba(x))

    x["numbers"][:, 0], x["categories"][:] = np.nan, 7
    assert np.isfinite(model.predict_log_proba(x)).all()


def test_a_seed_fixes_the_result_and_a_stream_gives_the_same(model):
    x, y, _ = table(1000, 0)
    batches = [({name: part[i : i + 400] for name, part in x.items()}, y[i : i + 400]) for i in range(0, 1000, 400)]
    streamed = jgen.fit_auto_stream(batches, num_classes=2)
    np.testing.assert_array_equal(streamed.predict_log_proba(x), model.predict_log_proba(x))
    assert float(jgen.fit_auto(x, y, seed=1).log_loss) != float(model.log_loss)


def test_sparse_rows_and_sequences_need_no_kinds():
    x, y, truth = flags(2000)
    words = scipy.sparse.csr_array(np.pad(x, [(0, 0), (0, 300)]))
    assert np.abs(jgen.fit_auto(words, y).predict_proba(words) - truth).mean() < 0.02
    assert kinds_of([[0, 1], [1]], None) == {(): "sequences"}
    assert kinds_of({"a": [[0, 1]], "counts": [[1]]}, None) == {("a",): "numbers", ("counts",): "counts"}


def parts_of(x):
    kinds = kinds_of(x, None)
    return described(labelled(reader_of(x, kinds), x, np.zeros(len(x), int), None, None), kinds, Alphabets())


def test_the_choice_ignores_constant_columns_and_the_order_of_columns():
    x = np.random.default_rng(0).normal(size=(5, 256))
    chosen = [experts_for(parts_of(each), Sizes(5000, 2, 2500), 0) for each in (x, np.c_[np.ones(5), x[:, ::-1]])]
    assert jax.tree.structure(chosen[0]) == jax.tree.structure(chosen[1])
    assert chosen[0].keys() != experts_for(parts_of(np.c_[x, x[:, 0]]), Sizes(5000, 2, 2500), 0).keys()


@pytest.mark.parametrize(
    ("part", "classes", "expected"),
    [
        (Part("numbers", False, 20, 20, 0, False, True), 3, {"kernel", "boundary kernel", "tree-augmented", "mixture"}),
        (Part("numbers", False, 768, 768, 0, False, True), 1000, {"kernel", "low-rank"}),
        (Part("numbers", False, 20_000, 20_000, 0, False, True), 2, {"kernel", "diagonal"}),
        (Part("numbers", False, 768, 768, 0, False, True), 5000, {"kernel", "tied"}),
        (Part("categories", False, 300, 300, 4, False, True), 2, {"kernel", "boundary kernel", "naive Bayes"}),
        (Part("counts", True, 50_000, 9000, 0, False, False), 20, {"Bernoulli", "multinomial"}),
        (Part("sequences", False, 0, 0, 50_000, False, False), 20, {"Markov order 0"}),
    ],
)
def test_no_expert_is_chosen_that_the_sizes_would_make_huge(part, classes, expected):
    assert experts_for({(): part}, Sizes(10**8, classes, 10**6), 0).keys() == expected


@pytest.mark.parametrize(
    ("x", "kinds", "message"),
    [
        ([[0]], "words", "A kind must be one of"),
        ([[0]], {"a": "numbers"}, "kinds is a dict, but x is not"),
        ({"a": [[0]]}, {"b": "numbers"}, "kinds names 'b'"),
        ({}, None, "one or more names"),
        (scipy.sparse.eye(1), "categories", "needs every cell"),
    ],
)
def test_bad_kinds_are_named(x, kinds, message):
    with pytest.raises(ValueError, match=message):
        jgen.fit_auto(x, [0], kinds=kinds)


@pytest.mark.exhaustive
def test_a_focused_family_gives_the_same_odds_where_its_own_is_exact():
    # One flag has an exact Bernoulli density however the rows are weighted, so the tilt must cancel.
    random = np.random.default_rng(0)
    x = (random.random((1000, 1)) < 0.4).astype(np.float32)
    y = random.random(1000) < np.where(x[:, 0], 0.95, 0.4)
    focused, plain = (
        jgen.fit(family, x, y, method="ml") for family in (Focused(jgen.Bernoulli(), 0.05), jgen.Bernoulli())
    )
    assert abs(focused.density.probabilities - plain.density.probabilities).max() > 0.05
    np.testing.assert_allclose(focused.predict_proba(x), plain.predict_proba(x), atol=1e-5)


@pytest.mark.exhaustive
def test_a_narrow_sparse_matrix_is_a_table():
    x = np.random.default_rng(0).normal(size=(200, 2)).astype(np.float32)
    y, sparse = (x.prod(1) > 0).astype(int), scipy.sparse.csr_array(x)
    assert log_loss(jgen.fit_auto(sparse[:128], y[:128]), sparse[128:], y[128:]) < 0.3


@pytest.mark.exhaustive
def test_the_result_has_gradients(model):
    x = {name: part[:8] for name, part in table(1000, 1)[0].items()}
    slopes = jax.jit(jax.grad(lambda numbers: model.predict_proba(x | {"numbers": numbers})[:, 0].sum()))(x["numbers"])
    assert np.isfinite(slopes).all()
    assert np.asarray(slopes)[:, :2].any()

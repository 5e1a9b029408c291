import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy

import jgen
from jgen._files import read
from jgen._programs import forget_programs

COUNTS, Y = np.array([[3, 0], [1, 1], [0, 2], [1, 5]], np.float32), np.array([0, 0, 1, 1])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.jgen"


@pytest.fixture(scope="module")
def model():
    return jgen.fit(jgen.Multinomial(), COUNTS, Y)


def assert_identical(a, b):
    assert jax.tree.structure(a) == jax.tree.structure(b)
    for own, other in zip(jax.tree.leaves(a), jax.tree.leaves(b), strict=True):
        np.testing.assert_array_equal(own, other, strict=True)


def test_product_comes_back_whole(path):
    # The keys are those of the format itself, and out of order.
    regularised = jgen.Gaussian("spherical", strength=3, shrinkage=0.1, shrinkage_target=2, ridge=0.5)
    family = jgen.Product({"parts/0": regularised, "": jgen.Product({"name": jgen.Poisson(), "é$": jgen.Bernoulli()})})
    model = jgen.fit(family, {"parts/0": COUNTS, "": {"name": COUNTS, "é$": COUNTS}}, Y)
    jgen.save(path, model)
    assert_identical(jgen.load(path), model)
    jgen.save(path, model.summary)
    assert_identical(jgen.load(path), model.summary)


def test_float64_survives_without_x64(path):
    with jax.enable_x64(True):
        model = jgen.fit(
            jgen.Multinomial(0.1), COUNTS / np.float64(3), Y, class_prior=jgen.conjugate.Dirichlet([0.1, 3])
        )
    jgen.save(path, model)
    assert model.dtype == np.float64
    assert_identical(jgen.load(path), model)


def test_totals_keep_digits_beyond_float32(path):
    heavy = jgen.summarize(jgen.Multinomial(), COUNTS, Y, weights=np.float32([2**24, 0, 1, 1]))
    jgen.save(path, jgen.merge(heavy, jgen.summarize(jgen.Multinomial(), COUNTS, Y, weights=np.float32([1, 0, 0, 0]))))
    weights = jgen.load(path).class_weights
    assert (np.float64(weights.high) + np.float64(weights.low)).tolist() == [2**24 + 1, 2]


def test_distant_prior_mean_keeps_its_digits(path):
    prior = jgen.conjugate.NormalInverseWishart([1.7e9 + 3.25, 0], 1, 4, np.eye(2))
    jgen.save(path, jgen.fit(jgen.Gaussian("diag", prior=prior), COUNTS, Y))
    assert jgen.load(path).family.prior.location.tolist() == [1.7e9 + 3.25, 0]


def test_metadata_comes_back_and_saving_is_repeatable(path, model):
    metadata = {"note": 'a "quoted" ünicode\nline', "version": 7, "nested": [1, None, {"a": 0.1}]}
    jgen.save(path, model, metadata=metadata)
    first = path.read_bytes()
    assert read(str(path))[1] == metadata
    jgen.save(path, jgen.load(path), metadata=metadata)
    assert path.read_bytes() == first


class Words(jgen.Multinomial):
    pass


def test_a_family_is_refused_until_it_is_registered(path):
    model = jgen.fit(Words(), COUNTS, Y)
    with pytest.raises(TypeError, match=r"cannot hold Words.*jgen.register"):
        jgen.save(path, model)
    assert not path.exists()
    jgen.save(path, model.summary)
    assert_identical(jgen.load(path), model.summary)
    jgen.register("tests.Words")(Words)
    jgen.save(path, model)
    assert_identical(jgen.load(path), model)


@pytest.mark.parametrize("name", ["jgen.Gaussian", "jgen.Unused", "equinox.nn.Identity"])
def test_a_name_that_is_taken_is_refused(name):
    with pytest.raises(ValueError, match="is taken"):
        jgen.register(name)(Words)


@pytest.mark.exhaustive
def test_loading_computes_nothing(path, compilations):
    model = jgen.fit(jgen.Gaussian("full"), np.c_[COUNTS, COUNTS[::-1] ** 2], Y)
    jgen.save(path, model)
    forget_programs()
    compilations.clear()
    assert_identical(jgen.load(path), model)
    assert compilations == []


def test_without_its_summary_a_model_predicts_and_says_what_it_cannot_do(path, model):
    jgen.save(path, model, summary=False)
    assert not [name for name in safetensors.numpy.load_file(path) if name.startswith("summary")]
    loaded, key = jgen.load(path), jax.random.key(0)
    np.testing.assert_array_equal(loaded.predict_proba(COUNTS), model.predict_proba(COUNTS))
    np.testing.assert_array_equal(loaded.sample(key, Y, lengths=5), model.sample(key, Y, lengths=5))
    # The classes have 4 + 1 and 1 + 7 tokens, and alpha adds one of each.
    joint = np.array([0.2 * 5 / 7, 0.8 * 2 / 10])
    found = jgen.with_class_prior(loaded, [0.2, 0.8]).predict_proba([[1, 0]])
    np.testing.assert_allclose(found, [joint / joint.sum()], rtol=1e-6)
    for needs_it in (loaded.posterior, loaded.log_evidence, lambda: jgen.update(loaded, COUNTS, Y)):
        with pytest.raises(ValueError, match="summary, which it lacks"):
            needs_it()
    with pytest.raises(ValueError, match="lengths="):
        loaded.sample(key, Y)


def test_stack_is_refused_but_its_members_save(path, model):
    stack = jax.tree.map(lambda a: jnp.stack([a] * 3), model)
    with pytest.raises(ValueError, match=r"stack of shape \(3,\)"):
        jgen.save(path, stack)
    jgen.save(path, jax.tree.map(lambda a: a[1], stack))
    assert_identical(jgen.load(path), model)


def test_an_edited_model_comes_back_as_it_was_edited(path, model):
    jgen.save(path, eqx.tree_at(lambda m: m.rule.log_prior, model, np.log(np.float32([0.9, 0.1]))))
    np.testing.assert_allclose(jgen.load(path).predict_proba([[0, 0]]), [[0.9, 0.1]], rtol=1e-6)


def test_wrong_arguments_are_named(path, model):
    with pytest.raises(TypeError, match="path comes first"):
        jgen.save(model, path)
    with pytest.raises(TypeError, match="not a tuple"):
        jgen.save(path, (model, None))
    with pytest.raises(TypeError, match="not JSON serializable"):
        jgen.save(path, model, metadata={"classes": np.arange(2)})
    with pytest.raises(TypeError, match="under a transformation"):
        jax.eval_shape(lambda traced: jgen.save(path, traced), model)
    with pytest.raises(ValueError, match="is NaN"):
        jgen.save(path, jax.tree.map(lambda a: np.full_like(a, np.nan), model.summary))
    assert not path.exists()

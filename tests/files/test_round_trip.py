import dataclasses

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jgen
from jgen._files import families, read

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


@pytest.mark.parametrize("name", families.SCHEMAS)
def test_every_field_of_a_family_is_stored(name):
    schema = families.SCHEMAS[name]
    fields = {field.name for field in dataclasses.fields(schema.family)}
    assert fields == {*schema.settings, *schema.arrays, *(["prior", "is_quick"] if name == "gaussian" else [])}


def test_own_family_is_refused(path, model):
    class Words(jgen.Multinomial):
        pass

    with pytest.raises(TypeError, match=r"cannot hold a Words.*tree_serialise_leaves"):
        jgen.save(path, eqx.tree_at(lambda m: m.rule.family, model, Words()))
    for statistics in (model.summary.statistics, (model.summary.class_weights,)):
        with pytest.raises(TypeError, match="cannot hold a summary of a Words"):
            jgen.save(path, dataclasses.replace(model.summary, statistics=statistics, kind="Words"))
    assert not path.exists()


def test_stack_is_refused_but_its_members_save(path, model):
    stack = jax.tree.map(lambda a: jnp.stack([a] * 3), model)
    with pytest.raises(ValueError, match=r"stack of shape \(3,\)"):
        jgen.save(path, stack)
    jgen.save(path, jax.tree.map(lambda a: a[1], stack))
    assert_identical(jgen.load(path), model)


def test_edited_model_is_refused_rather_than_reverted(path, model):
    with pytest.raises(ValueError, match="not those that its summary gives"):
        jgen.save(path, eqx.tree_at(lambda m: m.rule.log_prior, model, np.log(np.float32([0.9, 0.1]))))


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

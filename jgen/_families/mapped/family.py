"""A family of transformed rows: p(x | c) ∝ q(f(x) | c).

The Jacobian of the map f is the same in every class, so Bayes' rule does not need it, and it is left out.
"""

import operator
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from jgen._families.contract import Density, Family, LeftOut, Method
from jgen._families.screening import faulty_rows, without_junk
from jgen._families.wrapper import WrappedDensity, Wrapper
from jgen._numerics.checks import as_float, cast_floats
from jgen._numerics.entries import Tiles, values_of
from jgen._numerics.errors import DataError
from jgen._numerics.members import Members
from jgen._numerics.wide import Wide, filled_in
from jgen._registry import register

Map = Callable[[Any], Any]


@register("jgen.Static")
class _Static(eqx.Module):
    """A leaf of a map that is no array, such as an activation function, kept out of JAX's way."""

    value: object = eqx.field(static=True)


@register("jgen.MappedDensity")
class MappedDensity(WrappedDensity):
    """`density` and its parameters describe the features. Samples and imputations come back as rows."""

    forward: PyTree
    backward: PyTree

    def log_likelihood(self, x: PyTree, *, relative: bool = False) -> Float[Array, "n k"]:
        return self.density.log_likelihood(_applied(self.forward, x), relative=relative)

    def squared_distances(self, x: PyTree) -> Float[Array, "n k"]:
        return self.density.squared_distances(_applied(self.forward, x))

    def project(self, x: PyTree, *arguments: object) -> Float[Array, "n r"]:
        return super().__getattr__("project")(_applied(self.forward, x), *arguments)

    def sample(self, key: PRNGKeyArray, labels: Int[Array, " n"]) -> PyTree:
        return self._undone(self.density.sample(key, labels))

    def sample_of_lengths(self, key: PRNGKeyArray, labels: Int[Array, " n"], lengths: PyTree, longest: int) -> PyTree:
        return self._undone(self.density.sample_of_lengths(key, labels, lengths, longest))

    def impute(self, x: PyTree, probabilities: Float[Array, "n k"]) -> PyTree:
        features = _applied(self.forward, x)
        means = self.density.impute(features, probabilities)
        return self._undone(jax.tree.map(filled_in, features, means, is_leaf=_is_part))

    def _undone(self, features: PyTree) -> PyTree:
        if self.backward is not None:
            return _applied(self.backward, features)
        try:
            same = jax.tree.all(jax.tree.map(operator.is_, _applied(self.forward, features), features))
        except (TypeError, ValueError):
            same = False
        if not same:
            raise ValueError("Features cannot be turned back into rows without Mapped(map, family, inverse=...).")
        return features


@register("jgen.Mapped")
class Mapped(Wrapper):
    """`family`, fitted to `map(row)`. Features are made a block at a time, and gradients reach the map's arrays.

    Likelihoods and `model.density`'s parameters are those of the features. Merge only summaries of the same map.

    Arguments:

    - `map`: a function or Equinox module from one row to its features; for a `Product`, from a dict to a dict
      with the same keys. It may give NaN only in place of missing cells. Sparse rows and lists of sequences
      can only be passed through.
    - `family`: the family of the features.
    - `inverse`: the way back from features to a row, which `sample` and `impute` need.

    >>> import jgen
    >>> family = Mapped(jnp.log, jgen.Gaussian("tied"), inverse=jnp.exp)
    >>> jgen.fit(family, [[1], [2], [4], [100], [200], [400]], [0, 0, 0, 1, 1, 1]).predict([[15], [25]]).tolist()
    [0, 1]
    """

    forward: PyTree
    backward: PyTree

    def __init__(self, map: Map, family: Family, *, inverse: Map | None = None) -> None:
        if not (callable(map) and isinstance(family, Family) and (inverse is None or callable(inverse))):
            raise TypeError('Mapped takes a function of a row and a family, as in Mapped(jnp.log, Gaussian("tied")).')
        self.family = family
        self.forward, self.backward = jax.tree.map(
            lambda leaf: leaf if eqx.is_array(leaf) else _Static(leaf), (map, inverse)
        )

    @property
    def map(self) -> Map:
        """The map as it was given."""
        return _function(self.forward)

    def wrap(self, density: Density) -> MappedDensity:
        return MappedDensity(density, self.forward, self.backward)

    def faults(self, x: PyTree, *, fitting: bool) -> PyTree:
        features = _applied(self.forward, x)
        faults = self.family.faults(features, fitting=fitting)
        return jax.tree.map(lambda _, *part: _faults_of_rows(*part), self.inputs(), x, features, faults)

    def summarize(self, x: PyTree, members: Members) -> PyTree:
        features = _applied(self.forward, x)
        # Padding is zeros, of which a map may make anything.
        faulty = faulty_rows(self.family, features, fitting=True)
        return self.family.summarize(without_junk(self.family, features, members.weights == 0, faulty), members)

    def leave_out(self, density: WrappedDensity, statistics: PyTree, method: Method, rows: LeftOut) -> Array:
        rows = rows._replace(x=_applied(self.forward, rows.x))
        return self.family.leave_out(density.density, statistics, method, rows)

    def cells(self, width: PyTree[int | None], num_classes: int) -> int:
        def widths(forward: PyTree) -> PyTree:
            row = jax.tree.map(lambda _, columns: jnp.ones((1, columns or 8), jnp.float32), self.inputs(), width)
            return _applied(cast_floats(forward, jnp.float32), row)

        features = jax.eval_shape(widths, self.forward)
        return self.family.cells(jax.tree.map(lambda new, old: old and new.shape[1], features, width), num_classes)

    def largest_codes(self, x: PyTree, weights: Float[Array, " n"] | None) -> PyTree:
        with jax.ensure_compile_time_eval():
            return self.family.largest_codes(_applied(self.forward, jax.tree.map(as_float, x)), weights)


def _function(held: PyTree) -> Map:
    def is_static(node: object) -> bool:
        return isinstance(node, _Static)

    return jax.tree.map(lambda leaf: leaf.value if is_static(leaf) else leaf, held, is_leaf=is_static)


def _is_part(node: object) -> bool:
    return isinstance(node, Wide | Tiles)


def _applied(held: PyTree, x: PyTree) -> PyTree:
    """The map of each row. A part that it hands back untouched stays as it came: sparse, or in two words."""
    first, untouched = jax.tree.leaves(x, is_leaf=_is_part)[0], []
    plain = jax.tree.map(lambda part: part.high if isinstance(part, Wide) else part, x, is_leaf=_is_part)
    axes = jax.tree.map(lambda part: None if isinstance(part, Tiles) else 0, plain, is_leaf=_is_part)

    def of_row(row: PyTree) -> PyTree:
        features = _function(held)(row)
        untouched.append(jax.tree.map(operator.is_, row, features, is_leaf=_is_part))
        return features

    def as_rows(same: bool, given: PyTree, features: Array) -> PyTree:
        return given if same else features.reshape(len(features), -1).astype(jnp.result_type(given.dtype, 1.0))

    try:
        features = jax.vmap(of_row, (axes,), axes, axis_size=first.shape[0])(plain)
    except (TypeError, AttributeError) as error:
        if any(isinstance(part, Tiles) for part in jax.tree.leaves(x, is_leaf=_is_part)):
            raise DataError("A map cannot change sparse rows or a list of sequences. Pass a dense matrix.") from error
        raise
    return jax.tree.map(as_rows, untouched[0], x, features)


def _faults_of_rows(x: PyTree, features: PyTree, faults: dict[str, Array]) -> dict[str, Bool[Array, "n _"]]:
    """A feature need not stem from one column, so the masks have a single one."""
    if features is x:
        return faults
    lacking, lost = (jnp.isnan(values_of(part)).sum(1, keepdims=True) for part in (x, features))
    return {f"after the map, {requirement}": mask.any(1, keepdims=True) for requirement, mask in faults.items()} | {
        "the map must not give NaN for a complete row": (lost > 0) & (lacking == 0),
        "the map spreads its missing cell over every feature; impute it first": (
            (lost == features.shape[1]) & (lacking > 0) & (lacking < lost)
        ),
    }

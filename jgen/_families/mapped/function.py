"""Applying a plain function or Equinox module of one row to a block."""

import operator
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, PyTree

from jgen._numerics.entries import Tiles, values_of
from jgen._numerics.errors import DataError
from jgen._numerics.wide import Wide
from jgen._registry import register

Function = Callable[[Any], Any]


@register("jgen.Static")
class _Static(eqx.Module):
    """A leaf of a map that is no array, such as an activation function, kept out of JAX's way."""

    value: object = eqx.field(static=True)


def held(function: Function | None) -> PyTree:
    """`function` as a tree of arrays."""
    return jax.tree.map(lambda leaf: leaf if eqx.is_array(leaf) else _Static(leaf), function)


def as_given(tree: PyTree) -> Function:
    def is_static(node: object) -> bool:
        return isinstance(node, _Static)

    return jax.tree.map(lambda leaf: leaf.value if is_static(leaf) else leaf, tree, is_leaf=is_static)


def is_part(node: object) -> bool:
    return isinstance(node, Wide | Tiles)


def applied(tree: PyTree, x: PyTree) -> PyTree:
    """The map of each row. A part that it hands back untouched stays as it came: sparse, or in two words."""
    first, untouched = jax.tree.leaves(x, is_leaf=is_part)[0], []
    plain = jax.tree.map(lambda part: part.high if isinstance(part, Wide) else part, x, is_leaf=is_part)
    axes = jax.tree.map(lambda part: None if isinstance(part, Tiles) else 0, plain, is_leaf=is_part)

    def of_row(row: PyTree) -> PyTree:
        features = as_given(tree)(row)
        untouched.append(jax.tree.map(operator.is_, row, features, is_leaf=is_part))
        return features

    def as_rows(same: bool, given: PyTree, features: Array) -> PyTree:
        return given if same else features.reshape(len(features), -1).astype(jnp.result_type(given.dtype, 1.0))

    try:
        features = jax.vmap(of_row, (axes,), axes, axis_size=first.shape[0])(plain)
    except (TypeError, AttributeError) as error:
        if any(isinstance(part, Tiles) for part in jax.tree.leaves(x, is_leaf=is_part)):
            raise DataError("A map cannot change sparse rows or a list of sequences. Pass a dense matrix.") from error
        raise
    return jax.tree.map(as_rows, untouched[0], x, features)


def faults_of_rows(x: PyTree, features: PyTree, faults: dict[str, Array]) -> dict[str, Bool[Array, "n _"]]:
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

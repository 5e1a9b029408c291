"""A family of dense rows that also takes a narrow sparse matrix, a block at a time."""

from typing import Any, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from jgen._families.contract import Density, Input
from jgen._families.mapped.function import is_part
from jgen._families.wrapper import WrappedDensity, Wrapper
from jgen._numerics.entries import Tiles
from jgen._numerics.members import Members
from jgen._programs import program
from jgen._registry import register


@program
def _dense(x: PyTree) -> PyTree:
    def of_part(part: Any) -> Any:
        if not isinstance(part, Tiles):
            return part
        return (
            jnp.zeros(part.shape, part.values.dtype).at[part.rows[:, None], part.columns].add(part.values, mode="drop")
        )

    return jax.tree.map(of_part, x, is_leaf=is_part)


@register("jgen.DensifiedDensity")
class DensifiedDensity(WrappedDensity):
    def log_likelihood(self, x: PyTree, *, relative: bool = False) -> Float[Array, "n k"]:
        return self.density.log_likelihood(_dense(x), relative=relative)


@register("jgen.Densified")
class Densified(Wrapper):
    """`family` must need no EM, and take any finite measurement."""

    def wrap(self, density: Density) -> DensifiedDensity:
        return DensifiedDensity(density)

    def inputs(self) -> PyTree[Input]:
        return jax.tree.map(lambda kind: Input.FEATURES if kind is Input.MEASUREMENTS else kind, self.family.inputs())

    def faults(self, x: PyTree, *, fitting: bool) -> PyTree:
        def of_part(_: Input, part: Any, faults: Any) -> Any:
            sparse = isinstance(part, Tiles)
            return {"values must be finite, or NaN where missing": jnp.isinf(part.values)} if sparse else faults

        return jax.tree.map(of_part, self.inputs(), x, self.family.faults(_dense(x), fitting=fitting))

    def summarize(self, x: PyTree, members: Members) -> PyTree:
        return super().summarize(_dense(x), members)

    def learned(self, x: PyTree, members: Members, key: PRNGKeyArray) -> Self:
        return super().learned(_dense(x), members, key)

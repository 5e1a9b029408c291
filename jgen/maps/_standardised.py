"""Columns of mean 0 and variance 1."""

from typing import Self

import equinox as eqx
import jax
from jaxtyping import Array, Float, PRNGKeyArray

from jgen._families.contract import Input, changed
from jgen._families.mapped.map import Map, check_columns
from jgen._numerics.members import Members
from jgen._numerics.special import divide
from jgen._numerics.wide import Real
from jgen._programs import program
from jgen._registry import register
from jgen.maps._kernel import Scaling

_SAMPLE_ROWS = 2**12


@register("jgen.maps.Standardised")
class Standardised(Map):
    """A missing cell and a constant column give 0, and no cell lies beyond 10,000 standard deviations."""

    scaling: Scaling | None = eqx.field(default=None, repr=False)

    def inputs(self) -> Input:
        return Input.MEASUREMENTS

    def width(self, columns: int) -> int:
        return columns

    def fills_missing(self) -> bool:
        return True

    def sample_size(self) -> int:
        return _SAMPLE_ROWS if self.scaling is None else 0

    def learned(self, x: Real, members: Members, key: PRNGKeyArray) -> Self:
        return self if self.scaling is not None else changed(self, scaling=_of_each_column(x, members.weights))

    def features(self, x: Real) -> Float[Array, "n d"]:
        assert self.scaling is not None
        check_columns(self, x.shape[1], len(self.scaling.factors))
        return self.scaling(x)

    def rows(self, features: Float[Array, "n d"], key: PRNGKeyArray | None) -> Float[Array, "n d"]:
        assert self.scaling is not None
        return self.scaling.centre.value[None] + divide(features, self.scaling.factors[None])


@program
def _of_each_column(x: Real, weights: Float[Array, " n"]) -> Scaling:
    shares = divide(weights, weights.sum())
    stack = jax.vmap(lambda column: Scaling.of(column[:, None], shares), 1)(x)
    return jax.tree.map(lambda leaf: leaf[:, 0], stack)

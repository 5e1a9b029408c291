"""A table of the probability of each level of each column in each class."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jgen._families.categorical.layout import (
    Layout,
    Levels,
    as_array,
    as_tuple,
    in_batches,
    room_for,
    starts,
    with_size,
)
from jgen._families.contract import Density
from jgen._families.discrete import LogTable, draw_outcomes
from jgen._numerics.growing import Growing, Rounded
from jgen._numerics.padding import is_movable
from jgen._numerics.platform.kernels import lookup_sum
from jgen._registry import register


@register("jgen.CategoricalDensity")
class CategoricalDensity(Density, Growing):
    flat_probabilities: Float[Array, "k size"]
    table: LogTable
    levels: Levels = eqx.field(static=True)

    @property
    def probabilities(self) -> list[Float[Array, "k _"]]:
        """For each column, the probability of each level in each class."""
        return jnp.split(self.flat_probabilities, starts(self.levels)[1:], axis=1)

    @property
    def layout(self) -> Layout:
        return Layout.of(self.levels)

    def log_likelihood(self, x: Float[Array, "n d"], *, relative: bool = False) -> Float[Array, "n k"]:
        cells, known = self.layout.cells(x)
        return self.table.total(lambda table: lookup_sum(table, cells, known), relative)

    def sample(self, key: PRNGKeyArray, labels: Int[Array, " n"]) -> Int[Array, "n d"]:
        codes = jnp.zeros((len(labels), len(self.levels)), jnp.int32)
        for columns, cells, real in in_batches(self.levels):
            size = cells.shape[1]
            cumulative = jnp.cumsum(jnp.where(real[None], self.flat_probabilities[:, cells], 0), 2).reshape(-1, size)
            rows = labels[:, None] * len(columns) + jnp.arange(len(columns), dtype=jnp.int32)[None]
            codes = codes.at[:, columns].set(draw_outcomes(jax.random.fold_in(key, size), cumulative, rows))
        return jnp.minimum(codes, self.layout.levels[None] - 1)

    def can_round(self) -> bool:
        return self.flat_probabilities.ndim == 2 and is_movable(self.flat_probabilities)

    def rounded(self) -> "RoundedDensity":
        return RoundedDensity(*self._with_size(room_for(self.levels)), (), as_array(self.levels))

    def _with_size(self, size: int) -> tuple[Float[Array, "k size"], LogTable]:
        return with_size(self.flat_probabilities, size, 1), with_size(self.table, size, 0)


class RoundedDensity(CategoricalDensity, Rounded):
    true_levels: Int[Array, " d"]

    @property
    def layout(self) -> Layout:
        return Layout(self.true_levels, self.flat_probabilities.shape[1])

    def exact(self) -> CategoricalDensity:
        levels = as_tuple(self.true_levels)
        return CategoricalDensity(*self._with_size(sum(levels)), levels)

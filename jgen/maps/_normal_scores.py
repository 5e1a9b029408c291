"""Normal scores: z = Φ⁻¹(F(x)), where F is a column's mid-rank in the training rows."""

from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.special import ndtri
from jaxtyping import Array, Float, PRNGKeyArray

from jgen._families.contract import Input, changed
from jgen._families.mapped.map import Map, check_columns
from jgen._numerics.members import Members
from jgen._numerics.quantiles import SortedColumn, knots
from jgen._numerics.special import divide
from jgen._numerics.wide import Real, Wide, difference, leading
from jgen._programs import program
from jgen._registry import register

_KNOTS, _SAMPLE_ROWS = 33, 2**12
_LEAST_RANK = 1e-4


@register("jgen.maps.NormalScores")
class NormalScores(Map):
    """Each column goes through its ranks to a standard normal, which tames skew, outliers and units.

    Ties share their mid-rank, and a constant column gives 0. The map is linear between its `knots`, each the mean of
    a few rows, and level beyond the outer ones.

    Arguments:

    - `fill`: give a missing cell the score 0, the median's. Otherwise it stays missing.

    >>> import jgen
    >>> x, y = [[1], [2], [3], [100], [200], [1e9]], [0, 0, 0, 1, 1, 1]
    >>> jgen.learn(jgen.Mapped(NormalScores(), jgen.Gaussian("tied")), x, y).map([[2]]).round(1).item() < 0
    True
    """

    knots: Wide | None = eqx.field(repr=False)
    scores: Float[Array, "knots d"] | None = eqx.field(repr=False)
    fill: bool = eqx.field(static=True)

    def __init__(self, *, fill: bool = False) -> None:
        self.knots, self.scores, self.fill = None, None, bool(fill)

    def inputs(self) -> Input:
        return Input.MEASUREMENTS

    def width(self, columns: int) -> int:
        return columns

    def fills_missing(self) -> bool:
        return self.fill

    def sample_size(self) -> int:
        return _SAMPLE_ROWS if self.knots is None else 0

    def learned(self, x: Real, members: Members, key: PRNGKeyArray) -> Self:
        if self.knots is not None:
            return self
        values, scores = _knots_and_scores(x, members.weights)
        return changed(self, knots=values, scores=scores)

    def features(self, x: Real) -> Float[Array, "n d"]:
        assert self.knots is not None and self.scores is not None
        check_columns(self, x.shape[1], self.scores.shape[1])
        missing = jnp.isnan(leading(x))
        x = jax.tree.map(lambda word: jnp.where(missing, 0, word), x)
        return jnp.where(missing, 0 if self.fill else jnp.nan, _interpolated(x, self.knots, self.scores))

    def rows(self, features: Float[Array, "n d"], key: PRNGKeyArray | None) -> Float[Array, "n d"]:
        assert self.knots is not None and self.scores is not None
        return _interpolated(features, self.scores, self.knots.value)


@program
def _knots_and_scores(x: Real, weights: Float[Array, " n"]) -> tuple[Wide, Float[Array, "knots d"]]:
    values, ranks = jax.vmap(lambda column: knots(SortedColumn.of(column, weights), _KNOTS), 1, 1)(x)
    return values, ndtri(jnp.clip(ranks, _LEAST_RANK, 1 - _LEAST_RANK))


def _interpolated(x: Real, places: Real, heights: Float[Array, "knots d"]) -> Float[Array, "n d"]:
    """A sum of ramps, which is quicker than a search for each cell's place."""

    def add(total: Array, ramp: tuple[Real, Array, Array]) -> tuple[Array, None]:
        start, steepness, rise = jax.tree.map(lambda row: row[None], ramp)
        return total + rise * jnp.clip(difference(x, start) * steepness, 0, 1), None

    ramps = places[:-1], divide(1, jnp.maximum(difference(places[1:], places[:-1]), 0)), jnp.diff(heights, axis=0)
    return lax.scan(add, jnp.broadcast_to(heights[:1], x.shape), ramps, unroll=4)[0]

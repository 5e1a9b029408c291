"""Which column depends on which: one Chow-Liu forest for all classes (Friedman, Geiger and Goldszmidt, 1997).

An edge gains n I(xᵢ; xⱼ | class) in log-likelihood and costs 1 for each parameter that it adds, as in Akaike's
criterion. The forest is the one of greatest net gain.
"""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import xlogy
from jaxtyping import Array, Bool, Float, Int

from jgen._families.mapped.map import check_columns
from jgen._numerics.members import Members
from jgen._numerics.platform.sizes import round_up
from jgen._numerics.quantiles import NO_CODE, frequent_codes
from jgen._numerics.special import divide
from jgen._programs import program
from jgen._registry import register

_FEWEST_STATES = 4
# In nats. Less is rounding.
_LEAST_GAIN = 1e-2

_frequent_codes = program(frequent_codes, static_argnums=2)


@register("jgen.ColumnStates")
class States(eqx.Module):
    """State s of column j is the code `codes[j, s]`. If the column is `crowded`, its last state is every other code."""

    codes: Float[Array, "d s"]
    crowded: Bool[Array, " d"]

    @staticmethod
    def of(x: Float[Array, "n d"], weights: Float[Array, " n"], most: int) -> "States":
        codes, found = map(np.array, _frequent_codes(x, weights, most))
        codes[found > most, -1] = NO_CODE
        codes = np.sort(np.where(codes == NO_CODE, np.inf, codes), 1)
        codes = codes[:, : round_up(max(int(found.max()), _FEWEST_STATES))]
        return States(*jax.device_put((np.where(codes == np.inf, NO_CODE, codes), found > most)))

    @property
    def exist(self) -> Bool[Array, "d s"]:
        return (self.codes != NO_CODE) | self.crowded[:, None]

    def __call__(self, x: Float[Array, "n d"]) -> Int[Array, "n d"]:
        """The state of each cell, or −1 where it is missing or new."""
        size = self.codes.shape[1]

        def match(states: Array, state: tuple[Array, Array]) -> tuple[Array, None]:
            return jnp.where(x == state[0][None], state[1], states), None

        others = jnp.where(self.crowded[None] & (x >= 0), size - 1, -1).astype(jnp.int32)
        return lax.scan(match, others, (self.codes.T, jnp.arange(size, dtype=jnp.int32)), unroll=4)[0]


@register("jgen.ChowLiuForest")
class Forest(eqx.Module):
    """Each column's parent, or −1 for a root, and an `order` of the columns in which parents come first."""

    states: States
    parents: Int[Array, " d"]
    order: Int[Array, " d"]

    def read(self, x: Float[Array, "n d"]) -> tuple[Int[Array, "n d"], Int[Array, "n d"]]:
        """The state of each cell and of its parent. A root's parent is always in state 0."""
        check_columns(self, x.shape[1], len(self.parents))
        states = self.states(x)
        return states, jnp.where(self.parents[None] < 0, 0, jnp.take(states, self.parents, 1, mode="clip"))


def learn_forest(x: Float[Array, "n d"], members: Members, most_levels: int) -> Forest:
    return _forest(States.of(x, members.weights, most_levels), x, members)


@program
def _forest(states: States, x: Float[Array, "n d"], members: Members) -> Forest:
    # A sample stands for more rows than it holds, but has only the evidence of its own.
    shares = divide(members.weights, members.weights.sum())
    rows = jnp.minimum(members.weights.sum(), divide(1, (shares**2).sum()))
    members = eqx.tree_at(lambda tree: tree.weights, members, shares * rows)
    cells, (width, size) = states(x), states.codes.shape
    columns = jnp.arange(width, dtype=jnp.int32)

    def gains_at(offset: Array) -> Array:
        """Of the edge from each column to the one so much further on."""
        others = jnp.roll(cells, -offset, 1)
        seen = ((cells >= 0) & (others >= 0)).astype(x.dtype)
        pairs = (columns[None] * size + jnp.maximum(cells, 0)) * size + jnp.maximum(others, 0)
        counts = members.tally(x, pairs, seen, width * size * size).reshape(-1, width, size, size)
        return _net_gain(counts).sum(0)

    offsets = jnp.arange(1, width // 2 + 1, dtype=jnp.int32)
    ends = columns[None], (columns[None] + offsets[:, None]) % width
    gains = jnp.zeros((width, width), x.dtype).at[ends].set(lax.map(gains_at, offsets))
    places = columns[None] * size + jnp.maximum(cells, 0)
    by_class = members.tally(x, places, (cells >= 0).astype(x.dtype), width * size).reshape(-1, width, size)
    return Forest(states, *_best_forest(jnp.maximum(gains, gains.T), _information(by_class.swapaxes(0, 1))))


def _information(counts: Float[Array, "*batch a b"]) -> Float[Array, "*batch"]:
    """The total count times the mutual information of a table's two axes."""
    rows, columns = counts.sum(-1, keepdims=True), counts.sum(-2, keepdims=True)
    return xlogy(counts, divide(counts, rows) * divide(rows.sum(-2, keepdims=True), columns)).sum((-2, -1))


def _net_gain(counts: Float[Array, "*batch a b"]) -> Float[Array, "*batch"]:
    free = [jnp.maximum((counts.sum(axis) > 0).sum(-1, dtype=counts.dtype) - 1, 0) for axis in (-1, -2)]
    return _information(counts) - free[0] * free[1]


def _best_forest(gains: Float[Array, "d d"], worth: Float[Array, " d"]) -> tuple[Int[Array, " d"], Int[Array, " d"]]:
    """Prim's algorithm. Each tree is rooted at its column of most `worth`, so the order of columns does not matter."""

    def grow(state: tuple[Array, Array, Array], _: None) -> tuple[tuple[Array, Array, Array], Array]:
        waiting, best, parents = state
        linked = waiting & (parents >= 0)
        column = jnp.where(linked.any(), jnp.where(linked, best, -1), jnp.where(waiting, worth, -jnp.inf)).argmax()
        column, waiting = column.astype(jnp.int32), waiting.at[column].set(False)
        better = waiting & (gains[column] > best)
        return (waiting, jnp.where(better, gains[column], best), jnp.where(better, column, parents)), column

    start = jnp.ones_like(worth, bool), jnp.full_like(worth, _LEAST_GAIN), jnp.full_like(worth, -1, jnp.int32)
    (*_, parents), order = lax.scan(grow, start, length=len(worth))
    return parents, order

"""log p(x | c) = Σⱼ log θ_cj[x of j's parent, xⱼ], with missing cells summed out by passing messages to the roots."""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jgen._families.contract import Density
from jgen._families.discrete import MISSING_CODE, LogTable, draw_outcomes
from jgen._families.tree_augmented.tree import Forest
from jgen._numerics.chunks import map_chunks
from jgen._numerics.platform.kernels import lookup_sum
from jgen._numerics.platform.products import matmul
from jgen._numerics.rare import rarely
from jgen._numerics.special import any_true, divide, log
from jgen._registry import register


@register("jgen.TreeAugmentedDensity")
class TreeAugmentedDensity(Density):
    """`probabilities[c, j, p, s]` is that of state s in column j, given class c and state p in the column's parent."""

    forest: Forest
    probabilities: Float[Array, "k d s s"]
    table: LogTable

    @property
    def parents(self) -> Int[Array, " d"]:
        """The column that each depends on, or −1."""
        return self.forest.parents

    @property
    def codes(self) -> Int[Array, "d s"]:
        """The code of each state of each column, or −1."""
        return jnp.maximum(self.forest.states.codes, MISSING_CODE).astype(jnp.int32)

    def log_likelihood(self, x: Float[Array, "n d"], *, relative: bool = False) -> Float[Array, "n k"]:
        (classes, width, size, _), (states, above) = self.probabilities.shape, self.forest.read(x)
        cells = (jnp.arange(width, dtype=jnp.int32)[None] * size + jnp.maximum(above, 0)) * size + states
        known = states >= 0
        scores = self.table.total(
            lambda table: lookup_sum(table, jnp.where(known, cells, 0), known.astype(x.dtype)), relative
        )
        # Other missing cells have nothing observed below them, and sum to 1.
        orphaned = any_true(known & (above < 0), 1)

        def mended(rows: tuple[Array, Array, Array]) -> Array:
            states, orphaned, scores = rows
            return rarely(
                any_true(orphaned),
                lambda: jnp.where(orphaned[:, None], self._summed_out(states), scores),
                lambda: scores,
            )

        return map_chunks(mended, (states, orphaned, scores), classes * width * size)

    def _summed_out(self, states: Int[Array, "n d"]) -> Float[Array, "n k"]:
        """A column's belief is the probability of what is observed in and below it, for each of its states."""
        classes, width, size, _ = self.probabilities.shape
        # The last column stands for the parent of every root.
        states = jnp.pad(states.T, ((0, 1), (0, 0)))[:, None, None]
        allowed = (states < 0) | (states == jnp.arange(size, dtype=jnp.int32)[None, None, :, None])
        beliefs = jnp.repeat(allowed.astype(self.probabilities.dtype), classes, 1)

        def pass_up(carried: tuple[Array, Array], column: Array) -> tuple[tuple[Array, Array], None]:
            beliefs, log_scale = carried
            parent = self.parents[column] % (width + 1)
            belief = beliefs[parent] * matmul(self.probabilities[:, column], beliefs[column])
            # Beliefs are kept near 1, or a long row's would vanish.
            scale = belief.sum(1)
            return (beliefs.at[parent].set(divide(belief, scale[:, None])), log_scale + log(scale)), None

        start = beliefs, jnp.zeros_like(beliefs[0, :, 0])
        return lax.scan(pass_up, start, self.forest.order, reverse=True)[0][1].T

    def sample(self, key: PRNGKeyArray, labels: Int[Array, " n"]) -> Int[Array, "n d"]:
        _, width, size, _ = self.probabilities.shape

        def draw(states: Array, column: Array) -> tuple[Array, None]:
            cumulative = jnp.cumsum(self.probabilities[:, column], 2).reshape(-1, size)
            above = states[self.parents[column] % (width + 1)]
            drawn = draw_outcomes(jax.random.fold_in(key, column), cumulative, labels * size + above)
            return states.at[column].set(drawn), None

        states = lax.scan(draw, jnp.zeros((width + 1, len(labels)), jnp.int32), self.forest.order)[0]
        return jnp.take_along_axis(self.codes, states[:-1], 1).T

"""Independent columns of category codes, each with its own number of levels.

log p(x | c) = Σⱼ log θ_cj[xⱼ]        θ_cj ~ Dirichlet(α + counts of column j in class c)
"""

import operator
from collections.abc import Iterator, Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray
from numpy.typing import ArrayLike

from jgen._families.categorical.codes import column_maxima
from jgen._families.categorical.counts import LevelCounts, Levels, starts
from jgen._families.contract import Density, Family, Input, LeftOut, Method
from jgen._families.discrete import (
    LogTable,
    broadcast_prior,
    code_faults,
    draw_outcomes,
    log_prior_at,
    no_estimate,
    point_estimate,
    updated,
)
from jgen._families.left_out import log_share, pseudo_counts, remainder, with_change
from jgen._numerics.checks import Faults, is_traced, positive
from jgen._numerics.members import Members
from jgen._numerics.platform.kernels import lookup_sum
from jgen._numerics.wide import widen
from jgen._registry import register
from jgen.conjugate import Dirichlet

# Beyond this, float32 cannot tell neighbouring codes apart.
MOST_LEVELS = 2**24


@register("jgen.CategoricalDensity")
class CategoricalDensity(Density):
    flat_probabilities: Float[Array, "k size"]
    table: LogTable
    levels: Levels = eqx.field(static=True)

    @property
    def probabilities(self) -> list[Float[Array, "k _"]]:
        """For each column, the probability of each level in each class."""
        return jnp.split(self.flat_probabilities, starts(self.levels)[1:], axis=1)

    def log_likelihood(self, x: Float[Array, "n d"], *, relative: bool = False) -> Float[Array, "n k"]:
        cells, known = _cells(x, self.levels)
        return self.table.total(lambda table: lookup_sum(table, cells, known), relative)

    def sample(self, key: PRNGKeyArray, labels: Int[Array, " n"]) -> Int[Array, "n d"]:
        codes = jnp.zeros((len(labels), len(self.levels)), jnp.int32)
        for size, columns, cells in _by_size(self.levels):
            cumulative = jnp.cumsum(self.flat_probabilities[:, cells], 2).reshape(-1, size)
            rows = labels[:, None] * len(columns) + jnp.arange(len(columns), dtype=jnp.int32)[None]
            codes = codes.at[:, columns].set(draw_outcomes(jax.random.fold_in(key, size), cumulative, rows))
        return codes


@register("jgen.Categorical")
class Categorical(Family[LevelCounts, CategoricalDensity]):
    """Each column holds codes 0, 1, …; −1 and NaN are missing, as is a new level in a prediction.

    Arguments:

    - `num_levels`: one number, or one for each column. Left out, it is read from concrete data.
    - `alpha`: the prior's pseudo-count of each level. It broadcasts to [k, d, most levels].

    >>> import jgen
    >>> jgen.fit(Categorical(), [[0], [0], [1], [1]], [0, 0, 1, 1]).density.probabilities[0].tolist()
    [[0.75, 0.25], [0.25, 0.75]]
    """

    alpha: Float[Array, "..."]
    num_levels: int | Levels | None = eqx.field(static=True)

    def __init__(self, num_levels: int | Sequence[int] | None = None, alpha: "ArrayLike" = 1.0) -> None:
        self.alpha = positive(alpha, "alpha")
        sizes = np.asarray(1 if num_levels is None else num_levels)
        if sizes.dtype.kind not in "iu" or sizes.ndim > 1 or not np.all((sizes > 0) & (sizes <= MOST_LEVELS)):
            raise ValueError(f"num_levels must be whole numbers from 1 to {MOST_LEVELS:,}, not {num_levels}.")
        self.num_levels = None if num_levels is None else tuple(sizes.tolist()) if sizes.ndim else operator.index(sizes)

    def inputs(self) -> Input:
        return Input.CODES if self.num_levels is None else Input.NUMBERS

    def largest_codes(self, x: Array | np.ndarray, weights: Array | None) -> np.ndarray | None:
        return column_maxima(x, weights) if self.num_levels is None and not is_traced(x) else None

    def sized(self, largest: np.ndarray | None) -> "Categorical":
        if self.num_levels is not None or largest is None:
            return self
        if np.max(largest) >= MOST_LEVELS:
            raise ValueError(
                f"Column {np.argmax(largest)} holds the code {np.max(largest):,.0f}, but a column may have at most "
                f"{MOST_LEVELS:,} levels. Number its categories 0, 1, 2, …"
            )
        return Categorical([max(1, int(code) + 1) for code in largest], self.alpha)

    def cells(self, width: int, num_classes: int) -> int:
        return num_classes * sum(self._levels(width))

    def faults(self, x: Float[Array, "n d"], *, fitting: bool) -> Faults:
        if not fitting:
            return code_faults(x)
        too_large = x >= jnp.asarray(self._levels(x.shape[1]), x.dtype)[None]
        return code_faults(x) | {"a code must be below its column's num_levels": too_large}

    def summarize(self, x: Float[Array, "n d"], members: Members) -> LevelCounts:
        levels = self._levels(x.shape[1])
        return LevelCounts(widen(members.tally(x, *_cells(x, levels), sum(levels))), levels)

    def estimate(self, statistics: LevelCounts, method: Method) -> tuple[CategoricalDensity, Faults]:
        flat = jnp.zeros_like(statistics.counts.high)
        absent = jnp.zeros((len(flat), len(statistics.levels)), bool)
        for columns, cells, prior, counts in self._groups(statistics):
            probabilities, missing = point_estimate(prior, counts, method)
            flat, absent = flat.at[:, cells].set(probabilities), absent.at[:, columns].set(missing)
        # A level that no class has seen says nothing, like one beyond the last.
        unseen = (statistics.counts.high == 0).all(0, keepdims=True) & (flat == 0).any(0, keepdims=True)
        density = CategoricalDensity(flat, LogTable.of(jnp.where(unseen, 1, flat), method), statistics.levels)
        return density, {no_estimate(method, "column {column} of {x} in class {label}"): absent}

    def log_prior(self, density: CategoricalDensity, anchor: LevelCounts, method: Method) -> Float[Array, ""]:
        flat, groups = density.flat_probabilities, self._groups(anchor)
        return jnp.stack([log_prior_at(prior, flat[:, cells], method) for _, cells, prior, _ in groups]).sum()

    def leave_out(self, density: Density, statistics: LevelCounts, method: Method, rows: LeftOut) -> Array:
        levels, counts = jnp.array(statistics.levels), statistics.counts.value
        columns = jnp.repeat(jnp.arange(len(levels)), levels, total_repeat_length=counts.shape[1])
        codes = jnp.arange(len(columns)) - (jnp.cumsum(levels) - levels)[columns]
        shape = len(counts), len(levels), max(statistics.levels)
        pseudo = pseudo_counts(self.alpha, shape, method)[:, columns, codes]
        cells, known = _cells(rows.x, statistics.levels)
        removed, place = known * rows.weights[:, None], (rows.labels[:, None], cells)
        prior_total, total = (
            jnp.zeros(shape[:2], a.dtype).at[:, columns].add(a)[rows.labels] for a in (pseudo, counts)
        )
        above, below = log_share(pseudo[place], counts[place], removed), log_share(prior_total, total, removed)
        # A level that only this row shows is new to the fit without it, and counts as missing.
        new = (remainder(counts.sum(0)[cells], removed) == 0) & (pseudo == 0).any(0)[cells] & jnp.isfinite(below)
        change = jnp.where(new & ~jnp.isnan(above), 0, above - below).sum(1)
        return with_change(density, jnp.where(new, -1, rows.x), rows, change)

    def posterior(self, statistics: LevelCounts) -> list[Dirichlet]:
        """For each column, a Dirichlet batched over the classes."""
        found = {
            int(column): Dirichlet(updated(prior, counts).concentration[:, i])
            for columns, _, prior, counts in self._groups(statistics)
            for i, column in enumerate(columns)
        }
        return [found[column] for column in sorted(found)]

    def log_evidence(self, statistics: LevelCounts) -> Float[Array, ""]:
        groups = self._groups(statistics)
        return jnp.stack([prior.log_sequence_probability(counts).sum() for *_, prior, counts in groups]).sum()

    def _groups(self, statistics: LevelCounts) -> Iterator[tuple[np.ndarray, np.ndarray, Dirichlet, Array]]:
        """Columns with equally many levels, as one batch: their numbers, cells, prior and counts."""
        levels, counts = np.array(statistics.levels), statistics.counts.value
        shape = len(counts), len(levels), int(levels.max())
        alpha = broadcast_prior(self.alpha, shape, "alpha", "classes by columns by levels")
        for size, columns, cells in _by_size(statistics.levels):
            pseudo = alpha[:, columns, :size] if self.alpha.ndim else jnp.full((len(counts), *cells.shape), self.alpha)
            yield columns, cells, Dirichlet(pseudo), counts[:, cells]

    def _levels(self, width: int) -> Levels:
        if self.num_levels is None:
            raise ValueError("Under a transformation the codes cannot be read: pass Categorical(num_levels=...).")
        levels = (self.num_levels,) * width if isinstance(self.num_levels, int) else self.num_levels
        if len(levels) != width:
            raise ValueError(f"num_levels has {len(levels)} entries, but x has {width} columns.")
        return levels


def _by_size(levels: Levels) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """Each number of levels, the columns that have it, and their cells in the flat table."""
    for size in sorted(set(levels)):
        columns = np.flatnonzero(np.array(levels) == size)
        yield size, columns, np.array(starts(levels))[columns, None] + np.arange(size)


def _cells(x: Float[Array, "n d"], levels: Levels) -> tuple[Int[Array, "n d"], Float[Array, "n d"]]:
    """Each code's cell in the flat table, and 1 where it has one."""
    known = (x >= 0) & (x < jnp.asarray(levels, x.dtype)[None])
    cells = jnp.where(known, x, 0).astype(jnp.int32) + jnp.asarray(starts(levels), jnp.int32)[None]
    return cells, known.astype(x.dtype)

"""Independent columns of category codes, each with its own number of levels."""

import operator
from collections.abc import Hashable, Iterator, Sequence
from itertools import accumulate
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jgen._families.contract import Density, Family, Input, Method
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
from jgen._numerics.checks import Faults, positive
from jgen._numerics.members import Members
from jgen._numerics.platform.kernels import lookup_sum
from jgen._numerics.statistics import Statistic, take_classes
from jgen._numerics.wide import Wide, widen
from jgen.conjugate import Dirichlet

Levels = tuple[int, ...]

# Beyond this, float32 cannot tell neighbouring codes apart.
MOST_LEVELS = 2**24


class LevelCounts(Statistic):
    """Counts of every level of every column, side by side."""

    counts: Wide
    levels: Levels = eqx.field(static=True)

    def merge(self, other: "LevelCounts") -> "LevelCounts":
        levels = tuple(map(max, self.levels, other.levels))
        return LevelCounts(self._grown(levels).plus(other._grown(levels)), levels)

    def merge_across(self, axis_name: Hashable) -> "LevelCounts":
        return LevelCounts(lax.psum(self.counts, axis_name), self.levels)

    def take_classes(self, classes: Int[Array, " k"]) -> "LevelCounts":
        return LevelCounts(take_classes(self.counts, classes), self.levels)

    def _grown(self, levels: Levels) -> Wide:
        if levels == self.levels:
            return self.counts
        cells = np.concatenate([start + np.arange(n) for start, n in zip(_starts(levels), self.levels, strict=True)])
        return jax.tree.map(lambda a: jnp.zeros_like(a, shape=(len(a), sum(levels))).at[:, cells].set(a), self.counts)


class CategoricalDensity(Density):
    flat_probabilities: Float[Array, "k size"]
    table: LogTable
    levels: Levels = eqx.field(static=True)

    @property
    def probabilities(self) -> list[Float[Array, "k _"]]:
        """For each column, the probability of each level in each class."""
        return jnp.split(self.flat_probabilities, _starts(self.levels)[1:], axis=1)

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


class Categorical(Family):
    """Each column holds codes 0, 1, …; −1 and NaN are missing, as is a new level in a prediction.

    `num_levels` is one number or one for each column. It is read from concrete data if left out.
    `alpha` is the prior's pseudo-count of each level, and broadcasts to [k, d, most levels].
    """

    alpha: Float[Array, "..."]
    num_levels: int | Levels | None = eqx.field(static=True)

    def __init__(self, num_levels: int | Sequence[int] | None = None, alpha: Any = 1.0) -> None:
        self.alpha = positive(alpha, "alpha")
        sizes = np.asarray(1 if num_levels is None else num_levels)
        if sizes.dtype.kind not in "iu" or sizes.ndim > 1 or not np.all((sizes > 0) & (sizes <= MOST_LEVELS)):
            raise ValueError(f"num_levels must be whole numbers from 1 to {MOST_LEVELS:,}, not {num_levels}.")
        self.num_levels = None if num_levels is None else tuple(sizes.tolist()) if sizes.ndim else operator.index(sizes)

    def inputs(self) -> Input:
        return Input.CODES if self.num_levels is None else Input.NUMBERS

    def sized(self, maxima: Any) -> "Categorical":
        if self.num_levels is not None or maxima is None:
            return self
        if np.max(maxima) >= MOST_LEVELS:
            raise ValueError(
                f"Column {np.argmax(maxima)} holds the code {np.max(maxima):,.0f}, but a column may have at most "
                f"{MOST_LEVELS:,} levels. Number its categories 0, 1, 2, …"
            )
        return Categorical([max(1, int(largest) + 1) for largest in maxima], self.alpha)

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
            own = alpha[:, columns, :size] if self.alpha.ndim else jnp.full((len(counts), *cells.shape), self.alpha)
            yield columns, cells, Dirichlet(own), counts[:, cells]

    def _levels(self, width: int) -> Levels:
        if self.num_levels is None:
            raise ValueError("Under a transformation the codes cannot be read: pass Categorical(num_levels=...).")
        levels = (self.num_levels,) * width if isinstance(self.num_levels, int) else self.num_levels
        if len(levels) != width:
            raise ValueError(f"num_levels has {len(levels)} entries, but x has {width} columns.")
        return levels


def _starts(levels: Levels) -> list[int]:
    return list(accumulate(levels[:-1], initial=0))


def _by_size(levels: Levels) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """Each number of levels, the columns that have it, and their cells in the flat table."""
    for size in sorted(set(levels)):
        columns = np.flatnonzero(np.array(levels) == size)
        yield size, columns, np.array(_starts(levels))[columns, None] + np.arange(size)


def _cells(x: Float[Array, "n d"], levels: Levels) -> tuple[Int[Array, "n d"], Float[Array, "n d"]]:
    """Each code's cell in the flat table, and 1 where it has one."""
    known = (x >= 0) & (x < jnp.asarray(levels, x.dtype)[None])
    cells = jnp.where(known, x, 0).astype(jnp.int32) + jnp.asarray(_starts(levels), jnp.int32)[None]
    return cells, known.astype(x.dtype)

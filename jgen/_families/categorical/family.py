"""Independent columns of category codes, each with its own number of levels.

log p(x | c) = Σⱼ log θ_cj[xⱼ]        θ_cj ~ Dirichlet(α + counts of column j in class c)
"""

import operator
from collections.abc import Sequence

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import xlogy
from jaxtyping import Array, Float, Int
from numpy.typing import ArrayLike

from jgen._families.categorical.codes import column_maxima
from jgen._families.categorical.counts import LevelCounts, RoundedCounts
from jgen._families.categorical.density import CategoricalDensity, RoundedDensity
from jgen._families.categorical.layout import Layout, Levels, as_array, as_tuple, in_batches, room_for, starts
from jgen._families.contract import Density, Family, Input, LeftOut, Method
from jgen._families.discrete import LogTable, broadcast_prior, code_faults, no_estimate
from jgen._families.left_out import log_share, pseudo_counts, remainder, with_change
from jgen._numerics.checks import Faults, is_traced, positive
from jgen._numerics.growing import Growing, Rounded
from jgen._numerics.members import Members
from jgen._numerics.special import divide
from jgen._numerics.wide import widen
from jgen._registry import register, restore
from jgen.conjugate import Dirichlet

# Beyond this, float32 cannot tell neighbouring codes apart.
MOST_LEVELS = 2**24


@register("jgen.Categorical")
class Categorical(Family[LevelCounts, CategoricalDensity], Growing):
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
        too_large = x >= self._layout(x.shape[1]).levels.astype(x.dtype)[None]
        return code_faults(x) | {"a code must be below its column's num_levels": too_large}

    def summarize(self, x: Float[Array, "n d"], members: Members) -> LevelCounts:
        layout = self._layout(x.shape[1])
        return LevelCounts(widen(members.tally(x, *layout.cells(x), layout.size)), self._levels(x.shape[1]))

    def estimate(self, statistics: LevelCounts, method: Method) -> tuple[CategoricalDensity, Faults]:
        layout, counts = statistics.table_layout, statistics.counts.value
        columns, filled = layout.places()[0], layout.filled[None]
        weights = jnp.where(filled, counts + self._pseudo_counts(statistics, method), 0)
        # A posterior has no mode if any of its pseudo-counts is below 1.
        totals = layout.totals(jnp.where(weights < 0, jnp.nan, weights) if method == "map" else weights, columns)
        absent = ~(totals > 0)
        shares = divide(weights, jnp.where(absent, 0, totals)[:, columns])
        flat = jnp.where(absent[:, columns], 1 / layout.levels.astype(counts.dtype)[None, columns], shares)
        # A level that no class has seen says nothing, like one beyond the last.
        unseen = (counts == 0).all(0, keepdims=True) & (flat == 0).any(0, keepdims=True)
        tables = flat, LogTable.of(jnp.where(unseen, 1, flat), method), statistics.levels
        density = (
            RoundedDensity(*tables, layout.levels) if isinstance(statistics, Rounded) else CategoricalDensity(*tables)
        )
        return density, {no_estimate(method, "column {column} of {x} in class {label}"): absent}

    def log_prior(self, density: CategoricalDensity, anchor: LevelCounts, method: Method) -> Float[Array, ""]:
        """The mean is the mode of a prior one count stronger."""
        flat = density.flat_probabilities
        return jnp.zeros((), flat.dtype) if method == "ml" else xlogy(self._pseudo_counts(anchor, method), flat).sum()

    def leave_out(self, density: Density, statistics: LevelCounts, method: Method, rows: LeftOut) -> Array:
        layout, counts = statistics.table_layout, statistics.counts.value
        pseudo, columns = self._pseudo_counts(statistics, method), layout.places()[0]
        cells, known = layout.cells(rows.x)
        removed, place = known * rows.weights[:, None], (rows.labels[:, None], cells)
        prior_total, total = (layout.totals(table, columns)[rows.labels] for table in (pseudo, counts))
        above, below = log_share(pseudo[place], counts[place], removed), log_share(prior_total, total, removed)
        # A level that only this row shows is new to the fit without it, and counts as missing.
        new = (remainder(counts.sum(0)[cells], removed) == 0) & (pseudo == 0).any(0)[cells] & jnp.isfinite(below)
        change = jnp.where(new & ~jnp.isnan(above), 0, above - below).sum(1)
        return with_change(density, jnp.where(new, -1, rows.x), rows, change)

    def posterior(self, statistics: LevelCounts) -> list[Dirichlet]:
        """For each column, a Dirichlet batched over the classes."""
        concentration = self._pseudo_counts(statistics, "mean") + statistics.counts.value
        return [Dirichlet(part) for part in jnp.split(concentration, starts(statistics.levels)[1:], axis=1)]

    def log_evidence(self, statistics: LevelCounts) -> Float[Array, ""]:
        alpha, counts = self._pseudo_counts(statistics, "mean"), statistics.counts.value
        # An outcome that is all but impossible, and never occurs, changes nothing.
        tiny, total = jnp.finfo(counts.dtype).tiny ** 0.75, jnp.zeros((), counts.dtype)
        for _, cells, real in in_batches(statistics.levels):
            prior = Dirichlet(jnp.where(real[None], alpha[:, cells], tiny))
            total += prior.log_sequence_probability(jnp.where(real[None], counts[:, cells], 0)).sum()
        return total

    def can_round(self) -> bool:
        """A prior for each level needs the exact levels, and a subclass would lose what it has changed."""
        return type(self) is Categorical and np.shape(self.alpha)[-1:] in ((), (1,))

    def rounded(self) -> "Categorical":
        if not isinstance(levels := self.num_levels, tuple):
            return self
        fields = {"alpha": self.alpha, "num_levels": (), "true_levels": as_array(levels), "room": room_for(levels)}
        return restore(RoundedCategorical, fields)

    def _pseudo_counts(self, statistics: LevelCounts, method: Method) -> Float[Array, "k size"]:
        layout, alpha = statistics.table_layout, self.alpha
        if alpha.ndim:
            shape = statistics.counts.shape[0], len(layout.levels), max(statistics.levels, default=1)
            broadcast_prior(alpha, shape, "alpha", "classes by columns by levels")
            # Indexing spares a table with the most levels for every column.
            alpha = alpha.reshape((1,) * (3 - alpha.ndim) + alpha.shape).at[:, *layout.places()].get(mode="clip")
        return pseudo_counts(alpha, statistics.counts.shape, method)

    def _layout(self, width: int) -> Layout:
        return Layout.of(self._levels(width))

    def _levels(self, width: int) -> Levels:
        if self.num_levels is None:
            raise ValueError("Under a transformation the codes cannot be read: pass Categorical(num_levels=...).")
        levels = (self.num_levels,) * width if isinstance(self.num_levels, int) else self.num_levels
        if len(levels) != width:
            raise ValueError(f"num_levels has {len(levels)} entries, but x has {width} columns.")
        return levels


class RoundedCategorical(Categorical, Rounded):
    true_levels: Int[Array, " d"]
    room: int = eqx.field(static=True)

    def kind(self) -> str:
        return Categorical.__name__

    def cells(self, width: int, num_classes: int) -> int:
        return num_classes * self.room

    def summarize(self, x: Float[Array, "n d"], members: Members) -> RoundedCounts:
        counts = members.tally(x, *self._layout(x.shape[1]).cells(x), self.room)
        return RoundedCounts(widen(counts), (), self.true_levels)

    def exact(self) -> Categorical:
        return restore(Categorical, {"alpha": self.alpha, "num_levels": as_tuple(self.true_levels)})

    def _layout(self, width: int) -> Layout:
        return Layout(self.true_levels, self.room)

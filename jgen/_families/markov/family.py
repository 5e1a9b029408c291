"""One Markov chain for each class.

    log p(x | c) = Σₜ log θ_c[context of t, xₜ]        θ_c[context] ~ Dirichlet(α + steps from that context)

A symbol's context is the `order` symbols before it, or all of them near the start. Contexts are
numbered shortest first, so one table holds the initial and the transition probabilities.
"""

import math
import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int, PRNGKeyArray
from numpy.typing import ArrayLike

from jgen._families.contract import Density, Family, Input, LeftOut, Method, changed
from jgen._families.discrete import (
    LogTable,
    TokenDensity,
    broadcast_prior,
    code_faults,
    draw_outcomes,
    log_prior_at,
    no_estimate,
    point_estimate,
    updated,
)
from jgen._families.left_out import change_in_draws, pseudo_counts, with_change
from jgen._families.smoothing import open_alpha, pseudo_count
from jgen._numerics.checks import Faults
from jgen._numerics.entries import (
    Entries,
    collect_rows,
    columns_of,
    lagged,
    row_sums,
    spread_rows,
    values_of,
)
from jgen._numerics.members import Members
from jgen._numerics.platform.kernels import lookup_sum, over_classes, rank_among_equals
from jgen._numerics.special import divide
from jgen._numerics.statistics import MOST_CELLS, take
from jgen._numerics.wide import Wide
from jgen._registry import register
from jgen.conjugate import Dirichlet


class _Chain(TokenDensity):
    probabilities: eqx.AbstractVar[Float[Array, "k contexts s"]]
    order: eqx.AbstractVar[int]

    @property
    def initial(self) -> Float[Array, "k s"]:
        """The probabilities of the first symbol."""
        return self.probabilities[:, 0]

    @property
    def transitions(self) -> Float[Array, "k ... s"]:
        """Indexed by class, the `order` previous symbols from the oldest, and the next symbol."""
        k, _, states = self.probabilities.shape
        return self.probabilities[:, -(states**self.order) :].reshape(k, *[states] * (self.order + 1))

    def _walk(
        self, key: PRNGKeyArray, draw: Callable[[PRNGKeyArray, Array], Array], lengths: Int[Array, " n"], longest: int
    ) -> Int[Array, "n longest"]:
        """`draw(key, contexts)` gives the next symbol of every sequence."""
        places = self.probabilities.shape[2] ** jnp.arange(self.order, dtype=jnp.int32)[:, None]

        def step(latest: Int[Array, "order n"], key: PRNGKeyArray) -> tuple[Array, Array]:
            symbols = draw(key, ((latest + 1) * places).sum(0, dtype=jnp.int32))
            return jnp.concatenate([symbols[None], latest])[:-1], symbols

        symbols = lax.scan(step, jnp.full((self.order, len(lengths)), -1, jnp.int32), jax.random.split(key, longest))[1]
        return jnp.where(jnp.arange(longest, dtype=jnp.int32)[None] < lengths[:, None], symbols.T, -1)


@register("jgen.MarkovDensity")
class MarkovDensity(_Chain):
    probabilities: Float[Array, "k contexts s"]
    table: LogTable
    order: int = eqx.field(static=True)

    def log_likelihood(self, x: Entries, *, relative: bool = False) -> Float[Array, "n k"]:
        cells, counted = _steps(x, self.probabilities.shape[2], self.order)
        return self.table.total(lambda table: collect_rows(x, lookup_sum(table, cells, counted)), relative)

    def _draw(self, key: PRNGKeyArray, labels: Int[Array, " n"], lengths: Int[Array, " n"], longest: int) -> Array:
        _, contexts, states = self.probabilities.shape
        cumulative = jnp.cumsum(self.probabilities, 2).reshape(-1, states)
        return self._walk(
            key, lambda key, context: draw_outcomes(key, cumulative, labels * contexts + context), lengths, longest
        )


@register("jgen.DirichletMarkovDensity")
class DirichletMarkovDensity(_Chain):
    """A Pólya urn for each context: a step grows likelier each time its own sequence takes it."""

    posterior: Dirichlet
    order: int = eqx.field(static=True)

    @property  # type: ignore[misc]
    def probabilities(self) -> Float[Array, "k contexts s"]:  # type: ignore[override]
        return self.posterior.mean()

    def log_likelihood(self, x: Entries, *, relative: bool = False) -> Float[Array, "n k"]:
        states = self.posterior.concentration.shape[2]
        cells, counted = _steps(x, states, self.order)
        contexts = cells // states
        rows = spread_rows(x, jnp.arange(x.shape[0], dtype=cells.dtype))[:, None]
        sequence = jnp.where(counted > 0, rows, -1).ravel()
        same_step, same_context = (
            rank_among_equals(sequence, key.ravel()).reshape(key.shape).astype(counted.dtype)
            for key in (cells, contexts)
        )

        def for_class(alpha: Float[Array, "contexts s"]) -> Array:
            chance = (alpha.ravel()[cells] + same_step) / (alpha.sum(1)[contexts] + same_context)
            return row_sums(x, counted * jnp.log(chance))

        return over_classes(for_class, self.posterior.concentration, cells.size)

    def _draw(self, key: PRNGKeyArray, labels: Int[Array, " n"], lengths: Int[Array, " n"], longest: int) -> Array:
        for_chains, for_steps = jax.random.split(key)
        chains = jax.random.split(for_chains, len(labels))

        def draw(key: PRNGKeyArray, contexts: Int[Array, " n"]) -> Array:
            # Each sequence has its own chain. A row of it is drawn on each visit, always from the same key.
            alpha = self.posterior.concentration[labels, contexts]
            keys = jax.vmap(jax.random.fold_in)(chains, contexts)
            logits = jax.vmap(lambda key, row: jax.random.loggamma(key, row, dtype=row.dtype))(keys, alpha)
            return jax.random.categorical(key, logits).astype(jnp.int32)

        return self._walk(for_steps, draw, lengths, longest)


@register("jgen.Markov")
class Markov(Family[dict[str, Array], Density]):
    """Sequences of symbols: rows padded with −1, or a list of unequal sequences.

    −1 inside a sequence is a gap, and a symbol whose context holds a gap is skipped.

    Arguments:

    - `num_states`: the symbols are 0 to `num_states` − 1.
    - `order`: how many symbols before it each symbol depends on.
    - `alpha`: the prior's pseudo-count of each next symbol. It broadcasts to [k, contexts, num_states].
      Left out, it is 1, and `fit_calibrated` chooses.

    >>> import jgen
    >>> jgen.fit(Markov(2), [[0, 0, 0], [0, 1, 0, 1]], [0, 1]).predict([[1, 0, 1]]).tolist()
    [1]
    """

    alpha: Float[Array, "..."]
    num_states: int = eqx.field(static=True)
    order: int = eqx.field(static=True)

    def __init__(self, num_states: int, order: int = 1, alpha: "ArrayLike | None" = None) -> None:
        self.num_states, self.order = operator.index(num_states), operator.index(order)
        self.alpha = pseudo_count(alpha)
        if num_states < 1 or order < 0:
            raise ValueError(f"num_states must be at least 1 and order at least 0, not {num_states} and {order}.")
        digits = (order + 1) * math.log10(max(2, num_states))
        if digits > math.log10(MOST_CELLS):
            raise ValueError(
                f"A chain of order {order} over {num_states} states needs a table of {num_states}^{order + 1}, "
                f"about 10^{digits:.1f}, numbers for each class. The limit is {MOST_CELLS:,}: lower the order."
            )

    def inputs(self) -> Input:
        return Input.SEQUENCES

    def cells(self, width: None, num_classes: int) -> int:
        return num_classes * sum(self.num_states ** (length + 1) for length in range(self.order + 1))

    def faults(self, x: Entries, *, fitting: bool) -> Faults:
        symbols = values_of(x)
        return code_faults(symbols) | {
            f"a symbol must be below num_states={self.num_states}": symbols >= self.num_states
        }

    def open_settings(self) -> dict[Hashable, Sequence[Any]]:
        return open_alpha(self.alpha)

    def with_settings(self, chosen: dict[Hashable, Any]) -> "Markov":
        return changed(self, alpha=pseudo_count(chosen["alpha"])) if chosen else self

    def summarize(self, x: Entries, members: Members) -> dict[str, Float[Array, "k contexts s"]]:
        counts = members.tally(x, *_steps(x, self.num_states, self.order), self.cells(None, 1))
        return {"steps": counts.reshape(len(counts), -1, self.num_states)}

    def estimate(self, statistics: dict[str, Array], method: Method) -> tuple[Density, Faults]:
        if method == "predictive":
            return DirichletMarkovDensity(posterior=self.posterior(statistics), order=self.order), {}  # type: ignore[call-arg]
        prior, steps = self._prior(statistics), statistics["steps"]
        probabilities, absent = point_estimate(prior, steps, method)
        # Any row maximises a flat likelihood, so a context that never occurs may stay uniform.
        flat = (steps.sum(2) == 0) & ((prior.concentration == 1).all(2) | (method == "ml"))
        table = LogTable.of(probabilities.reshape(len(steps), -1), method)
        faults = {no_estimate(method, "the chain of {x} in class {label}"): (absent & ~flat).any(1)}
        return MarkovDensity(probabilities, table=table, order=self.order), faults

    def log_prior(self, density: Any, anchor: dict[str, Array], method: Method) -> Float[Array, ""]:
        return log_prior_at(self._prior(anchor), density.probabilities, method)

    def tokens(self, statistics: dict[str, Array]) -> Float[Array, " k"]:
        return statistics["steps"].sum((1, 2))

    def leave_out(self, density: Density, statistics: dict[str, Array], method: Method, rows: LeftOut) -> Array:
        x, counts = rows.x, statistics["steps"]
        pseudo = pseudo_counts(self.alpha, counts.shape, method)
        cells, counted = _steps(x, self.num_states, self.order)
        contexts, symbols = divmod(cells, self.num_states)
        labels, weights = spread_rows(x, rows.labels)[:, None], spread_rows(x, rows.weights)[:, None] * counted
        sequence = jnp.where(
            counted > 0, spread_rows(x, jnp.arange(x.shape[0], dtype=cells.dtype))[:, None], -1
        ).ravel()

        def repeats(key: Array) -> Array:
            """How often each step's key occurs in its own sequence."""
            earlier, later = (rank_among_equals(sequence[::way], key.ravel()[::way])[::way] for way in (1, -1))
            return (earlier + later + 1).reshape(key.shape).astype(counts.dtype)

        step, context = (labels, contexts, symbols), (labels, contexts)
        same_step, same_context = repeats(cells), repeats(contexts)
        prior_total, total = pseudo.sum(2)[context], counts.sum(2)[context]
        above = change_in_draws(pseudo[step], counts[step], same_step, weights, method) / same_step
        below = change_in_draws(prior_total, total, same_context, weights, method) / same_context
        # With no prior, a context that only this sequence visits becomes uniform.
        emptied = (below == -jnp.inf) & (pseudo == 0).all(2)[context]
        to_uniform = -jnp.log(jnp.where(emptied, self.num_states * divide(counts[step], total), 1))
        return with_change(density, x, rows, row_sums(x, jnp.where(emptied, to_uniform, above - below)))

    def posterior(self, statistics: dict[str, Array]) -> Dirichlet:
        """A Dirichlet batched over classes and contexts."""
        return updated(self._prior(statistics), statistics["steps"])

    def log_evidence(self, statistics: dict[str, Array]) -> Float[Array, ""]:
        return self._prior(statistics).log_sequence_probability(statistics["steps"]).sum()

    def _prior(self, statistics: dict[str, Array]) -> Dirichlet:
        shape = statistics["steps"].shape
        if math.prod(shape) != self.cells(None, shape[0]) or shape[2] != self.num_states:
            raise ValueError("This summary was made with another num_states or order.")
        return Dirichlet(broadcast_prior(self.alpha, shape, "alpha", "classes by contexts by states"))


def _steps(x: Entries, states: int, order: int) -> tuple[Int[Array, "r c"], Float[Array, "r c"]]:
    """Each symbol's cell in the flat table, and 1 where it is counted."""
    values = values_of(x)
    symbols = jnp.where((values >= 0) & (values < states), values, -1).astype(jnp.int32)
    counted, context = symbols >= 0, jnp.zeros_like(symbols)
    for lag in range(1, order + 1):
        earlier = lagged(x, symbols, lag)
        exists = columns_of(x) >= lag
        counted &= ~exists | (earlier >= 0)
        context += jnp.where(exists, (earlier + 1) * states ** (lag - 1), 0)
    return jnp.where(counted, context * states + symbols, 0), counted.astype(values.dtype)


def take_symbols(statistics: dict[str, Wide], axes: Sequence[Int[Array, " states"]]) -> dict[str, Wide]:
    """The statistics with their symbols renumbered. `axes` has the same index once for each of `order` + 1 axes."""

    def of_steps(steps: Array) -> Array:
        (classes, _, states), tables, start = steps.shape, [], 0
        for length in range(len(axes)):
            table = steps[:, start : start + states**length].reshape(classes, *[states] * (length + 1))
            for axis in range(length + 1):
                table = take(table, axes[axis], axis + 1)
            tables.append(table.reshape(classes, -1, table.shape[-1]))
            start += states**length
        return tables[0].__array_namespace__().concatenate(tables, 1)

    return jax.tree.map(of_steps, statistics)

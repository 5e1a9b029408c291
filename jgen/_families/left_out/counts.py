"""Leaving a row out of a discrete family: its counts come off its own class's totals."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jgen._families.bernoulli import Bernoulli
from jgen._families.categorical import Categorical, LevelCounts, _cells
from jgen._families.contract import Density, Method
from jgen._families.left_out.base import LeftOut, log_likelihood_without
from jgen._families.markov import Markov, _steps
from jgen._families.multinomial import Multinomial
from jgen._families.poisson import Poisson
from jgen._numerics.entries import Entries, Tiles, columns_of, row_sums, spread_rows, values_of, zero_missing
from jgen._numerics.platform.kernels import over_classes, rank_among_equals
from jgen._numerics.special import divide, log, log_rising

Term = Callable[[Array, Array, Array, Array], Array]
"""A function of cells: their values and columns, and their rows' labels and weights."""

_ZERO_CELLS_AT_ONCE = 2**18


def _pseudo_counts(alpha: Array, shape: tuple[int, ...], method: Method) -> Array:
    """What each method adds to the counts before it normalises them."""
    return jnp.broadcast_to(jnp.zeros_like(alpha) if method == "ml" else alpha - 1 if method == "map" else alpha, shape)


def _less(total: Array, removed: Array, scale: Array | None = None) -> Array:
    """`total - removed`, and 0 where that is the rounding error of a sum as large as `scale`."""
    left = total - removed
    noise = 2 * jnp.finfo(left.dtype).eps * (total if scale is None else scale)
    return left - lax.stop_gradient(jnp.where((removed > 0) & (left < noise), left, 0))


def _log_share(pseudo: Array, total: Array, removed: Array, scale: Array | None = None) -> Array:
    """The log of the share of `pseudo + total` that is left."""
    lost = divide(removed, pseudo + total)
    small = lost < 0.5
    left = divide(pseudo + _less(total, removed, scale), pseudo + total)
    return jnp.where(small, jnp.log1p(-jnp.where(small, lost, 0)), log(jnp.where(small, 1, left)))


def _draws(pseudo: Array, total: Array, draws: Array, weight: Array, method: Method) -> Array:
    """The change in one factor of a row's likelihood, from which the row makes `draws`."""
    if method == "predictive":
        return log_rising(pseudo + _less(total, weight * draws), draws) - log_rising(pseudo + total, draws)
    return draws * _log_share(pseudo, total, weight * draws)


def _over_all_cells(term: Term, rows: LeftOut, num_classes: int) -> Float[Array, " n"]:
    """Σ `term` over each row's cells, with those that a sparse row leaves at zero."""
    x, values = rows.x, values_of(rows.x)
    place = columns_of(x), spread_rows(x, rows.labels)[:, None], spread_rows(x, rows.weights)[:, None]
    if not isinstance(x, Tiles):
        return term(values, *place).sum(1)

    def finite_parts(terms: Array) -> Array:
        # Infinities are counted, so that a stored cell can take back what its column added as a zero.
        flags = (terms == -jnp.inf), ~(terms < jnp.inf)
        return jnp.stack([jnp.where(jnp.isfinite(terms), terms, 0), *(flag.astype(terms.dtype) for flag in flags)])

    def of_zeros(row: tuple[Array, Array]) -> Array:
        columns = jnp.arange(x.shape[1])
        return finite_parts(term(jnp.zeros_like(values, shape=columns.shape), columns, *row)).sum(1)

    at_once = max(1, _ZERO_CELLS_AT_ONCE // x.shape[1])
    if rows.weighted:
        zeros = lax.map(of_zeros, (rows.labels, rows.weights), batch_size=at_once)
    else:
        each_class = jnp.arange(num_classes, dtype=rows.labels.dtype), jnp.ones(num_classes, values.dtype)
        zeros = lax.map(of_zeros, each_class, batch_size=at_once)[rows.labels]
    stored = finite_parts(term(values, *place)) - finite_parts(term(jnp.zeros_like(values), *place))
    total, impossible, undefined = (
        zeros[:, i] + row_sums(x, jnp.where(values != 0, stored[i], 0)) for i in range(len(stored))
    )
    return jnp.where(undefined > 0, jnp.nan, jnp.where(impossible > 0, -jnp.inf, total))


def _with_change(density: Density, x: Entries, rows: LeftOut, change: Float[Array, " n"]) -> Float[Array, "n k"]:
    scores = density.log_likelihood(x, relative=True)
    return scores + rows.in_own_class(change, scores.shape[1])


@log_likelihood_without.register
def _of_multinomial(family: Multinomial, density: Density, statistics: Any, method: Method, rows: LeftOut) -> Array:
    x, counts = zero_missing(rows.x), statistics["counts"]
    pseudo, cells = _pseudo_counts(family.alpha, counts.shape, method), values_of(x)
    place = spread_rows(x, rows.labels)[:, None], columns_of(x)
    above = _draws(pseudo[place], counts[place], cells, spread_rows(x, rows.weights)[:, None], method)
    below = _draws(pseudo.sum(1)[rows.labels], counts.sum(1)[rows.labels], row_sums(x, cells), rows.weights, method)
    return _with_change(density, x, rows, row_sums(x, above) - below)


@log_likelihood_without.register
def _of_bernoulli(family: Bernoulli, density: Density, statistics: Any, method: Method, rows: LeftOut) -> Array:
    ones, zeros = statistics["ones"], statistics["zeros"]
    alpha, beta = (_pseudo_counts(prior, ones.shape, method) for prior in (family.alpha, family.beta))
    threshold = jnp.broadcast_to(family.threshold, ones.shape[1:])

    def term(values: Array, columns: Array, labels: Array, weights: Array) -> Array:
        one, own = values > threshold[columns], (labels, columns)
        removed, trials = jnp.where(jnp.isnan(values), 0, weights), ones[own] + zeros[own]
        pseudo, total = jnp.where(one, alpha[own], beta[own]), jnp.where(one, ones[own], zeros[own])
        above = _log_share(pseudo, total, removed, jnp.where(one, total, trials))
        return above - _log_share(alpha[own] + beta[own], trials, removed)

    return _with_change(density, rows.x, rows, _over_all_cells(term, rows, len(ones)))


@log_likelihood_without.register
def _of_categorical(
    family: Categorical, density: Density, statistics: LevelCounts, method: Method, rows: LeftOut
) -> Array:
    levels, counts = jnp.array(statistics.levels), statistics.counts.value
    columns = jnp.repeat(jnp.arange(len(levels)), levels, total_repeat_length=counts.shape[1])
    codes = jnp.arange(len(columns)) - (jnp.cumsum(levels) - levels)[columns]
    shape = len(counts), len(levels), max(statistics.levels)
    pseudo = _pseudo_counts(family.alpha, shape, method)[:, columns, codes]
    cells, known = _cells(rows.x, statistics.levels)
    removed, own = known * rows.weights[:, None], (rows.labels[:, None], cells)
    prior_total, total = (jnp.zeros(shape[:2], a.dtype).at[:, columns].add(a)[rows.labels] for a in (pseudo, counts))
    above, below = _log_share(pseudo[own], counts[own], removed), _log_share(prior_total, total, removed)
    # A level that only this row shows is new to the fit without it, and counts as missing.
    new = (_less(counts.sum(0)[cells], removed) == 0) & (pseudo == 0).any(0)[cells] & jnp.isfinite(below)
    change = jnp.where(new & ~jnp.isnan(above), 0, above - below).sum(1)
    return _with_change(density, jnp.where(new, -1, rows.x), rows, change)


@log_likelihood_without.register
def _of_markov(family: Markov, density: Density, statistics: Any, method: Method, rows: LeftOut) -> Array:
    x, counts = rows.x, statistics["steps"]
    pseudo = _pseudo_counts(family.alpha, counts.shape, method)
    cells, counted = _steps(x, family.num_states, family.order)
    contexts, symbols = divmod(cells, family.num_states)
    labels, weights = spread_rows(x, rows.labels)[:, None], spread_rows(x, rows.weights)[:, None] * counted
    sequence = jnp.where(counted > 0, spread_rows(x, jnp.arange(x.shape[0], dtype=cells.dtype))[:, None], -1).ravel()

    def repeats(key: Array) -> Array:
        """How often each step's key occurs in its own sequence."""
        earlier, later = (rank_among_equals(sequence[::way], key.ravel()[::way])[::way] for way in (1, -1))
        return (earlier + later + 1).reshape(key.shape).astype(counts.dtype)

    step, context = (labels, contexts, symbols), (labels, contexts)
    same_step, same_context = repeats(cells), repeats(contexts)
    prior_total, total = pseudo.sum(2)[context], counts.sum(2)[context]
    above = _draws(pseudo[step], counts[step], same_step, weights, method) / same_step
    below = _draws(prior_total, total, same_context, weights, method) / same_context
    # With no prior, a context that only this sequence visits becomes uniform.
    emptied = (below == -jnp.inf) & (pseudo == 0).all(2)[context]
    to_uniform = -jnp.log(jnp.where(emptied, family.num_states * divide(counts[step], total), 1))
    return _with_change(density, x, rows, row_sums(x, jnp.where(emptied, to_uniform, above - below)))


@log_likelihood_without.register
def _of_poisson(family: Poisson, density: Any, statistics: Any, method: Method, rows: LeftOut) -> Array:
    """The default prior rests on all classes' totals, so every class changes."""
    events, exposure = statistics["events"], statistics["exposure"]
    all_events, all_exposure = events.sum(0), exposure.sum(0)
    alpha = jnp.broadcast_to(family.alpha, events.shape)
    beta = None if family.beta is None else jnp.broadcast_to(family.beta, events.shape)
    typical = (all_events + 1) / (all_exposure + 1)

    def for_class(label: Array) -> Array:
        def term(values: Array, columns: Array, labels: Array, weights: Array) -> Array:
            seen, cell = ~jnp.isnan(values), (label, columns)
            count, removed = jnp.where(seen, values, 0), jnp.where(seen, weights, 0)
            own = jnp.where(labels == label, removed, 0)
            shape, rate = _less(events[cell], own * count), _less(exposure[cell], own)
            if method != "ml":
                shape += alpha[cell] - (1 if method == "map" else 0)
                overall = (_less(all_exposure[columns], removed) + 1) / (
                    _less(all_events[columns], removed * count) + 1
                )
                rate += alpha[cell] * overall if beta is None else beta[cell]
            return jnp.where(seen, _log_poisson(count, shape, rate, typical[columns], method), 0)

        return _over_all_cells(term, rows, len(events))

    return over_classes(
        for_class, jnp.arange(len(events), dtype=rows.labels.dtype), values_of(rows.x).size + events.size
    )


def _log_poisson(count: Array, shape: Array, rate: Array, typical: Array, method: Method) -> Array:
    """The log-probability of `count`, less terms in `count` and `typical` alone, which keeps it small."""
    if method == "predictive":
        return log_rising(shape, count) - count * jnp.log((1 + rate) * typical) - shape * jnp.log1p(1 / rate) + typical
    mean = divide(shape, rate)
    result = count * log(jnp.where(count > 0, mean / typical, 1)) - (mean - typical)
    return jnp.where((shape >= 0) & (rate > 0), result, jnp.nan)

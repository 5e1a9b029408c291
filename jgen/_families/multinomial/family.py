"""Rows of counts that share one probability vector, such as the words of a document.

log p(x | c) = Σⱼ xⱼ log θ_cj + log (Σⱼ xⱼ)! − Σⱼ log xⱼ!        θ_c ~ Dirichlet(α + counts of class c)
"""

from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray
from numpy.typing import ArrayLike

from jgen._families.contract import Density, Family, Input, LeftOut, Method, changed
from jgen._families.discrete import (
    LogTable,
    TokenDensity,
    broadcast_prior,
    count_faults,
    log_prior_at,
    may_have_count_faults,
    no_estimate,
    point_estimate,
    updated,
)
from jgen._families.left_out import change_in_draws, pseudo_counts, with_change
from jgen._families.smoothing import open_alpha, pseudo_count
from jgen._numerics.checks import Faults
from jgen._numerics.entries import (
    Entries,
    columns_of,
    dot,
    log_factorial,
    over_observed,
    row_sums,
    spread_rows,
    sum_terms,
    values_of,
    zero_missing,
)
from jgen._numerics.members import Members
from jgen._numerics.padding import Axes, Size, resized
from jgen._numerics.special import log_rising
from jgen._numerics.wide import Wide
from jgen._registry import register
from jgen.conjugate import Dirichlet


@register("jgen.MultinomialDensity")
class MultinomialDensity(TokenDensity):
    probabilities: Float[Array, "k d"]
    table: LogTable

    def log_likelihood(self, x: Entries, *, relative: bool = False) -> Float[Array, "n k"]:
        result = over_observed(x, lambda seen: self.table.total(partial(dot, seen), relative))
        return result if relative else result + _log_arrangements(zero_missing(x))[:, None]

    def axes(self) -> Axes:
        return {"probabilities": "k d", "table": "d k"}

    def shared_term(self, x: Entries) -> Float[Array, "n 1"]:
        """What the `relative` scores leave out, but for the multinomial coefficient."""
        return dot(zero_missing(x), self.table.shared)

    def _draw(self, key: PRNGKeyArray, labels: Int[Array, " n"], lengths: Int[Array, " n"], longest: int) -> Array:
        return _draw_counts(key, self.probabilities[labels], lengths)


@register("jgen.DirichletMultinomialDensity")
class DirichletMultinomialDensity(TokenDensity):
    posterior: Dirichlet

    @property
    def probabilities(self) -> Float[Array, "k d"]:
        return self.posterior.mean()

    def log_likelihood(self, x: Entries, *, relative: bool = False) -> Float[Array, "n k"]:
        x, alpha = zero_missing(x), self.posterior.concentration
        length = row_sums(x, values_of(x))[:, None]
        result = sum_terms(lambda count, pseudo: log_rising(pseudo, count), x, alpha)
        result -= log_rising(alpha.sum(1)[None], length)
        return result if relative else result + _log_arrangements(x)[:, None]

    def _draw(self, key: PRNGKeyArray, labels: Int[Array, " n"], lengths: Int[Array, " n"], longest: int) -> Array:
        for_row, for_counts = jax.random.split(key)
        return _draw_counts(for_counts, Dirichlet(self.posterior.concentration[labels]).sample(for_row), lengths)


@register("jgen.Multinomial")
class Multinomial(Family[dict[str, Array], Density]):
    """Each row holds counts, dense or sparse. NaN counts as nothing observed.

    Arguments:

    - `alpha`: the prior's pseudo-count of each column. It broadcasts to [k, d].
      Left out, it is 1, and `fit_calibrated` chooses.

    >>> import jgen
    >>> jgen.fit(Multinomial(), [[2, 0], [0, 6]], [0, 1]).density.probabilities.tolist()
    [[0.75, 0.25], [0.125, 0.875]]
    """

    alpha: Float[Array, "..."]

    def __init__(self, alpha: "ArrayLike | None" = None) -> None:
        self.alpha = pseudo_count(alpha)

    def inputs(self) -> Input:
        return Input.ADDENDS

    def may_have_faults(self, x: Entries) -> Bool[Array, ""]:
        return may_have_count_faults(x)

    def faults(self, x: Entries, *, fitting: bool) -> Faults:
        return count_faults(x)

    def open_settings(self) -> dict[Hashable, Sequence[Any]]:
        return open_alpha(self.alpha)

    def with_settings(self, chosen: dict[Hashable, Any]) -> "Multinomial":
        return changed(self, alpha=pseudo_count(chosen["alpha"])) if chosen else self

    def summarize(self, x: Entries, members: Members) -> dict[str, Float[Array, "k d"]]:
        return {"counts": over_observed(x, members.sum)}

    def estimate(self, statistics: dict[str, Array], method: Method) -> tuple[Density, Faults]:
        if method == "predictive":
            return DirichletMultinomialDensity(self.posterior(statistics)), {}
        probabilities, absent = point_estimate(self._prior(statistics), statistics["counts"], method)
        density = MultinomialDensity(probabilities, LogTable.of(probabilities, method))
        return density, {no_estimate(method, "{x} in class {label}"): absent}

    def log_prior(self, density: Any, anchor: dict[str, Array], method: Method) -> Float[Array, ""]:
        return log_prior_at(self._prior(anchor), density.probabilities, method)

    def elastic(self, method: Method) -> bool:
        return method == "mean" and self.alpha.ndim == 0

    def padded(self, statistics: dict[str, Array], size: Size) -> dict[str, Any]:
        """A copied class leaves each column's largest probability as it is. The `real` columns alone have a prior."""
        if size.columns is None:
            return statistics
        counts = statistics["counts"]
        real = (np.arange(size.columns) < counts.shape[1]).astype(counts.dtype)
        return resized(statistics, size, repeat="k") | {"real": Wide(real, 0 * real)}  # type: ignore[arg-type]

    def tokens(self, statistics: dict[str, Array]) -> Float[Array, " k"]:
        return statistics["counts"].sum(1)

    def leave_out(self, density: Density, statistics: dict[str, Array], method: Method, rows: LeftOut) -> Array:
        x, counts = zero_missing(rows.x), statistics["counts"]
        pseudo, cells = pseudo_counts(self.alpha, counts.shape, method), values_of(x)
        place = spread_rows(x, rows.labels)[:, None], columns_of(x)
        above = change_in_draws(pseudo[place], counts[place], cells, spread_rows(x, rows.weights)[:, None], method)
        below = change_in_draws(
            pseudo.sum(1)[rows.labels], counts.sum(1)[rows.labels], row_sums(x, cells), rows.weights, method
        )
        return with_change(density, x, rows, row_sums(x, above) - below)

    def posterior(self, statistics: dict[str, Array]) -> Dirichlet:
        return updated(self._prior(statistics), statistics["counts"])

    def log_evidence(self, statistics: dict[str, Array]) -> Float[Array, ""]:
        """The evidence of the counted tokens in a given order: no multinomial coefficients."""
        return self._prior(statistics).log_sequence_probability(statistics["counts"]).sum()

    def _prior(self, statistics: dict[str, Array]) -> Dirichlet:
        alpha = broadcast_prior(self.alpha, statistics["counts"].shape, "alpha", "classes by columns")
        if "real" in statistics:
            alpha = jnp.where(statistics["real"][None] > 0, alpha, jnp.finfo(alpha.dtype).tiny)
        return Dirichlet(alpha)


def _draw_counts(key: PRNGKeyArray, chances: Float[Array, "n d"], lengths: Int[Array, " n"]) -> Float[Array, "n d"]:
    with jax.numpy_dtype_promotion("standard"):
        return jax.random.multinomial(key, lengths.astype(chances.dtype), chances, dtype=chances.dtype)


def _log_arrangements(x: Entries) -> Float[Array, " n"]:
    values = values_of(x)
    return log_factorial(row_sums(x, values)[:, None])[:, 0] - row_sums(x, log_factorial(values))

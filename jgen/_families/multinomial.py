"""Rows of counts that share one probability vector, such as the words of a document."""

from functools import partial
from typing import Any

import jax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jgen._families.contract import Density, DensityGivenLength, Family, Input, Method
from jgen._families.discrete import (
    LogTable,
    broadcast_prior,
    count_faults,
    log_prior_at,
    may_have_count_faults,
    no_estimate,
    point_estimate,
    updated,
)
from jgen._numerics.checks import Faults, positive
from jgen._numerics.entries import (
    Entries,
    dot,
    log_factorial,
    over_observed,
    row_sums,
    sum_terms,
    values_of,
    zero_missing,
)
from jgen._numerics.members import Members
from jgen._numerics.special import log_rising
from jgen.conjugate import Dirichlet


class MultinomialDensity(DensityGivenLength):
    probabilities: Float[Array, "k d"]
    table: LogTable

    def log_likelihood(self, x: Entries, *, relative: bool = False) -> Float[Array, "n k"]:
        result = over_observed(x, lambda seen: self.table.total(partial(dot, seen), relative))
        return result if relative else result + _log_arrangements(zero_missing(x))[:, None]

    def sample_of_lengths(
        self, key: PRNGKeyArray, labels: Int[Array, " n"], lengths: Int[Array, " n"], longest: int
    ) -> Float[Array, "n d"]:
        return _draw_counts(key, self.probabilities[labels], lengths)


class DirichletMultinomialDensity(DensityGivenLength):
    posterior: Dirichlet

    @property
    def probabilities(self) -> Float[Array, "k d"]:
        return self.posterior.mean()

    def log_likelihood(self, x: Entries, *, relative: bool = False) -> Float[Array, "n k"]:
        x, alpha = zero_missing(x), self.posterior.concentration
        length = row_sums(x, values_of(x))[:, None]
        result = sum_terms(lambda count, own: log_rising(own, count), x, alpha)
        result -= log_rising(alpha.sum(1)[None], length)
        return result if relative else result + _log_arrangements(x)[:, None]

    def sample_of_lengths(
        self, key: PRNGKeyArray, labels: Int[Array, " n"], lengths: Int[Array, " n"], longest: int
    ) -> Float[Array, "n d"]:
        for_row, for_counts = jax.random.split(key)
        return _draw_counts(for_counts, Dirichlet(self.posterior.concentration[labels]).sample(for_row), lengths)


class Multinomial(Family):
    """Each row holds counts, dense or sparse. NaN counts as nothing observed.

    `alpha` is the prior's pseudo-count of each column, and broadcasts to [k, d].
    """

    alpha: Float[Array, "..."]

    def __init__(self, alpha: Any = 1.0) -> None:
        self.alpha = positive(alpha, "alpha")

    def inputs(self) -> Input:
        return Input.ADDENDS

    def may_have_faults(self, x: Entries) -> Bool[Array, ""]:
        return may_have_count_faults(x)

    def faults(self, x: Entries, *, fitting: bool) -> Faults:
        return count_faults(x)

    def summarize(self, x: Entries, members: Members) -> dict[str, Float[Array, "k d"]]:
        return {"counts": over_observed(x, members.sum)}

    def estimate(self, statistics: dict[str, Array], method: Method) -> tuple[Density, Faults]:
        if method == "predictive":
            return DirichletMultinomialDensity(self.posterior(statistics)), {}
        probabilities, absent = point_estimate(self._prior(statistics), statistics["counts"], method)
        density = MultinomialDensity(probabilities, LogTable.of(probabilities, method))
        return density, {no_estimate(method, "{x} in class {label}"): absent}

    def log_prior(self, density: MultinomialDensity, anchor: dict[str, Array], method: Method) -> Float[Array, ""]:
        return log_prior_at(self._prior(anchor), density.probabilities, method)

    def posterior(self, statistics: dict[str, Array]) -> Dirichlet:
        return updated(self._prior(statistics), statistics["counts"])

    def log_evidence(self, statistics: dict[str, Array]) -> Float[Array, ""]:
        """The evidence of the counted tokens in a given order: no multinomial coefficients."""
        return self._prior(statistics).log_sequence_probability(statistics["counts"]).sum()

    def _prior(self, statistics: dict[str, Array]) -> Dirichlet:
        return Dirichlet(broadcast_prior(self.alpha, statistics["counts"].shape, "alpha", "classes by columns"))


def _draw_counts(key: PRNGKeyArray, chances: Float[Array, "n d"], lengths: Int[Array, " n"]) -> Float[Array, "n d"]:
    with jax.numpy_dtype_promotion("standard"):
        return jax.random.multinomial(key, lengths.astype(chances.dtype), chances, dtype=chances.dtype)


def _log_arrangements(x: Entries) -> Float[Array, " n"]:
    values = values_of(x)
    return log_factorial(row_sums(x, values)[:, None])[:, 0] - row_sums(x, log_factorial(values))

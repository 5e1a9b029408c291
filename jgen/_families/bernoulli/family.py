"""Independent yes-or-no columns.

log p(x | c) = Σⱼ xⱼ log θ_cj + (1 − xⱼ) log (1 − θ_cj)        θ_cj ~ Beta(α + ones, β + zeros)
"""

from collections.abc import Hashable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray
from numpy.typing import ArrayLike

from jgen._families.contract import Density, Family, Input, LeftOut, Method, changed
from jgen._families.discrete import LogTable, broadcast_prior, log_prior_at, no_estimate, point_estimate, without_noise
from jgen._families.left_out import log_share, over_all_cells, pseudo_counts, with_change
from jgen._families.smoothing import open_alpha, pseudo_count
from jgen._numerics.checks import Faults, finite, positive
from jgen._numerics.entries import (
    Entries,
    Tiles,
    dot,
    may_hold_non_finite,
    over_missing,
    values_of,
    with_values,
)
from jgen._numerics.members import Members
from jgen._numerics.padding import Axes, Size, resized
from jgen._numerics.statistics import Setting
from jgen._registry import register
from jgen.conjugate import Beta


@register("jgen.BernoulliDensity")
class BernoulliDensity(Density):
    """`table` holds every column's chance of a one, then every column's chance of a zero."""

    probabilities: Float[Array, "k d"]
    threshold: Float[Array, "..."]
    table: LogTable

    def log_likelihood(self, x: Entries, *, relative: bool = False) -> Float[Array, "n k"]:
        ones = _binarize(x, self.threshold)

        def add_up(table: Float[Array, "size c"]) -> Array:
            if_one, if_zero = jnp.split(table, 2)
            skipped = over_missing(x, lambda missing: dot(missing, if_zero))
            return dot(ones, if_one - if_zero) + (if_zero.sum(0, keepdims=True) - skipped)

        return self.table.total(add_up, relative)

    def axes(self) -> Axes:
        return {"probabilities": "k d", "table": "dd k"}

    def sample(self, key: PRNGKeyArray, labels: Int[Array, " n"]) -> Float[Array, "n d"]:
        """The whole numbers on either side of the threshold: 0 and 1 by default."""
        ones = jax.random.bernoulli(key, self.probabilities[labels])
        return jnp.broadcast_to(jnp.floor(self.threshold), ones.shape) + ones.astype(self.probabilities.dtype)


@register("jgen.Bernoulli")
class Bernoulli(Family[dict[str, Any], BernoulliDensity]):
    """Yes-or-no columns, dense or sparse. NaN is missing.

    Arguments:

    - `alpha`, `beta`: the prior's pseudo-counts of ones and of zeros. They broadcast to [k, d], and `beta`
      defaults to `alpha`. Left out, `alpha` is 1, and `fit_calibrated` chooses.
    - `threshold`: a cell is 1 where it exceeds this. One number, or one for each column.

    >>> import jgen
    >>> jgen.fit(Bernoulli(), [[1], [1], [0], [0]], [0, 0, 1, 1]).density.probabilities.tolist()
    [[0.75], [0.25]]
    """

    alpha: Float[Array, "..."]
    beta: Float[Array, "..."]
    threshold: Float[Array, "..."]

    def __init__(
        self, alpha: "ArrayLike | None" = None, *, beta: "ArrayLike | None" = None, threshold: "ArrayLike" = 0.0
    ) -> None:
        self.alpha = pseudo_count(alpha)
        self.beta = self.alpha if beta is None else positive(beta, "beta")
        self.threshold = finite(threshold, "threshold")

    def inputs(self) -> Input:
        return Input.COUNTS

    def may_have_faults(self, x: Entries) -> Bool[Array, ""]:
        return may_hold_non_finite(x) | (self.threshold < 0).any()

    def faults(self, x: Entries, *, fitting: bool) -> Faults:
        values = values_of(x)
        faults = {"values must be finite, or NaN where missing": jnp.isinf(values)}
        if isinstance(x, Tiles):
            message = "a negative threshold would make a sparse matrix dense; pass a dense one"
            faults[message] = jnp.broadcast_to((self.threshold < 0).any(), values.shape)
        return faults

    def open_settings(self) -> dict[Hashable, Sequence[Any]]:
        return open_alpha(self.alpha)

    def with_settings(self, chosen: dict[Hashable, Any]) -> "Bernoulli":
        alpha = pseudo_count(chosen["alpha"]) if chosen else self.alpha
        return changed(self, alpha=alpha, beta=alpha if self.beta is self.alpha else self.beta)

    def summarize(self, x: Entries, members: Members) -> dict[str, Any]:
        ones = members.sum(_binarize(x, self.threshold))
        observed = members.count()[:, None] - over_missing(x, members.sum)
        zeros = without_noise(observed - ones, members.count())
        return {"ones": ones, "zeros": zeros, "threshold": self.setting(x.shape[1])}

    def elastic(self, method: Method) -> bool:
        return method != "predictive" and self.alpha.ndim == self.beta.ndim == self.threshold.ndim == 0

    def padded(self, statistics: dict[str, Any], size: Size) -> dict[str, Any]:
        return resized(statistics, size, repeat="kd")

    def setting(self, width: int) -> Setting:
        threshold = lax.stop_gradient(broadcast_prior(self.threshold, (width,), "threshold", "one for each column"))
        return Setting(threshold, threshold)

    def estimate(self, statistics: dict[str, Any], method: Method) -> tuple[BernoulliDensity, Faults]:
        both, absent = point_estimate(self._prior(statistics).as_dirichlet(), _trials(statistics), method)
        table = LogTable.of(jnp.concatenate([both[..., 0], both[..., 1]], 1), method)
        other_threshold = ~statistics["threshold"].allows(self.setting(absent.shape[1]))
        faults = {
            no_estimate(method, "column {column} of {x} in class {label}"): absent,
            "Column {column} of {x} was summarized with another threshold. Summarize the rows with this family.": (
                jnp.broadcast_to(other_threshold, absent.shape)
            ),
        }
        return BernoulliDensity(both[..., 0], self.threshold, table), faults

    def log_prior(self, density: BernoulliDensity, anchor: dict[str, Array], method: Method) -> Float[Array, ""]:
        # 1 − p would round to 0 where a zero is very rare.
        both = jnp.stack(jnp.split(jnp.exp(density.table.relative + density.table.shared).T, 2, 1), -1)
        return log_prior_at(self._prior(anchor).as_dirichlet(), both, method)

    def leave_out(self, density: Density, statistics: dict[str, Array], method: Method, rows: LeftOut) -> Array:
        ones, zeros = statistics["ones"], statistics["zeros"]
        alpha, beta = (pseudo_counts(prior, ones.shape, method) for prior in (self.alpha, self.beta))
        threshold = jnp.broadcast_to(self.threshold, ones.shape[1:])

        def term(values: Array, columns: Array, labels: Array, weights: Array) -> Array:
            one, cell = values > threshold[columns], (labels, columns)
            removed, trials = jnp.where(jnp.isnan(values), 0, weights), ones[cell] + zeros[cell]
            pseudo, total = jnp.where(one, alpha[cell], beta[cell]), jnp.where(one, ones[cell], zeros[cell])
            above = log_share(pseudo, total, removed, jnp.where(one, total, trials))
            return above - log_share(alpha[cell] + beta[cell], trials, removed)

        return with_change(density, rows.x, rows, over_all_cells(term, rows, len(ones)))

    def posterior(self, statistics: dict[str, Array]) -> Beta:
        prior = self._prior(statistics)
        return Beta(prior.alpha + statistics["ones"], prior.beta + statistics["zeros"])

    def log_evidence(self, statistics: dict[str, Array]) -> Float[Array, ""]:
        return self._prior(statistics).as_dirichlet().log_sequence_probability(_trials(statistics)).sum()

    def _prior(self, statistics: dict[str, Array]) -> Beta:
        shape, axes = statistics["ones"].shape, "classes by columns"
        return Beta(broadcast_prior(self.alpha, shape, "alpha", axes), broadcast_prior(self.beta, shape, "beta", axes))


def _trials(statistics: dict[str, Array]) -> Float[Array, "k d 2"]:
    return jnp.stack([statistics["ones"], statistics["zeros"]], -1)


def _binarize(x: Entries, threshold: Float[Array, "..."]) -> Entries:
    values = values_of(x)
    if threshold.ndim:
        threshold = broadcast_prior(threshold, x.shape[1:], "threshold", "one for each column")
        threshold = threshold[x.columns] if isinstance(x, Tiles) else threshold[None]
    return with_values(x, (values > threshold).astype(values.dtype))

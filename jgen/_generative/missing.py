"""Missing cells under tied and full covariance: rules that marginalise them, and the steps of EM."""

from dataclasses import replace
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from jgen._families.contract import Family, Method, Reader
from jgen._families.gaussian import Gaussian
from jgen._families.gaussian.expectation import Expecting, by_column, held_back, movement, uncorrelated
from jgen._families.gaussian.marginals import Correlated, Marginalising, conditional_means
from jgen._families.gaussian.projection import Projection
from jgen._families.product import Product, ProductDensity, map_parts, part_at, parts_of
from jgen._generative.bayes import BayesRule, estimate_rule
from jgen._generative.summary import Summary, kind_of
from jgen._numerics.checks import poison
from jgen._numerics.wide import Real, Wide, choose, leading, widen


def is_correlated(family: Reader) -> bool:
    return isinstance(family, Gaussian) and family.layout != "diag"


def correlated_parts(reader: Reader) -> list[tuple[str, ...]]:
    """The keys of the parts that cannot simply skip a missing cell."""
    return [keys for keys, part in parts_of(reader) if is_correlated(part)]


def marginalising(rule: BayesRule) -> BayesRule:
    """`rule` for rows that may have missing cells. Without this such a row is NaN, but compiling is quicker."""

    def wrap(_: Family, density: Any) -> Any:
        return Marginalising(density) if isinstance(density, Correlated) else density

    density = map_parts(wrap, rule.family, rule.density, into=ProductDensity)
    return BayesRule(rule.family, density, rule.log_prior, rule.known)


class Imputer(eqx.Module):
    """Fills the missing cells of the Gaussian part at `keys`."""

    rule: BayesRule
    keys: tuple[str, ...] = eqx.field(static=True)

    def apply(self, x: Any) -> Float[Array, "n words d"]:
        """The rows, as sums of two floats if they came so."""
        own = part_at(x, self.keys)
        rows = _imputed(self.rule, x, self.keys)
        return jnp.stack([rows.high, rows.low], 1) if isinstance(own, Wide) else rows.high[:, None]


class ExpectedProjection(eqx.Module):
    """The mean of a row's projection, given the cells that it has."""

    rule: BayesRule
    projection: Projection

    def apply(self, x: Real) -> Float[Array, "n r"]:
        return self.projection.apply(_imputed(self.rule, x, ()))


def _imputed(rule: BayesRule, x: Any, keys: tuple[str, ...]) -> Wide:
    probabilities, own = jax.nn.softmax(marginalising(rule).logits(x)), part_at(x, keys)
    replaced = jnp.isnan(leading(own)) | jnp.isnan(probabilities[:, :1])
    return choose(replaced, conditional_means(part_at(rule.density, keys), own, probabilities), widen(own))


class Progress(NamedTuple):
    """A summary, its estimate, and how far that lies from the estimate before."""

    summary: Summary
    rule: BayesRule
    movement: Float[Array, ""]


def point_method(method: Method) -> Method:
    """EM needs a point estimate at each step."""
    return "mean" if method == "predictive" else method


def skipping(family: Family) -> Family:
    """A family that accepts the same rows as `family` under EM, and summarizes their observed cells."""
    return map_parts(lambda part: Gaussian("diag") if is_correlated(part) else part, family, into=Product)


def as_skipping(family: Family, summary: Summary) -> Summary:
    """A summary by `family` in the form of one by `skipping(family)`."""

    def convert(part: Family, statistics: Any) -> Any:
        return replace(statistics, moments=by_column(statistics.moments)) if is_correlated(part) else statistics

    statistics = map_parts(convert, family, summary.statistics)
    return Summary(summary.class_weights, statistics, summary.widths, summary.kind)


def first_summary(family: Family, observed: Summary, method: Method) -> tuple[Summary, Any]:
    """From the summary by `skipping(family)`, one by `family`, and its faults."""

    def start(part: Family, statistics: Any) -> tuple[Any, Any]:
        if not (isinstance(part, Gaussian) and is_correlated(part)):
            return statistics, {}
        moments, faults = uncorrelated(statistics.moments, observed.class_weights, part.layout)
        return replace(statistics, moments=moments), faults if method == "ml" else {}

    both = map_parts(start, family, observed.statistics)
    statistics, faults = (map_parts(lambda _, pair, i=i: pair[i], family, both) for i in (0, 1))
    failed: Bool[Array, ""] = jnp.array([mask.any() for mask in jax.tree.leaves(faults)], bool).any()
    return Summary(poison(observed.class_weights, failed), statistics, observed.widths, kind_of(family)), faults


def expecting(rule: BayesRule) -> Family:
    """The family whose summary is the E-step from `rule`."""

    def stand_in(part: Any, density: Any) -> Family:
        return Expecting.of(part, density) if is_correlated(part) else part

    return map_parts(stand_in, rule.family, rule.density, into=Product)


def as_summary_of(family: Family, expected: Summary) -> Summary:
    return Summary(expected.class_weights, expected.statistics, expected.widths, kind_of(family))


def progress(family: Family, summary: Summary, method: Method, before: BayesRule | None) -> Progress:
    """The M-step. Where it has no estimate, the movement is NaN."""
    rule = estimate_rule(family, summary, point_method(method), None)[0]
    moved, failed = jnp.full_like(summary.counts.sum(), jnp.inf), jnp.isnan(rule.log_prior).any()
    if before is not None:
        # Where a column follows from others, one class's covariance collapses first. It waits for the rest.
        density = map_parts(
            lambda _, new, old: held_back(new, old, ~rule.known),
            family,
            rule.density,
            before.density,
            into=ProductDensity,
        )
        rule, failed = replace(rule, density=density), failed & ~(rule.known & (summary.counts > 0)).any()
        densities = lax.stop_gradient((before.density, rule.density))
        moves = [movement(*(part_at(density, keys) for density in densities)) for keys in correlated_parts(family)]
        moved = jnp.stack(moves).max()
    return Progress(summary, rule, jnp.where(failed, jnp.nan, moved))

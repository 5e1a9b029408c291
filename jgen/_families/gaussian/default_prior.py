"""The default prior: flat on the means, and worth m rows whose covariance is a target T.

With scatter S and n degrees of freedom, the posterior mean is (S + m T) / (n + m). The evidence chooses m.
Where that would move a variance further from the sample's than sampling error allows, T gives way.
"""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from jgen._families.gaussian.prior import Belief, flat_on_means, free_rows
from jgen._families.gaussian.shrinkage import (
    STRENGTH_WITHOUT_SPREAD,
    Target,
    by_evidence,
    chance_ratio,
    prior_scale,
    tail_ratio,
)
from jgen._numerics.columns import ColumnSummary, pooled_scatter
from jgen._numerics.control import most_in_batch
from jgen._numerics.linalg import diagonal, whiten_firmly
from jgen._numerics.moments import Moments
from jgen._numerics.special import divide
from jgen.conjugate import _wishart

if TYPE_CHECKING:
    from jgen._families.gaussian.family import Gaussian

# A column whose variance is this far below the mean, as a log-ratio, has no say under a spherical target.
_NEGLIGIBLE = 25


class Tuned(NamedTuple):
    """`doubtful` says that a class has a direction without spread, which may be an artefact of rounding."""

    prior: Belief
    strength: Float[Array, ""]
    doubtful: Bool[Array, ""]


def tuned(
    family: "Gaussian", data: Moments, columns: ColumnSummary, kept: Bool[Array, " d"], rounding: Array, scale: Array
) -> Tuned:
    """The prior for `data`. A given `strength` is taken at its word, and its target does not give way."""
    spherical, quick = family.spherical, family.is_quick
    within, unit = within_variances(data, columns)
    if family.sphericity is not None and not spherical:
        unit = toward_mean(unit, kept, scale, family.sphericity)
    if data.layout == "diag":
        unit = _spherical_unit(within, unit, kept) if spherical else unit
        return _with_strength(family, data, lambda strength: _for_variances(data, unit, kept, strength, spherical))

    scatter, free = pooled_scatter(data)[None], free_rows(data.count.value[:, 0])
    target = Target(jnp.sqrt(unit)[None], kept, rounding)

    def for_pooled(strength: Array | None) -> tuple[Float[Array, "d d"], Float[Array, ""]]:
        if strength is not None:
            return jnp.diag(strength * unit), strength
        pooled_rows = free.sum(keepdims=True)
        choice = by_evidence(scatter, pooled_rows, target, quick)
        return prior_scale(scatter, pooled_rows, target, choice)[0], choice.strength

    def flat(scale: Array, strength: Array) -> Tuned:
        return Tuned(flat_on_means(data, scale, strength), strength, jnp.array(False))

    if data.layout == "tied":
        return _with_strength(family, data, lambda strength: flat(*for_pooled(strength)))
    added, rows = for_pooled(None)
    pooled = (scatter[0] + added) / (free.sum() + rows)
    return _with_strength(
        family, data, lambda m: _for_classes(data, pooled, kept, rounding, quick) if m is None else flat(m * pooled, m)
    )


def _with_strength(family: "Gaussian", data: Moments, prior_for: Callable[[Array | None], Tuned]) -> Tuned:
    """The prior for the family's strength. One program serves every `tried_strength`, the default's included."""
    if (tried := family.tried_strength) is None:
        return prior_for(family.strength)

    def parts(strength: Array | None) -> tuple[Array, ...]:
        belief, reported, doubtful = prior_for(strength)
        shape = () if data.layout != "diag" else (len(data.squares), 1) if family.spherical else data.mean.shape
        return belief.moments.scatter.high, jnp.broadcast_to(belief.strength, shape), reported, doubtful

    given = parts(jnp.where(tried == 0, 1, tried))
    scale, strength, *rest = lax.cond(
        most_in_batch(tried == 0),
        lambda: jax.tree.map(partial(jnp.where, tried == 0), parts(None), given),
        lambda: given,
    )
    return Tuned(flat_on_means(data, scale, strength), *rest)


def within_variances(data: Moments, columns: ColumnSummary) -> tuple[Float[Array, " d"], Float[Array, " d"]]:
    """Each column's pooled variance within the classes; and the same, but its total variance where that is 0."""
    count = jnp.broadcast_to(data.count.value, data.mean.shape)
    # Rows of small weights may add up to less than the one that a mean costs.
    rows = jnp.where(count == 1, 0, jnp.maximum(count - 1, count / 2)).sum(0)
    within = divide(data.squares.sum(0), rows)
    return within, jnp.where(within > 0, within, columns.variance)


def toward_mean(unit: Float[Array, " d"], kept: Bool[Array, " d"], scale: Array, sphericity: Array) -> Array:
    """At a `sphericity` of 1, the mean of the variances in the columns' own units. Logarithms keep those in range."""
    sizes, counted = jnp.log(unit) - 2 * jnp.log(scale), kept | ~kept.any()
    mean = jax.nn.logsumexp(sizes, where=counted) - jnp.log(counted.sum(dtype=unit.dtype))
    return unit * jnp.exp(sphericity * jnp.where(kept, jnp.minimum(mean - sizes, _NEGLIGIBLE), 0))


def _spherical_unit(within: Float[Array, " d"], unit: Float[Array, " d"], kept: Bool[Array, " d"]) -> Float[Array, ""]:
    typical = jnp.where(kept, jnp.where((within > 0).any(), within, unit), 0).sum()
    return jnp.where(kept.any(), divide(typical, kept.sum(dtype=unit.dtype)), 1)


def _for_variances(
    data: Moments, unit: Array, kept: Bool[Array, " d"], strength: Array | None, spherical: bool
) -> Tuned:
    """Each variance is shrunk toward `unit`, by one row unless `strength` is given."""
    squares, free = data.squares, free_rows(data.count.value)
    cells = jnp.maximum(kept.sum(dtype=squares.dtype), 1) if spherical else 1
    if strength is not None:
        return Tuned(flat_on_means(data, strength * unit, strength * cells), strength, jnp.array(False))
    if spherical:
        squares, free = (jnp.where(kept[None], part, 0).sum(1, keepdims=True) / cells for part in (squares, free))
    m, unit = jnp.where(squares > 0, 1, jnp.full_like(squares, STRENGTH_WITHOUT_SPREAD)), jnp.atleast_1d(unit)[None]
    known = (squares > 0) & (free >= 1)
    most = divide(squares, free) * chance_ratio(free) * (free + m) - squares
    # The further a target lies beyond belief, the less it counts.
    scale = jnp.where(known & (m * unit > most), most * (most / (m * unit)), m * unit)
    return Tuned(flat_on_means(data, scale, m * cells), jnp.ones((), m.dtype), jnp.array(False))


def _for_classes(
    data: Moments, pooled: Float[Array, "d d"], kept: Bool[Array, " d"], rounding: Array, quick: bool
) -> Tuned:
    """The target is the `pooled` covariance or, if the evidence prefers independent columns, each class's variances."""
    scatters, free, squares = data.scatter.high, free_rows(data.count.value), data.squares
    shared = jnp.sqrt(diagonal(pooled))
    correlation = pooled / shared[None] / shared[:, None]
    whitening, log_determinant, _ = whiten_firmly(correlation, kept)
    variances = _plausible(diagonal(pooled)[None], squares, free)
    target = Target(jnp.sqrt(variances), kept, rounding, correlation, whitening)
    choice = by_evidence(scatters, free[:, 0], target, quick)

    one, added, relative = lax.stop_gradient(
        (jnp.ones_like(squares), free * jnp.ones_like(squares), squares / variances)
    )
    apart = _wishart.log_marginal(one, added, 0 * one, jnp.log1p(relative), jnp.ones(1, bool))
    independent = jnp.where(kept[None], apart, 0).sum() > choice.evidence - free.sum() * log_determinant / 2
    independent &= (kept.sum() > 1) & (free.sum() > 0)
    identity = jnp.eye(len(kept), dtype=pooled.dtype)
    alone = Target(jnp.sqrt((squares + variances) / (free + 1)), kept, rounding, identity, identity)
    target = jax.tree.map(partial(jnp.where, independent), alone, target)
    strength = jnp.where(independent, _wishart.STRONGEST, choice.strength)
    scale = prior_scale(scatters, free[:, 0], target, choice._replace(strength=strength, far=choice.far | independent))
    return Tuned(flat_on_means(data, scale, strength), strength, choice.doubtful)


def _plausible(wanted: Float[Array, "1 d"], squares: Float[Array, "k d"], free: Float[Array, "k 1"]) -> Array:
    """The `wanted` variances, but brought near a class's own where no tail could explain the difference."""
    sample, tail, chance = divide(squares, free), tail_ratio(free), chance_ratio(free)
    implausible = (squares > 0) & (free >= 1) & ((wanted / tail > sample) | (wanted < sample / tail))
    return jnp.where(implausible, jnp.clip(wanted, sample / chance, sample * chance), wanted)

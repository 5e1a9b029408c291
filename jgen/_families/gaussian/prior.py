"""The Gaussian prior as pseudo-observations."""

from dataclasses import replace
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jgen._numerics.checks import is_traced, poison
from jgen._numerics.linalg import diagonal
from jgen._numerics.moments import Moments
from jgen.conjugate import NormalInverseWishart
from jgen.conjugate._niw_formulas import pseudo_observations


class Belief(NamedTuple):
    """A prior or posterior: moments, and the strength that divides their scatter into a covariance.

    Under spherical covariance the scatter is still by column, and `strength` [k, 1] divides its sum.
    A prior that is `flat` on the means spends a row of each class on its mean.
    """

    moments: Moments
    strength: Float[Array, "..."]
    flat: bool = False

    def rows_added(self, count: Float[Array, "k c"]) -> Float[Array, "k c"]:
        """What `count` rows add to the strength."""
        return free_rows(count) if self.flat else count


def updated(prior: Belief, data: Moments, kept: Bool[Array, " d"], spherical: bool) -> Belief:
    strength = prior.strength + rows_behind(prior.rows_added(data.count.value), data, kept, spherical)
    if prior.flat:
        return Belief(replace(data, scatter=data.scatter.plus(prior.moments.scatter.high)), strength)
    return Belief(prior.moments.merge(data), strength)


def rows_behind(count: Float[Array, "k c"], like: Moments, kept: Array, spherical: bool) -> Float[Array, "..."]:
    """How many observations each covariance rests on, in a shape that divides the scatter."""
    if like.layout == "diag":
        return jnp.where(kept[None], count, 0).sum(1, keepdims=True) if spherical else count
    return count.sum(keepdims=True) if like.layout == "tied" else count[:, :, None]


def given(prior: NormalInverseWishart, data: Moments, units: Float[Array, " d"], spherical: bool) -> Belief:
    """The user's prior, for columns times `units`.

    Diagonal and spherical covariances take its marginal for each variance.
    """
    (k, d), batch = data.mean.shape, prior.dof.shape
    if prior.location.shape[-1] != d or batch not in ((), (k,)):
        raise ValueError(
            f"The prior's mean has shape {prior.location.shape}, but the data have {d} columns and {k} "
            "classes. It must be [d] or [k, d]."
        )
    scale, strength = prior.scale, prior.strength.reshape(-1, 1)
    if batch and data.layout == "tied":
        scale, strength = scale[0], strength[:1]
    if data.layout == "diag":
        scale = diagonal(scale) / (d if spherical else 1)
    moments = pseudo_observations(prior.centre, prior.mean_strength.reshape(-1, 1), scale, data).times(units)
    return Belief(moments, strength[..., None] if data.layout == "full" else strength)


def with_one_covariance(prior: NormalInverseWishart) -> NormalInverseWishart:
    """`prior`, whose members may differ in their means alone, as the classes of a tied Gaussian do."""
    if prior.dof.ndim != 1:
        return prior
    same = (prior.dof == prior.dof[:1]) & (prior.scale == prior.scale[:1]).all((1, 2))
    if not is_traced(same) and not same.all():
        raise ValueError("Under a shared covariance the prior's mean may differ by class, but not its dof or scale.")
    return poison(prior, ~same.all()) if is_traced(same) else prior


def flat_on_means(data: Moments, scale: Float[Array, "..."], strength: Float[Array, "..."]) -> Belief:
    """A prior that says nothing of the means. Its mean covariance is `scale` / `strength`."""
    zero = jnp.zeros((), scale.dtype)
    return Belief(pseudo_observations(zero, zero, scale, data), strength, flat=True)


def free_rows(count: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """The degrees of freedom that remain once a flat prior has spent a row on the mean."""
    return jnp.where(count > 1, count - 1, 0)

"""Sharing each row among the components of its class, which the inner family then takes for classes."""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, PyTree

from jgen._families.mixture.density import MixtureDensity, log_total, responsibilities
from jgen._families.mixture.start import Start
from jgen._families.mixture.tiles import LONGEST_TILE, ComponentMembers
from jgen._numerics.members import HardMembers, Members, SoftMembers
from jgen._numerics.platform.dealing import tiles_of
from jgen._numerics.wide import take_rows


def by_nearest_centre(start: Start, parts: list[PyTree], members: Members) -> Members:
    m = start.in_use.shape[1]
    if isinstance(members, HardMembers):
        k, labels = members.num_classes, members.labels
        return HardMembers(members.weights, labels * m + start.nearest(parts, labels), k * m)
    targets = members.targets()
    everyone = jnp.zeros_like(members.weights, jnp.int32)
    classes = jnp.arange(targets.shape[1], dtype=jnp.int32)
    nearest = lax.map(lambda label: start.nearest(parts, everyone + label), classes).T
    return _soft(members, jax.nn.one_hot(nearest, m, dtype=targets.dtype))


def by_responsibility(density: MixtureDensity, x: PyTree, members: Members) -> tuple[Members, Float[Array, " k"]]:
    """The E-step, and the log-likelihood of each class's rows."""
    if isinstance(members, HardMembers):
        tiles = tiles_of(members.labels, members.weights, members.num_classes, LONGEST_TILE)
        joint = density.own_log_joint(x, members, tiles)
        shares = responsibilities(joint, take_rows(density.proportions, members.labels))
        return ComponentMembers(members.weights, members, shares, tiles), members.sum(_recorded(joint)[:, None])[:, 0]
    joint = density.log_joint(x)
    log_likelihood = (members.weights[:, None] * members.targets() * _recorded(joint)).sum(0)
    return _soft(members, responsibilities(joint, density.proportions[None])), log_likelihood


def _recorded(log_joint: Float[Array, "*shape m"]) -> Float[Array, "*shape"]:
    total = lax.stop_gradient(log_total(log_joint))
    return jnp.where(jnp.isfinite(total), total, 0)


def _soft(members: Members, shares: Float[Array, "n k m"]) -> SoftMembers:
    return SoftMembers(members.weights, (members.targets()[:, :, None] * shares).reshape(len(shares), -1))

"""Sharing each row among the components of its class, which the inner family then takes for classes."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int, PyTree

from jgen._families.mixture.density import MixtureDensity, log_total, responsibilities
from jgen._families.mixture.start import Start
from jgen._numerics.entries import Entries
from jgen._numerics.members import HardMembers, Members, SoftMembers
from jgen._numerics.wide import Real, Wide, take_rows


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
        joint = density.own_log_joint(x, members.labels)
        shares = responsibilities(joint, take_rows(density.proportions, members.labels))
        return ComponentMembers(members.weights, members, shares), members.sum(_recorded(joint)[:, None])[:, 0]
    joint = density.log_joint(x)
    log_likelihood = (members.weights[:, None] * members.targets() * _recorded(joint)).sum(0)
    return _soft(members, responsibilities(joint, density.proportions[None])), log_likelihood


def _recorded(log_joint: Float[Array, "*shape m"]) -> Float[Array, "*shape"]:
    total = lax.stop_gradient(log_total(log_joint))
    return jnp.where(jnp.isfinite(total), total, 0)


def _soft(members: Members, shares: Float[Array, "n k m"]) -> SoftMembers:
    return SoftMembers(members.weights, (members.targets()[:, :, None] * shares).reshape(len(shares), -1))


class ComponentMembers(Members):
    """Each row has one class, and `shares` in its components. Sums cost m passes, where soft labels would cost k m."""

    weights: Float[Array, " n"]
    classes: HardMembers
    shares: Float[Array, "n m"]

    def _each(self, total: Callable[..., Array], *by_component: PyTree) -> Array:
        """`total(members, …)` for the first component of every class, then the second, and so on: [m, …]."""
        k, m = self.classes.num_classes, self.shares.shape[1]

        def of_component(arguments: tuple[Array, PyTree]) -> Array:
            return total(HardMembers(self.weights * arguments[0], self.classes.labels, k), *arguments[1])

        stacks = jax.tree.map(lambda array: array.reshape(k, m, -1).swapaxes(0, 1), by_component)
        return lax.map(of_component, (self.shares.T, stacks))

    def _all(self, total: Callable[..., Array], *by_component: PyTree) -> Array:
        totals = self._each(total, *by_component)
        return totals.swapaxes(0, 1).reshape(-1, *totals.shape[2:])

    def _sum(self, x: Float[Array, "n d"]) -> Float[Array, "km d"]:
        return self._all(lambda members: members._sum(x))

    def targets(self) -> Float[Array, "n km"]:
        return _soft(self.classes, self.shares[:, None]).probabilities

    def tally(
        self, x: Entries, cells: Int[Array, "r c"], amounts: Float[Array, "r c"], size: int
    ) -> Float[Array, "km size"]:
        return self._all(lambda members: members.tally(x, cells, amounts, size))

    def heaviest_rows(self) -> Int[Array, " km"]:
        return self._all(HardMembers.heaviest_rows)

    def largest(self, x: Float[Array, "n d"]) -> Float[Array, "km d"]:
        return self._all(lambda members: members.largest(x))

    def sum_about(self, x: Real, centres: Real, term: Callable[[Array], Array]) -> Float[Array, "km d"]:
        return self._all(lambda members, own: members.sum_about(x, own, term), centres)

    def scatter_about(self, x: Real, centres: Wide, pooled: bool) -> Float[Array, "*km d d"]:
        def scatter(members: Members, own: Wide) -> Array:
            return members.scatter_about(x, own, pooled)

        return self._each(scatter, centres).sum(0) if pooled else self._all(scatter, centres)

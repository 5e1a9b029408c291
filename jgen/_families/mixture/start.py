"""Where the components start: k-means within each class, from greedy k-means++ seeds. All classes go at once."""

from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from jgen._families.contract import Input
from jgen._families.mixture.points import Points
from jgen._numerics.members import HardMembers, Members
from jgen._numerics.special import divide
from jgen._numerics.wide import take_rows
from jgen._programs import program
from jgen._registry import register

_TRIALS, _MOST_STEPS = 4, 25
# The share of a class that may still be changing centre at the last step.
_SETTLED = 0.01
# A centre of fewer rows than this is an outlier's, and would disclose it.
_FEWEST_ROWS = 3


@register("jgen.MixtureStart")
class Start(eqx.Module):
    """The `centres` of each class, among the `points` of each input. Only those whose `in_use` is 1 get rows."""

    points: tuple[Points, ...]
    centres: Float[Array, "k m axes"]
    in_use: Float[Array, "k m"]

    def nearest(self, parts: list[PyTree], labels: Int[Array, " n"]) -> Int[Array, " n"]:
        """Each row's component. A class that came later has only its first."""
        start, parts = lax.stop_gradient((self, parts))
        found = _nearest(_joined(start.points, parts), labels, start.centres, start.in_use > 0)
        return jnp.where(labels < len(self.centres), found, 0)


@partial(program, static_argnums=(0, 1))
def k_means(
    kinds: tuple[Input, ...],
    components: int,
    parts: list[PyTree],
    members: Members,
    weight_each: Float[Array, ""],
    key: PRNGKeyArray,
    seed: Int[Array, ""],
) -> Start:
    """A class gets at most one centre for each `weight_each` of its weight."""
    members = _hardened(members)
    k, labels, weights = members.num_classes, members.labels, members.weights
    makers = tuple(Points.of(kind, part, weights) for kind, part in zip(kinds, parts, strict=True))
    points = jnp.where((weights > 0)[:, None], _joined(makers, parts), 0)
    totals = members.count()
    affordable = totals[:, None] >= weight_each * jnp.arange(1, components + 1, dtype=weights.dtype)[None]
    first = (jnp.arange(components) == 0)[None]

    def step(state: tuple[Array, ...]) -> tuple[Array, ...]:
        """Lloyd's step. A centre with too few rows is given up, unless it has the most of its class."""
        centres, in_use, before, _, steps = state
        groups = labels * components + _nearest(points, labels, centres, in_use)
        grouped = HardMembers(weights, groups, k * components)
        means = divide(grouped.sum(points), grouped.count()[:, None]).reshape(centres.shape)
        rows = HardMembers(jnp.sign(weights), groups, k * components).count().reshape(k, components)
        in_use = (rows >= _FEWEST_ROWS) | jax.nn.one_hot(rows.argmax(1), components, dtype=bool)
        moving = (members.sum((groups != before).astype(weights.dtype)[:, None])[:, 0] > _SETTLED * totals).any()
        return jnp.where(in_use[:, :, None], means, 0), in_use, groups, moving, steps + 1

    seeds = _seeds(points, members, components, jax.random.fold_in(key, seed))
    state: tuple[Array, ...] = seeds, affordable | first, jnp.full_like(labels, -1), jnp.array(True), jnp.int32(0)
    centres, in_use, *_ = lax.while_loop(lambda state: state[3] & (state[4] < _MOST_STEPS), step, state)
    return Start(makers, centres, in_use.astype(weights.dtype))


def _seeds(points: Float[Array, "n axes"], members: HardMembers, count: int, key: PRNGKeyArray) -> Array:
    """Draw a few rows in proportion to their squared distance from the seeds so far, and keep the most useful."""
    labels, weights, k = members.labels, members.weights, members.num_classes

    def add(squares: Float[Array, " n"], noise: Float[Array, "trials n"]) -> tuple[Array, Array]:
        chances = weights * jnp.where(jnp.isinf(squares), 1, squares + jnp.finfo(squares.dtype).eps)

        def trial(waits: Array) -> tuple[Array, Array, Array]:
            # The first of some exponential clocks to ring is drawn in proportion to its rate.
            seeds = take_rows(points, HardMembers(divide(chances, waits), labels, k).heaviest_rows())
            closer = jnp.minimum(squares, _squares(points, labels, seeds))
            return seeds, closer, members.sum(closer[:, None])[:, 0]

        seeds, closer, costs = lax.map(trial, noise)
        best = costs.argmin(0)
        return jnp.take_along_axis(closer, take_rows(best, labels)[None], 0)[0], seeds[best, jnp.arange(k)]

    noise = jax.random.exponential(key, (count, _TRIALS, len(weights)), jnp.float32).astype(weights.dtype)
    return lax.scan(add, jnp.full_like(weights, jnp.inf), noise)[1].swapaxes(0, 1)


def _nearest(points: Array, labels: Int[Array, " n"], centres: Array, in_use: Bool[Array, "k m"]) -> Int[Array, " n"]:
    squares = lax.map(partial(_squares, points, labels), centres.swapaxes(0, 1))
    squares = jnp.minimum(squares, jnp.finfo(squares.dtype).max)
    return jnp.where(take_rows(in_use, labels).T, squares, jnp.inf).argmin(0).astype(labels.dtype)


def _squares(points: Array, labels: Int[Array, " n"], centres: Float[Array, "k axes"]) -> Float[Array, " n"]:
    return ((points - take_rows(centres, labels)) ** 2).sum(1)


def _joined(makers: tuple[Points, ...], parts: list[PyTree]) -> Float[Array, "n axes"]:
    return jnp.concatenate([make(part) for make, part in zip(makers, parts, strict=True)], 1)


def _hardened(members: Members) -> HardMembers:
    """A row with a soft label starts in its likeliest class."""
    if isinstance(members, HardMembers):
        return members
    targets = members.targets()
    return HardMembers(members.weights, targets.argmax(1).astype(jnp.int32), targets.shape[1])

"""The problem on columns whose origins and units come from typical rows, which no outlier can move far."""

import dataclasses
from collections.abc import Hashable
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jgen._data.block import Block, open_block
from jgen._logistic.steps.columns import column_sums, dense_columns
from jgen._logistic.steps.problem import Parameters, Penalty, Problem
from jgen._logistic.steps.rule import Features, LinearRule
from jgen._numerics.entries import Tiles, values_of, with_values
from jgen._numerics.platform.products import matmul
from jgen._numerics.special import divide
from jgen._numerics.statistics import Statistic, as_totals
from jgen._numerics.wide import Wide, difference, leading, widen

_SAMPLED_ROWS = 32
_GOLDEN_RATIO = 0.6180339887
_MOST_JOINT_CELLS = 2**23
_MOST_JOINT_COLUMNS = {"dense": 1024, "sparse": 256}
_JOINT_COLUMNS_OF_MANY = 64


class Scaled(eqx.Module):
    """`problem` on the columns times `factors`, which are powers of two and so cost no digits.

    Its parameters are its weights and offsets, and its `scale` is 1 for those that are free, else 0.
    The `joint` columns are whitened together, and the others one by one. `spreads` are rough mean deviations.
    """

    problem: Problem
    factors: Float[Array, " d"]
    joint: Int[Array, " m"]
    spreads: Float[Array, " d"]

    @property
    def free(self) -> Bool[Array, "rows d_plus_1"]:
        return self.problem.scale > 0

    def rescaled(self, block: Block) -> Block:
        if isinstance(block.x, Tiles):
            return block._replace(x=with_values(block.x, block.x.values * self.factors[block.x.columns]))
        return block._replace(x=jax.tree.map(lambda part: part * self.factors[None], block.x))

    def rule(self, parameters: Parameters) -> LinearRule:
        rule = self.problem.rule(parameters)
        centre = widen(rule.centre.high / self.factors)
        return LinearRule(centre, rule.weights * self.factors[None], rule.offsets)

    def parameters(self, rule: LinearRule) -> Parameters:
        """The inverse of `rule`, from any centre."""
        shift = difference(self.problem.centre.high / self.factors, rule.centre)
        offsets = jnp.where(self.problem.shares > 0, rule.offsets, 0) + matmul(rule.weights, shift)
        return jnp.column_stack([rule.weights / self.factors[None], offsets])[-len(self.free) :]

    def with_penalty(self, penalty: Penalty) -> "Scaled":
        """`penalty` is on the weights of the columns as given."""
        l1 = None if penalty.l1 is None else penalty.l1 * self.factors
        return self._with(penalty=Penalty(penalty.l2 * self.factors * self.factors, l1))

    def without(self, fixed: Bool[Array, "#rows d_plus_1"]) -> "Scaled":
        return self._with(scale=jnp.where(fixed, 0, self.problem.scale))

    def ridge_only(self) -> "Scaled":
        """Without L1, which has no curvature, and with the weights taken about their mean over the classes."""
        return self._with(penalty=self.problem.penalty._replace(l1=None), balanced=True)

    def _with(self, **fields: Penalty | Parameters | bool) -> "Scaled":
        return dataclasses.replace(self, problem=dataclasses.replace(self.problem, **fields))  # type: ignore[arg-type]


def count_joint(problem: Problem, sparse: bool) -> int:
    rows, size = problem.scale.shape
    affordable = max(1, int((_MOST_JOINT_CELLS / rows) ** 0.5))
    if size - 1 <= min(affordable, _MOST_JOINT_COLUMNS["sparse" if sparse else "dense"]):
        return size - 1
    return min(affordable, _JOINT_COLUMNS_OF_MANY)


class ColumnSizes(NamedTuple):
    """Each column's mean of x ≠ 0, of |x|, and of log |x| where x ≠ 0."""

    occupied: Wide
    absolute: Wide
    logarithm: Wide


def magnitudes(problem: Problem, block: Block) -> ColumnSizes:
    x, members, _ = open_block(Features(), block, len(problem.shares))
    sizes, shares = abs(values_of(x)), (members.weights / problem.total_weight)[:, None]
    terms = (sizes > 0).astype(sizes.dtype), sizes, jnp.log(jnp.where(sizes > 0, sizes, 1))
    return ColumnSizes(*as_totals([column_sums(with_values(x, term), shares)[0] for term in terms]))


def largest_columns(count: int, sizes: ColumnSizes) -> Int[Array, " m"]:
    """Outliers, distant means and timestamps all make a column large."""
    means = sizes.absolute.value
    return jnp.arange(count, dtype=jnp.int32) if count == len(means) else jnp.sort(lax.top_k(means, count)[1])


class ColumnOrigins(Statistic):
    """A value from each column's bulk, on the side of zero, so that subtracting it costs few rows a digit.

    `nearness` to zero decides between blocks. It is 0 where there were no rows.
    """

    value: Float[Array, " d"]
    nearness: Float[Array, " d"]

    def merge(self, other: "ColumnOrigins") -> "ColumnOrigins":
        return jax.tree.map(lambda a, b: jnp.where(self.nearness >= other.nearness, a, b), self, other)

    def merge_across(self, axis_name: Hashable) -> "ColumnOrigins":
        nearest = lax.pmax(self.nearness, axis_name)
        return ColumnOrigins(lax.pmax(jnp.where(self.nearness == nearest, self.value, -jnp.inf), axis_name), nearest)

    def take_classes(self, classes: Int[Array, " k"]) -> "ColumnOrigins":
        return self


def origin(problem: Problem, joint: Int[Array, " m"], block: Block) -> ColumnOrigins:
    """The lowest octile, by magnitude, of a few scattered rows. Sparse columns that are not `joint` keep 0."""
    x, members, _ = open_block(Features(), block, len(problem.shares))
    cells = dense_columns(x, joint) if isinstance(x, Tiles) else leading(x)
    scatter = jnp.arange(len(cells), dtype=cells.dtype) * _GOLDEN_RATIO % 1
    priority, rows = lax.top_k(jnp.where(members.weights > 0, 1 + scatter, 0), min(_SAMPLED_ROWS, len(cells)))
    sample = jnp.where(priority[:, None] > 0, cells[rows], jnp.inf)
    value = lax.sort((abs(sample), sample), 0, num_keys=1)[1][(priority > 0).sum() // 8]
    if isinstance(x, Tiles):
        value = jnp.zeros_like(value, shape=x.shape[1]).at[joint].set(value)
    return ColumnOrigins(value, 1 / (abs(value) + jnp.finfo(value.dtype).tiny))


def rescale(intercept: bool, problem: Problem, sizes: ColumnSizes, joint: Array, centre: ColumnOrigins) -> Scaled:
    limits, shares = jnp.finfo(problem.shares.dtype), problem.shares
    typical = jnp.exp(divide(sizes.logarithm.value, sizes.occupied.value))
    # The squares of both the outliers and the bulk must stay in range, and so must the penalty.
    unit = jnp.clip(sizes.absolute.value / limits.max**0.3, typical, typical * limits.max**0.35)
    unit = jnp.maximum(unit, jnp.sqrt(problem.penalty.l2 / problem.total_weight))
    if problem.penalty.l1 is not None:
        unit = jnp.maximum(unit, problem.penalty.l1 / problem.total_weight)
    unit = jnp.clip(unit, 4 * limits.tiny, 0.25 / limits.tiny)
    factors = jnp.frexp(unit)[0] / unit

    contested = ((shares > 0) & (shares < 1))[-len(problem.scale) :, None]
    free = contested & jnp.append(sizes.occupied.value > 0, intercept)[None]
    origins = widen(jnp.where(intercept & (centre.nearness > 0), centre.value * factors, 0))
    # Balancing would mix a class that outliers pin down with one that they leave free.
    unscaled = Problem(origins, None, free.astype(unit.dtype), shares, problem.total_weight, problem.penalty, False)
    spreads = abs(sizes.absolute.value * factors - abs(origins.high))
    return Scaled(unscaled, factors, joint, spreads).with_penalty(problem.penalty)

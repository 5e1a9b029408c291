"""Coordinates in which each class's block of the Hessian is the identity, however badly it is conditioned.

A Cholesky factor of Σ x xᵀ resolves only half the digits of the rows. So the rows are whitened by that factor
and summed again, until the sum is well conditioned, as in the shifted Cholesky QR factorisation:

    z = M x                                         M starts as diag(H)^−½
    L Lᵀ = Σ weight × p (1 − p) z zᵀ + M (the penalty's curvature) Mᵀ
    M ← L⁻¹ M

M is `blocks`. A row "bends" the loss by its weight × p (1 − p).
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jgen._data.block import Block
from jgen._logistic.steps import metric, objective, softened
from jgen._logistic.steps.columns import dense_columns
from jgen._logistic.steps.precision import damping, epsilon
from jgen._logistic.steps.problem import Flag, Parameters, Scalar, StepCount, shifted_whitening
from jgen._logistic.steps.scaled import Scaled
from jgen._logistic.steps.softened import Position
from jgen._numerics.entries import Tiles
from jgen._numerics.linalg import add_diagonal, diagonal
from jgen._numerics.platform.gram import gram
from jgen._numerics.platform.products import matmul
from jgen._numerics.special import divide
from jgen._numerics.statistics import as_totals
from jgen._numerics.wide import Wide, difference

ClassFactors = Float[Array, "rows m_plus_1 m_plus_1"]
ParameterMask = Bool[Array, "#rows d_plus_1"]

_MOST_PASSES = 12
# Beyond this many times a typical row's, a lone column's curvature comes from outliers that it may share.
_MOST_LONE_CURVATURE = 1e4
_SIGNIFICANT_CHI_SQUARE = 25
_NEEDED_SHARE = 0.25
# The rounding of a sum of equal rows can be many times the shift.
_MOST_SHIFT_SHARE = 3e-3
_MOST_ROUNDING_SHARE = 0.03


class HessianBasis(NamedTuple):
    """`blocks` are lower triangular, over the parameters at `places`. `lone` has a factor for each of the others.

    Parameters that are not `kept` never move. Each row of `residuals` is the last nonzero one that `blocks` had.
    `rounding` is the share of each whitened column's variance that is only rounding.
    """

    places: Int[Array, " m_plus_1"]
    blocks: ClassFactors
    lone: Parameters
    kept: ParameterMask
    residuals: ClassFactors
    rounding: Float[Array, "rows m_plus_1"]
    passes: StepCount
    running: Flag

    @property
    def error(self) -> Scalar:
        """The relative error of a whitened gradient or Hessian."""
        return jnp.maximum(jnp.sqrt(self.rounding.max()) / 4, damping(self.rounding))

    def of_gradient(self, gradient: Parameters) -> Parameters:
        return self._joined(self.lone * gradient, metric.of_gradient(self.blocks, gradient[:, self.places]))

    def of_step(self, step: Parameters) -> Parameters:
        step = jnp.where(self.kept, step, 0)
        invertible = add_diagonal(self.blocks, (diagonal(self.blocks) == 0).astype(step.dtype))
        return self._joined(divide(step, self.lone), metric.of_step(invertible, step[:, self.places]))

    def to_step(self, direction: Parameters) -> Parameters:
        return self._joined(self.lone * direction, metric.to_step(self.blocks, direction[:, self.places]))

    def marked(self, at_places: Bool[Array, "rows m_plus_1"]) -> ParameterMask:
        return self._joined(jnp.zeros_like(self.kept), at_places)

    def _joined(self, everywhere: Array, at_places: Array) -> Array:
        return everywhere.at[:, self.places].set(at_places)


def begin(scaled: Scaled, of_loss: Parameters, of_penalty: Parameters) -> HessianBasis:
    """From the diagonals of the Hessian's two parts."""
    # The intercept comes first, so that each column is centred on the rows that bend the loss.
    places = jnp.append(jnp.int32(len(scaled.factors)), scaled.joint)
    kept = scaled.free & (of_loss + of_penalty > 0)
    typical = jnp.where(scaled.problem.scale[:, -1:] > 0, of_loss[:, -1:], jnp.inf)
    lone = jnp.where(kept, lax.rsqrt(jnp.minimum(of_loss, _MOST_LONE_CURVATURE * typical) + of_penalty), 0)
    blocks = _unit_blocks((of_loss + of_penalty)[:, places], kept[:, places])
    rounding, passes = jnp.zeros_like(blocks[..., 0]), jnp.zeros((), jnp.int32)
    return HessianBasis(places, blocks, lone, kept, blocks, rounding, passes, kept.any())


def _unit_blocks(curvature: Float[Array, "rows m_plus_1"], kept: Bool[Array, "rows m_plus_1"]) -> ClassFactors:
    return jax.vmap(jnp.diag)(jnp.where(kept, lax.rsqrt(curvature), 0))


def _open(
    scaled: Scaled, position: Position, block: Block
) -> tuple[Float[Array, "n m_plus_1"], Float[Array, "rows n"], Float[Array, "rows n"]]:
    """The cells that the blocks act on, and each class's bends and residuals."""
    rows, _, factors, _ = softened.open_at(scaled, position, block)
    centre, count = scaled.problem.centre, len(position.point)
    if isinstance(rows.x, Tiles):
        cells = dense_columns(rows.x, scaled.joint) - centre.high[None, scaled.joint]
    else:
        cells = difference(rows.x, centre[None])[:, scaled.joint]
    cells = jnp.pad(cells, ((0, 0), (1, 0)), constant_values=1) * factors
    return cells, softened.bends(rows).T[-count:], objective.loss_and_residuals(rows)[1].T[-count:]


def measure(scaled: Scaled, position: Position, blocks: ClassFactors, block: Block) -> Wide:
    """Σ p(1 − p) z zᵀ for each class, where z is a row whitened by the class's block."""
    cells, bends, _ = _open(scaled, position, block)

    def for_class(pair: tuple[Array, Array]) -> Array:
        factor, weights = pair
        return gram(matmul(cells * jnp.sqrt(weights)[:, None], factor.T), jnp.ones_like(weights))

    return as_totals(lax.map(for_class, (blocks, bends)))


def refine(basis: HessianBasis, measured: Wide, of_loss: Parameters, of_penalty: Parameters) -> HessianBasis:
    """Take in a measurement. A column that adds only rounding to the earlier ones is dropped."""
    places, blocks = basis.places, basis.blocks
    kept, curvature = basis.kept[:, places], (of_loss + of_penalty)[:, places]
    rounding = 2 * epsilon(blocks) * jnp.sqrt(of_loss[:, None, places])
    added = blocks * jnp.hypot(rounding, jnp.sqrt(of_penalty[:, None, places]))
    hessian = add_diagonal(measured.value + matmul(added, added.mT), (~kept).astype(blocks.dtype))
    inverse, from_shift = shifted_whitening(hessian, jnp.ones(len(places), bool))
    blocks = matmul(inverse, blocks)
    from_rounding = ((blocks * rounding) ** 2).sum(-1)
    flat = from_rounding > 0.5
    # The later columns have been fitted to a flat one's rounding, so its class starts again.
    again = flat.any(-1)[:, None, None]
    return basis._replace(
        blocks=jnp.where(again, _unit_blocks(curvature, kept & ~flat), blocks),
        kept=basis.kept.at[:, places].set(kept & ~flat),
        residuals=jnp.where(kept[..., None], blocks, basis.residuals),
        rounding=from_rounding,
        passes=basis.passes + 1,
        running=(flat | (from_shift > _MOST_SHIFT_SHARE)).any() & (basis.passes + 1 < _MOST_PASSES),
    )


class ColumnResiduals(NamedTuple):
    """What the earlier columns leave of each column.

    `unexplained` is the curvature of the rows where that is more than rounding, out of those `occupied`.
    `score` is the gradient along it, and `variance` what chance would give the square of that.
    """

    occupied: Wide
    unexplained: Wide
    score: Wide
    variance: Wide


def examine(scaled: Scaled, position: Position, residuals: ClassFactors, block: Block) -> ColumnResiduals:
    cells, bends, errors = _open(scaled, position, block)
    # The data were rounded before they were centred. The first cell is 1, or less in a softened row.
    origins = cells[:, :1] * jnp.pad(abs(scaled.problem.centre.high[scaled.joint]), (1, 0))[None]
    uncertain = epsilon(cells) * (8 * abs(cells) + origins)

    def for_class(parts: tuple[Array, Array, Array]) -> tuple[Array, ...]:
        factor, weights, error = parts
        combinations = divide(factor, diagonal(factor)[:, None]).T
        left, rounding = matmul(cells, combinations), matmul(uncertain, abs(combinations))
        occupied, pull = jnp.where(cells != 0, weights[:, None], 0), left * error[:, None]
        unexplained = jnp.where(abs(left) > rounding, occupied, 0)
        return occupied.sum(0), unexplained.sum(0), pull.sum(0), (pull**2).sum(0)

    return as_totals(ColumnResiduals(*lax.map(for_class, (residuals, bends, errors))))


def faint(scaled: Scaled, basis: HessianBasis) -> ParameterMask:
    """The parameters that were dropped, or whose curvature is too slight to show in a gradient."""
    slight = basis.marked(basis.rounding > epsilon(basis.rounding))
    return scaled.free & (~basis.kept | slight)


def vanished(scaled: Scaled, basis: HessianBasis, columns: ColumnResiduals) -> ParameterMask:
    """The faint parameters whose column is a combination of earlier ones in the rows that still bend."""
    share = jnp.where(basis.kept[:, basis.places], 1e-3, jnp.full_like(basis.rounding, _NEEDED_SHARE))
    needed = basis.marked(columns.unexplained.value > share * columns.occupied.value)
    return faint(scaled, basis) & ~needed


def hidden(scaled: Scaled, basis: HessianBasis, columns: ColumnResiduals) -> ParameterMask:
    """The parameters whose column a few huge rows drown, though the other rows need it."""
    drowned = ~basis.kept[:, basis.places] | (basis.rounding > _MOST_ROUNDING_SHARE)
    needed = columns.unexplained.value > _NEEDED_SHARE * columns.occupied.value
    return scaled.free & basis.marked(drowned & needed)


def dependent(scaled: Scaled, basis: HessianBasis, of_loss: Parameters, columns: ColumnResiduals) -> ParameterMask:
    """The columns that are combinations of earlier ones, given a `basis` in which every row bends alike.

    Data are rounded relative to their distance from zero. What is left at that level is kept only if it
    predicts the labels.
    """
    places, blocks, spread = basis.places, basis.blocks, jnp.sqrt(of_loss[:, basis.places])
    sizes = spread + spread[:, :1] * abs(jnp.pad(scaled.problem.centre.high, (0, 1))[None, places])
    rounded = ((blocks * 2 * epsilon(blocks) * sizes[:, None]) ** 2).sum(-1) > 1
    idle = (columns.score.value**2 <= _SIGNIFICANT_CHI_SQUARE * columns.variance.value).all(0, keepdims=True)
    trace = basis.marked(rounded & idle & (diagonal(blocks) * spread > 1e4))
    dropped = (scaled.free & ~basis.kept) | trace
    return dropped.any(0, keepdims=True) & ~hidden(scaled, basis, columns).any(0, keepdims=True)

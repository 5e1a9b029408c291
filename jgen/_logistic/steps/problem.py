"""Coordinates in which the logistic objective is nearly round, and a starting point in them.

For each unit of weight, class k's block of the Hessian is roughly p(k) (1 − p(k)) Σ + l2 I, where Σ is the
covariance of all the rows. A basis B makes B Σ Bᵀ and B Bᵀ both diagonal, and `scale` is the inverse root of the
diagonal that results. So in the parameters θ, with W = (θ × scale) B, the Hessian is near the identity.

The search starts from LDA: w_k = Σ⁻¹μ_k and b_k = −½ μ_kᵀΣ⁻¹μ_k + log p(k), there with Σ within the classes.
"""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jgen._data.block import Block, open_block
from jgen._logistic.steps.rule import Features, LinearRule
from jgen._numerics.checks import poison
from jgen._numerics.columns import describe
from jgen._numerics.entries import Tiles, with_values
from jgen._numerics.linalg import add_diagonal, diagonal, whiten_firmly
from jgen._numerics.moments import Moments
from jgen._numerics.platform.lapack import eigh
from jgen._numerics.platform.products import matmul
from jgen._numerics.special import divide, log
from jgen._numerics.statistics import all_finite, as_totals
from jgen._numerics.wide import Wide, widen

Scalar = Float[Array, ""]
Flag = Bool[Array, ""]
StepCount = Int[Array, ""]
Parameters = Float[Array, "rows d_plus_1"]
"""A row for each class, or one row for two classes. The last column is the intercept's."""

# Keeps the starting point moderate where the classes barely overlap.
_START_DAMPING = 0.02


class Penalty(NamedTuple):
    """Single numbers, or one for each column."""

    l2: Float[Array, "*d"]
    l1: Float[Array, "*d"] | None

    def is_zero(self) -> Flag:
        return jnp.stack([(part == 0).all() for part in jax.tree.leaves(self)]).all()


class DataSurvey(NamedTuple):
    """`overflows` counts the blocks whose moments did not fit the precision, and were left out."""

    class_weights: Wide
    moments: Moments
    overflows: Wide


class Problem(eqx.Module):
    """The linear map from parameters to a `LinearRule`, and the penalty.

    Weights are (parameters × `scale`) @ `basis`. Without a basis, a zero parameter is a zero weight.
    If `balanced`, they are then taken about their mean over the classes.
    """

    centre: Wide
    basis: Float[Array, "d d"] | None
    scale: Parameters
    shares: Float[Array, " k"]
    total_weight: Scalar
    penalty: Penalty
    balanced: bool = eqx.field(static=True, default=True)

    def expand(self, parameters: Parameters) -> tuple[Float[Array, "k d"], Float[Array, " k"]]:
        """Weights and offsets."""
        rows = parameters * self.scale
        if len(self.shares) == 2:
            rows = jnp.concatenate([jnp.zeros_like(rows), rows])
        elif self.balanced:
            # Adding one row to every class changes no probability. The L2 optimum sums to zero.
            present = (self.shares > 0).astype(rows.dtype)[:, None]
            shared = present * rows.sum(0, keepdims=True) / present.sum()
            rows -= shared if self.penalty.l1 is None else shared.at[:, :-1].set(0)
        weights = rows[:, :-1]
        return weights if self.basis is None else matmul(weights, self.basis), rows[:, -1]

    def rule(self, parameters: Parameters) -> LinearRule:
        weights, offsets = self.expand(parameters)
        return LinearRule(self.centre, weights, jnp.where(self.shares == 0, -jnp.inf, offsets))

    def null_point(self) -> Parameters:
        """The class frequencies alone."""
        logs = jnp.where(self.shares > 0, log(self.shares), 0)
        offsets = logs[1:] - logs[:1] if len(logs) == 2 else logs
        return jnp.zeros_like(self.scale).at[:, -1].set(divide(offsets, self.scale[:, -1]))

    def null_loss(self) -> Scalar:
        """The loss at `null_point`: the entropy of the classes."""
        return jax.scipy.special.entr(self.shares).sum()

    def rivals_null(self, value: Scalar) -> Flag:
        """Whether an objective of `value` is about as good as ignoring the columns, or better."""
        return value <= 1.01 * self.null_loss()

    def may_separate(self) -> Flag:
        return self.penalty.is_zero() & ((self.shares > 0).sum() > 1)

    def is_identified(self) -> Flag:
        """Whether the basis shows that no column is constant or a combination of others."""
        return (self.scale[:, :-1] > 0).all() & (self.basis is not None)

    def ridge(self, parameters: Parameters) -> Scalar:
        """The L2 penalty for each unit of weight."""
        weights = self.expand(parameters)[0]
        return (self._for_columns(self.penalty.l2) * weights * weights).sum() / 2

    def stiffness(self) -> Parameters:
        """The L2 penalty's curvature along each parameter, for each unit of weight."""
        lengths = 1 if self.basis is None else (self.basis**2).sum(1)[None]
        return jnp.pad(self._for_columns(self.penalty.l2) * lengths, ((0, 0), (0, 1))) * self.scale**2

    def thresholds(self) -> Parameters | None:
        """The L1 penalty on each parameter, for each unit of weight."""
        if self.penalty.l1 is None:
            return None
        return jnp.pad(self._for_columns(self.penalty.l1), ((0, 0), (0, 1))) * self.scale

    def _for_columns(self, strength: Float[Array, "*d"]) -> Float[Array, "1 d"]:
        return jnp.broadcast_to(strength / self.total_weight, (1, self.scale.shape[1] - 1))


def survey_block(correlated: bool, num_classes: int, block: Block) -> DataSurvey:
    x, members, bad = open_block(Features(), block, num_classes)
    count = members.count()
    if isinstance(x, Tiles):
        # Raw moments are rough, but they only shape the search. A column that they cannot resolve stays in it.
        sums, squares = members.sum(x), members.sum(with_values(x, x.values**2))
        counts = jnp.broadcast_to(count[:, None], sums.shape)
        means = divide(sums, counts)
        scatter = jnp.maximum(squares - sums * means, 64 * jnp.finfo(sums.dtype).eps * squares)
        moments = Moments(widen(counts), widen(means), widen(scatter), "diag")
    else:
        moments = Moments.of(x, members, "tied" if correlated else "diag")
    # Only a bad row may leave a NaN, since that is how a stream finds it.
    overflows = ~all_finite(moments)
    moments = jax.tree.map(lambda part: jnp.where(overflows, 0, part), moments)
    return DataSurvey(as_totals(poison(count, bad)), moments, as_totals(overflows.astype(count.dtype)))


def prepare(survey: DataSurvey, penalty: Penalty, intercept: bool) -> tuple[Problem, Float[Array, "2 rows d_plus_1"]]:
    """The problem, and two starting points: the class frequencies alone, and the LDA solution."""
    moments, columns = survey.moments, describe(survey.moments)
    total = survey.class_weights.value.sum()
    shares, ridge = survey.class_weights.value / total, penalty.l2 / total
    binary = len(shares) == 2
    curvature = (shares * (1 - shares))[1 if binary else 0 :, None]
    typical = jnp.maximum(curvature.max(), jnp.finfo(total.dtype).eps)
    origin = jnp.zeros_like(columns.unit) if intercept else columns.centre.value

    if moments.layout == "diag":
        basis, stiffness = None, jnp.ones_like(origin)
        spread = jnp.where(columns.varies, columns.variance, 0) + origin**2
        discriminant = jnp.zeros_like(columns.offsets)
    else:
        within = moments.scatter.value / total
        covariance = within + matmul(columns.offsets.T * shares[None], columns.offsets) + jnp.outer(origin, origin)
        kept = _identified(covariance, columns.varies | (origin != 0), penalty.l2 > 0)
        basis, spread, stiffness = _diagonalize(covariance, ridge / typical, kept)
        damped = matmul(matmul(basis, within), basis.T)
        damped = add_diagonal(damped, _START_DAMPING * spread + ridge / typical * stiffness)
        inverse = whiten_firmly(damped, spread > 0).matrix
        discriminant = matmul(matmul(matmul(columns.offsets, basis.T), inverse.T), inverse)

    hessian = jnp.concatenate([curvature * spread[None] + ridge * stiffness[None], curvature], 1)
    free = (curvature > 0) & jnp.append((spread > 0) | (ridge * stiffness > 0), intercept)[None]
    scale = jnp.where(free, lax.rsqrt(jnp.where(free, hessian, 1)), 0)
    # With no moments to go by, the search fails at once and Newton's method takes over.
    scale = poison(scale, (survey.overflows.value > 0) | ~all_finite(moments))
    centre = columns.centre if intercept else widen(jnp.zeros_like(origin))

    problem = Problem(centre, basis, scale, shares, total, penalty)

    projected = columns.offsets if basis is None else matmul(columns.offsets, basis.T)
    lda = jnp.concatenate([discriminant, -(discriminant * projected).sum(1, keepdims=True) / 2], 1)
    null = problem.null_point()
    return problem, jnp.stack([null, null + divide(lda[1:] - lda[:1] if binary else lda, scale)])


def shifted_whitening(
    matrix: Float[Array, "*batch d d"], kept: Bool[Array, " d"]
) -> tuple[Float[Array, "*batch d d"], Float[Array, "*batch d"]]:
    """The inverse Cholesky factor of `matrix` with its diagonal raised above rounding.

    With it comes the share of each whitened column's variance that is due to that shift.
    """
    shift = 32 * float(jnp.finfo(matrix.dtype).eps) * len(kept) ** 0.5 * diagonal(matrix)
    inverse = whiten_firmly(add_diagonal(matrix, shift), kept).matrix
    return inverse, ((inverse * jnp.sqrt(shift)[..., None, :]) ** 2).sum(-1)


def _identified(covariance: Float[Array, "d d"], varies: Bool[Array, " d"], penalised: Array) -> Bool[Array, " d"]:
    """The columns that the search moves. Only a penalty can share a weight among dependent columns.

    Newton's method later brings back any that these moments were too coarse to tell apart.
    """
    visible = varies & (diagonal(covariance) > 0)
    return jnp.where(penalised, varies, visible & (shifted_whitening(covariance, visible)[1] < 0.5))


def _diagonalize(
    covariance: Float[Array, "d d"], ridge: Scalar, kept: Array
) -> tuple[Float[Array, "d d"], Float[Array, " d"], Float[Array, " d"]]:
    """A basis B, and the diagonals of B covariance Bᵀ and B Bᵀ, which are both diagonal matrices."""
    inverse = whiten_firmly(add_diagonal(covariance, ridge[None]), kept).matrix
    # Distinct negative eigenvalues keep the dropped columns from mixing with the rest.
    apart = jnp.where(kept, 0, -jnp.arange(1, len(kept) + 1, dtype=ridge.dtype) / len(kept) - 1)
    eigenvalues, rotation = eigh(add_diagonal(ridge * matmul(inverse, inverse.T), apart))
    live = eigenvalues > -0.5
    basis = jnp.where(live[:, None], matmul(rotation.T, inverse), 0)
    spread = jnp.maximum(1 - eigenvalues, jnp.finfo(ridge.dtype).eps)
    return basis, jnp.where(live, spread, 0), (basis**2).sum(1)

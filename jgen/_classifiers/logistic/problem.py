"""Coordinates in which the logistic objective is nearly round, and a starting point in them."""

from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jgen._classifiers.block import Block, open_block
from jgen._classifiers.logistic.rule import Features, LinearRule
from jgen._core.checks import poison
from jgen._core.entries import Tiles, with_values
from jgen._core.lapack import eigh
from jgen._core.linalg import add_diagonal, independent_columns, whiten_firmly
from jgen._core.moments import Moments
from jgen._core.products import matmul
from jgen._core.special import divide, log
from jgen._core.statistics import all_finite, as_totals
from jgen._core.wide import Wide, widen
from jgen._families.gaussian.columns import Columns, describe
from jgen._families.gaussian.rank import informative

Parameters = Float[Array, "rows d_plus_1"]
"""A row for each class, or one row for two classes. The last column is the intercept's."""

# Keeps the starting point moderate where the classes barely overlap.
_START_DAMPING = 0.02


class Penalty(NamedTuple):
    l2: Float[Array, ""]
    l1: Float[Array, ""] | None


class Survey(NamedTuple):
    class_weights: Wide
    moments: Moments


class Problem(eqx.Module):
    """The linear map from parameters to a `LinearRule`, and the penalty.

    Weights are (parameters × `scale`) @ `basis`. Without a basis, a zero parameter is a zero weight.
    """

    centre: Wide
    basis: Float[Array, "d d"] | None
    scale: Parameters
    shares: Float[Array, " k"]
    total_weight: Float[Array, ""]
    penalty: Penalty

    def expand(self, parameters: Parameters) -> tuple[Float[Array, "k d"], Float[Array, " k"]]:
        """Weights and offsets."""
        rows = parameters * self.scale
        if len(self.shares) == 2:
            rows = jnp.concatenate([jnp.zeros_like(rows), rows])
        else:
            # Adding one row to every class changes no probability. The L2 optimum sums to zero.
            present = (self.shares > 0).astype(rows.dtype)[:, None]
            shared = present * rows.sum(0, keepdims=True) / present.sum()
            rows -= shared if self.penalty.l1 is None else shared.at[:, :-1].set(0)
        weights = rows[:, :-1]
        return weights if self.basis is None else matmul(weights, self.basis), rows[:, -1]

    def rule(self, parameters: Parameters) -> LinearRule:
        weights, offsets = self.expand(parameters)
        return LinearRule(self.centre, weights, jnp.where(self.shares == 0, -jnp.inf, offsets))

    def ridge(self, parameters: Parameters) -> Float[Array, ""]:
        """The L2 penalty for each unit of weight."""
        return self.penalty.l2 / 2 * (self.expand(parameters)[0] ** 2).sum() / self.total_weight

    def thresholds(self) -> Parameters | None:
        """The L1 penalty on each parameter, for each unit of weight."""
        if self.penalty.l1 is None:
            return None
        return (self.penalty.l1 / self.total_weight * self.scale).at[:, -1].set(0)


def survey_block(correlated: bool, num_classes: int, block: Block) -> Survey:
    x, members, bad = open_block(Features(), block, num_classes)
    count = members.count()
    if isinstance(x, Tiles):
        # Raw moments are rough, but they only shape the search.
        sums, squares = members.sum(x), members.sum(with_values(x, x.values**2))
        counts = jnp.broadcast_to(count[:, None], sums.shape)
        means = divide(sums, counts)
        scatter = squares - sums * means
        scatter = jnp.where(scatter < 64 * jnp.finfo(sums.dtype).eps * squares, 0, scatter)
        moments = Moments(widen(counts), widen(means), widen(scatter), "diag")
    else:
        moments = Moments.of(x, members, "tied" if correlated else "diag")
    return Survey(as_totals(poison(count, bad)), moments)


def prepare(survey: Survey, penalty: Penalty, intercept: bool) -> tuple[Problem, Float[Array, "2 rows d_plus_1"]]:
    """The problem, and two starting points: the class frequencies alone, and the LDA solution.

    The Hessian is roughly p(1 − p) × covariance + l2 for each class. The basis makes both terms diagonal.
    """
    moments, columns = survey.moments, describe(survey.moments)
    total = jnp.where(all_finite(survey), survey.class_weights.value.sum(), jnp.nan)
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
        kept = _identified(moments, columns, covariance, penalty.l2 > 0, intercept)
        basis, spread, stiffness = _diagonalize(covariance, ridge / typical, kept)
        damped = matmul(matmul(basis, within), basis.T)
        damped = add_diagonal(damped, _START_DAMPING * spread + ridge / typical * stiffness)
        inverse = whiten_firmly(damped, spread > 0).matrix
        discriminant = matmul(matmul(matmul(columns.offsets, basis.T), inverse.T), inverse)

    hessian = jnp.concatenate([curvature * spread[None] + ridge * stiffness[None], curvature], 1)
    free = (curvature > 0) & jnp.append(spread > 0, intercept)[None]
    scale = jnp.where(free, lax.rsqrt(jnp.where(free, hessian, 1)), 0)
    centre = columns.centre if intercept else widen(jnp.zeros_like(origin))

    log_shares = jnp.where(shares > 0, log(shares), 0)[:, None]
    projected = columns.offsets if basis is None else matmul(columns.offsets, basis.T)
    lda = jnp.concatenate([discriminant, log_shares - (discriminant * projected).sum(1, keepdims=True) / 2], 1)
    starts = jnp.stack([jnp.concatenate([0 * discriminant, log_shares], 1), lda])
    starts = starts[:, 1:] - starts[:, :1] if binary else starts
    return Problem(centre, basis, scale, shares, total, penalty), divide(starts, scale[None])


def _identified(moments: Moments, columns: Columns, second_moments: Array, penalised: Array, intercept: bool) -> Array:
    """The columns that get a weight. Only a penalty can share one among dependent columns."""
    if intercept:
        return jnp.where(penalised, columns.varies, informative(moments, columns))
    nonzero = jnp.diagonal(second_moments) > 0
    return jnp.where(penalised, nonzero, independent_columns(second_moments, nonzero))


def _diagonalize(
    covariance: Float[Array, "d d"], ridge: Float[Array, ""], kept: Array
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

"""LDA under the default prior of a given strength m: Σ = (S + m U) / (n + m), for a diagonal target U.

The scatter S is kept as its factor, the rows' gaps from their class means, so n rows cost n² d and not d³.
"""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from jgen._families.contract import Family, Method
from jgen._families.few_shot.density import FewShotDensity
from jgen._families.few_shot.rows import HeldRows
from jgen._families.gaussian import settings
from jgen._families.gaussian.default_prior import toward_mean, within_variances
from jgen._families.gaussian.prior import free_rows
from jgen._numerics.checks import Faults
from jgen._numerics.columns import describe
from jgen._numerics.linalg import add_diagonal, rank_tolerance
from jgen._numerics.members import Members, SoftMembers
from jgen._numerics.moments import Moments
from jgen._numerics.platform.lapack import cholesky
from jgen._numerics.platform.products import matmul
from jgen._numerics.scaling import scale_for, scaled, unscaled
from jgen._numerics.special import divide
from jgen._numerics.wide import difference
from jgen._registry import register

_MOST_ROWS, _MOST_CELLS = 4096, 2**24


@register("jgen.FewShotGaussian")
class FewShotGaussian(Family[HeldRows, FewShotDensity]):
    """`Gaussian("tied", strength=strength, target=target)`, for far fewer rows than columns.

    Its summary holds the rows themselves. It takes no missing cells, and no `method` but `"mean"`.

    Arguments:

    - `strength`: how many rows the prior is worth.
    - `target`: `"diag"` shrinks toward each column's own variance, and `"spherical"` toward their mean.

    >>> import jgen
    >>> model = jgen.fit(FewShotGaussian(10), [[0, 1, 0], [1, 0, 0], [5, 4, 5], [4, 5, 4]], [0, 0, 1, 1])
    >>> model.predict([[1, 1, 1], [4, 4, 4]]).tolist()
    [0, 1]
    """

    strength: Float[Array, ""]
    sphericity: Float[Array, ""]

    def __init__(self, strength: "ArrayLike", *, target: settings.Target = "diag") -> None:
        self.strength, self.sphericity = settings.single(strength, "strength"), settings.sphericity_of(target)

    def faults(self, x: Float[Array, "n d"], *, fitting: bool) -> Faults:
        return {'values must be finite: for missing cells, use Gaussian("tied")': ~jnp.isfinite(x)}

    def cells(self, width: int, num_classes: int) -> int:
        return min(_MOST_ROWS * width, _MOST_CELLS)

    def summarize(self, x: Float[Array, "n d"], members: Members) -> HeldRows:
        _check_rows(len(x))
        counted = (members.weights > 0)[:, None]
        return HeldRows(jnp.where(counted, x, 0), members.targets().T * members.weights[None])

    def estimate(self, statistics: HeldRows, method: Method) -> tuple[FewShotDensity, Faults]:
        if method != "mean":
            raise ValueError(f'FewShotGaussian has only the method "mean". For {method!r}, use Gaussian("tied").')
        _check_rows(len(statistics.rows))
        weights = statistics.shares.sum(0)
        members = SoftMembers(weights, divide(statistics.shares, weights[None]).T)
        scale = scale_for(lax.stop_gradient(statistics.rows), weights > 0)
        rows = scaled(statistics.rows, scale)
        moments = Moments.of(rows, members, "diag")
        columns, count = describe(moments), members.count()
        unit = toward_mean(within_variances(moments, columns)[1], columns.varies, scale, self.sphericity)

        gaps = difference(rows, columns.centre[None]) - matmul(members.probabilities, columns.offsets)
        factor = jnp.concatenate([_root(weights)[:, None] * gaps, _between(members, columns.offsets)])
        divisor = free_rows(count).sum() + self.strength
        deviations = jnp.sqrt(unit * (self.strength / divisor))
        standard = jnp.where(columns.varies, 1 / deviations, 0)[None]
        density = FewShotDensity.of(
            unscaled(columns.centre[None], scale)[0],
            deviations / scale,
            columns.varies,
            columns.offsets * standard,
            factor * standard * lax.rsqrt(divisor),
        )
        return density, {"Class {label} has no rows in {x}. Give it rows, or a class_prior of 0.": count == 0}


def _check_rows(count: int) -> None:
    if count > _MOST_ROWS:
        raise ValueError(
            f"FewShotGaussian holds up to {_MOST_ROWS:,} rows, counting each batch's padding. "
            'For more, or for a stream, use Gaussian("tied").'
        )


def _root(x: Float[Array, " n"]) -> Float[Array, " n"]:
    return jnp.where(x > 0, jnp.sqrt(jnp.where(x > 0, x, 1)), 0)


def _between(members: SoftMembers, means: Float[Array, "k d"]) -> Float[Array, "k d"]:
    """A factor of the scatter that soft labels add: that of the class `means` about each row's blend of them."""
    overlap = matmul(members.probabilities.T * members.weights[None], members.probabilities)
    overlap = jnp.where(jnp.eye(len(means), dtype=bool), 0, overlap)
    totals = overlap.sum(1)
    laplacian = add_diagonal(-overlap, jnp.where(totals > 0, totals * (1 + rank_tolerance(overlap)), 1))
    return matmul(cholesky(laplacian).T, jnp.where(totals[:, None] > 0, means, 0))

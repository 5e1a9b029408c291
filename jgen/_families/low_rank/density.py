"""A shared covariance, plus a few directions of each class's own.

With the pooled covariance P = L Lᵀ, a row's whitened gap z = L⁻¹ (x − μₖ), and orthonormal directions uⱼ:

    Σₖ = a L (I + Σⱼ vⱼ uⱼ uⱼᵀ) Lᵀ        distance² = (|z|² − Σⱼ vⱼ / (1 + vⱼ) (uⱼᵀ z)²) / a
"""

from dataclasses import replace
from typing import Any

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jgen._families.gaussian.density import TOLERABLE_ERROR, Colouring, elliptical, too_far_to_expand
from jgen._families.gaussian.marginals import CorrelatedDensity, Joint
from jgen._families.gaussian.tied import TiedDensity
from jgen._numerics.control import most_in_batch
from jgen._numerics.linalg import Whitening
from jgen._numerics.platform.float64 import precision_of
from jgen._numerics.platform.kernels import in_turn
from jgen._numerics.platform.lapack import smooth_eigh
from jgen._numerics.platform.products import matmul
from jgen._numerics.rare import rarely
from jgen._numerics.wide import Real, Wide, difference, take_rows
from jgen._registry import register

# Enough for an efficient matrix product, and few enough that its result stays in the cache.
_DIRECTIONS_AT_ONCE = 256


def principal_axes(factors: Float[Array, "k p d"], rank: int) -> tuple[Float[Array, "k r"], Float[Array, "k r d"]]:
    """The largest eigenvalues of each Fᵀ F, and their unit vectors. Where there is no spread, both are 0."""
    values, vectors = smooth_eigh(matmul(factors, factors.mT))
    values, vectors = values[:, ::-1][:, :rank], vectors[:, :, ::-1][:, :, :rank]
    real = values > jnp.maximum(8 * jnp.finfo(values.dtype).eps * values[:, :1], jnp.finfo(values.dtype).tiny ** 0.5)
    lengths = jnp.where(real, lax.rsqrt(jnp.where(real, values, 1)), 0)
    return jnp.where(real, values, 0), matmul(vectors.mT * lengths[:, :, None], factors)


@register("jgen.LowRankDensity")
class LowRankDensity(CorrelatedDensity):
    """Class k's covariance is `shared_covariance + loadings[k].T @ loadings[k]`.

    `scaled_covariance` is P, `share` is a, `directions` are the uⱼ and `excess` the vⱼ.
    """

    locations: Wide
    scaled_covariance: Float[Array, "d d"]
    scale: Float[Array, " d"]
    kept: Bool[Array, " d"]
    dof: Float[Array, " k"] | None
    strength: Float[Array, "..."] | None
    whitening: Float[Array, "d d"]
    log_determinant: Float[Array, ""]
    dependence: Float[Array, "d d"]
    centre: Wide
    share: Float[Array, ""]
    directions: Float[Array, "k r d"]
    excess: Float[Array, "k r"]

    @staticmethod
    def around(pooled: TiedDensity, share: Array, directions: Array, excess: Array) -> "LowRankDensity":
        shared = {name: value for name, value in vars(pooled).items() if name in LowRankDensity.__annotations__}
        return LowRankDensity(**shared, share=share, directions=directions, excess=excess)

    @property
    def shared_covariance(self) -> Float[Array, "d d"]:
        with precision_of(self.scale.dtype):
            return self.share * self.scaled_covariance / self.scale[None] / self.scale[:, None]

    @property
    def loadings(self) -> Float[Array, "k r d"]:
        """Each class's own directions, largest first, in the columns' units."""
        with precision_of(self.scale.dtype):
            return jnp.sqrt(self.share) * matmul(self._whitened_loadings(), self.roots().T / self.scale[None])

    @property
    def covariance(self) -> Float[Array, "k d d"]:
        """This is as large as a full model's."""
        with precision_of(self.scale.dtype):
            loadings = self.loadings
            return self.shared_covariance[None] + matmul(loadings.mT, loadings)

    def take_classes(self, classes: Int[Array, " m"]) -> "LowRankDensity":
        own = {name: getattr(self, name) for name in ("locations", "dof", "directions", "excess")}
        return replace(self, **take_rows(own, classes))

    def with_factor(self, kept: Bool[Array, " d"], factor: Whitening) -> "LowRankDensity":
        loadings = matmul(self._whitened_loadings(), matmul(factor.matrix, self.roots()).T)
        excess, directions = principal_axes(loadings, self.excess.shape[1])
        return replace(super().with_factor(kept, factor), directions=directions, excess=excess)

    def _whitened_loadings(self) -> Float[Array, "k r d"]:
        present = self.excess > 0
        return jnp.where(present, jnp.sqrt(jnp.where(present, self.excess, 1)), 0)[:, :, None] * self.directions

    def _scores(self, x: Real, relative: bool) -> Float[Array, "n k"]:
        dimension, size = self.kept.sum(dtype=self.share.dtype), jnp.log1p(self.excess).sum(1)
        if not relative:
            size += self.log_determinant + dimension * jnp.log(self.share)
        return elliptical(self._distances(x), size[None], dimension, self.dof, relative)

    def _distances(self, x: Real) -> Float[Array, "n k"]:
        rows, (k, r, d) = self.scaled(x), self.directions.shape
        whitened, means = (self._whitened(part, self.centre) for part in (rows, self.locations))
        weights, lengths, eps = self.excess / (1 + self.excess), (means**2).sum(1), jnp.finfo(x.dtype).eps

        def expanded() -> Array:
            offsets = (self.directions * means[:, None]).sum(2)

            def along(classes: Int[Array, " g"]) -> Float[Array, "g n"]:
                directions, offset, weight = take_rows((self.directions, offsets, weights), classes)
                products = matmul(directions.reshape(-1, d), whitened.T).reshape(len(classes), r, -1)
                return (weight[:, :, None] * (products - offset[:, :, None]) ** 2).sum(1)

            steps = -(-k * r // _DIRECTIONS_AT_ONCE)
            groups = jnp.arange(k + -k % steps).reshape(steps, -1)
            own = in_turn(along, groups, _DIRECTIONS_AT_ONCE * len(whitened)).reshape(groups.size, -1)[:k]
            return ((whitened**2).sum(1)[None] - 2 * matmul(means, whitened.T) + lengths[:, None] - own).T

        def for_class(parameters: tuple[Wide, Array, Array, Array]) -> Float[Array, " n"]:
            location, mean, directions, weight = parameters
            gaps = lax.cond(very_far, lambda: self._whitened(rows, location), lambda: whitened - mean[None])
            return (gaps**2).sum(1) - matmul(matmul(gaps, directions.T) ** 2, weight)

        def one_by_one() -> Array:
            return in_turn(for_class, (self.locations, means, self.directions, weights), whitened.size).T

        very_far = most_in_batch(abs(means).max() * eps > TOLERABLE_ERROR)
        return jnp.maximum(rarely(too_far_to_expand(means), one_by_one, expanded), 0) / self.share

    def _whitened(self, rows: Real, origin: Wide) -> Float[Array, "n d"]:
        return matmul(difference(rows, origin[None]), self.whitening.T)

    def _colouring(self) -> Colouring:
        def colour(noise: Array, labels: Array) -> Array:
            def stretch(drawn: Array, axis: tuple[Array, Array]) -> tuple[Array, None]:
                direction, excess = take_rows(axis, labels)
                return drawn + ((jnp.sqrt(1 + excess) - 1) * (noise * direction).sum(1))[:, None] * direction, None

            return matmul(lax.scan(stretch, noise, (self.directions.swapaxes(0, 1), self.excess.T))[0], root.T)

        root = self.roots() * jnp.sqrt(self.share)
        return colour

    def _given(self, x: Real, means: Wide, probabilities: Float[Array, "n k"]) -> Wide:
        def add(total: Array, of_class: Any) -> tuple[Array, None]:
            mean, loadings, chances = of_class
            own = joint._replace(covariance=joint.covariance.plus(matmul(loadings.T, loadings)))
            return total + chances[:, None] * self.shifts(x, mean[None], own), None

        joint = Joint.of(self)
        classes = self.locations, matmul(self._whitened_loadings(), self.roots().T), probabilities.T
        return means.plus(lax.scan(add, jnp.zeros_like(means.high), classes)[0])

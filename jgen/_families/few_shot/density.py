"""A shared covariance that is diagonal but for a few directions. No matrix of columns by columns is ever made.

In the units `deviations`, Σ = I + Gᵀ G. With L Lᵀ = I + G Gᵀ and P = L⁻¹ G, Woodbury's identity gives

    Σ⁻¹ = I − Pᵀ P        log det Σ = log det (I + G Gᵀ)
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jgen._families.contract import Density
from jgen._families.gaussian.density import elliptical
from jgen._numerics.linalg import add_diagonal, whiten_firmly
from jgen._numerics.platform.float64 import precision_of
from jgen._numerics.platform.kernels import over_classes
from jgen._numerics.platform.products import matmul
from jgen._numerics.wide import Wide, difference, take_rows, unfoldable
from jgen._registry import register


@register("jgen.FewShotDensity")
class FewShotDensity(Density):
    """`factor` is G and `correction` is P. `offsets` are the means, from `centre` and in the same units."""

    centre: Wide
    deviations: Float[Array, " d"]
    kept: Bool[Array, " d"]
    offsets: Float[Array, "k d"]
    factor: Float[Array, "n d"]
    correction: Float[Array, "n d"]
    log_determinant: Float[Array, ""]

    @staticmethod
    def of(centre: Wide, deviations: Array, kept: Array, offsets: Array, factor: Array) -> "FewShotDensity":
        inner = add_diagonal(matmul(factor, factor.T), jnp.ones(1, factor.dtype))
        inverse, size, _ = whiten_firmly(inner, jnp.ones(len(inner), bool))
        size += 2 * jnp.where(kept, jnp.log(deviations), 0).sum()
        return FewShotDensity(centre, deviations, kept, offsets, factor, matmul(inverse, factor), size)

    @property
    def means(self) -> Float[Array, "k d"]:
        with precision_of(self.offsets.dtype):
            return self.centre[None].plus(self.offsets * self.deviations[None]).value

    @property
    def covariance(self) -> Float[Array, "d d"]:
        with precision_of(self.offsets.dtype):
            loadings = self.factor * self.deviations[None]
            return add_diagonal(matmul(loadings.T, loadings), jnp.where(self.kept, self.deviations**2, 0))

    def log_likelihood(self, x: Float[Array, "n d"], *, relative: bool = False) -> Float[Array, "n k"]:
        if not relative:
            return elliptical(
                self.squared_distances(x), self.log_determinant, self.kept.sum(dtype=x.dtype), None, False
            )
        weights = self.offsets - matmul(matmul(self.offsets, self.correction.T), self.correction)
        return matmul(self._standard(x), weights.T) - (weights * self.offsets).sum(1)[None] / 2

    def squared_distances(self, x: Float[Array, "n d"]) -> Float[Array, "n k"]:
        def for_class(offset: Float[Array, " d"]) -> Float[Array, " n"]:
            gaps = rows - offset[None]
            return (gaps**2).sum(1) - (matmul(gaps, self.correction.T) ** 2).sum(1)

        rows = self._standard(x)
        return jnp.maximum(over_classes(for_class, self.offsets, rows.size), 0)

    def sample(self, key: PRNGKeyArray, labels: Int[Array, " n"]) -> Float[Array, "n d"]:
        count, d = self.factor.shape
        noise = jax.random.normal(key, (len(labels), d + count), self.factor.dtype)
        gaps = jnp.where(self.kept[None], noise[:, :d], 0) + matmul(noise[:, d:], self.factor)
        return (
            self.centre[None].plus((take_rows(self.offsets, jnp.asarray(labels)) + gaps) * self.deviations[None]).value
        )

    def _standard(self, x: Float[Array, "n d"]) -> Float[Array, "n d"]:
        return jnp.where(self.kept[None], difference(x, unfoldable(self.centre)[None]), 0) / self.deviations[None]

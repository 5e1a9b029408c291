"""Fisher's discriminant directions."""

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from jgen._families.gaussian.densities import TiedDensity
from jgen._numerics.platform.products import matmul
from jgen._numerics.scaling import unscaled
from jgen._numerics.special import divide
from jgen._numerics.wide import Real, Wide, difference


class Projection(eqx.Module):
    """The directions that best separate the class means, scaled to unit within-class variance.

    `explained` is each direction's share of the variance between the classes.
    """

    centre: Wide
    directions: Float[Array, "d r"]
    explained: Float[Array, " r"]

    @staticmethod
    def of(density: TiedDensity, class_prior: Float[Array, " k"]) -> "Projection":
        k, d = density.whitened_means.shape
        rank = min(k - 1, d)
        means = density.whitened_means - matmul(class_prior, density.whitened_means)[None]
        left, spread, right = jnp.linalg.svd(jnp.sqrt(class_prior)[:, None] * means, full_matrices=False)
        # The class that stands out most lies on the positive side, whatever the solver's signs.
        signs = jnp.sign(jnp.take_along_axis(left, abs(left).argmax(0)[None], 0))
        directions = (matmul(density.whitening.T, right.T) * signs)[:, :rank]
        shift = matmul(class_prior, difference(density.locations, density.centre[None]))
        centre, explained = (
            unscaled(density.centre.plus(shift)[None], density.scale)[0],
            divide(spread**2, (spread**2).sum()),
        )
        return Projection(centre, directions * density.scale[:, None], explained[:rank])

    def apply(self, x: Real) -> Float[Array, "n r"]:
        return matmul(difference(x, self.centre[None]), self.directions)

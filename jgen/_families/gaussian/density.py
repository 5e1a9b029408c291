"""What the Gaussian densities of every covariance type share. Dropped columns have no say in any of them.

    log p(x | k) = −½ [(x − μₖ)ᵀ Σₖ⁻¹ (x − μₖ) + log det Σₖ + d log 2π]

The predictive density, and one with given tails, is a Student-t, which depends on x through the same distance.
"""

import abc
import math
from collections.abc import Callable
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from jgen._families.contract import Density, LeftOut, changed
from jgen._families.gaussian.estimate import Estimate
from jgen._families.left_out import trusted
from jgen._numerics.moments import Moments
from jgen._numerics.padding import Axes
from jgen._numerics.platform.float64 import precision_of
from jgen._numerics.platform.products import matmul
from jgen._numerics.scaling import scaled, unscaled
from jgen._numerics.special import divide
from jgen._numerics.wide import Real, Wide, difference, take_rows, unfoldable
from jgen.conjugate import _wishart

_LOG_TWO_PI = math.log(2 * math.pi)

TOLERABLE_ERROR = 1.2e-4
"""A fast formula gives way to a careful one once its terms, in units of rounding error, pass this."""

# A block of draws fits a CPU's cache, and holds enough rows of each class to share its factor.
_BLOCK_CELLS, _ROWS_A_CLASS = 2**18, 64

Colouring = Callable[[Float[Array, "n d"], Int[Array, " n"]], Float[Array, "n d"]]
"""From standard noise and labels to gaps from the scaled means."""


class GaussianDensity(Density):
    """Where `dof` is set, the density is a Student-t and `covariance` is its shape.

    `strength` is how many rows the prior was worth, or None without one. The fields describe the columns
    times `scale`, which is 1 but for columns of extreme size. The properties are in the columns' own units.
    """

    locations: eqx.AbstractVar[Wide]
    scaled_covariance: eqx.AbstractVar[Float[Array, "..."]]
    scale: eqx.AbstractVar[Float[Array, " d"]]
    kept: eqx.AbstractVar[Bool[Array, " d"]]
    dof: eqx.AbstractVar[Float[Array, "..."] | None]
    strength: eqx.AbstractVar[Float[Array, "..."] | None]

    @abc.abstractmethod
    def _colouring(self) -> Colouring:
        """z ↦ F z, where Σ = F Fᵀ."""

    @abc.abstractmethod
    def _distances(self, x: Real) -> Float[Array, "n k"]:
        """`squared_distances`, once the means are hidden from constant folding."""

    @abc.abstractmethod
    def _scores(self, x: Real, relative: bool) -> Float[Array, "n k"]:
        """`log_likelihood`, less the logarithm of the scale."""

    @property
    def means(self) -> Float[Array, "k d"]:
        with precision_of(self.scale.dtype):
            return self.locations.value / self.scale[..., None, :]

    @property
    def width(self) -> int:
        return self.kept.shape[-1]

    def with_tails(self, dof: Float[Array, ""], *, by_column: bool) -> Self:
        """The Student-t of the same location and shape: one for each class, or for each of its columns."""
        return changed(self, dof=jnp.broadcast_to(dof, self.locations.shape[: 2 if by_column else 1]))

    def _shared_axes(self) -> Axes:
        return {"locations": "k d", "scale": "d=1", "kept": "d", "dof": "k d=1"}

    def scaled(self, x: Real) -> Real:
        """A dropped column becomes 0, as it could overflow. Called inside each branch, this copies no block."""
        return scaled(x, jnp.where(self.kept, self.scale, 0))

    def squared_distances(self, x: Real) -> Float[Array, "n k"]:
        """(x − μ)ᵀ Σ⁻¹ (x − μ) for each class."""
        return unfoldable(self)._distances(x)

    def log_likelihood(self, x: Real, *, relative: bool = False) -> Float[Array, "n k"]:
        scores = unfoldable(self)._scores(x, relative)
        if relative:
            return scores
        return scores + matmul(self.used(x).astype(x.dtype), jnp.log(lax.stop_gradient(self.scale))[:, None])

    def used(self, x: Real) -> Bool[Array, "#n d"]:
        """The cells that have a say."""
        return self.kept[None]

    def sample(self, key: PRNGKeyArray, labels: Int[Array, " n"]) -> Float[Array, "n d"]:
        """μₖ + F z, for Σₖ = F Fᵀ and standard noise z. A dropped column is constant, or follows the others."""
        labels, colour = jnp.asarray(labels), self._colouring()
        n, (k, d) = len(labels), self.locations.shape

        def of_block(key: PRNGKeyArray, classes: Array) -> Array:
            for_noise, for_scale = jax.random.split(key)
            centres = take_rows(self.locations, classes)
            noise = jnp.where(self.kept[None], jax.random.normal(for_noise, centres.shape, centres.dtype), 0)
            if self.dof is not None:
                dof = take_rows(self.dof, classes).reshape(len(classes), -1)
                noise *= jnp.sqrt(dof / jax.random.chisquare(for_scale, dof, dtype=dof.dtype))
            return centres.plus(colour(noise, classes)).value / self.scale[None]

        def write(number: Array, drawn: Array) -> Array:
            # The last block overlaps the one before.
            start = jnp.minimum(number * size, n - size)
            block = of_block(jax.random.fold_in(key, number), lax.dynamic_slice_in_dim(labels, start, size))
            return lax.dynamic_update_slice_in_dim(drawn, block, start, 0)

        size = max(_BLOCK_CELLS // d, _ROWS_A_CLASS * k)
        if n < 2 * size:
            return of_block(key, labels)
        return lax.fori_loop(0, -(-n // size), write, jnp.zeros_like(self.means, shape=(n, d)))

    def impute(self, x: Real, probabilities: Float[Array, "n k"]) -> Wide:
        origin = self.locations[:1]
        means = origin.plus(matmul(probabilities, difference(self.locations, origin)))
        return unscaled(self._given(x, means, probabilities), self.scale)

    def _given(self, x: Real, means: Wide, probabilities: Float[Array, "n k"]) -> Wide:
        """Each row's expected `means`, moved by what its observed cells say of the others."""
        return means


class ConjugateDensity(GaussianDensity):
    """A density whose covariance is a scatter over a divisor, so that priors and left-out rows have closed forms."""

    @classmethod
    @abc.abstractmethod
    def of(cls, estimate: Estimate) -> tuple["GaussianDensity", Bool[Array, "k d"]]:
        """The density, and the columns in which each class's covariance is singular."""

    @abc.abstractmethod
    def log_prior(self, pseudo: Moments, extra: Float[Array, "..."], occupied: Bool[Array, "k c"]) -> Float[Array, ""]:
        """The log-likelihood of the `pseudo` observations, which add `extra` rows to each covariance's divisor."""

    @abc.abstractmethod
    def leave_out(
        self, moments: Moments, free: Float[Array, "k c"], rows: LeftOut, spherical: bool
    ) -> Float[Array, "n k"]:
        """Each row's scores under the ML fit without it. Each class has added `free` rows to the divisor."""


def elliptical(
    squared_distances: Float[Array, "n k"], log_determinant: Array, dimension: Array, dof: Array | None, relative: bool
) -> Float[Array, "n k"]:
    """The Gaussian log-density, or the Student-t's where `dof` [k] is given."""
    if dof is None:
        return -(squared_distances + log_determinant + (0 if relative else dimension * _LOG_TWO_PI)) / 2
    normaliser = _wishart.student_log_normaliser(dof[None], dimension) - log_determinant / 2
    return normaliser + _wishart.student_log_kernel(squared_distances, dof[None], dimension)


def filled(x: Real, used: Bool[Array, "n d"], fill: ArrayLike = 0) -> Real:
    if isinstance(x, Wide):
        return Wide(jnp.where(used, x.high, fill), jnp.where(used, x.low, 0))
    return jnp.where(used, x, fill)


def downdate(squares: Array, weight: Array, count: Array, free: Array) -> tuple[Array, Array, Array]:
    """Leaving out a row of weight w, at a gap g from the mean of a class of weight n.

    The gap grows to r g, where r = n / (n − w), and the scatter loses w r g gᵀ. This gives r, the share of the
    divisor `free` that remains, and each squared standard score's share of the scatter.
    """
    stretch = 1 / trusted(1 - divide(weight, count))
    return stretch, trusted(1 - divide(weight, free)), divide(weight * stretch * squares, free)


def change_without(squares: Array, weight: Array, count: Array, free: Array, dimension: Any) -> Array:
    """What a row's own class loses in log-likelihood, given their squared distance (Sherman and Morrison)."""
    stretch, rest, leverage = downdate(squares, weight, count, free)
    volume = trusted(1 - leverage)
    return -(squares * (stretch**2 * rest / volume - 1) + jnp.log(volume) - dimension * jnp.log(rest)) / 2


def prior_gaps(density: GaussianDensity, pseudo: Moments) -> Float[Array, "k d"]:
    return jnp.where(pseudo.count.value > 0, difference(density.locations, pseudo.mean), 0)


def too_far_to_expand(whitened_means: Float[Array, "k d"]) -> Bool[Array, ""]:
    """Expanding a squared distance loses the digits of a mean much further from the centre than its rows from it."""
    most = max(TOLERABLE_ERROR / float(jnp.finfo(whitened_means.dtype).eps), 4 * whitened_means.shape[1])
    return (whitened_means**2).sum(1).max() > most

"""The normal-inverse-Wishart prior on the mean and covariance of a Gaussian."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.special import multigammaln
from jaxtyping import Array, Float, PRNGKeyArray

from jgen._core.checks import as_float, finite, parameter, positive, require
from jgen._core.linalg import Whitening, add_diagonal, diagonal, matmul, whiten
from jgen._core.members import SoftMembers
from jgen._core.moments import Moments
from jgen._core.wide import widen
from jgen.conjugate import _wishart
from jgen.conjugate._data import aligned, existing

MeanAndCovariance = tuple[Float[Array, "... d"], Float[Array, "... d d"]]


class NormalInverseWishart(eqx.Module):
    """Σ ~ InverseWishart(`dof`, `scale`) and μ ~ Normal(`mean`, Σ / `mean_strength`).

    Its data are rows along the first axis. `mean()`, `mode()`, `variance()` and `sample` return a
    pair: one value for μ and one for Σ.

    >>> NormalInverseWishart([0.0], 1, 3, [[1.0]]).update([[2.0]]).mean()[1].tolist()
    [[1.5]]
    """

    location: Float[Array, "*batch d"]
    mean_strength: Float[Array, "*batch"]
    dof: Float[Array, "*batch"]
    scale: Float[Array, "*batch d d"]

    def __init__(self, mean: Any, mean_strength: Any, dof: Any, scale: Any) -> None:
        mean, scale = as_float(finite(mean, "mean")), as_float(finite(scale, "scale"))
        if mean.ndim == 0 or scale.shape[-2:] != mean.shape[-1:] * 2:
            raise ValueError(f"mean must be [..., d] and scale [..., d, d], not {mean.shape} and {scale.shape}.")
        d = mean.shape[-1]
        dof = parameter(dof, "dof", lambda v: v > d - 1, f"above {d - 1}, one less than the dimension")
        _, _, self.mean_strength, dof = aligned(
            mean[..., 0], scale[..., 0, 0], positive(mean_strength, "mean_strength"), dof
        )
        self.location = jnp.broadcast_to(mean, (*dof.shape, d))
        self.scale = jnp.broadcast_to(scale, (*dof.shape, d, d))
        pivots = diagonal(lax.linalg.cholesky(self.scale)).min(-1)
        sizes = jnp.sqrt(abs(diagonal(self.scale)))
        symmetric = abs(self.scale - self.scale.mT) <= 1e-4 * sizes[..., None] * sizes[..., None, :]
        sound = require(pivots, (pivots > 0) & symmetric.all((-2, -1)), "scale's least pivot", _DEFINITE)
        self.dof = dof + 0 * lax.stop_gradient(sound)

    @property
    def strength(self) -> Float[Array, "*batch"]:
        """How many observations the belief about Σ is worth."""
        return self.dof - self.location.shape[-1] - 1

    def update(self, data: Any) -> "NormalInverseWishart":
        data = as_float(data)
        d = self.location.shape[-1]
        if data.ndim < 2 or data.shape[-1] != d:
            raise ValueError(f"data must be rows of {d} columns, but its shape is {data.shape}.")
        if len(data) == 0:
            return self
        data = require(data, jnp.isfinite(data), "data", "finite")
        update = jnp.vectorize(_update, signature="(d),(),(d,d),(n,d)->(d),(),(d,d)")
        with jax.numpy_rank_promotion("allow"):
            mean, count, scale = update(self.location, self.mean_strength, self.scale, jnp.moveaxis(data, 0, -2))
        return NormalInverseWishart(mean, count, self.dof + len(data), scale)

    def mean(self) -> MeanAndCovariance:
        covariance = self.scale / self.strength[..., None, None]
        return self.location, existing(covariance, self.strength > 0, "mean", "dof must exceed d + 1")

    def mode(self) -> MeanAndCovariance:
        divisor = _wishart.mode_divisor(self.strength, self.location.shape[-1])
        return self.location, self.scale / divisor[..., None, None]

    def variance(self) -> MeanAndCovariance:
        """The variance of each element."""
        m, squares = self.strength[..., None, None], diagonal(self.scale)
        spread = (m + 2) * self.scale**2 + m * squares[..., :, None] * squares[..., None, :]
        of_covariance = spread / ((m + 1) * m**2 * (m - 2))
        of_mean = squares / (self.strength * self.mean_strength)[..., None]
        return of_mean, existing(of_covariance, self.strength > 2, "variance", "dof must exceed d + 3")

    def log_prob(self, mean: Any, covariance: Any) -> Float[Array, "..."]:
        d = self.location.shape[-1]
        covariance, scale = aligned(covariance, self.scale)
        inverse, log_determinant, _ = _whitening(covariance)
        trace = (matmul(inverse, scale) * inverse).sum((-2, -1))
        distance = _squared_distance(inverse, mean, self.location)
        kappa, dof, scale_size, log_determinant, trace, distance = aligned(
            self.mean_strength, self.dof, _whitening(self.scale).log_determinant, log_determinant, trace, distance
        )
        constant = d * jnp.log(kappa / (2 * jnp.pi)) + dof * (scale_size - d * jnp.log(2))
        return (constant - (dof + d + 2) * log_determinant - trace - kappa * distance) / 2 - multigammaln(dof / 2, d)

    def sample(self, key: PRNGKeyArray, shape: tuple[int, ...] = ()) -> MeanAndCovariance:
        """Draws by Bartlett's decomposition."""
        mean, kappa, dof, scale = (
            jnp.broadcast_to(a, shape + a.shape) for a in (self.location, self.mean_strength, self.dof, self.scale)
        )
        keys, dtype = jax.random.split(key, 3), scale.dtype
        chi_dof = jnp.subtract(*aligned(dof[..., None], jnp.arange(mean.shape[-1], dtype=dtype)))
        chi = jnp.sqrt(jax.random.chisquare(keys[0], chi_dof, dtype=dtype))
        bartlett = add_diagonal(jnp.tril(jax.random.normal(keys[1], scale.shape, dtype), -1), chi)
        root = lax.linalg.triangular_solve(bartlett, lax.linalg.cholesky(scale), lower=True, transpose_a=True)
        noise = matmul(root, jax.random.normal(keys[2], (*mean.shape, 1), dtype))[..., 0]
        return mean + noise / jnp.sqrt(kappa)[..., None], matmul(root, root.mT)

    def log_predictive(self, value: Any) -> Float[Array, "..."]:
        """The multivariate Student-t log-density of the next row."""
        dof = _wishart.predictive_dof(self.strength)
        shape = _whitening(self.scale * ((1 + 1 / self.mean_strength) / dof)[..., None, None])
        distance, dof, log_determinant = aligned(
            _squared_distance(shape.matrix, value, self.location), dof, shape.log_determinant
        )
        d = jnp.asarray(self.location.shape[-1], dof.dtype)
        normaliser = _wishart.student_log_normaliser(dof, d) - log_determinant / 2
        return normaliser + _wishart.student_log_kernel(distance, dof, d)

    def log_marginal_likelihood(self, data: Any) -> Float[Array, "..."]:
        posterior, d = self.update(data), self.location.shape[-1]
        before, after = (_whitening(prior.scale).log_determinant for prior in (self, posterior))
        *terms, kappa = aligned(self.strength, float(len(data)), before, after, self.mean_strength)
        strength, added, before, after = terms
        return _wishart.log_marginal(strength, added, before, after, jnp.ones(d, bool)) - d / 2 * jnp.log1p(
            added / kappa
        )


_DEFINITE = "positive, with scale symmetric and positive definite"


def pseudo_observations(mean: Array, count: Array, scale: Array, like: Moments) -> Moments:
    """A prior as the moments of imagined rows: merging it with the data's gives the posterior."""
    parts = zip((count, mean, scale), (like.count, like.mean, like.scatter), strict=True)
    count_, mean_, scatter = (widen(jnp.broadcast_to(part, own.shape)) for part, own in parts)
    return Moments(count_, mean_, scatter, like.layout)


def _update(mean: Array, count: Array, scale: Array, rows: Array) -> tuple[Array, Array, Array]:
    ones = jnp.ones(len(rows), rows.dtype)
    data = Moments.of(rows, SoftMembers(ones[:, None], ones), "tied")
    posterior = pseudo_observations(mean, count, scale, data).merge(data)
    return posterior.mean.value[0], posterior.count.value[0, 0], posterior.scatter.value


def _whitening(matrix: Float[Array, "... d d"]) -> Whitening:
    return whiten(matrix, jnp.ones(matrix.shape[-1], bool))


def _squared_distance(inverse_factor: Array, a: Any, b: Array) -> Array:
    inverse_factor, gap = aligned(inverse_factor, jnp.subtract(*aligned(a, b))[..., None, :])
    return ((inverse_factor * gap).sum(-1) ** 2).sum(-1)

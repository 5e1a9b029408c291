"""The normal-inverse-Wishart prior on the mean and covariance of a Gaussian."""

from __future__ import annotations

from functools import partial
from typing import cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, PRNGKeyArray
from numpy.typing import ArrayLike

from jgen._numerics.checks import finite, first_index, is_traced, parameter, positive, require
from jgen._numerics.linalg import add_diagonal, diagonal, rank_tolerance
from jgen._numerics.platform.lapack import cholesky
from jgen._numerics.wide import Wide
from jgen._programs import program
from jgen._registry import register
from jgen.conjugate import _niw_formulas as formulas
from jgen.conjugate import _wishart
from jgen.conjugate._data import existing
from jgen.conjugate._niw_formulas import MeanAndCovariance
from jgen.conjugate._values import add, broadcast, computable, exact, joined, repeated, split


@register("jgen.NormalInverseWishart")
class NormalInverseWishart(eqx.Module):
    """A prior on a Gaussian: Σ ~ InverseWishart(`dof`, `scale`) and μ ~ Normal(`mean`, Σ / `mean_strength`).

    `mean()`, `mode()`, `variance()` and `sample` return a pair: one value for μ and one for Σ.

    Arguments:

    - `mean`: the prior's mean of μ, [..., d]. Leading axes make a batch of priors, and broadcast.
    - `mean_strength`: how many observations the belief about μ is worth, above 0.
    - `dof`: the degrees of freedom, above d − 1.
    - `scale`: a symmetric, positive definite matrix, [..., d, d].

    >>> posterior = NormalInverseWishart([0.0], 1, 3, [[1.0]]).update([[2.0]])
    >>> mean, covariance = posterior.mean()
    >>> mean.tolist(), covariance.tolist(), float(posterior.strength)
    ([1.0], [[1.5]], 2.0)
    """

    centre: Wide
    mean_strength: Float[Array, "*batch"]
    dof: Float[Array, "*batch"]
    scale: Float[Array, "*batch d d"]

    def __init__(self, mean: ArrayLike, mean_strength: ArrayLike, dof: ArrayLike, scale: ArrayLike) -> None:
        mean, scale = finite(mean, "mean"), finite(scale, "scale")
        if mean.shape[-1:] in ((), (0,)) or scale.shape[-2:] != mean.shape[-1:] * 2:
            raise ValueError(f"mean must be [..., d] and scale [..., d, d], not {mean.shape} and {scale.shape}.")
        d = mean.shape[-1]
        dof = parameter(dof, "dof", lambda v: v > d - 1, f"above {d - 1}, one less than the dimension")
        checked = broadcast(mean.sum(-1), _checked_size(scale), positive(mean_strength, "mean_strength"), dof)
        # This is 0, which gives each parameter the batch's shape, or NaN where a traced one is invalid.
        blank = cast(Array, sum(0 * part for part in checked))
        blank = lax.stop_gradient(blank) if is_traced(blank) else blank
        self.mean_strength, self.dof = add(checked[2], blank), add(dof, blank)
        self.centre = Wide(*(add(part, blank[..., None]) for part in jax.tree.leaves(split(mean))))
        self.scale = add(scale, blank[..., None, None])

    @property
    def location(self) -> Float[Array, "*batch d"]:
        """μ's mean. Outside a transformation it is NumPy's float64, as float32 could not tell timestamps apart."""
        return joined(self.centre)

    @property
    def strength(self) -> Float[Array, "*batch"]:
        """How many observations the belief about Σ is worth."""
        return self.dof - self.centre.shape[-1] - 1

    def update(self, data: ArrayLike) -> NormalInverseWishart:
        """The posterior. `mean_strength` and `dof` each gain the number of rows.

        Arguments:

        - `data`: finite rows along the first axis, [n, ..., d].
        """
        rows = self._rows(data)
        if rows.shape[0] == 0:
            return self
        mean, scatter = formulas.update(*computable(self, rows))
        count = np.float64(rows.shape[0])
        return NormalInverseWishart(
            joined(mean), add(self.mean_strength, count), add(self.dof, count), add(self.scale, scatter)
        )

    def mean(self) -> MeanAndCovariance:
        """The mean of μ, and that of Σ, which is scale / (dof − d − 1). `dof` must exceed d + 1."""
        (prior,) = computable(self)
        covariance = prior.scale / prior.strength[..., None, None]
        return self.location, existing(covariance, prior.strength > 0, "mean", "dof must exceed d + 1")

    def mode(self) -> MeanAndCovariance:
        """The joint mode of μ and Σ."""
        (prior,) = computable(self)
        divisor = _wishart.mode_divisor(prior.strength, prior.centre.shape[-1])
        return self.location, prior.scale / divisor[..., None, None]

    def variance(self) -> MeanAndCovariance:
        """The variance of each element of μ and of Σ. `dof` must exceed d + 3."""
        (prior,) = computable(self)
        check = partial(existing, exists=prior.strength > 2, what="variance", remedy="dof must exceed d + 3")
        of_mean, of_covariance = formulas.variance(prior)
        return check(of_mean), check(of_covariance)

    def log_prob(self, mean: ArrayLike, covariance: ArrayLike) -> Float[Array, "..."]:
        """The joint log-density of μ and Σ.

        Arguments:

        - `mean`: a value of μ, [..., d].
        - `covariance`: a value of Σ, [..., d, d]. Unless it is positive definite the result is −∞.
        """
        mean, covariance = self._vectors(exact(mean), "mean"), exact(covariance)
        if covariance.shape[-2:] != self.scale.shape[-2:]:
            raise ValueError(f"covariance must end in the shape {self.scale.shape[-2:]}, not {covariance.shape}.")
        return formulas.log_prob(*computable(self, split(mean), covariance))

    def sample(self, key: PRNGKeyArray, shape: tuple[int, ...] = ()) -> MeanAndCovariance:
        """Draws of μ and Σ.

        Arguments:

        - `key`: a JAX random key.
        - `shape`: the shape of the draws. It comes before the batch axes.
        """
        noise, covariance = formulas.sample(key, jax.tree.map(lambda a: repeated(a, shape), *computable(self)))
        return add(self.location, noise), covariance

    def log_predictive(self, value: ArrayLike) -> Float[Array, "..."]:
        """The multivariate Student-t log-density of the next row.

        Arguments:

        - `value`: the row, [..., d].
        """
        return formulas.log_predictive(*computable(self, split(self._vectors(finite(value, "value"), "value"))))

    def log_marginal_likelihood(self, data: ArrayLike) -> Float[Array, "..."]:
        """The log-density of the rows, with μ and Σ integrated out.

        Arguments:

        - `data`: finite rows along the first axis, [n, ..., d].
        """
        prior, rows = computable(self, self._rows(data))
        return formulas.log_marginal(prior, rows) if rows.shape[0] else 0 * prior.dof

    def _rows(self, data: ArrayLike) -> Wide:
        data = self._vectors(exact(data), "data")
        if data.ndim < 2:
            raise ValueError(f"data must be rows, but has shape {data.shape}. Use data[None] for a single row.")
        return split(require(data, abs(data) < np.inf, "data", "finite"))

    def _vectors(self, values: Array, name: str) -> Array:
        if values.shape[-1:] != self.centre.shape[-1:]:
            raise ValueError(f"{name} must have {self.centre.shape[-1]} columns, but has shape {values.shape}.")
        return values


def _checked_size(scale: Float[Array, "*batch d d"]) -> Float[Array, "*batch"]:
    """A number for each matrix: NaN, or an error, unless it is symmetric and positive definite."""
    if is_traced(scale):
        # A posterior's scale is definite in theory, but perhaps not after rounding.
        lifted = add_diagonal(scale, 4 * rank_tolerance(scale) * diagonal(scale))
        return jnp.where(_definite(lifted), scale[..., 0, 0], jnp.nan)
    with jax.core.eval_context():
        (matrix,) = computable(scale)
        sound = np.asarray(_definite(matrix))
    if not np.all(sound):
        place = f"scale{list(first_index(~sound))}" if sound.ndim else "scale"
        raise ValueError(f"scale must be symmetric and positive definite, but in {matrix.dtype}, {place} is not.")
    return scale[..., 0, 0]


@program
def _definite(matrix: Float[Array, "*batch d d"]) -> Bool[Array, "*batch"]:
    sizes = jnp.sqrt(abs(diagonal(matrix)))
    symmetric = abs(matrix - matrix.mT) <= 1e-4 * sizes[..., None] * sizes[..., None, :]
    return symmetric.all((-2, -1)) & (diagonal(cholesky(matrix)) > 0).all(-1)

"""Standard errors from the inverse Hessian of the penalised objective."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jgen._logistic.steps.precision import damping
from jgen._logistic.steps.problem import Parameters
from jgen._logistic.steps.scaled import Scaled
from jgen._logistic.steps.whitening import HessianBasis
from jgen._numerics.platform.lapack import cholesky, eigh, invert_lower
from jgen._numerics.platform.products import matmul
from jgen._numerics.special import divide
from jgen._numerics.wide import Wide

Directions = Float[Array, "p rows d_plus_1"]


class StandardErrors(NamedTuple):
    """Shaped like the model's `weights` and `bias`. NaN marks a coefficient that was not estimated."""

    weights: Float[Array, "k d"]
    bias: Float[Array, " k"]


def directions(basis: HessianBasis, point: Parameters) -> Directions:
    """A step for each parameter, in which the Hessian is well conditioned."""
    return jax.vmap(basis.to_step)(jnp.eye(point.size, dtype=point.dtype).reshape(point.size, *point.shape))


def from_products(differentiable: bool, scaled: Scaled, steps: Directions, of_loss: Wide) -> StandardErrors:
    """Given the loss's Hessian times each of `steps`."""
    problem, size = scaled.problem, len(steps)
    products = of_loss.value + jax.vmap(jax.grad(problem.ridge))(steps)
    hessian = matmul(steps.reshape(size, size), products.reshape(size, size).T)
    eigenvalues, rotation = eigh(hessian)
    curved = eigenvalues > 16 * damping(steps) * eigenvalues.max()
    deviations = jnp.where(curved, divide(1, jnp.sqrt(abs(eigenvalues) * problem.total_weight)), 0)
    spread = (rotation * deviations[None]).T
    if differentiable:
        # The eigenvectors have no derivative. This factor is the identity, and carries it instead.
        change = matmul(matmul(spread, hessian - lax.stop_gradient(hessian)), spread.T) * problem.total_weight
        spread = matmul(invert_lower(cholesky(jnp.eye(size, dtype=change.dtype) + change)), spread)
    weights, offsets = jax.vmap(problem.expand)(matmul(spread, steps.reshape(size, size)).reshape(steps.shape))
    bias = offsets - matmul(weights, problem.centre.value)
    variances = ((part**2).sum(0) for part in (weights, bias))
    of_weights, of_bias = (jnp.sqrt(jnp.where(variance > 0, variance, jnp.nan)) for variance in variances)
    return StandardErrors(of_weights * scaled.factors[None], of_bias)

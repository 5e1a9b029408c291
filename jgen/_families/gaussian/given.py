"""A Gaussian density from means and covariances that the user gives."""

from functools import partial
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jgen._families.gaussian.density import GaussianDensity
from jgen._families.gaussian.estimate import Estimate
from jgen._families.gaussian.estimation import DENSITIES
from jgen._numerics.checks import cast_floats, finite, is_traced, poison
from jgen._numerics.columns import describe
from jgen._numerics.moments import Moments
from jgen._numerics.platform.float64 import in_float64
from jgen._numerics.wide import Wide, widen
from jgen._programs import program

if TYPE_CHECKING:
    from jgen._families.gaussian.family import Gaussian

_ASYMMETRY = 1e-5


def density_of(family: "Gaussian", means: Any, covariance: Any) -> GaussianDensity:
    dtype = jnp.result_type(float) if getattr(means, "dtype", None) != np.float32 else np.dtype(np.float32)
    means, covariance = finite(means, "means"), finite(covariance, "covariance")
    if means.ndim != 2 or not means.size:
        raise ValueError(f"means must have a row for each class, [k, d], but its shape is {means.shape}.")
    k, d = means.shape
    shape = {"tied": (d, d), "full": (k, d, d), "diag": (k,) if family.spherical else (k, d)}[family.layout]
    if covariance.shape != shape:
        raise ValueError(f"Under {family.covariance!r}, covariance must have shape {shape}, not {covariance.shape}.")
    density, invalid = _checked(family, _in_words(means, dtype), _in_words(covariance, dtype))
    if is_traced(invalid):
        return poison(density, invalid.any())
    if (found := np.asarray(invalid)).any():
        owner = "covariance" if family.layout == "tied" else f"covariance[{found.argmax()}]"
        raise ValueError(f"{owner} must be symmetric and positive definite, and within the range of {dtype}.")
    return density


def _in_words(values: Any, dtype: np.dtype) -> Wide:
    """Float64 values keep their digits in a float32 model."""
    with np.errstate(over="ignore", invalid="ignore"):
        high = values.astype(dtype)
        return Wide(high, (values - high.astype(values.dtype)).astype(dtype))


@program
def _checked(family: "Gaussian", means: Wide, covariance: Wide) -> tuple[GaussianDensity, Bool[Array, " k"]]:
    return in_float64(_density, cast_floats(family, means.dtype), means, covariance)


def _density(family: "Gaussian", means: Wide, given: Wide) -> tuple[GaussianDensity, Bool[Array, " k"]]:
    (k, d), covariance, ones = means.shape, given.value, partial(jnp.ones_like, means.high)
    if family.spherical:
        covariance = jnp.broadcast_to(covariance[:, None], (k, d))
    weight, kept = ones(shape=(k, d if family.layout == "diag" else 1)), jnp.ones(d, bool)
    columns = describe(Moments(widen(weight), means, widen(covariance), family.layout))
    estimate = Estimate(
        means, covariance, weight, weight, ones(shape=d), kept, jnp.diag(ones(shape=d)), None, columns, "ml", False
    )
    density, singular = DENSITIES[family.layout].of(estimate)
    invalid = singular.any(1) | ~jnp.isfinite(means.high).all(1) | ~jnp.isfinite(covariance).all()
    return family.with_tails(density), invalid if family.layout == "diag" else invalid | _is_asymmetric(covariance)


def _is_asymmetric(matrices: Float[Array, "*k d d"]) -> Bool[Array, "*k"]:
    deviations = jnp.sqrt(jnp.diagonal(jax.lax.stop_gradient(matrices), axis1=-2, axis2=-1))
    return (abs(matrices - matrices.mT) > _ASYMMETRY * deviations[..., None] * deviations[..., None, :]).any((-2, -1))

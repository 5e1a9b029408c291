"""Independent Gaussian columns on sparse rows. Work follows the stored cells, and the zeros are counted in bulk:

Σⱼ term(xⱼ) = Σⱼ term(0) + Σ over the stored cells of [term(xⱼ) − term(0)]
"""

import math
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jgen._families.gaussian.density import elliptical
from jgen._families.gaussian.statistics import ScaledMoments
from jgen._numerics.entries import Tiles, dot, over_missing, row_sums, spread_rows, values_of, with_values, zero_missing
from jgen._numerics.members import HardMembers, Members
from jgen._numerics.moments import Moments
from jgen._numerics.platform.float64 import in_float64
from jgen._numerics.platform.kernels import over_classes
from jgen._numerics.scaling import scale_for
from jgen._numerics.special import divide
from jgen._numerics.wide import Wide, difference, take_rows, widen
from jgen.conjugate import _wishart

if TYPE_CHECKING:
    from jgen._families.gaussian.diagonal import DiagonalDensity

# The relative error of a sum of weights, in units of rounding.
_SUM_ROUNDING = 64


def summarize(x: Tiles, members: Members) -> ScaledMoments:
    counted = (spread_rows(x, members.weights)[:, None] > 0) & jnp.isfinite(x.values)
    largest = jnp.zeros_like(members.weights, shape=x.shape[1]).at[x.columns].max(jnp.where(counted, abs(x.values), 0))
    scale = scale_for(lax.stop_gradient(largest)[None], jnp.ones(1, bool))
    x = replace(x, values=jnp.where(spread_rows(x, members.weights)[:, None] > 0, x.values, 0) * scale[x.columns])
    if isinstance(members, HardMembers):
        moments = _moments(x, members)
    else:
        zeros = jnp.zeros_like(members.weights, jnp.int32)
        stack = lax.map(
            lambda shares: _moments(x, HardMembers(shares, zeros, 1)), members.targets().T * members.weights[None]
        )
        moments = jax.tree.map(lambda part: part[:, 0], stack)
    return ScaledMoments(moments, scale, jnp.full_like(scale[0], jnp.finfo(scale.dtype).eps), jnp.zeros_like(scale))


def _moments(x: Tiles, members: HardMembers) -> Moments:
    """As for dense rows, a class is measured from one of its own cells, so a constant column has no scatter at all."""
    k, d, dtype = members.num_classes, x.shape[1], x.values.dtype
    labels, missing = spread_rows(x, members.labels)[:, None], jnp.isnan(x.values)
    stored = (x.values != 0) & ~missing & (spread_rows(x, members.weights)[:, None] > 0)
    cells = jnp.minimum(labels, k - 1) * d + x.columns

    def total(terms: Array) -> Float[Array, "k d"]:
        return members.tally(x, x.columns, jnp.where(stored, terms, 0), d)

    def gaps_from(centres: Wide) -> Float[Array, "t w"]:
        return difference(jnp.where(stored, x.values, 0), take_rows(jax.tree.map(jnp.ravel, centres), cells))

    whole, lightest = members.count()[:, None], jnp.where(members.weights > 0, members.weights, jnp.inf).min()
    held = total(jnp.ones_like(x.values))
    zeros = whole - held - over_missing(x, members.sum)
    noise = jnp.minimum(_SUM_ROUNDING * jnp.finfo(dtype).eps * whole, lightest / 2)
    zeros = jnp.where(zeros > noise, zeros, 0)
    count = held + zeros

    candidates = lax.stop_gradient(jnp.where(stored, x.values, -jnp.inf))
    largest = jnp.full_like(x.values, -jnp.inf, shape=k * d).at[cells].max(candidates).reshape(k, d)
    anchors = widen(jnp.where((zeros == 0) & (held > 0), largest, 0))
    mean = anchors.plus(divide(total(gaps_from(anchors)), count))
    return Moments(widen(count), mean, widen(total(gaps_from(mean) ** 2) + zeros * mean.value**2), "diag")


def squared_distances(density: "DiagonalDensity", x: Tiles) -> Float[Array, "n k"]:
    return in_float64(_distances, density, x)


def log_likelihood(density: "DiagonalDensity", x: Tiles, relative: bool) -> Float[Array, "n k"]:
    """In float64, as a stored cell takes back what its column added as a zero, which can be far more than is left."""
    return in_float64(partial(_log_likelihood, relative=relative), density, x)


def _log_likelihood(density: "DiagonalDensity", x: Tiles, *, relative: bool) -> Float[Array, "n k"]:
    sizes = jnp.log(density.scaled_covariance) - 2 * jnp.log(lax.stop_gradient(density.scale))[None]
    if density.dof is None:
        scores = -(_distances(density, x) + _over_observed(density, x, sizes + math.log(2 * math.pi))) / 2
    elif density.dof.ndim == 1:
        dimension = _over_observed(density, x, jnp.ones_like(sizes[:1]))
        scores = elliptical(_distances(density, x), _over_observed(density, x, sizes), dimension, density.dof, False)
    else:
        constants = _wishart.student_log_normaliser(density.dof, jnp.ones_like(sizes)) - sizes / 2
        scores = _student_kernels(density, x) + _over_observed(density, x, constants)
    return scores - lax.stop_gradient(scores.max(1, keepdims=True)) if relative else scores


def _over_observed(density: "DiagonalDensity", x: Tiles, terms: Float[Array, "k d"]) -> Float[Array, "n k"]:
    terms = jnp.where(density.kept[None], terms, 0)
    return terms.sum(1)[None] - over_missing(x, lambda missing: dot(missing, terms.T))


def _scaled(density: "DiagonalDensity", x: Tiles) -> Tiles:
    """Missing and dropped cells become 0."""
    return replace(x, values=values_of(zero_missing(x)) * jnp.where(density.kept, density.scale, 0)[x.columns])


def _distances(density: "DiagonalDensity", x: Tiles) -> Float[Array, "n k"]:
    means, precisions, rows = density.locations.value, 1 / density.scaled_covariance, _scaled(density, x)
    stored = dot(with_values(rows, rows.values**2), precisions.T) - 2 * dot(rows, (means * precisions).T)
    return jnp.maximum(stored + _over_observed(density, x, means**2 * precisions), 0)


def _student_kernels(density: "DiagonalDensity", x: Tiles) -> Float[Array, "n k"]:
    def kernel(values: Array | int, mean: Array, variance: Array, dof: Any) -> Array:
        return _wishart.student_log_kernel((values - mean) ** 2 / variance, dof, 1)

    def for_class(of_class: tuple[Array, ...]) -> Float[Array, " n"]:
        *own, at_zero = take_rows(of_class, rows.columns)
        return row_sums(rows, jnp.where(rows.values != 0, kernel(rows.values, *own) - at_zero, 0))

    parameters, rows = (density.locations.value, density.scaled_covariance, density.dof), _scaled(density, x)
    at_zero = kernel(0, *parameters)
    return over_classes(for_class, (*parameters, at_zero), rows.values.size) + _over_observed(density, x, at_zero)

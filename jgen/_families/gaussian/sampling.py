"""Draws from Gaussian and Student-t densities. A dropped column is constant, or follows the others."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jgen._families.gaussian.densities import GaussianDensity, TiedDensity
from jgen._families.gaussian.marginals import Correlated, joint_factor
from jgen._numerics.patterns import Incomplete, by_pattern
from jgen._numerics.platform.float64 import in_float64
from jgen._numerics.platform.products import matmul
from jgen._numerics.wide import take_rows

# A block fits a CPU's cache, and holds enough rows of each class to share its factor.
_BLOCK_CELLS, _ROWS_A_CLASS = 2**18, 64


def draw(density: GaussianDensity, key: PRNGKeyArray, labels: Int[Array, " n"]) -> Float[Array, "n d"]:
    """μ + F z, for Σ = F Fᵀ and standard noise z."""
    if not isinstance(density, Correlated):
        scales = jnp.sqrt(density.scaled_covariance)
        return _in_blocks(density, lambda noise, own: noise * take_rows(scales, own), key, labels)
    whitening = density.whitening.reshape(-1, *density.dependence.shape)
    roots = in_float64(joint_factor, whitening, density.kept, density.dependence)
    return _in_blocks(density, partial(_correlate, density, roots), key, labels)


def _in_blocks(
    density: GaussianDensity, gaps: Callable[[Array, Array], Array], key: PRNGKeyArray, labels: Int[Array, " n"]
) -> Float[Array, "n d"]:
    """`gaps(noise, labels)` turns standard noise into gaps from the scaled means."""
    n, (k, d) = len(labels), density.locations.shape

    def of_block(key: PRNGKeyArray, own: Array) -> Array:
        for_noise, for_scale = jax.random.split(key)
        centres = take_rows(density.locations, own)
        noise = jnp.where(density.kept[None], jax.random.normal(for_noise, centres.shape, centres.dtype), 0)
        if density.dof is not None:
            dof = take_rows(density.dof, own).reshape(len(own), -1)
            noise *= jnp.sqrt(dof / jax.random.chisquare(for_scale, dof, dtype=dof.dtype))
        return centres.plus(gaps(noise, own)).value / density.scale[None]

    def write(number: Array, drawn: Array) -> Array:
        # The last block overlaps the one before.
        start = jnp.minimum(number * size, n - size)
        block = of_block(jax.random.fold_in(key, number), lax.dynamic_slice_in_dim(labels, start, size))
        return lax.dynamic_update_slice_in_dim(drawn, block, start, 0)

    size = max(_BLOCK_CELLS // d, _ROWS_A_CLASS * k)
    if n < 2 * size:
        return of_block(key, labels)
    return lax.fori_loop(0, -(-n // size), write, jnp.zeros_like(density.means, shape=(n, d)))


def _correlate(
    density: Correlated, roots: Float[Array, "g d d"], noise: Float[Array, "n d"], labels: Int[Array, " n"]
) -> Float[Array, "n d"]:
    if isinstance(density, TiedDensity):
        widening = 1 if density.inflation is None else take_rows(jnp.sqrt(density.inflation), labels)[:, None]
        return matmul(noise, roots[0].T) * widening
    # A row to be drawn lacks every cell, so its class alone decides which factor it shares.
    block = Incomplete(noise, jnp.ones((len(noise), 1), bool), labels, jnp.zeros_like(noise[:, 0]))
    return by_pattern(_with_root, roots, block, noise, jnp.zeros_like(roots[:, 0, 0]))[0]


def _with_root(roots: Float[Array, "k d d"], _: Array, label: Int[Array, ""]) -> tuple[Any, Array]:
    root = take_rows(roots, label)
    return lambda noise: matmul(noise, root.T), jnp.zeros((), roots.dtype)

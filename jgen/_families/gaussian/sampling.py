"""Draws from Gaussian and Student-t densities. Dropped columns stay at their class's mean."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jgen._core.lapack import cholesky
from jgen._core.moments import Moments
from jgen._core.patterns import Incomplete, by_pattern
from jgen._core.products import matmul
from jgen._core.wide import Wide, take_rows
from jgen._families.gaussian.columns import Dependence
from jgen._families.gaussian.densities import GaussianDensity, TiedDensity
from jgen._families.gaussian.marginals import Correlated, firm_covariance

# A block fits a CPU's cache, and holds enough rows of each class to share its factor.
_BLOCK_CELLS, _ROWS_A_CLASS = 2**18, 64


def draw(
    density: GaussianDensity, moments: Moments, key: PRNGKeyArray, labels: Int[Array, " n"]
) -> Float[Array, "n d"]:
    """`moments` say how the columns that were dropped as dependent follow from the others."""
    if not isinstance(density, Correlated):
        scales = jnp.sqrt(density.covariance)
        return _in_blocks(
            density, lambda centres, noise, own: centres.plus(noise * take_rows(scales, own)), key, labels
        )
    covariance, kept = firm_covariance(density), density.kept
    both, identity = kept[:, None] & kept[None], jnp.eye(len(kept), dtype=covariance.dtype)
    roots = cholesky(jnp.where(both[None], covariance.reshape(-1, *both.shape), identity[None]))
    dependence = Dependence.of(moments, kept)

    def rows(centres: Wide, noise: Array, own: Array) -> Wide:
        return dependence.restored(centres.plus(_correlate(density, roots, noise, own)), lambda: ~kept[None])

    return _in_blocks(density, rows, key, labels)


def _in_blocks(
    density: GaussianDensity, rows: Callable[[Wide, Array, Array], Wide], key: PRNGKeyArray, labels: Int[Array, " n"]
) -> Float[Array, "n d"]:
    """`rows(centres, noise, labels)` turns standard noise into rows."""
    n, (k, d) = len(labels), density.locations.shape

    def of_block(key: PRNGKeyArray, own: Array) -> Array:
        for_noise, for_scale = jax.random.split(key)
        centres = take_rows(density.locations, own)
        noise = jnp.where(density.kept[None], jax.random.normal(for_noise, centres.shape, centres.dtype), 0)
        if density.dof is not None:
            dof = take_rows(density.dof, own).reshape(len(own), -1)
            noise *= jnp.sqrt(dof / jax.random.chisquare(for_scale, dof, dtype=dof.dtype))
        return rows(centres, noise, own).value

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

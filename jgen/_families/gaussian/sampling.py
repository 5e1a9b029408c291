"""Draws from Gaussian and Student-t densities. Dropped columns stay at their class's mean."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jgen._core.lapack import cholesky
from jgen._core.moments import Moments
from jgen._core.patterns import Incomplete, by_pattern
from jgen._core.products import matmul
from jgen._core.wide import take_rows
from jgen._families.gaussian.columns import Dependence
from jgen._families.gaussian.densities import GaussianDensity, TiedDensity
from jgen._families.gaussian.marginals import Correlated, firm_covariance


def draw(
    density: GaussianDensity, moments: Moments, key: PRNGKeyArray, labels: Int[Array, " n"]
) -> Float[Array, "n d"]:
    """`moments` say how the columns that were dropped as dependent follow from the others."""
    for_noise, for_scale = jax.random.split(key)
    centres = take_rows(density.locations, labels)
    noise = jnp.where(density.kept[None], jax.random.normal(for_noise, centres.shape, centres.dtype), 0)
    if density.dof is not None:
        dof = take_rows(density.dof, labels).reshape(len(labels), -1)
        noise *= jnp.sqrt(dof / jax.random.chisquare(for_scale, dof, dtype=dof.dtype))
    if not isinstance(density, Correlated):
        return centres.plus(noise * take_rows(jnp.sqrt(density.covariance), labels)).value
    rows = centres.plus(_correlate(density, noise, labels))
    return Dependence.of(moments, density.kept).restored(rows, ~density.kept[None]).value


def _correlate(density: Correlated, noise: Float[Array, "n d"], labels: Int[Array, " n"]) -> Float[Array, "n d"]:
    covariance, kept = firm_covariance(density), density.kept
    both, identity = kept[:, None] & kept[None], jnp.eye(len(kept), dtype=noise.dtype)
    roots = cholesky(jnp.where(both[None], covariance.reshape(-1, *both.shape), identity[None]))
    if isinstance(density, TiedDensity):
        widening = 1 if density.inflation is None else take_rows(jnp.sqrt(density.inflation), labels)[:, None]
        return matmul(noise, roots[0].T) * widening
    # A row to be drawn lacks every cell, so its class alone decides which factor it shares.
    block = Incomplete(noise, jnp.ones((len(noise), 1), bool), labels, jnp.zeros_like(noise[:, 0]))
    return by_pattern(_with_root, roots, block, noise, jnp.zeros_like(roots[:, 0, 0]))[0]


def _with_root(roots: Float[Array, "k d d"], _: Array, label: Int[Array, ""]) -> tuple[Any, Array]:
    root = take_rows(roots, label)
    return lambda noise: matmul(noise, root.T), jnp.zeros((), roots.dtype)

"""A summary of each class's scatter matrix S that is far smaller than S, and still merges exactly.

The columns are added up, with fixed signs, into a few probes p = Ωᵀ x. The summary holds the probes' scatter with
the columns, Ωᵀ S, and with each other, Ωᵀ S Ω. Nyström's formula then gives the part of S that the probes explain:

    Ŝ = S Ω (Ωᵀ S Ω)⁻¹ Ωᵀ S

That is S itself where a class has no more rows, or no more columns, than there are probes.
"""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jgen._families.gaussian.statistics import ScaledMoments
from jgen._numerics.linalg import add_diagonal, diagonal, whiten_firmly
from jgen._numerics.members import HardMembers, Members
from jgen._numerics.platform.dealing import Deal, sum_over_tiles, tiles_of
from jgen._numerics.platform.products import matmul
from jgen._numerics.scaling import unscaled
from jgen._numerics.special import divide
from jgen._numerics.statistics import take
from jgen._numerics.wide import Real, Wide, difference, take_rows
from jgen._registry import register

_FEWEST_PROBES, _NARROW, _LARGEST_TILE = 32, 64, 128

Sketch = Float[Array, "k probes d_and_probes"]
"""Ωᵀ S and Ωᵀ S Ω side by side, in the columns' own units."""


def probe_count(rank: int, width: int) -> int:
    return width if width <= _NARROW else min(width, max(2 * rank, _FEWEST_PROBES))


@register("jgen.SketchedMoments")
class SketchedMoments(ScaledMoments):
    """Tied moments, and a `sketch` of each class's own scatter."""

    sketch: Sketch

    @staticmethod
    def of(pooled: ScaledMoments, sketch: Sketch) -> "SketchedMoments":
        return SketchedMoments(pooled.moments, pooled.scale, pooled.rounding, pooled.unresolved, sketch)

    @staticmethod
    def of_rows(pooled: ScaledMoments, x: Real, members: Members, probes: int) -> "SketchedMoments":
        """`pooled` are the tied moments of the same rows."""
        scatter = _by_tiles if isinstance(members, HardMembers) else _by_probes
        return SketchedMoments.of(pooled, scatter(x, members, _means(pooled), probes))

    @staticmethod
    def of_scatters(full: ScaledMoments, probes: int) -> "SketchedMoments":
        with_columns = _probed(full.scatter.value, probes).mT
        return SketchedMoments.of(full.reduced_to("tied"), _with_probes(with_columns, probes))

    @property
    def layout(self) -> Any:
        return f"{self.sketch.shape[-2]} probes"

    def without_sketch(self) -> ScaledMoments:
        return ScaledMoments(self.moments, self.scale, self.rounding, self.unresolved)

    def factors(self) -> Float[Array, "k probes d"]:
        """F, for which Ŝ = Fᵀ F."""
        probes = self.sketch.shape[1]
        with_columns, inner = self.sketch[..., :-probes], self.sketch[..., -probes:]
        # A probe too small to square explains nothing.
        seen = diagonal(inner) > _least_square(inner)
        inner = add_diagonal(jnp.where(seen[:, :, None] & seen[:, None], inner, 0), (~seen).astype(inner.dtype))
        with_columns = jnp.where(seen[:, :, None], with_columns, 0)
        return matmul(whiten_firmly(inner, jnp.ones(probes, bool)).matrix, with_columns)

    def vanishes(self) -> Bool[Array, ""]:
        """Whether the rows vary, but no column by enough to square in its own units."""
        deviations = jnp.sqrt(self.moments.squares[0])
        return (deviations > 0).any() & (deviations / self.scale < 1e3 * _least_square(deviations) ** 0.5).all()

    def merge(self, other: "SketchedMoments") -> "SketchedMoments":  # type: ignore[override]
        held, added = self.moments.count.value, other.moments.count.value
        between = self._outer(difference(_means(other), _means(self)), held * divide(added, held + added))
        return SketchedMoments.of(ScaledMoments.merge(self, other), self.sketch + other.sketch + between)

    def merge_across(self, axis_name: Hashable) -> "SketchedMoments":
        pooled = ScaledMoments.merge_across(self, axis_name)
        between = self._outer(difference(_means(self), _means(pooled)), self.moments.count.value)
        return SketchedMoments.of(pooled, lax.psum(self.sketch + between, axis_name))

    def scaled(self, factor: Float[Array, ""]) -> "SketchedMoments":
        return SketchedMoments.of(ScaledMoments.scaled(self, factor), self.sketch * factor)

    def take_classes(self, classes: Int[Array, " k"]) -> "SketchedMoments":
        return replace(self, moments=self.moments.take_classes(classes), sketch=take(self.sketch, classes, 0))

    def take_columns(self, columns: Int[Array, " d"]) -> "SketchedMoments":
        raise ValueError(
            "A low-rank summary mixes its columns, so they cannot be rearranged. Summarize the rows again."
        )

    def _outer(self, gap: Float[Array, "k d"], weight: Float[Array, "k 1"]) -> Sketch:
        probes = self.sketch.shape[1]
        both = _with_probes(gap, probes)
        return (weight * both[:, -probes:])[:, :, None] * both[:, None, :]


def _least_square(like: Array) -> float:
    return float(jnp.finfo(like.dtype).tiny) ** 0.8


def _means(statistics: ScaledMoments) -> Wide:
    return unscaled(statistics.moments.mean, statistics.scale)


def _probed(rows: Float[Array, "*batch d"], probes: int) -> Float[Array, "*batch probes"]:
    """Ωᵀ row. No column is in two probes, so the probes stay distinct whatever the columns' units."""
    *batch, d = rows.shape
    # Signs keep a factor that all columns share from filling every probe. Stored summaries depend on this stream.
    signs = np.random.RandomState(0).choice([-1, 1], d).astype(rows.dtype)
    signed = jnp.pad(rows * lax.broadcast_to_rank(signs, rows.ndim), [(0, 0)] * len(batch) + [(0, -d % probes)])
    return signed.reshape(*batch, -1, probes).sum(-2)


def _with_probes(rows: Float[Array, "*batch d"], probes: int) -> Float[Array, "*batch d_and_probes"]:
    return jnp.concatenate([rows, _probed(rows, probes)], -1)


def _by_probes(x: Real, members: Members, means: Wide, probes: int) -> Sketch:
    def for_probe(probe: Int[Array, ""]) -> Array:
        def term(gaps: Float[Array, "n d"]) -> Array:
            both = _with_probes(gaps, probes)
            return both * lax.dynamic_slice_in_dim(both, gaps.shape[1] + probe, 1, 1)

        return members.sum_about(x, means, term)

    return lax.map(for_probe, jnp.arange(probes)).swapaxes(0, 1)


def _by_tiles(x: Real, members: Any, means: Wide, probes: int) -> Sketch:
    """Rows are dealt into tiles of one class each, so that each tile is one matrix product."""
    d, k = x.shape[1], members.num_classes

    def of_tile(tile: Deal) -> Float[Array, "probes d_and_probes"]:
        both = _with_probes(difference(take_rows(x, tile.rows), take_rows(means, tile.owners)[None]), probes)
        return matmul((both[:, d:] * tile.weights[:, None]).T, both)

    tiles = tiles_of(members.labels, members.weights, k, _LARGEST_TILE)
    return sum_over_tiles(of_tile, tiles, k, tiles.rows.shape[1] * (d + probes))

"""The map from numbers to their quantile bins."""

from functools import partial
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jgen._families.contract import Input, changed
from jgen._families.mapped.map import Map, check_columns
from jgen._families.mapped.options import whole_number
from jgen._numerics.members import Members
from jgen._numerics.quantiles import SortedColumn, cuts
from jgen._numerics.wide import Real, Wide, difference, leading, take_rows
from jgen._programs import program
from jgen._registry import register

_FEWEST_SAMPLE_ROWS, _SAMPLE_ROWS_EACH = 2**12, 64


@register("jgen.Binning")
class Binning(eqx.Module):
    """Column j has `sizes[j]` bins. Their values lie within `reaches` of their `centres`, and `edges` part them."""

    sizes: Int[Array, " d"]
    edges: Wide
    centres: Float[Array, "bins d"]
    reaches: Float[Array, "bins d"]


@register("jgen.maps.Bins")
class Bins(Map):
    """Each number becomes the code of its bin, from 0 up. A missing cell stays NaN.

    A column's bins hold about equal shares of the training rows, and at least three rows each. Equal values share a
    bin, so a column with few distinct values has fewer bins.

    Arguments:

    - `bins`: the most bins in a column.

    >>> import jgen
    >>> family = jgen.Mapped(Bins(2), jgen.Categorical())
    >>> jgen.learn(family, [[1], [2], [3], [5], [6], [90]], [0, 0, 0, 1, 1, 1]).map([[3.9], [4.1]]).tolist()
    [[0.0], [1.0]]
    """

    binning: Binning | None = eqx.field(repr=False)
    bins: int = eqx.field(static=True)

    def __init__(self, bins: int = 16) -> None:
        self.bins, self.binning = whole_number(bins, "bins", 2, 1024), None

    @property
    def edges(self) -> list[np.ndarray]:
        """For each column, the rising values that part its bins. A value on an edge is in the lower bin."""
        binning = jax.device_get(self._learned())
        edges = binning.edges.high.astype(np.float64) + binning.edges.low
        return [edges[: size - 1, column] for column, size in enumerate(binning.sizes)]

    def inputs(self) -> Input:
        return Input.MEASUREMENTS

    def width(self, columns: int) -> int:
        return columns

    def largest_features(self) -> np.ndarray:
        return np.asarray(self._learned().sizes) - 1

    def sample_size(self) -> int:
        return max(_FEWEST_SAMPLE_ROWS, _SAMPLE_ROWS_EACH * self.bins) if self.binning is None else 0

    def learned(self, x: Real, members: Members, key: PRNGKeyArray) -> Self:
        return self if self.binning is not None else changed(self, binning=_binning(self.bins, x, members.weights))

    def features(self, x: Real) -> Float[Array, "n d"]:
        binning, values = self._learned(), leading(x)
        check_columns(self, x.shape[1], len(binning.sizes))

        def add(codes: Array, edge: Wide) -> tuple[Array, None]:
            return codes + (difference(x, edge[None]) > 0).astype(codes.dtype), None

        codes = lax.scan(add, jnp.zeros_like(values), binning.edges, unroll=5)[0]
        return jnp.where(jnp.isnan(values), jnp.nan, jnp.minimum(codes, binning.sizes.astype(codes.dtype)[None] - 1))

    def rows(self, features: Float[Array, "n d"], key: PRNGKeyArray | None) -> Float[Array, "n d"]:
        binning, codes = self._learned(), jnp.where(features >= 0, features, 0).astype(jnp.int32)
        centres, reaches = (jnp.take_along_axis(a, codes, 0, mode="clip") for a in (binning.centres, binning.reaches))
        offsets = 0 if key is None else jax.random.uniform(key, codes.shape, centres.dtype, -1, 1)
        return jnp.where(features >= 0, centres + offsets * reaches, jnp.nan)

    def _learned(self) -> Binning:
        if self.binning is None:
            raise ValueError("These bins have yet to be learned. Use those of a fitted model: model.family.map.")
        return self.binning


@partial(program, static_argnums=0)
def _binning(bins: int, x: Real, weights: Float[Array, " n"]) -> Binning:
    def of_column(values: Real) -> tuple[Array, tuple[Wide, Array, Array]]:
        column = SortedColumn.of(values, weights)
        places = cuts(column, bins)
        starts, stops = jnp.pad(places, (1, 0)), jnp.append(places, column.observed)
        below, above = take_rows(column.values, places - 1), take_rows(column.values, places)
        edges = below.plus(difference(above, below) / 2)
        centres, deviations = lax.map(lambda ends: column.mean_between(*ends), (starts, stops))
        # A uniform draw has the bin's own mean deviation, unless that would take it out of the bin.
        room_below = jnp.append(jnp.inf, difference(centres[1:], edges))
        room_above = jnp.append(jnp.where(places < column.observed, difference(edges, centres[:-1]), jnp.inf), jnp.inf)
        reaches = jnp.clip(jnp.minimum(room_below, room_above), 0, 2 * deviations)
        return 1 + (places < column.observed).sum(dtype=jnp.int32), (edges, centres.value, reaches)

    sizes, tables = jax.vmap(of_column, 1, (0, 1))(x)
    return Binning(sizes, *tables)

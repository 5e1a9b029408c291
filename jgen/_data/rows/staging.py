"""The forms in which rows cross to a device, and how a compiled program opens them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, DTypeLike, Float, Int, PyTree, Shaped

from jgen._numerics.entries import Tiles
from jgen._numerics.platform.sizes import round_up
from jgen._numerics.wide import Wide, take_rows

TILE_WIDTH = 8
ALIGNMENT = 64
_FEW_TILES, _MANY_TILES = 2**12, 2**15

# glibc hands freed memory back at once until it has freed a larger piece. Every block would then get fresh pages,
# which take longer to touch than the block does to compute.
np.empty(31 * 2**20, np.uint8)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Packed:
    """Rows of unequal length, end to end, with each tile's row and first entry. Sequences have no `columns`."""

    values: Float[Array, " entries"]
    columns: Int[Array, " entries"] | None
    row_starts: Int[Array, " n_plus_1"]
    tile_rows: Int[Array, " t"]
    tile_starts: Int[Array, " t"]
    width: int = field(metadata={"static": True})

    def open(self) -> Tiles:
        entries = self.tile_starts[:, None] + jnp.arange(TILE_WIDTH, dtype=jnp.int32)[None]
        filled = entries < take_rows(self.row_starts, self.tile_rows + 1)[:, None]
        if self.columns is None:
            columns, padding = entries - take_rows(self.row_starts, self.tile_rows)[:, None], -1
        else:
            columns, padding = self._tiled(self.columns), 0
        values = jnp.where(filled, self._tiled(self.values), padding)
        return Tiles(values, columns, self.tile_rows, (len(self.row_starts) - 1, self.width))

    def _tiled(self, flat: Array) -> Array:
        return jax.vmap(lambda start: jax.lax.dynamic_slice_in_dim(flat, start, TILE_WIDTH))(self.tile_starts)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Uncast:
    """A matrix on a device, to be cast one block at a time."""

    values: Shaped[Array, "n d"]
    dtype: np.dtype = field(metadata={"static": True})
    wide: bool = field(metadata={"static": True})

    def open(self) -> Wide | Float[Array, "n d"]:
        high = self.values.astype(self.dtype)
        if not self.wide:
            return high
        if jnp.issubdtype(self.values.dtype, jnp.integer):
            low = (self.values & 0xFFF).astype(self.dtype)
            return Wide((self.values >> 12).astype(self.dtype) * 0x1000, jnp.zeros_like(low)).plus(low)
        high = jax.lax.optimization_barrier(high)
        return Wide(high, (self.values - high.astype(self.values.dtype)).astype(self.dtype))


def is_staged(node: object) -> bool:
    return isinstance(node, Packed | Uncast)


def open_staged(x: PyTree) -> PyTree:
    return jax.tree.map(lambda node: node.open() if is_staged(node) else node, x, is_leaf=is_staged)


def aligned(shape: tuple[int, ...], dtype: DTypeLike, allocate: Callable[..., np.ndarray] = np.empty) -> np.ndarray:
    """A new array that JAX's CPU back end can use without copying it."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    buffer = allocate(size + ALIGNMENT, np.uint8)
    start = -buffer.ctypes.data % ALIGNMENT
    return buffer[start : start + size].view(dtype).reshape(shape)


def padded(part: np.ndarray, shape: tuple[int, ...], dtype: DTypeLike, fill: int = 0) -> np.ndarray:
    """`part`, cast and padded to `shape`."""
    if part.shape == shape and part.dtype == dtype and part.flags.c_contiguous:
        return part
    result = aligned(shape, dtype) if part.size > 2**14 else np.empty(shape, dtype)
    # A value that overflows becomes infinite, which the checks then report.
    with np.errstate(over="ignore", invalid="ignore"):
        result[tuple(map(slice, part.shape))] = part
    result[len(part) :] = fill
    if part.shape[1:] != shape[1:]:
        result[:, part.shape[1] :] = fill
    return result


def joined(parts: Sequence[np.ndarray]) -> np.ndarray:
    """A copy of `parts`, end to end, that needs no further copy to become a block."""
    shape = sum(map(len, parts)), *parts[0].shape[1:]
    result = aligned(shape, np.result_type(*{part.dtype for part in parts}))
    return np.concatenate(parts, out=result)


def tile_capacity(tiles: int) -> int:
    """Room for `tiles`. Padding costs a large block more than another compilation would."""
    return round_up(max(tiles, 64), bits=4 if tiles > _MANY_TILES else 2 if tiles > _FEW_TILES else 1)

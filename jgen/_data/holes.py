"""Finding the missing cells that a family cannot simply skip."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from jgen._data.dataset import Dataset
from jgen._data.rows.placement import fetch
from jgen._families.contract import Keys, Reader, by_part, part_at
from jgen._programs import program

_CELLS_AT_ONCE = 2**20


def unskipped_parts(reader: Reader) -> list[Keys]:
    return [keys for keys, skips in by_part(reader, reader.skips_missing()) if not skips]


def has_missing(data: Dataset) -> bool | Bool[Array, ""]:
    """Whether an input whose missing cells cannot be skipped has one."""
    found: Any = False
    for keys in unskipped_parts(data.reader):
        array = part_at(data.x, keys).array
        if array.dtype.kind not in "biu":
            # The largest value is NaN if any is.
            found |= _any_nan(array) if isinstance(array, jax.Array) else bool(np.isnan(array.max()))
    return found


@program
def _any_nan(array: Array) -> Bool[Array, ""]:
    return jnp.isnan(array).any()


def in_pattern_order(data: Dataset, rows: Int[np.ndarray, " n"]) -> Int[np.ndarray, " n"]:
    """`rows` of host data, with those that lack the same cells together, so that few blocks repeat a pattern's work."""
    # A collision of keys costs time and changes no result.
    rng, keys = np.random.default_rng(0), np.zeros(len(rows), np.uint64)
    for part in unskipped_parts(data.reader):
        array = part_at(data.x, part).array
        salts = rng.integers(2**64, size=-(-array.shape[1] // 8), dtype=np.uint64)
        step = max(1, _CELLS_AT_ONCE // array.shape[1])
        for start in range(0, len(rows), step):
            keys[start : start + step] += np.packbits(np.isnan(array[rows[start : start + step]]), 1) @ salts
    if data.y is not None and data.y.ndim == 1:
        keys += fetch(data.y)[rows].astype(np.int64).view(np.uint64)
    return rows[np.argsort(keys)]

"""Finding the missing cells that a tied or full Gaussian cannot simply skip."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Int

from jgen._data.dataset import Dataset
from jgen._data.rows.placement import fetch
from jgen._families.product import part_at
from jgen._generative.missing import correlated_parts

_CELLS_AT_ONCE = 2**20


def has_missing(data: Dataset) -> Any:
    """Whether a tied or full Gaussian has a missing cell: a bool, or a traced one."""
    found: Any = False
    for keys in correlated_parts(data.reader):
        array = part_at(data.x, keys).array
        if array.dtype.kind not in "biu":
            # The largest value is NaN if any is.
            found |= jnp.isnan(array).any() if isinstance(array, jax.Array) else bool(np.isnan(array.max()))
    return found


def in_pattern_order(data: Dataset, rows: Int[np.ndarray, " n"]) -> Int[np.ndarray, " n"]:
    """`rows` of host data, with those that lack the same cells together, so that few blocks repeat a pattern's work."""
    # A collision of keys costs time and changes no result.
    rng, keys = np.random.default_rng(0), np.zeros(len(rows), np.uint64)
    for part in correlated_parts(data.reader):
        array = part_at(data.x, part).array
        salts = rng.integers(2**64, size=-(-array.shape[1] // 8), dtype=np.uint64)
        step = max(1, _CELLS_AT_ONCE // array.shape[1])
        for start in range(0, len(rows), step):
            keys[start : start + step] += np.packbits(np.isnan(array[rows[start : start + step]]), 1) @ salts
    if data.y is not None and data.y.ndim == 1:
        keys += fetch(data.y)[rows].astype(np.int64).view(np.uint64)
    return rows[np.argsort(keys)]

"""The largest code in each column, for families that read their size from the rows."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Shaped

from jgen._data.dataset import Dataset
from jgen._families.contract import Family, Input, inputs_of
from jgen._numerics.checks import is_traced

_CELLS_AT_ONCE = 2**22
_ROWS_IN_LINE = 64


def largest_codes(family: Family, data: Dataset) -> Any:
    """For each input of `family`, its column maxima over the rows that have weight, or None."""
    weights = None if is_traced(data.weights) else data.weights
    return jax.tree.map(partial(_of_source, weights), inputs_of(family), data.x)


def _of_source(weights: Any, kind: Input, source: Any) -> np.ndarray | None:
    if kind is not Input.CODES or is_traced(source.array):
        return None
    codes = source.array
    if isinstance(codes, jax.Array) or isinstance(weights, jax.Array):
        with jax.core.eval_context():
            return np.asarray(_on_device(codes, weights))
    if codes.dtype.kind in "biu" and weights is None:
        return _column_maxima(codes)

    def of_rows(rows: slice) -> np.ndarray:
        counted = True if weights is None else weights[rows, None] > 0
        return codes[rows].max(0, initial=0, where=counted & np.isfinite(codes[rows]))

    step = max(1, _CELLS_AT_ONCE // codes.shape[1])
    return np.max([of_rows(slice(start, start + step)) for start in range(0, len(codes), step)], 0)


def _column_maxima(codes: Shaped[np.ndarray, "n d"]) -> Shaped[np.ndarray, " d"]:
    """NumPy reduces short rows slowly, so they are laid end to end first."""
    whole = len(codes) // _ROWS_IN_LINE * _ROWS_IN_LINE if codes.flags.c_contiguous else 0
    lines = codes[:whole].reshape(-1, _ROWS_IN_LINE * codes.shape[1]).max(0, initial=0)
    return np.maximum(lines.reshape(_ROWS_IN_LINE, -1).max(0), codes[whole:].max(0, initial=0))


@jax.jit
def _on_device(codes: Shaped[Array, "n d"], weights: Shaped[Array, " n"] | None) -> Float[Array, " d"]:
    counted = jnp.isfinite(codes) if weights is None else jnp.isfinite(codes) & weights.astype(bool)[:, None]
    return jnp.where(counted, codes.astype(jnp.float32), 0).max(0)

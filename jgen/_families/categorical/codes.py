"""The largest code in each column, wherever the rows lie."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Shaped

from jgen._programs import program

_CELLS_AT_ONCE = 2**22
_ROWS_IN_LINE = 64


def column_maxima(codes: Any, weights: Any) -> Shaped[np.ndarray, " d"]:
    """Over the rows that have weight. `codes` and `weights` are concrete, in NumPy or JAX."""
    if isinstance(codes, jax.Array) or isinstance(weights, jax.Array):
        with jax.core.eval_context():
            return np.asarray(_on_device(codes, weights))
    if codes.dtype.kind in "biu" and weights is None:
        return _of_integers(codes)

    def of_rows(rows: slice) -> np.ndarray:
        counted = True if weights is None else weights[rows, None] > 0
        return codes[rows].max(0, initial=0, where=counted & np.isfinite(codes[rows]))

    step = max(1, _CELLS_AT_ONCE // codes.shape[1])
    return np.max([of_rows(slice(start, start + step)) for start in range(0, len(codes), step)], 0)


def _of_integers(codes: Shaped[np.ndarray, "n d"]) -> Shaped[np.ndarray, " d"]:
    """NumPy reduces short rows slowly, so they are laid end to end first."""
    whole = len(codes) // _ROWS_IN_LINE * _ROWS_IN_LINE if codes.flags.c_contiguous else 0
    lines = codes[:whole].reshape(-1, _ROWS_IN_LINE * codes.shape[1]).max(0, initial=0)
    return np.maximum(lines.reshape(_ROWS_IN_LINE, -1).max(0), codes[whole:].max(0, initial=0))


@program
def _on_device(codes: Shaped[Array, "n d"], weights: Shaped[Array, " n"] | None) -> Float[Array, " d"]:
    counted = jnp.isfinite(codes) if weights is None else jnp.isfinite(codes) & weights.astype(bool)[:, None]
    return jnp.where(counted, codes.astype(jnp.float32), 0).max(0)

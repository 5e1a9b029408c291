"""A single row, or rows with several leading axes, as the matrix that a rule takes."""

import contextlib
import math
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree

from jgen._data.rows.sources import numbers
from jgen._families.contract import Keys, Widths
from jgen._numerics.errors import DataError

Shape = tuple[int, ...]


def as_matrices(widths: Widths, x: PyTree) -> tuple[PyTree, Shape | None]:
    """`x` with one axis of rows, and the axes that it had, or None if it had just that one."""
    if getattr(x, "ndim", None) == 2:
        return x, None
    expected = dict(widths)
    found: dict[Keys, Shape | None] = {}

    def flattened(part: Any, keys: Keys) -> Any:
        if isinstance(part, Mapping):
            return {name: flattened(inside, (*keys, name)) for name, inside in part.items()}
        if keys not in expected:
            return part
        width = expected[keys]
        if isinstance(part, list | tuple) and width is not None:
            part = numbers(part, "{x}", {"part": keys})
        dense = isinstance(part, np.ndarray | jax.Array) and (part.dtype != object or width is not None)
        # A vector of another length is more likely a column than a row, and is refused as one.
        if not dense or part.ndim in (0, 2) or (part.ndim == 1 and width not in (None, len(part))):
            found[keys] = None
            return part
        found[keys] = part.shape[:-1]
        return part.reshape(math.prod(part.shape[:-1]), part.shape[-1])

    x = flattened(x, ())
    if len(batches := set(found.values())) > 1:
        shapes = ", ".join(f"{'.'.join(keys)} has {'one' if axes is None else axes}" for keys, axes in found.items())
        raise DataError(f"The parts of x must have the same leading axes, but {shapes}.")
    return x, next(iter(batches), None)


@contextlib.contextmanager
def naming_rows(batch: Shape) -> Iterator[None]:
    """An error gives its row's place along each of the `batch` axes."""
    try:
        yield
    except DataError as error:
        if len(batch) < 2 or "row" not in error.place:
            raise
        raise error.reworded(row=tuple(map(int, np.unravel_index(error.place["row"], batch)))) from None

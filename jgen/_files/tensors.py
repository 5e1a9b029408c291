"""The arrays of a file, seen as a tree of folders."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from jgen._data.storage import Arrays
from jgen._numerics.wide import Wide

Shape = tuple[int | None, ...]
"""None stands for any length."""


class UnknownError(Exception):
    """A file holds something that this version has no meaning for."""


@dataclass(frozen=True)
class Folder:
    """The arrays whose names start with `prefix`. Taking one removes it, so that leftovers show."""

    arrays: Arrays
    dtype: np.dtype
    prefix: str = ""

    def __truediv__(self, name: str | int) -> "Folder":
        return Folder(self.arrays, self.dtype, f"{self.prefix}{name}/")

    def __contains__(self, name: str) -> bool:
        return self.prefix + name in self.arrays

    def put(self, name: str, value: Any) -> None:
        if not isinstance(value, Wide):
            self.arrays[self.prefix + name] = np.asarray(value, self.dtype)
            return
        self.put(name, value.high)
        if np.asarray(value.low).any():
            self.put(f"{name}.low", value.low)

    def take(self, name: str, shape: Shape | None = None) -> np.ndarray:
        array = self.arrays.pop(self.prefix + name)
        fits = shape is None or (
            array.ndim == len(shape) and all(n in (None, own) for n, own in zip(shape, array.shape, strict=True))
        )
        if array.dtype != self.dtype or not fits:
            raise ValueError(f"{self.prefix + name} cannot be {array.dtype} of shape {array.shape}")
        return array

    def take_wide(self, name: str, shape: Shape) -> Wide:
        high = self.take(name, shape)
        low = self.take(f"{name}.low", high.shape) if f"{name}.low" in self else np.zeros_like(high)
        if not (np.isfinite(high).all() and np.isfinite(low).all()):
            raise ValueError(f"{self.prefix + name} is not finite")
        return jax.device_put(Wide(high, low))  # type: ignore[arg-type]


def known(name: Any, choices: Any, what: str) -> Any:
    if name not in choices:
        raise UnknownError(f"the {what} {name!r:.60}")
    return name

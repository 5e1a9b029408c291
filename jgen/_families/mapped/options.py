"""Checks of the settings of whatever learns from a sample."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jgen._numerics.checks import positive


def whole_number(value: Any, name: str, least: int, most: int = 2**31 - 1) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or not least <= value <= most:
        raise ValueError(f"{name} must be a whole number from {least} to {most:,}, not {value!r}.")
    return int(value)


def seed_array(seed: int) -> Any:
    """As an array, so that another seed does not recompile."""
    return np.array(whole_number(seed, "seed", 0), np.int32)


def positive_number(value: ArrayLike, name: str) -> Any:
    if np.ndim(number := positive(value, name)):
        raise ValueError(f"{name} must be a single number, but its shape is {np.shape(number)}.")
    return number

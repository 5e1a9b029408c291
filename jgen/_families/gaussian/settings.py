"""A Gaussian's settings: their checks, and the values that held-out scores may choose from."""

from collections.abc import Hashable, Sequence
from typing import Any, Literal, get_args

import numpy as np

from jgen._numerics.checks import non_negative, positive
from jgen.conjugate import NormalInverseWishart

Target = Literal["diag", "spherical"]

USUAL_RANK = 16
TAILS = 5.0, 2.0, 20.0, 100.0, 1000.0
"""Degrees of freedom. Nearly all real data have heavier tails than a Gaussian's."""
MEAN_STRENGTHS = 1.0, 0.25, 0.5, 2.0, 4.0
STRENGTHS = None, 4.0, 16.0, 64.0, 256.0, 1024.0, 4096.0
"""None is the strength that the default prior chooses for itself."""


def check_together(prior: object, **of_default_prior: object) -> None:
    if prior is not None and not isinstance(prior, NormalInverseWishart):
        raise TypeError(f"prior must be a jgen.conjugate.NormalInverseWishart, not {type(prior).__name__}.")
    for name, value in of_default_prior.items():
        if prior is not None and value is not None:
            raise ValueError(f"Pass {name} or prior, not both: a whole prior has its own {name}.")


def check_needs(name: str, value: object, needed_name: str, needed: object) -> None:
    if value is not None and needed is None:
        raise ValueError(f"{name} has no effect without {needed_name}.")


def checked_rank(rank: Any) -> int:
    if rank is not None and (isinstance(rank, bool) or not isinstance(rank, int | np.integer) or rank < 1):
        raise ValueError(f"rank must be a whole number from 1, not {rank!r}.")
    return USUAL_RANK if rank is None else int(rank)


def single(value: Any, name: str) -> Any:
    """One positive number."""
    if (value := positive(value, name)).ndim:
        raise ValueError(f"{name} must be a single number, but its shape is {value.shape}.")
    return value


def sphericity_of(target: Target) -> Any:
    """The target as a number, so that trying the other one compiles nothing."""
    if target not in get_args(Target):
        raise ValueError(f"target must be one of {get_args(Target)}, not {target!r}.")
    return np.array(float(target == "spherical"))


def still_open(**settings: tuple[bool, Sequence[Any]]) -> dict[Hashable, Sequence[Any]]:
    return {name: values for name, (is_open, values) in settings.items() if is_open}


def as_fields(chosen: dict[Hashable, Any]) -> dict[str, Any]:
    """The fields of a `Gaussian` that hold the `chosen` settings."""
    fields = {}
    for name, value in chosen.items():
        if name == "tail_dof":
            fields["tail_dof"] = single(value, "tail_dof")
        elif name == "mean_strength":
            fields["mean_strength"] = single(value, "mean_strength")
        elif name == "target":
            fields["sphericity"] = sphericity_of(value)
        elif name == "strength":
            fields["tried_strength"] = non_negative(0 if value is None else value, "strength")
        else:
            raise ValueError(f"A Gaussian has no setting {name!r}.")
    return fields

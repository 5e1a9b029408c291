"""A Gaussian whose prior keeps it well conditioned, as the experts of `fit_auto` use it."""

from collections.abc import Hashable, Sequence
from typing import Any, Self

import equinox as eqx
import numpy as np
from jaxtyping import PyTree

from jgen._families.contract import NEEDS_CARE, Family, Method, changed
from jgen._families.wrapper import WrappedDensity, Wrapper
from jgen._registry import register


@register("jgen.Shrunk")
class Shrunk(Wrapper):
    """The quick version of `family`, with only the given `values` of some of its fields left open.

    The careful version tells a singular scatter from a nearly singular one, at several times the cost. That matters
    little to standardised features under a prior of a set strength, and held-out scores judge the result.
    """

    values: tuple[tuple[str, tuple[float, ...]], ...] = eqx.field(static=True, repr=False)

    def __init__(self, family: Family, **values: tuple[float, ...]) -> None:
        self.family, self.values = family.quick(), tuple(values.items())

    def kind(self) -> str:
        return self.family.kind()

    def quick(self) -> Self:
        return self

    def needs_care(self, statistics: PyTree) -> bool:
        return False

    def estimate(self, statistics: PyTree, method: Method) -> tuple[WrappedDensity, PyTree]:
        density, faults = super().estimate(statistics, method)
        return density, {text: mask for text, mask in faults.items() if text != NEEDS_CARE}

    def open_settings(self) -> dict[Hashable, Sequence[Any]]:
        return dict(self.values)

    def with_settings(self, chosen: dict[Hashable, Any]) -> Self:
        fields = {str(name): np.array(value, np.float64) for name, value in chosen.items()}
        return changed(self, family=changed(self.family, **fields), values=())

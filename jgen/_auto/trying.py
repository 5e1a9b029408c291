"""A family with a shorter list of settings to try."""

from collections.abc import Hashable, Sequence
from typing import Any

import equinox as eqx
import numpy as np

from jgen._families.contract import Family, changed
from jgen._families.wrapper import Wrapper


class Trying(Wrapper):
    """Leaves open only the given `values` of some fields of `family`, and gives way to it once they are chosen."""

    values: tuple[tuple[str, tuple[float, ...]], ...] = eqx.field(static=True)

    def __init__(self, family: Family, **values: tuple[float, ...]) -> None:
        self.family, self.values = family, tuple(values.items())

    def kind(self) -> str:
        return self.family.kind()

    def open_settings(self) -> dict[Hashable, Sequence[Any]]:
        return dict(self.values)

    def with_settings(self, chosen: dict[Hashable, Any]) -> Any:
        return changed(self.family, **{str(name): np.array(value, np.float64) for name, value in chosen.items()})

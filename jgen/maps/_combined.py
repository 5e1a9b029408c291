"""Maps made of maps: one after another, or side by side."""

from collections.abc import Mapping
from itertools import accumulate
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from jgen._families.contract import Input, changed
from jgen._families.mapped.function import Function, applied, held
from jgen._families.mapped.map import Map, columns_of, faults_through, features_of
from jgen._numerics.checks import Faults
from jgen._numerics.members import Members
from jgen._registry import register


@register("jgen.maps.Function")
class _OfEachRow(Map):
    function: PyTree

    def features(self, x: Float[Array, "n d"]) -> Float[Array, "n m"]:
        return applied(self.function, x)

    def faults(self, x: Float[Array, "n d"], *, fitting: bool) -> Faults:
        features = self.features(x)
        lost = jnp.isnan(features).any(1) & ~jnp.isnan(x).any(1)
        invalid = jnp.isinf(features).any(1) | lost
        return {"the map must give finite values, or NaN in place of a missing cell": invalid[:, None]}


def _as_map(given: object, owner: str) -> Map:
    if isinstance(given, type) or not callable(given):
        raise TypeError(f"{owner} takes maps, such as NormalScores(), or functions of a row, not {given!r:.60}.")
    return given if isinstance(given, Map) else _OfEachRow(held(given))


@register("jgen.maps.Chain")
class Chain(Map):
    """Each map applied to the features of the one before. Each learns from those features.

    Arguments:

    - `maps`: one or more maps, or functions of a row. Only the first may take a dict.

    >>> Chain(jnp.abs, jnp.sqrt)([[-4, 9]]).tolist()
    [[2.0, 3.0]]
    """

    maps: tuple[Map, ...]

    def __init__(self, *maps: Map | Function) -> None:
        self.maps = tuple(_as_map(each, "Chain") for each in maps)
        if not maps or not all(isinstance(each.inputs(), Input) for each in self.maps[1:]):
            raise ValueError("A Chain needs at least one map, and only the first may take a dict.")

    def inputs(self) -> PyTree[Input]:
        return self.maps[0].inputs()

    def faults(self, x: PyTree, *, fitting: bool) -> PyTree:
        *earlier, last = self.maps
        return faults_through(Chain(*earlier), last, x, fitting=fitting) if earlier else last.faults(x, fitting=fitting)

    def features(self, x: PyTree) -> Float[Array, "n m"]:
        for each in self.maps:
            x = each.features(x)
        return x

    def width(self, columns: PyTree[int]) -> int:
        return self._widths(columns)[-1]

    def row_cells(self, columns: PyTree[int]) -> int:
        return max(each.row_cells(width) for each, width in zip(self.maps, self._widths(columns), strict=False))

    def _widths(self, columns: PyTree[int]) -> list[Any]:
        return list(accumulate(self.maps, lambda width, each: each.width(width), initial=columns))

    def fills_missing(self) -> bool:
        return any(each.fills_missing() for each in self.maps)

    def largest_features(self) -> np.ndarray | None:
        return self.maps[-1].largest_features()

    def rows(self, features: Float[Array, "n m"], key: PRNGKeyArray | None) -> PyTree:
        for number, each in enumerate(reversed(self.maps)):
            features = each.rows(features, None if key is None else jax.random.fold_in(key, number))
        return features

    def sample_size(self) -> int:
        return max(each.sample_size() for each in self.maps)

    def learned(self, x: PyTree, members: Members, key: PRNGKeyArray) -> Self:
        maps = list(self.maps)
        for number in range(len(maps)):
            maps[number] = maps[number].learned(x, members, key)
            if any(later.sample_size() for later in maps[number + 1 :]):
                x = features_of(maps[number], x)
        return changed(self, maps=tuple(maps))


@register("jgen.maps.Joined")
class Joined(Map):
    """A map for each part of a dict. Their features stand side by side, in the alphabetical order of the names.

    Arguments:

    - `parts`: a map, or a function of a row, for each name.

    >>> Joined({"b": jnp.sqrt, "a": jnp.abs})({"a": [[-1]], "b": [[4, 9]]}).tolist()
    [[1.0, 2.0, 3.0]]
    """

    parts: dict[str, Map]
    widths: tuple[int, ...] | None = eqx.field(static=True, repr=False)
    """How many features each part gives. This is known once the parts have seen rows."""

    def __init__(self, parts: Mapping[str, Map | Function]) -> None:
        if not isinstance(parts, Mapping) or not parts or not all(isinstance(name, str) for name in parts):
            raise TypeError('Joined takes a dict of maps, as in Joined({"size": NormalScores(), "kind": OneHot()}).')
        self.parts, self.widths = {name: _as_map(parts[name], "Joined") for name in sorted(parts)}, None

    def inputs(self) -> dict[str, Any]:
        return {name: part.inputs() for name, part in self.parts.items()}

    def faults(self, x: dict[str, Any], *, fitting: bool) -> dict[str, Any]:
        return {name: part.faults(x[name], fitting=fitting) for name, part in self.parts.items()}

    def features(self, x: dict[str, Any]) -> Float[Array, "n m"]:
        return jnp.concatenate([part.features(x[name]) for name, part in self.parts.items()], 1)

    def width(self, columns: dict[str, Any]) -> int:
        return sum(part.width(columns[name]) for name, part in self.parts.items())

    def row_cells(self, columns: dict[str, Any]) -> int:
        return sum(part.row_cells(columns[name]) for name, part in self.parts.items())

    def fills_missing(self) -> bool:
        return all(part.fills_missing() for part in self.parts.values())

    def largest_features(self) -> np.ndarray | None:
        known = [largest for part in self.parts.values() if (largest := part.largest_features()) is not None]
        return np.concatenate(known) if len(known) == len(self.parts) else None

    def rows(self, features: Float[Array, "n m"], key: PRNGKeyArray | None) -> dict[str, Any]:
        if self.widths is None:
            return super().rows(features, key)
        pieces = jnp.split(features, list(accumulate(self.widths[:-1])), 1)
        keys = [None] * len(pieces) if key is None else jax.random.split(key, len(pieces))
        return {name: part.rows(pieces[i], keys[i]) for i, (name, part) in enumerate(self.parts.items())}

    def sample_size(self) -> int:
        return max(part.sample_size() for part in self.parts.values())

    def learned(self, x: dict[str, Any], members: Members, key: PRNGKeyArray) -> Self:
        parts = {name: part.learned(x[name], members, key) for name, part in self.parts.items()}
        widths = tuple(part.width(columns_of(part, x[name])) for name, part in parts.items())
        return changed(self, parts=parts, widths=widths)

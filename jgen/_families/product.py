"""A family made of families."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jgen._families.contract import Density, Family, Method, Reader
from jgen._numerics.members import Members


class ProductDensity(Density):
    parts: dict[str, Density]

    def log_likelihood(self, x: dict[str, Any], *, relative: bool = False) -> Float[Array, "n k"]:
        terms = [part.log_likelihood(x[name], relative=relative) for name, part in self.parts.items()]
        return jax.tree.reduce(jnp.add, terms)


class Product(Family):
    """Named groups of columns, independent given the class. Its input is a dict with the same keys."""

    parts: dict[str, Family]

    def __init__(self, parts: Mapping[str, Family]) -> None:
        if not parts:
            raise ValueError("A Product needs at least one part.")
        for name, part in parts.items():
            if not isinstance(name, str) or not isinstance(part, Family):
                raise TypeError(f"A Product maps names to families, such as Poisson(), not {name!r} to {part!r}.")
        self.parts = dict(parts)

    def may_have_faults(self, x: dict[str, Any]) -> Bool[Array, ""]:
        return jax.tree.reduce(jnp.logical_or, self._each(lambda part, own: part.may_have_faults(own), x))

    def faults(self, x: dict[str, Any], *, fitting: bool) -> dict[str, Any]:
        return self._each(lambda part, own: part.faults(own, fitting=fitting), x)

    def summarize(self, x: dict[str, Any], members: Members) -> dict[str, Any]:
        return self._each(lambda part, own: part.summarize(own, members), x)

    def estimate(self, statistics: dict[str, Any], method: Method) -> tuple[ProductDensity, dict[str, Any]]:
        return _gathered(self._each(lambda part, own: part.estimate(own, method), statistics))

    def quick(self) -> "Product":
        parts = self._each(lambda part: part.quick())
        return self if all(parts[name] is part for name, part in self.parts.items()) else Product(parts)

    def needs_care(self, statistics: dict[str, Any]) -> Bool[Array, ""]:
        return jax.tree.reduce(jnp.logical_or, self._each(lambda part, own: part.needs_care(own), statistics))

    def estimate_held(self, statistics: dict[str, Any], anchor: dict[str, Any], method: Method) -> Any:
        return _gathered(self._each(lambda part, *own: part.estimate_held(*own, method), statistics, anchor))

    def log_prior(self, density: ProductDensity, anchor: dict[str, Any], method: Method) -> Float[Array, ""] | float:
        return sum(self._each(lambda part, *own: part.log_prior(*own, method), density.parts, anchor).values())

    def inputs(self) -> dict[str, Any]:
        return {name: part.inputs() for name, part in self.parts.items()}

    def cells(self, width: dict[str, Any], num_classes: int) -> int:
        return sum(self._each(lambda part, own: part.cells(own, num_classes), width).values())

    def sized(self, maxima: dict[str, Any]) -> "Product":
        return Product(self._each(lambda part, own: part.sized(own), maxima))

    def posterior(self, statistics: dict[str, Any]) -> dict[str, Any]:
        return self._each(lambda part, own: part.posterior(own), statistics)

    def log_evidence(self, statistics: dict[str, Any]) -> Float[Array, ""]:
        return jax.tree.reduce(jnp.add, self._each(lambda part, own: part.log_evidence(own), statistics))

    def _each(self, apply: Callable[..., Any], *trees: dict[str, Any]) -> dict[str, Any]:
        return {name: apply(part, *(tree[name] for tree in trees)) for name, part in self.parts.items()}


def _gathered(estimates: dict[str, Any]) -> tuple[ProductDensity, dict[str, Any]]:
    densities, faults = ({name: pair[i] for name, pair in estimates.items()} for i in (0, 1))
    return ProductDensity(densities), faults


def parts_of(reader: Reader) -> list[tuple[tuple[str, ...], Reader]]:
    """Each family that is not a `Product`, with the keys that lead to it."""
    if not isinstance(reader, Product):
        return [((), reader)]
    return [((name, *keys), own) for name, part in reader.parts.items() for keys, own in parts_of(part)]


def part_at(tree: Any, keys: tuple[str, ...]) -> Any:
    """What belongs to one part, out of a product's density, statistics or rows."""
    for name in keys:
        tree = tree.parts[name] if isinstance(tree, Product | ProductDensity) else tree[name]
    return tree


def map_parts(apply: Callable[..., Any], family: Family, *trees: Any, into: Callable[[Any], Any] = dict) -> Any:
    """`apply(part, *its own of trees)` for each family that is not a `Product`, gathered by `into`."""
    if not isinstance(family, Product):
        return apply(family, *trees)
    own = {name: [part_at(tree, (name,)) for tree in (family, *trees)] for name in family.parts}
    return into({name: map_parts(apply, *own[name], into=into) for name in own})

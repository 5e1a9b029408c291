"""A family made of families, which are independent given the class.

log p(x | c) = Σ over parts of log p(x[part] | c)
"""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from jgen._families.contract import Density, Family, LeftOut, Method, elastic_of
from jgen._numerics.members import Members
from jgen._numerics.padding import Axes, Size
from jgen._numerics.wide import Wide
from jgen._registry import register

Parts = dict[str, Any]


@register("jgen.ProductDensity")
class ProductDensity(Density):
    parts: dict[str, Density]

    def log_likelihood(self, x: Parts, *, relative: bool = False) -> Float[Array, "n k"]:
        return jax.tree.reduce(jnp.add, _ask(self.parts, "log_likelihood", x, relative=relative))

    def sample(self, key: PRNGKeyArray, labels: Int[Array, " n"]) -> Parts:
        return self.sample_of_lengths(key, labels, None, 0)

    def sample_of_lengths(self, key: PRNGKeyArray, labels: Int[Array, " n"], lengths: PyTree, longest: int) -> Parts:
        keys = {}
        for name in self.parts:
            key, keys[name] = jax.random.split(key)
        return _ask(self.parts, "sample_of_lengths", keys, labels, lengths, longest)

    def axes(self) -> Axes:
        return {"parts": "k d"}

    def marginal(self) -> "ProductDensity":
        return ProductDensity(_ask(self.parts, "marginal"))

    def take_classes(self, classes: Int[Array, " m"]) -> "ProductDensity | None":
        parts = _ask(self.parts, "take_classes", classes)
        return None if any(part is None for part in parts.values()) else ProductDensity(parts)

    def impute(self, x: Parts, probabilities: Float[Array, "n k"]) -> Parts:
        return _ask(self.parts, "impute", x, probabilities)

    def can_impute(self) -> Parts:
        return _ask(self.parts, "can_impute")


@register("jgen.Product")
class Product(Family[Parts, ProductDensity]):
    """Named groups of columns, independent given the class. Its input is a dict with the same keys.

    Arguments:

    - `parts`: a family for each name.

    >>> import jgen
    >>> family = Product({"words": jgen.Multinomial(), "flags": jgen.Bernoulli()})
    >>> model = jgen.fit(family, {"words": [[2, 0], [0, 6]], "flags": [[1], [0]]}, [0, 1])
    >>> model.density.parts["words"].probabilities.tolist()
    [[0.75, 0.25], [0.125, 0.875]]
    """

    parts: dict[str, Family]

    def __init__(self, parts: Mapping[str, Family]) -> None:
        if not parts:
            raise ValueError("A Product needs at least one part.")
        for name, part in parts.items():
            if not isinstance(name, str) or not isinstance(part, Family):
                raise TypeError(f"A Product maps names to families, such as Poisson(), not {name!r} to {part!r}.")
        self.parts = dict(parts)

    def faults(self, x: Parts, *, fitting: bool) -> Parts:
        return _ask(self.parts, "faults", x, fitting=fitting)

    def may_have_faults(self, x: Parts) -> Bool[Array, ""]:
        return jax.tree.reduce(jnp.logical_or, _ask(self.parts, "may_have_faults", x))

    def inputs(self) -> Parts:
        return _ask(self.parts, "inputs")

    def skips_missing(self) -> Parts:
        return _ask(self.parts, "skips_missing")

    def summarize(self, x: Parts, members: Members) -> Parts:
        return _ask(self.parts, "summarize", x, members)

    def estimate(self, statistics: Parts, method: Method) -> tuple[ProductDensity, Parts]:
        densities, faults = _unzipped(_ask(self.parts, "estimate", statistics, method))
        return ProductDensity(densities), faults

    def kind(self) -> str:
        return f"Product({', '.join(f'{name!r}: {kind}' for name, kind in sorted(_ask(self.parts, 'kind').items()))})"

    def cells(self, width: Parts, num_classes: int) -> int:
        return sum(_ask(self.parts, "cells", width, num_classes).values())

    def keeps_summary(self, statistics: Parts) -> bool:
        return all(_ask(self.parts, "keeps_summary", statistics).values())

    def posterior(self, statistics: Parts) -> Parts:
        return _ask(self.parts, "posterior", statistics)

    def log_evidence(self, statistics: Parts) -> Float[Array, ""]:
        return jax.tree.reduce(jnp.add, _ask(self.parts, "log_evidence", statistics))

    def leave_out(self, density: ProductDensity, statistics: Parts, method: Method, rows: LeftOut) -> Array:
        by_name = {name: rows._replace(x=rows.x[name]) for name in self.parts}
        return jax.tree.reduce(jnp.add, _ask(self.parts, "leave_out", density.parts, statistics, method, by_name))

    def tokens(self, statistics: Parts) -> Parts:
        return _ask(self.parts, "tokens", statistics)

    def largest_codes(self, x: Parts, weights: Float[Array, " n"] | None) -> Parts:
        return _ask(self.parts, "largest_codes", x, weights)

    def sized(self, largest: Parts) -> "Product":
        return Product(_ask(self.parts, "sized", largest))

    def sample_size(self, num_classes: int) -> int:
        return max(_ask(self.parts, "sample_size", num_classes).values())

    def learned(self, x: Parts, members: Members, key: PRNGKeyArray) -> "Product":
        return Product(self.parts | _ask(self._learning(), "learned", x, members, key))

    def recalled(self, statistics: Parts) -> "Product":
        return Product(self.parts | _ask(self._learning(), "recalled", statistics))

    def _learning(self) -> dict[str, Family]:
        return {name: part for name, part in self.parts.items() if part.sample_size(1)}

    def open_settings(self) -> dict[Hashable, Sequence[Any]]:
        by_part = _ask(self.parts, "open_settings")
        return {(name, setting): values for name, part in by_part.items() for setting, values in part.items()}

    def with_settings(self, chosen: dict[Hashable, Any]) -> "Product":
        by_part = _ask(self.parts, "open_settings")
        values = {name: {setting: chosen[name, setting] for setting in part} for name, part in by_part.items()}
        return Product(_ask(self.parts, "with_settings", values))

    def elastic(self, method: Method) -> Parts:
        return {name: elastic_of(part, method) for name, part in self.parts.items()}

    def padded(self, statistics: Parts, size: PyTree[Size]) -> Parts:
        return _ask(self.parts, "padded", statistics, size)

    def quick(self) -> "Product":
        parts = _ask(self.parts, "quick")
        return self if all(parts[name] is part for name, part in self.parts.items()) else Product(parts)

    def needs_care(self, statistics: Parts) -> Bool[Array, ""]:
        return jax.tree.reduce(jnp.logical_or, _ask(self.parts, "needs_care", statistics))

    def estimate_held(self, statistics: Parts, anchor: Parts, method: Method) -> tuple[ProductDensity, Parts]:
        densities, faults = _unzipped(_ask(self.parts, "estimate_held", statistics, anchor, method))
        return ProductDensity(densities), faults

    def log_prior(self, density: ProductDensity, anchor: Parts, method: Method) -> Float[Array, ""] | float:
        return sum(_ask(self.parts, "log_prior", density.parts, anchor, method).values())

    def component_steps(self) -> int:
        return max(_ask(self.parts, "component_steps").values())

    def component_tolerance(self) -> Float[Array, ""] | float:
        return jax.tree.reduce(jnp.minimum, _ask(self.parts, "component_tolerance"))

    def sharing_by(self, density: ProductDensity) -> "Product":
        return Product(_ask(self.parts, "sharing_by", density.parts))

    def component_log_likelihood(self, statistics: Parts) -> Float[Array, ""] | float:
        return sum(_ask(self.parts, "component_log_likelihood", statistics).values())

    def skipping(self) -> "Product":
        return Product(_ask(self.parts, "skipping"))

    def first_guess(self, observed: Parts, earlier: Parts | None, counts: Wide, method: Method) -> tuple[Parts, Parts]:
        return _unzipped(_ask(self.parts, "first_guess", observed, earlier, counts, method))

    def expecting(self, density: ProductDensity) -> "Product":
        return Product(_ask(self.parts, "expecting", density.parts))

    def after_step(self, density: ProductDensity, before: ProductDensity, failed: Bool[Array, " k"]) -> tuple:
        densities, movements = _unzipped(_ask(self.parts, "after_step", density.parts, before.parts, failed))
        return ProductDensity(densities), jax.tree.reduce(jnp.maximum, movements)


def _ask(parts: Parts, method: str, *arguments: Any, **options: bool) -> Parts:
    """Call a `method` of every part. Of an argument that is a dict, each gets the entry under its name."""
    return {
        name: getattr(type(part), method)(part, *(a[name] if isinstance(a, dict) else a for a in arguments), **options)
        for name, part in parts.items()
    }


def _unzipped(pairs: Parts) -> tuple[Parts, Parts]:
    return {name: pair[0] for name, pair in pairs.items()}, {name: pair[1] for name, pair in pairs.items()}

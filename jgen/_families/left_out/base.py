"""The question that each family's leave-one-out formula answers."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jgen._families.contract import Family, Method
from jgen._families.product import Product, ProductDensity


class LeftOut(NamedTuple):
    """Rows of the training data, each with its label and weight. `weighted` is false if all weights are 1 or 0."""

    x: Any
    labels: Int[Array, " n"]
    weights: Float[Array, " n"]
    weighted: bool

    def in_own_class(self, values: Float[Array, " n"], num_classes: int) -> Float[Array, "n k"]:
        return jnp.where(jax.nn.one_hot(self.labels, num_classes, dtype=bool), values[:, None], 0)


@functools.singledispatch
def log_likelihood_without(
    family: Family, density: Any, statistics: Any, method: Method, rows: LeftOut
) -> Float[Array, "n k"]:
    """log p(row | class) under the fit without that row, up to a constant in each row.

    NaN asks for a real refit: the formula would lose its digits, or the estimate might not exist.
    """
    raise ValueError(f"{type(family).__name__} has no closed form for leaving a row out. Use cross_validate.")


@log_likelihood_without.register
def _of_product(family: Product, density: ProductDensity, statistics: Any, method: Method, rows: LeftOut) -> Array:
    terms = [
        log_likelihood_without(part, density.parts[name], statistics[name], method, rows._replace(x=rows.x[name]))
        for name, part in family.parts.items()
    ]
    return jax.tree.reduce(jnp.add, terms)


def trusted(share: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """The share of a total that a subtraction leaves, or NaN if that cost over a quarter of the digits."""
    return jnp.where(share > jnp.finfo(share.dtype).eps ** 0.25, share, jnp.nan)

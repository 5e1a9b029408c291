"""The linear scores of logistic regression."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jgen._data.padding import Shape
from jgen._families.contract import Input, Reader, Widths
from jgen._families.screening import faulty_rows
from jgen._numerics.checks import Faults
from jgen._numerics.entries import Tiles, dot, may_hold_non_finite, values_of
from jgen._numerics.linear import relative_scores
from jgen._numerics.padding import resized
from jgen._numerics.platform.products import matmul
from jgen._numerics.wide import Real, Wide, difference
from jgen._prediction.outputs import Rule
from jgen._registry import register


class Features(Reader):
    """Finite numbers, dense or sparse."""

    def inputs(self) -> Input:
        return Input.FEATURES

    def may_have_faults(self, x: Real | Tiles) -> Bool[Array, ""]:
        return may_hold_non_finite(x)

    def faults(self, x: Real | Tiles, *, fitting: bool) -> Faults:
        return {"values must be finite; logistic regression has no missing cells": ~jnp.isfinite(values_of(x))}


def linear_scores(x: Real | Tiles, centre: Wide, weights: Float[Array, "k d"]) -> Float[Array, "n k"]:
    """(x − centre) · weights. Sparse rows stay sparse."""
    if isinstance(x, Tiles):
        return dot(x, weights.T) - matmul(weights, centre.value)[None]
    return matmul(difference(x, centre[None]), weights.T)


@register("jgen.LinearRule")
class LinearRule(Rule):
    """`offsets` are the scores at `centre`, which keeps the digits that a distant origin would cost."""

    centre: Wide
    weights: Float[Array, "k d"]
    offsets: Float[Array, " k"]

    def logits(self, x: Real | Tiles) -> Float[Array, "n k"]:
        form = self.centre, self.weights
        scores = linear_scores(x, *form) if isinstance(x, Tiles) else relative_scores(x, *form)
        faulty = faulty_rows(Features(), x, fitting=False, spoilt=scores)
        return jnp.where(faulty[:, None], jnp.nan, scores + self.offsets[None])

    @staticmethod
    def shape(num_classes: int, widths: Widths, method: Any = None) -> Shape:
        return Shape(num_classes, widths, frozenset([()]), least_columns=8)

    def with_shape(self, shape: Shape) -> "LinearRule":
        centre, weights = resized(self.centre, shape.sizes, axes="d"), resized(self.weights, shape.sizes)
        return LinearRule(centre, weights, resized(self.offsets, shape.sizes, axes="k=-inf"))

"""Summaries and rules at the few sizes that programs are compiled for."""

from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree

from jgen._data.padding import Shape, is_tiny
from jgen._families.contract import Family, Method, Widths, changed, elastic_inputs, part_at
from jgen._generative.bayes import ClassPrior
from jgen._generative.summary import Summary
from jgen._numerics.padding import Size, is_movable, resized
from jgen._numerics.statistics import is_node
from jgen._numerics.wide import Wide


def shape_for(family: Family, num_classes: int, widths: Widths, method: Method = "mean") -> Shape:
    return Shape(num_classes, widths, elastic_inputs(family, method))


def with_shape(summary: Summary, shape: Shape) -> Summary:
    """`summary` cut back, or padded with classes that have no rows and columns that were never seen."""
    return _holding(summary, shape, resized(summary.statistics, shape.sizes))


def for_estimate(family: Family, summary: Summary, shape: Shape) -> Summary:
    return _holding(summary, shape, family.padded(summary.statistics, shape.sizes))


def _holding(summary: Summary, shape: Shape, statistics: PyTree) -> Summary:
    class_weights = resized(summary.class_weights, Size(shape.classes, 0))
    return changed(summary, class_weights=class_weights, statistics=statistics, widths=shape.widths)


def own_shape(summary: Summary) -> Shape:
    """What may be padded for a merge or a check, which needs no family: sums by class and column, and their like."""

    def is_elastic(node: Any, width: int | None) -> bool:
        return node.shape == (summary.num_classes, width) if type(node) is Wide else "axes" in vars(type(node))

    elastic = [
        keys
        for keys, width in (summary.widths if is_plain(summary) else ())
        if all(is_elastic(node, width) for node in _nodes(summary.statistics, keys))
    ]
    return Shape(summary.num_classes, summary.widths, frozenset(elastic))


def _nodes(statistics: PyTree, keys: tuple[str, ...]) -> list[Any]:
    """A map of several inputs has one set of statistics for them all, which stay as they are."""
    try:
        part = part_at(statistics, keys)
    except (KeyError, TypeError, IndexError):
        return [None]
    return list(part.values()) if type(part) is dict else [part] if is_node(part) else [None]


def rounded_up(summary: Summary, shape: Shape) -> Shape:
    if not shape.elastic or not is_plain(summary):
        return shape
    return shape.rounded_up(0, max(leaf.size for leaf in jax.tree.leaves(summary)))


def padded(summary: Summary) -> Summary:
    """For a program that only looks at `summary`."""
    if is_tiny(summary.num_classes, summary.widths):
        return summary
    shape = own_shape(summary)
    return summary if (larger := rounded_up(summary, shape)) == shape else with_shape(summary, larger)


def padded_prior(class_prior: ClassPrior, num_classes: int) -> ClassPrior:
    return None if class_prior is None else np.pad(class_prior, (0, num_classes - len(class_prior)))  # type: ignore[arg-type,return-value]


def is_plain(summary: Summary) -> bool:
    return summary.class_weights.high.ndim == 1 and is_movable(summary.class_weights.high)

"""The few sizes to which the classes and columns of a problem round up."""

from dataclasses import replace
from typing import NamedTuple

import jax
from jaxtyping import PyTree

from jgen._data.dataset import Dataset
from jgen._families.contract import Keys, Widths
from jgen._numerics.checks import transforming
from jgen._numerics.padding import Size, rounded

# So few classes are never padded. With as few columns, padding and cutting back would take longer than the fit.
_FEW = 4


def is_tiny(classes: int, widths: Widths) -> bool:
    return classes <= _FEW and all((width or 0) <= _FEW for _, width in widths)


class Shape(NamedTuple):
    """The classes, and each input's columns. Only inputs that are `elastic` may change."""

    classes: int
    widths: Widths
    elastic: frozenset[Keys]
    least_columns: int = 0
    """For a model that is cheap to cut back, and so is padded however small it is."""

    def rounded_up(self, row_cells: int, model_cells: int) -> "Shape":
        """Any input that is not elastic fixes the classes too."""

        def up(count: int) -> int:
            return rounded(count, row_cells, model_cells)

        if not self.least_columns and is_tiny(self.classes, self.widths):
            return self
        classes = up(self.classes) if self.classes > _FEW and len(self.elastic) == len(self.widths) else self.classes
        widths = [
            (keys, up(max(d, self.least_columns)) if d and keys in self.elastic else d) for keys, d in self.widths
        ]
        return self._replace(classes=classes, widths=tuple(widths))

    @property
    def sizes(self) -> PyTree[Size]:
        """In the form of the input: one, or dicts of them."""
        if not self.widths[0][0]:
            return Size(self.classes, self.widths[0][1] if self.elastic else None)
        tree: dict[str, PyTree] = {}
        for keys, width in self.widths:
            node, (*path, last) = tree, keys
            for key in path:
                node = node.setdefault(key, {})
            node[last] = Size(self.classes, width if keys in self.elastic else None)
        return tree


def cells_of(data: Dataset, num_classes: int) -> int:
    return data.num_rows * data.row_cells(num_classes)


def may_pad(data: Dataset) -> bool:
    return not transforming() and not data.on_devices() and (data.y is None or data.y.ndim == 1)


def with_shape(data: Dataset, shape: Shape) -> Dataset:
    """The same rows, with more columns of zeros, and more classes that have no rows."""
    sources, structure = jax.tree.flatten(data.x)
    widened = [s if s.width == width else s.widened(width) for s, (_, width) in zip(sources, shape.widths, strict=True)]
    return replace(data, x=jax.tree.unflatten(structure, widened), widths=shape.widths, num_classes=shape.classes)

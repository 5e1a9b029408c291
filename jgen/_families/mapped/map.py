"""What `Mapped` asks of a map that learns from the rows, or turns several inputs into one matrix."""

import abc
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray, PyTree

from jgen._families.contract import Input, Reader, by_part
from jgen._families.screening import faulty_rows
from jgen._numerics.checks import as_float, cast_floats
from jgen._numerics.chunks import map_chunks
from jgen._numerics.errors import DataError
from jgen._numerics.members import Members
from jgen._numerics.wide import leading
from jgen._programs import program
from jgen._registry import pickled

NO_WAY_BACK = "Features cannot be turned back into rows without Mapped(map, family, inverse=...)."


class Map(Reader):
    """From a block of rows to a matrix of features. Only `features` is required. Calling a map applies it.

    Valid rows must give finite features, or NaN in place of a missing cell. Its fields are arrays, or static.

    >>> class Halved(Map):
    ...     def features(self, x):
    ...         return x / 2
    >>> Halved()([[1, 4]]).tolist()
    [[0.5, 2.0]]
    """

    __reduce__ = pickled

    @abc.abstractmethod
    def features(self, x: PyTree) -> Float[Array, "n m"]:
        """The features of each row."""

    def __call__(self, x: PyTree) -> Float[Array, "n m"]:
        if self.sample_size():
            raise ValueError("This map has yet to learn from rows. Use that of a fitted model: model.family.map.")
        x = jax.tree.map(lambda _, part: as_float(part), self.inputs(), x)
        return features_of(self, x)

    def faults(self, x: PyTree, *, fitting: bool) -> PyTree:
        return {"values must be finite, or NaN where missing": jnp.isinf(leading(x))}

    def width(self, columns: PyTree[int]) -> int:
        """How many features come of so many columns."""
        rows = jax.tree.map(lambda count: jax.ShapeDtypeStruct((1, count), jnp.float32), columns)
        return jax.eval_shape(_features_of, self, rows).shape[1]

    def row_cells(self, columns: PyTree[int]) -> int:
        """The most numbers that a row becomes on the way."""
        return self.width(columns)

    def fills_missing(self) -> bool:
        """Whether the features are never NaN."""
        return False

    def largest_features(self) -> np.ndarray | None:
        """If the features are codes, the largest of each."""
        return None

    def rows(self, features: Float[Array, "n m"], key: PRNGKeyArray | None) -> PyTree:
        """Rows with these features: random ones if there are many and a `key` is given."""
        raise ValueError(NO_WAY_BACK)

    def sample_size(self) -> int:
        """How many rows `learned` should see, or 0 if there is nothing left to learn."""
        return 0

    def learned(self, x: PyTree, members: Members, key: PRNGKeyArray) -> Self:
        """The map with whatever it takes from the data fixed. A row of weight 0 is padding."""
        return self


def _features_of(map: Map, x: PyTree) -> Float[Array, "n m"]:
    return cast_floats(map, jax.tree.leaves(x)[0].dtype).features(x)


features_of = program(_features_of)


def columns_of(map: Map, x: PyTree) -> PyTree[int]:
    return jax.tree.map(lambda _, part: part.shape[1], map.inputs(), x)


def with_first_input(reader: Reader, first: dict, others: PyTree = None) -> PyTree:
    """Faults for each input of `reader`: the `others`, and with the first input those that belong to none."""
    structure = jax.tree.structure(reader.inputs())
    parts = [{}] * structure.num_leaves if others is None else [faults for _, faults in by_part(reader, others)]  # type: ignore[attr-defined]
    return jax.tree.unflatten(structure, [parts[0] | first, *parts[1:]])


def faults_through(map: Map, reader: Reader, x: PyTree, *, fitting: bool) -> PyTree:
    """The faults of `x` for `map`, and those of its features for `reader`."""
    own = map.faults(x, fitting=fitting)
    # Features are costly, and any finite number is a valid measurement.
    takes_all = reader.inputs() is Input.MEASUREMENTS and (map.fills_missing() or reader.skips_missing() or not fitting)
    if takes_all or map.sample_size():
        return own

    def of_features(rows: PyTree) -> dict[str, Bool[Array, "n 1"]]:
        faults = reader.faults(map.features(rows), fitting=fitting)
        # A feature need not stem from one column, so the masks have a single one.
        sound = ~faulty_rows(map, rows, fitting=fitting)
        return {f"after the map, {rule}": (mask.any(1) & sound)[:, None] for rule, mask in faults.items()}

    return with_first_input(map, map_chunks(of_features, x, map.row_cells(columns_of(map, x))), own)


def check_columns(learner: object, found: int, learned: int) -> None:
    if found != learned:
        raise DataError(f"x has {found} columns, but {type(learner).__name__} has learned from {learned}.")

"""A family of transformed rows: p(x | c) ∝ q(f(x) | c).

The Jacobian of the map f is the same in every class, so Bayes' rule does not need it, and it is left out.
"""

from typing import Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from jgen._families.contract import Density, Family, Input, LeftOut, Method, changed
from jgen._families.mapped.density import MappedDensity
from jgen._families.mapped.function import Function, applied, as_given, faults_of_rows, held
from jgen._families.mapped.map import Map, columns_of, faults_through, features_of, with_first_input
from jgen._families.screening import faulty_rows, without_junk
from jgen._families.wrapper import WrappedDensity, Wrapper
from jgen._numerics.checks import as_float, cast_floats, is_traced
from jgen._numerics.chunks import map_chunks, sum_chunks
from jgen._numerics.learned import Learned
from jgen._numerics.members import Members
from jgen._numerics.wide import Wide
from jgen._registry import register

_OTHER_MAP = "The summary was made with another map. Estimate with the family that made it, or with one yet to learn."


@register("jgen.Mapped")
class Mapped(Wrapper):
    """`family`, fitted to `map(row)`. Features are made a block at a time, and gradients reach the map's arrays.

    Likelihoods and `model.density`'s parameters are those of the features. Merge only summaries of the same map.

    Arguments:

    - `map`: one of `jgen.maps`, or a function or Equinox module from one row to its features; for a `Product`, from a
      dict to a dict with the same keys. It may give NaN only in place of missing cells. Sparse rows and lists of
      sequences can only be passed through.
    - `family`: the family of the features.
    - `inverse`: the way back from features to a row, which `sample` and `impute` need. Some of `jgen.maps` know it.

    >>> import jgen
    >>> family = Mapped(jnp.log, jgen.Gaussian("tied"), inverse=jnp.exp)
    >>> jgen.fit(family, [[1], [2], [4], [100], [200], [400]], [0, 0, 0, 1, 1, 1]).predict([[15], [25]]).tolist()
    [0, 1]
    """

    forward: PyTree
    backward: PyTree

    def __init__(self, map: Map | Function, family: Family, *, inverse: Function | None = None) -> None:
        if not (callable(map) and isinstance(family, Family) and (inverse is None or callable(inverse))):
            raise TypeError('Mapped takes a function of a row and a family, as in Mapped(jnp.log, Gaussian("tied")).')
        if isinstance(map, Map) and not isinstance(family.inputs(), Input):
            raise TypeError(f"{type(map).__name__} gives one matrix, not a dict. Put a Mapped inside each part.")
        self.forward, self.backward = map if isinstance(map, Map) else held(map), held(inverse)
        self.family = _sized_for(map, family)

    @property
    def map(self) -> Map | Function:
        """The map as it was given, with what it has learned."""
        return as_given(self.forward)

    @property
    def _has_map(self) -> bool:
        """A `Map` has inputs of its own, and goes into the summary. A function takes what the family does."""
        return isinstance(self.forward, Map)

    def wrap(self, density: Density) -> MappedDensity:
        return MappedDensity(density, self.forward, self.backward)

    def inside(self, statistics: PyTree) -> PyTree:
        return statistics["features"] if self._has_map else statistics

    def kind(self) -> str:
        return f"Mapped({type(self.forward).__name__}, {self.family.kind()})" if self._has_map else super().kind()

    def inputs(self) -> PyTree[Input]:
        return (self.forward if self._has_map else self.family).inputs()

    def skips_missing(self) -> PyTree[bool]:
        filled = self._has_map and self.forward.fills_missing()
        return self._for_each_input(filled or self.family.skips_missing())

    def tokens(self, statistics: PyTree) -> PyTree[Float[Array, " k"] | None]:
        return self._for_each_input(super().tokens(statistics))

    def faults(self, x: PyTree, *, fitting: bool) -> PyTree:
        if self._has_map:
            return faults_through(self.forward, self.family, x, fitting=fitting)
        features = applied(self.forward, x)
        faults = self.family.faults(features, fitting=fitting)
        return jax.tree.map(lambda _, *part: faults_of_rows(*part), self.inputs(), x, features, faults)

    def summarize(self, x: PyTree, members: Members) -> PyTree:
        if not self._has_map:
            return self._of_features(applied(self.forward, x), members)

        def of_rows(rows: tuple[PyTree, Members]) -> PyTree:
            return self._of_features(self.forward.features(rows[0]), rows[1])

        counts, columns = members.count(), columns_of(self.forward, x)
        sums = sum_chunks(of_rows, (x, members), self.forward.row_cells(columns), self.cells(columns, len(counts)))
        return {"map": Learned.of(self.forward, counts), "counts": counts, "features": sums}

    def _of_features(self, features: PyTree, members: Members) -> PyTree:
        # Padding is zeros, of which a map may make anything.
        faulty = faulty_rows(self.family, features, fitting=True)
        return self.family.summarize(without_junk(self.family, features, members.weights == 0, faulty), members)

    def estimate(self, statistics: PyTree, method: Method) -> tuple[WrappedDensity, PyTree]:
        return self._checked(statistics, *super().estimate(statistics, method))

    def estimate_held(self, statistics: PyTree, anchor: PyTree, method: Method) -> tuple[WrappedDensity, PyTree]:
        return self._checked(statistics, *super().estimate_held(statistics, anchor, method))

    def _checked(self, statistics: PyTree, density: WrappedDensity, faults: PyTree) -> tuple[WrappedDensity, PyTree]:
        if not self._has_map:
            return density, faults
        other = statistics["map"].is_unlike(self.forward)
        return density, with_first_input(self, {_OTHER_MAP: other & (statistics["counts"] != 0)} | faults)

    def first_guess(self, observed: PyTree, earlier: PyTree, counts: Wide, method: Method) -> tuple[PyTree, PyTree]:
        guess, faults = self.family.first_guess(self.inside(observed), earlier and self.inside(earlier), counts, method)
        if not self._has_map:
            return guess, faults
        return observed | {"counts": counts, "features": guess}, with_first_input(self, faults)

    def leave_out(self, density: WrappedDensity, statistics: PyTree, method: Method, rows: LeftOut) -> Array:
        def of_rows(some: tuple[PyTree, Array, Array]) -> Array:
            left_out = LeftOut(self._features(some[0]), *some[1:], rows.weighted)
            return self.family.leave_out(density.density, self.inside(statistics), method, left_out)

        if not self._has_map:
            return of_rows(rows[:3])
        return map_chunks(of_rows, rows[:3], self.forward.row_cells(columns_of(self.forward, rows.x)))

    def cells(self, width: PyTree[int | None], num_classes: int) -> int:
        if self._has_map:
            return self.family.cells(self.forward.width(width), num_classes)

        def widths(forward: PyTree) -> PyTree:
            row = jax.tree.map(lambda _, columns: jnp.ones((1, columns or 8), jnp.float32), self.inputs(), width)
            return applied(cast_floats(forward, jnp.float32), row)

        features = jax.eval_shape(widths, self.forward)
        return self.family.cells(jax.tree.map(lambda new, old: old and new.shape[1], features, width), num_classes)

    def largest_codes(self, x: PyTree, weights: Float[Array, " n"] | None) -> PyTree:
        if self._has_map:
            return None
        with jax.ensure_compile_time_eval():
            return self.family.largest_codes(applied(self.forward, jax.tree.map(as_float, x)), weights)

    def sized(self, largest: PyTree) -> Self:
        return self if self._has_map else super().sized(largest)

    def sample_size(self, num_classes: int) -> int:
        return max(self.forward.sample_size() if self._has_map else 0, self.family.sample_size(num_classes))

    def learned(self, x: PyTree, members: Members, key: PRNGKeyArray) -> Self:
        mapped = self._with_map(self.forward.learned(x, members, key)) if self._has_map else self
        if not self.family.sample_size(1):
            return mapped
        features = features_of(mapped.forward, x) if self._has_map else applied(self.forward, x)
        return changed(mapped, family=mapped.family.learned(features, members, key))

    def recalled(self, statistics: PyTree) -> Self:
        learning = self._has_map and self.forward.sample_size()
        mapped = self._with_map(statistics["map"].values) if learning else self
        return changed(mapped, family=mapped.family.recalled(self.inside(statistics)))

    def _with_map(self, map: Map) -> Self:
        return changed(self, forward=map, family=_sized_for(map, self.family))

    def _features(self, x: PyTree) -> PyTree:
        return self.forward.features(x) if self._has_map else applied(self.forward, x)

    def _for_each_input(self, answer: PyTree) -> PyTree:
        return jax.tree.map(lambda _: answer, self.inputs()) if self._has_map else answer


def _sized_for(map: Map | Function, family: Family) -> Family:
    """Codes that a map makes are never all held, so the map must say how large they get."""
    if not isinstance(map, Map) or map.sample_size() or any(is_traced(leaf) for leaf in jax.tree.leaves(map)):
        return family
    if (largest := map.largest_features()) is None and family.inputs() is Input.CODES:
        raise ValueError(f"{type(map).__name__} cannot say how large its codes get. Pass Categorical(num_levels=...).")
    return family if largest is None else family.sized(largest)

"""The density of a family of transformed rows."""

import operator
from collections.abc import Callable

import jax
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from jgen._families.contract import Density, changed
from jgen._families.mapped.function import applied, is_part
from jgen._families.mapped.map import NO_WAY_BACK, Map, columns_of
from jgen._families.wrapper import WrappedDensity
from jgen._numerics.chunks import map_chunks
from jgen._numerics.wide import filled_in, leading
from jgen._registry import register


def through(forward: PyTree, compute: Callable[[PyTree], PyTree], x: PyTree) -> PyTree:
    """`compute` of the features of `x`, with a result for each row."""
    if not isinstance(forward, Map):
        return compute(applied(forward, x))
    return map_chunks(lambda rows: compute(forward.features(rows)), x, forward.row_cells(columns_of(forward, x)))


@register("jgen.MappedDensity")
class MappedDensity(WrappedDensity):
    """`density` and its parameters describe the features. Samples and imputations come back as rows."""

    forward: PyTree
    backward: PyTree

    def log_likelihood(self, x: PyTree, *, relative: bool = False) -> Float[Array, "n k"]:
        return through(self.forward, lambda features: self.density.log_likelihood(features, relative=relative), x)

    def squared_distances(self, x: PyTree) -> Float[Array, "n k"]:
        return through(self.forward, self.density.squared_distances, x)

    def project(self, x: PyTree, *arguments: object) -> Float[Array, "n r"]:
        project = super().__getattr__("project")
        return through(self.forward, lambda features: project(features, *arguments), x)

    def marginal(self) -> Density:
        return self if isinstance(self.forward, Map) and self.forward.fills_missing() else super().marginal()

    def take_classes(self, classes: Int[Array, " m"]) -> Density | None:
        return None if (some := self.density.take_classes(classes)) is None else changed(self, density=some)

    def sample(self, key: PRNGKeyArray, labels: Int[Array, " n"]) -> PyTree:
        return self._undone(self.density.sample(key, labels), jax.random.fold_in(key, len(labels)))

    def sample_of_lengths(self, key: PRNGKeyArray, labels: Int[Array, " n"], lengths: PyTree, longest: int) -> PyTree:
        if isinstance(self.forward, Map):
            lengths = next(iter(jax.tree.leaves(lengths)), None)
        features = self.density.sample_of_lengths(key, labels, lengths, longest)
        return self._undone(features, jax.random.fold_in(key, len(labels)))

    def can_impute(self) -> PyTree[bool]:
        if not isinstance(self.forward, Map):
            return self.density.can_impute()
        able = self.density.can_impute() and not self.forward.fills_missing()
        return jax.tree.map(lambda _: able, self.forward.inputs())

    def impute(self, x: PyTree, probabilities: Float[Array, "n k"]) -> PyTree:
        if isinstance(self.forward, Map) and not jax.tree.all(self.can_impute()):
            return jax.tree.map(lambda _: None, self.forward.inputs())
        features = self.forward.features(x) if isinstance(self.forward, Map) else applied(self.forward, x)
        means = self.density.impute(features, probabilities)
        return self._undone(jax.tree.map(filled_in, features, means, is_leaf=is_part), None)

    def _undone(self, features: PyTree, key: PRNGKeyArray | None) -> PyTree:
        if self.backward is not None:
            return applied(self.backward, features)
        if isinstance(self.forward, Map):
            return self.forward.rows(leading(features), key)
        try:
            same = jax.tree.all(jax.tree.map(operator.is_, applied(self.forward, features), features))
        except (TypeError, ValueError):
            same = False
        if not same:
            raise ValueError(NO_WAY_BACK)
        return features

"""How much each row of a block belongs to each class. Families take their sums through this."""

import abc
from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jgen._numerics.entries import Entries, Tiles, spread_rows
from jgen._numerics.platform.gram import FEW_ROWS, careful_gram, gram, gram_of
from jgen._numerics.platform.kernels import (
    group_gram,
    group_max,
    group_sum,
    group_sum_of,
    scatter_cells,
    scatter_shared,
)
from jgen._numerics.platform.products import matmul
from jgen._numerics.wide import Real, Wide, difference, take_rows


class Members(eqx.Module):
    """Weighted class membership, the same for hard and soft labels. A family's `summarize` is given one.

    >>> members = HardMembers(jnp.array([1.0, 2.0, 1.0]), jnp.array([0, 0, 1]), 2)
    >>> members.count().tolist(), members.sum(jnp.array([[1.0], [10.0], [5.0]])).tolist()
    ([3.0, 1.0], [[21.0], [5.0]])
    """

    weights: eqx.AbstractVar[Float[Array, " n"]]

    def count(self) -> Float[Array, " k"]:
        """The total weight of each class."""
        return self._sum(jnp.ones_like(self.weights)[:, None])[:, 0]

    def sum(self, x: Entries) -> Float[Array, "k d"]:
        """The weighted sum of each class's rows."""
        if isinstance(x, Tiles):
            return self.tally(x, x.columns, x.values, x.shape[1])
        # A family's statistic need not be finite on padding.
        return self._sum(jnp.where((self.weights != 0)[:, None] | jnp.isfinite(x), x, 0))

    @abc.abstractmethod
    def _sum(self, x: Float[Array, "n d"]) -> Float[Array, "k d"]: ...

    @abc.abstractmethod
    def targets(self) -> Float[Array, "n k"]:
        """Class probabilities of each row."""

    @abc.abstractmethod
    def tally(
        self, x: Entries, cells: Int[Array, "r c"], amounts: Float[Array, "r c"], size: int
    ) -> Float[Array, "k size"]:
        """Add an amount for each entry of `x` to one cell of its class's table."""

    @abc.abstractmethod
    def heaviest_rows(self) -> Int[Array, " k"]:
        """A row of greatest weight in each class."""

    @abc.abstractmethod
    def largest(self, x: Float[Array, "n d"]) -> Float[Array, "k d"]:
        """Each class's largest value in each column, or −inf."""

    @abc.abstractmethod
    def sum_about(self, x: Real, centres: Real, term: Callable[[Array], Array]) -> Float[Array, "k d"]:
        """The weighted sum of `term(row − centre)` in each class."""

    @abc.abstractmethod
    def scatter_about(self, x: Real, centres: Wide, pooled: bool) -> Float[Array, "*k d d"]:
        """The scatter matrix of each class about its centre, or their sum."""


class HardMembers(Members):
    """One class a row. The label `num_classes` marks a row of no class, whose weight is 0."""

    weights: Float[Array, " n"]
    labels: Int[Array, " n"]
    num_classes: int = eqx.field(static=True)

    def _sum(self, x: Float[Array, "n d"]) -> Float[Array, "k d"]:
        return group_sum(x, self.labels, self.weights, self.num_classes)

    def targets(self) -> Float[Array, "n k"]:
        return jax.nn.one_hot(self.labels, self.num_classes, dtype=self.weights.dtype)

    def tally(
        self, x: Entries, cells: Int[Array, "r c"], amounts: Float[Array, "r c"], size: int
    ) -> Float[Array, "k size"]:
        labels, weights = spread_rows(x, self.labels)[:, None], spread_rows(x, self.weights)[:, None]
        flat = scatter_cells(amounts * weights, labels * size + cells, self.num_classes * size)
        return flat.reshape(self.num_classes, size)

    def heaviest_rows(self) -> Int[Array, " k"]:
        weights = lax.stop_gradient(self.weights)
        heaviest = weights == take_rows(group_max(weights, self.labels, self.num_classes), self.labels)
        return group_max(jnp.where(heaviest, jnp.arange(len(weights)), 0), self.labels, self.num_classes)

    def largest(self, x: Float[Array, "n d"]) -> Float[Array, "k d"]:
        return jax.ops.segment_max(x, jnp.where(self.weights > 0, self.labels, -1), self.num_classes)

    def sum_about(self, x: Real, centres: Real, term: Callable[[Array], Array]) -> Float[Array, "k d"]:
        def of_rows(rows: Real, labels: Array) -> Array:
            return term(difference(rows, take_rows(centres, labels)))

        return group_sum_of(of_rows, x, self.labels, self.weights, self.num_classes)

    def scatter_about(self, x: Real, centres: Wide, pooled: bool) -> Float[Array, "*k d d"]:
        if not pooled:
            return group_gram(x, centres, self.labels, self.weights)
        if len(self.labels) <= FEW_ROWS:
            return gram(_deviations((x, self.labels), centres), self.weights)
        return gram_of(_deviations, (x, self.labels), centres, self.weights)


def _deviations(rows: tuple[Real, Int[Array, " n"]], centres: Wide) -> Float[Array, "n d"]:
    return difference(rows[0], take_rows(centres, rows[1]))


class SoftMembers(Members):
    """Each row is shared among the classes."""

    weights: Float[Array, " n"]
    probabilities: Float[Array, "n k"]

    @property
    def _shares(self) -> Float[Array, "k n"]:
        return self.probabilities.T * self.weights[None]

    def _sum(self, x: Float[Array, "n d"]) -> Float[Array, "k d"]:
        return matmul(self._shares, x)

    def targets(self) -> Float[Array, "n k"]:
        return self.probabilities

    def tally(
        self, x: Entries, cells: Int[Array, "r c"], amounts: Float[Array, "r c"], size: int
    ) -> Float[Array, "k size"]:
        return scatter_shared(amounts, cells, spread_rows(x, self._shares.T), size).T

    def heaviest_rows(self) -> Int[Array, " k"]:
        return self._shares.argmax(1)

    def largest(self, x: Float[Array, "n d"]) -> Float[Array, "k d"]:
        return lax.map(lambda shares: jnp.where(shares[:, None] > 0, x, -jnp.inf).max(0), self._shares)

    def sum_about(self, x: Real, centres: Real, term: Callable[[Array], Array]) -> Float[Array, "k d"]:
        def for_class(of_class: tuple[Array, Real]) -> Array:
            shares, centre = of_class
            return matmul(shares, term(difference(x, centre[None])))

        return lax.map(for_class, (self._shares, centres))

    def scatter_about(self, x: Real, centres: Wide, pooled: bool) -> Float[Array, "*k d d"]:
        def for_class(of_class: tuple[Array, Wide]) -> Array:
            shares, centre = of_class
            return (gram if pooled else careful_gram)(difference(x, centre[None]), shares)

        classes = self._shares, centres
        if not pooled:
            return lax.map(for_class, classes)
        start = jnp.zeros_like(self.weights, shape=(x.shape[1], x.shape[1]))
        return lax.scan(lambda total, of_class: (total + for_class(of_class), None), start, classes)[0]

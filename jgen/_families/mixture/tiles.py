"""The rows of a block in tiles of one class each, so that a row meets only the m components of its own class."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int, PyTree

from jgen._numerics.entries import Entries
from jgen._numerics.members import HardMembers, Members, SoftMembers
from jgen._numerics.platform.dealing import Deal, sum_over_tiles
from jgen._numerics.wide import Real, Wide, take_rows

LONGEST_TILE = 1024


def in_row_order(tiles: Deal, values: Float[Array, "t r m"], members: HardMembers) -> Float[Array, "n m"]:
    """A row of no class gets zeros."""
    n, (t, r, m) = len(members.labels), values.shape
    slots = jnp.arange(t * r, dtype=jnp.int32).reshape(t, r)
    rows = jnp.where(tiles.owners[:, None] < members.num_classes, tiles.rows, n)
    slot = jnp.full_like(members.labels, t * r).at[rows].min(slots, mode="drop")
    return jnp.take(values.reshape(-1, m), slot, 0, fill_value=0)


class ComponentMembers(Members):
    """Each row has one of the `classes`, and `shares` in its components. Class c m + j is component j of class c."""

    weights: Float[Array, " n"]
    classes: HardMembers
    shares: Float[Array, "n m"]
    tiles: Deal

    @property
    def _amounts(self) -> Float[Array, "t m r"]:
        return take_rows(self.shares, self.tiles.rows).mT * self.tiles.weights[:, None]

    def _added(self, total: Callable[..., Array], x: Real, *centres: Real, pooled: bool = False) -> Array:
        """The sum over the tiles of `total(members, rows, centres)`, for the components of each."""
        k, m = self.classes.num_classes, self.shares.shape[1]
        by_class = jax.tree.map(lambda array: array.reshape(k, m, -1), centres)

        def of_tile(tile: Deal) -> Array:
            members = SoftMembers(tile.weights, take_rows(self.shares, tile.rows))
            return total(members, take_rows(x, tile.rows), *take_rows(by_class, self.classes.labels[tile.rows[0]]))

        # Pooled, all the tiles in use make one group.
        groups = self.tiles._replace(owners=self.tiles.owners // k) if pooled else self.tiles
        sums = sum_over_tiles(of_tile, groups, 1 if pooled else k, 2 * m * groups.rows.shape[1] * x.shape[1])
        return sums.reshape(-1, *sums.shape[2:])

    def _in_turn(self, total: Callable[[HardMembers], Array]) -> Array:
        """`total` for the first component of every class, then for the second, and so on."""
        labels, k = self.classes.labels, self.classes.num_classes
        totals = lax.map(lambda shares: total(HardMembers(self.weights * shares, labels, k)), self.shares.T)
        return totals.swapaxes(0, 1).reshape(-1, *totals.shape[2:])

    def count(self) -> Float[Array, " km"]:
        return jax.ops.segment_sum(self._amounts.sum(2), self.tiles.owners, self.classes.num_classes).ravel()

    def _sum(self, x: Float[Array, "n d"]) -> Float[Array, "km d"]:
        return self._added(SoftMembers._sum, x)

    def targets(self) -> Float[Array, "n km"]:
        return (self.classes.targets()[:, :, None] * self.shares[:, None]).reshape(len(self.shares), -1)

    def tally(
        self, x: Entries, cells: Int[Array, "r c"], amounts: Float[Array, "r c"], size: int
    ) -> Float[Array, "km size"]:
        return self._in_turn(lambda members: members.tally(x, cells, amounts, size))

    def heaviest_rows(self) -> Int[Array, " km"]:
        def of_component(amounts: Float[Array, "t r"]) -> Int[Array, " k"]:
            tiles = HardMembers(amounts.max(1), self.tiles.owners, self.classes.num_classes).heaviest_rows()
            rows, weights = take_rows((self.tiles.rows, amounts), tiles)
            return jnp.take_along_axis(rows, weights.argmax(1)[:, None], 1)[:, 0]

        return jax.vmap(of_component, 1, 1)(lax.stop_gradient(self._amounts)).ravel()

    def largest(self, x: Float[Array, "n d"]) -> Float[Array, "km d"]:
        return self._in_turn(lambda members: members.largest(x))

    def sum_about(self, x: Real, centres: Real, term: Callable[[Array], Array]) -> Float[Array, "km d"]:
        return self._added(lambda members, rows, own: members.sum_about(rows, own, term), x, centres)

    def scatter_about(self, x: Real, centres: Wide, pooled: bool) -> Float[Array, "*km d d"]:
        def scatter(members: Members, rows: PyTree, own: Wide) -> Array:
            return members.scatter_about(rows, own, pooled)

        return self._added(scatter, x, centres, pooled=pooled)

"""p(x | c) = Σⱼ πⱼ p(x | component j of class c). The inner density has one class for each component, c m + j."""

from dataclasses import replace

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from jgen._families.contract import Density
from jgen._families.mixture.tiles import in_row_order
from jgen._numerics.entries import Tiles
from jgen._numerics.members import HardMembers
from jgen._numerics.platform.dealing import Deal, map_tiles
from jgen._numerics.special import log
from jgen._numerics.wide import take_rows
from jgen._registry import register


@register("jgen.MixtureDensity")
class MixtureDensity(Density):
    """`proportions` are the shares π of each class's `components`. One that is empty or has collapsed has 0."""

    components: Density
    proportions: Float[Array, "k m"]

    def log_likelihood(self, x: PyTree, *, relative: bool = False) -> Float[Array, "n k"]:
        return log_total(self.log_joint(x, relative=relative))

    def log_joint(self, x: PyTree, *, relative: bool = False) -> Float[Array, "n k m"]:
        """log p(x, component | class)."""
        scores = self.components.log_likelihood(x, relative=relative).reshape(-1, *self.proportions.shape)
        return _weighed(scores, self.proportions[None])

    def own_log_joint(self, x: PyTree, members: HardMembers, tiles: Deal) -> Float[Array, "n m"]:
        """`log_joint` in each row's own class. Where it can, it scores no other class's components."""
        k, m = self.proportions.shape
        places = jnp.arange(m, dtype=jnp.int32)
        sparse = any(isinstance(part, Tiles) for part in jax.tree.leaves(x, is_leaf=lambda p: isinstance(p, Tiles)))
        if sparse or self.components.take_classes(places) is None:
            return jnp.take_along_axis(self.log_joint(x), members.labels[:, None, None], 1, mode="clip")[:, 0]

        def of_tile(tile: Deal) -> Float[Array, "r m"]:
            own = self.components.take_classes(jnp.minimum(tile.owners, k - 1) * m + places)
            assert own is not None
            return own.log_likelihood(take_rows(x, tile.rows))

        # For each component, the gaps and their product with its factor.
        cells = 2 * m * tiles.rows.shape[1] * sum(part.shape[1] for part in jax.tree.leaves(x))
        scores = in_row_order(tiles, map_tiles(of_tile, tiles, k, cells), members)
        return _weighed(scores, take_rows(self.proportions, members.labels))

    def sample(self, key: PRNGKeyArray, labels: Int[Array, " n"]) -> PyTree:
        return self.components.sample(*self._drawn(key, labels))

    def sample_of_lengths(self, key: PRNGKeyArray, labels: Int[Array, " n"], lengths: PyTree, longest: int) -> PyTree:
        return self.components.sample_of_lengths(*self._drawn(key, labels), lengths, longest)

    def marginal(self) -> "MixtureDensity":
        return replace(self, components=self.components.marginal())

    def impute(self, x: PyTree, probabilities: Float[Array, "n k"]) -> PyTree:
        shares = responsibilities(self.log_joint(x, relative=True), self.proportions[None])
        return self.components.impute(x, (probabilities[:, :, None] * shares).reshape(len(shares), -1))

    def can_impute(self) -> PyTree[bool]:
        return self.components.can_impute()

    def squared_distances(self, x: PyTree) -> Float[Array, "n k"]:
        """To each class's nearest component."""
        distances = self.components.squared_distances(x).reshape(-1, *self.proportions.shape)
        nearest = jnp.where(self.proportions[None] > 0, distances, jnp.inf).min(2)
        return nearest + 0 * jnp.where(jnp.isnan(distances), distances, 0).sum(2)

    def _drawn(self, key: PRNGKeyArray, labels: Int[Array, " n"]) -> tuple[PRNGKeyArray, Int[Array, " n"]]:
        """A fresh key, and a component of each label's class."""
        key, for_choice = jax.random.split(key)
        chosen = jax.random.categorical(for_choice, take_rows(log(self.proportions), labels))
        return key, labels * self.proportions.shape[1] + chosen.astype(labels.dtype)


def _weighed(scores: Float[Array, "*shape"], proportions: Array) -> Float[Array, "*shape"]:
    return jnp.where(proportions > 0, scores + log(proportions), -jnp.inf)


def log_total(log_joint: Float[Array, "*shape m"]) -> Float[Array, "*shape"]:
    """`logsumexp`, with a gradient of 0 where the row is impossible under every component."""
    impossible = jnp.isneginf(log_joint).all(-1)
    return jnp.where(impossible, -jnp.inf, jax.nn.logsumexp(jnp.where(impossible[..., None], 0, log_joint), -1))


def responsibilities(log_joint: Float[Array, "*shape m"], proportions: Array) -> Float[Array, "*shape m"]:
    """p(component | x, class). A row that no component can score is shared by the `proportions`."""
    scored = jnp.isfinite(log_total(log_joint))[..., None]
    return jnp.where(scored, jax.nn.softmax(jnp.where(scored, log_joint, 0)), proportions)

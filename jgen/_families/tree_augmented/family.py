"""Tree-augmented naive Bayes: given the class, each column of codes depends on at most one other.

With shrinkage s, a table of counts n is estimated as (n + s × a simpler table) / (Σ n + s). For a column given its
parent and the class, the simpler table is the naive one, of the column given the class. For that, it is the table of
the column over all classes.
"""

from collections.abc import Hashable, Sequence
from typing import Any, Self

import equinox as eqx
import jax.numpy as jnp
from jax.scipy.special import xlogy
from jaxtyping import Array, Float, PRNGKeyArray
from numpy.typing import ArrayLike

from jgen._families.contract import Family, Method, changed
from jgen._families.discrete import LogTable, code_faults, no_estimate
from jgen._families.mapped.options import positive_number, whole_number
from jgen._families.tree_augmented.density import TreeAugmentedDensity
from jgen._families.tree_augmented.tree import Forest, learn_forest
from jgen._numerics.checks import Faults
from jgen._numerics.learned import Learned
from jgen._numerics.members import Members
from jgen._numerics.special import divide
from jgen._registry import register

Statistics = dict[str, Any]
"""The `"forest"`, and `"counts"` [k, d, s + 1, s] of each state beside its parent's. The last row is a missing one."""

_SAMPLE_ROWS = 2**13
_SHRINKAGES = 4.0, 1.0, 16.0, 64.0
_OTHER_TREE = "The summary was made with another tree. Estimate with the family that made it, or with one yet to learn."


@register("jgen.TreeAugmented")
class TreeAugmented(Family[Statistics, TreeAugmentedDensity]):
    """Naive Bayes in which each column of codes may depend on one other. For numbers, put it inside `Binned`.

    One tree serves all classes. It is learned from a sample, and has only the edges that repay their parameters:
    `model.density.parents` gives it. −1 and NaN are missing, as is a level that the sample lacked. Missing cells are
    summed out exactly.

    Arguments:

    - `shrinkage`: how many rows' worth each table is drawn toward the naive one. Left out, it is 4, and
      `fit_calibrated` chooses. `method="ml"` has none, and the other methods all have it alike.
    - `most_levels`: beyond this, a column's rarer levels count as one, which `sample` gives as −1.

    >>> import jgen
    >>> x, y = [[0, 0], [1, 1], [0, 1], [1, 0]] * 5, [0, 0, 1, 1] * 5
    >>> jgen.fit(TreeAugmented(), x, y).predict([[1, 1], [1, 0]]).tolist()
    [0, 1]
    """

    shrinkage: Float[Array, ""] | None
    forest: Forest | None = eqx.field(repr=False)
    most_levels: int = eqx.field(static=True)

    def __init__(self, shrinkage: "ArrayLike | None" = None, *, most_levels: int = 32) -> None:
        self.shrinkage = None if shrinkage is None else positive_number(shrinkage, "shrinkage")
        self.most_levels, self.forest = whole_number(most_levels, "most_levels", 2, 1024), None

    def faults(self, x: Float[Array, "n d"], *, fitting: bool) -> Faults:
        return code_faults(x)

    def cells(self, width: int, num_classes: int) -> int:
        size = self.most_levels if self.forest is None else self.forest.states.codes.shape[1]
        return num_classes * width * (size + 1) * size

    def sample_size(self, num_classes: int) -> int:
        return _SAMPLE_ROWS if self.forest is None else 0

    def learned(self, x: Float[Array, "n d"], members: Members, key: PRNGKeyArray) -> Self:
        return self if self.forest is not None else changed(self, forest=learn_forest(x, members, self.most_levels))

    def recalled(self, statistics: Statistics) -> Self:
        return self if self.forest is not None else changed(self, forest=statistics["forest"].values)

    def open_settings(self) -> dict[Hashable, Sequence[Any]]:
        return {"shrinkage": _SHRINKAGES} if self.shrinkage is None else {}

    def with_settings(self, chosen: dict[Hashable, Any]) -> Self:
        return changed(self, shrinkage=positive_number(chosen["shrinkage"], "shrinkage")) if chosen else self

    def summarize(self, x: Float[Array, "n d"], members: Members) -> Statistics:
        assert self.forest is not None
        (states, above), (width, size) = self.forest.read(x), self.forest.states.codes.shape
        rows = jnp.arange(width, dtype=jnp.int32)[None] * (size + 1) + jnp.where(above < 0, size, above)
        cells, known = rows * size + jnp.maximum(states, 0), (states >= 0).astype(x.dtype)
        counts = members.tally(x, cells, known, width * (size + 1) * size).reshape(-1, width, size + 1, size)
        return {"forest": Learned.of(self.forest, x), "counts": counts}

    def estimate(self, statistics: Statistics, method: Method) -> tuple[TreeAugmentedDensity, Faults]:
        return self.estimate_held(statistics, statistics, method)

    def estimate_held(
        self, statistics: Statistics, anchor: Statistics, method: Method
    ) -> tuple[TreeAugmentedDensity, Faults]:
        forest, counts = statistics["forest"].values, statistics["counts"]
        probabilities = _shrunk(counts[:, :, :-1], _simpler(anchor, self._strength(method)), self._strength(method))
        table = LogTable.of(probabilities.reshape(len(counts), -1), method if method == "ml" else "mean")
        faults = {_OTHER_TREE: jnp.broadcast_to(statistics["forest"].is_unlike(self.forest), len(counts))}
        if method == "ml":
            unseen = (counts.sum((2, 3)) == 0) & forest.states.exist.any(1)[None]
            faults[no_estimate(method, "column {column} of {x} in class {label}")] = unseen
        return TreeAugmentedDensity(forest, probabilities, table), faults

    def log_prior(self, density: TreeAugmentedDensity, anchor: Statistics, method: Method) -> Float[Array, ""]:
        strength = self._strength(method)
        return xlogy(strength * _simpler(anchor, strength), density.probabilities).sum()

    def _strength(self, method: Method) -> Float[Array, ""] | float:
        return 0.0 if method == "ml" else _SHRINKAGES[0] if self.shrinkage is None else self.shrinkage


def _simpler(statistics: Statistics, strength: Array | float) -> Float[Array, "k d 1 s"]:
    """What each column's table shrinks toward."""
    forest, by_class = statistics["forest"].values, statistics["counts"].sum(2, keepdims=True)
    # A column that was never observed still needs one state.
    exist = forest.states.exist.at[:, 0].set(True).astype(by_class.dtype)[None, :, None]
    overall = by_class.sum(0, keepdims=True) + exist
    overall /= overall.sum(3, keepdims=True)
    return jnp.where(forest.parents[None, :, None, None] < 0, overall, _shrunk(by_class, overall, strength))


def _shrunk(counts: Float[Array, "k d p s"], simpler: Float[Array, "#k d 1 s"], strength: Array | float) -> Array:
    total = counts.sum(3, keepdims=True) + strength
    return jnp.where(total > 0, divide(counts + strength * simpler, total), simpler)

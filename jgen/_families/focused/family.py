"""A family of the tilted density q(x | c) ∝ w(x) p(x | c), where w is large near the boundaries between classes.

As w does not depend on the class, p(x | c) ∝ q(x | c) × the mean of w in class c. A density that is too simple for all
the rows then spends itself on those that decide. w falls with the margin of a ridge regression on a sample.
"""

from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree
from numpy.typing import ArrayLike

from jgen._families.contract import Density, Family, Method, changed
from jgen._families.wrapper import WrappedDensity, Wrapper
from jgen._numerics.checks import fraction
from jgen._numerics.linalg import add_diagonal
from jgen._numerics.members import Members
from jgen._numerics.platform.gram import gram
from jgen._numerics.platform.lapack import cholesky, invert_lower
from jgen._numerics.platform.products import matmul
from jgen._numerics.special import divide
from jgen._numerics.wide import Real, leading
from jgen._programs import program
from jgen._registry import register

_SAMPLE_ROWS, _RIDGE = 2**12, 0.1
# In standard deviations of the margins: how far below their mean w is halved, and how gradually.
_DEPTH, _WIDTH = 0.8, 0.25


@register("jgen.Focus")
class Focus(eqx.Module):
    """w = `scale` × (`floor` + (1 − `floor`) × sigmoid((`middle` − margin) × `steepness`))."""

    slopes: Float[Array, "d k"]
    offsets: Float[Array, " k"]
    middle: Float[Array, ""]
    steepness: Float[Array, ""]
    floor: Float[Array, ""]
    scale: Float[Array, ""]

    def margins(self, x: Float[Array, "n d"]) -> Float[Array, " n"]:
        """How far the best class is ahead of the next."""
        scores = matmul(x, self.slopes) + self.offsets[None]
        best = jax.nn.one_hot(scores.argmax(1), scores.shape[1], dtype=bool)
        return scores.max(1) - jnp.where(best, -1, scores).max(1)

    def __call__(self, x: Float[Array, "n d"]) -> Float[Array, " n"]:
        near = jax.nn.sigmoid((self.middle - self.margins(x)) * self.steepness)
        return self.scale * (self.floor + (1 - self.floor) * near)


@register("jgen.FocusedDensity")
class FocusedDensity(WrappedDensity):
    """Its likelihoods lack the factor 1 / w(x), which all classes share."""

    log_mean_weights: Float[Array, " k"]

    def log_likelihood(self, x: PyTree, *, relative: bool = False) -> Float[Array, "n k"]:
        return self.density.log_likelihood(x, relative=relative) + self.log_mean_weights[None]

    def sample(self, key: PRNGKeyArray, labels: Int[Array, " n"]) -> PyTree:
        raise ValueError("A focused density describes the boundaries between classes, and cannot sample from them.")


@register("jgen.Focused")
class Focused(Wrapper):
    """`family`, on complete numbers of about unit length. A row far from any boundary counts `floor` times as much."""

    floor: Float[Array, ""]
    focus: Focus | None = eqx.field(repr=False)

    def __init__(self, family: Family, floor: "ArrayLike") -> None:
        self.family, self.floor, self.focus = family, fraction(floor, "floor"), None

    def inside(self, statistics: dict[str, Any]) -> PyTree:
        return statistics["focused"]

    def sample_size(self, num_classes: int) -> int:
        return _SAMPLE_ROWS if self.focus is None else 0

    def learned(self, x: Real, members: Members, key: PRNGKeyArray) -> Self:
        if self.focus is not None:
            return self
        return changed(self, focus=_focus(leading(x), members, self.floor.astype(members.weights.dtype)))

    def summarize(self, x: Real, members: Members) -> dict[str, Any]:
        assert self.focus is not None
        tilted = changed(members, weights=members.weights * self.focus(leading(x)))
        return {"counts": members.count(), "weights": tilted.count(), "focused": self.family.summarize(x, tilted)}

    def estimate(self, statistics: dict[str, Any], method: Method) -> tuple[FocusedDensity, PyTree]:
        return self._tilted(statistics, *self.family.estimate(self.inside(statistics), method))

    def estimate_held(self, statistics: PyTree, anchor: PyTree, method: Method) -> tuple[FocusedDensity, PyTree]:
        return self._tilted(
            statistics, *self.family.estimate_held(self.inside(statistics), self.inside(anchor), method)
        )

    def _tilted(self, statistics: dict[str, Any], density: Density, faults: PyTree) -> tuple[FocusedDensity, PyTree]:
        means = divide(statistics["weights"], statistics["counts"])
        return FocusedDensity(density, jnp.log(jnp.where(means > 0, means, 1))), faults


@program
def _focus(x: Float[Array, "n d"], members: Members, floor: Float[Array, ""]) -> Focus:
    shares = divide(members.weights, members.weights.sum())
    centre, frequencies = matmul(shares, x), matmul(shares, members.targets())
    rows, targets = x - centre[None], members.targets() - frequencies[None]
    inverse = invert_lower(cholesky(add_diagonal(gram(rows, shares), _RIDGE * (shares**2).sum())))
    slopes = matmul(inverse.T, matmul(inverse, matmul(rows.T, shares[:, None] * targets)))
    one = jnp.ones_like(floor)
    focus = Focus(slopes, frequencies - matmul(centre, slopes), one, one, floor, one)
    margins = focus.margins(x)
    spread = jnp.sqrt(matmul(shares, (margins - (mean := matmul(shares, margins))) ** 2))
    focus = changed(focus, middle=mean - _DEPTH * spread, steepness=1 / (_WIDTH * spread + 1e-3))
    return changed(focus, scale=1 / matmul(shares, focus(x)))

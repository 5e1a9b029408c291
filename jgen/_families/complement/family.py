"""Complement naive Bayes: each class is scored by how badly all the other classes explain a row.

score(x, c) = −Σⱼ xⱼ log θ_cj        θ_c ~ Dirichlet(α + counts of all classes but c)
"""

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float
from numpy.typing import ArrayLike

from jgen._families.contract import Density, Family, Input, Method
from jgen._families.discrete import broadcast_prior, point_estimate
from jgen._families.multinomial import Multinomial
from jgen._numerics.checks import Faults
from jgen._numerics.entries import Entries, dot, over_observed
from jgen._numerics.members import Members
from jgen._numerics.special import divide
from jgen._registry import register
from jgen.conjugate import Dirichlet


@register("jgen.ComplementScores")
class ComplementScores(Density):
    """Linear scores that stand in for log-densities. They are not normalised."""

    weights: Float[Array, "k d"]

    def log_likelihood(self, x: Entries, *, relative: bool = False) -> Float[Array, "n k"]:
        weights = self.weights - self.weights.mean(0, keepdims=True) if relative else self.weights
        return over_observed(x, lambda seen: dot(seen, weights.T))


@register("jgen.Complement")
class Complement(Family[dict[str, Array], ComplementScores]):
    """A multinomial for the rows outside each class. `normalise` makes each class's weights sum to 1."""

    multinomial: Multinomial
    normalise: bool = eqx.field(static=True)

    def __init__(self, alpha: "ArrayLike" = 1.0, *, normalise: bool = False) -> None:
        self.multinomial, self.normalise = Multinomial(alpha), normalise

    def inputs(self) -> Input:
        return Input.ADDENDS

    def may_have_faults(self, x: Entries) -> Bool[Array, ""]:
        return self.multinomial.may_have_faults(x)

    def faults(self, x: Entries, *, fitting: bool) -> Faults:
        return self.multinomial.faults(x, fitting=fitting)

    def summarize(self, x: Entries, members: Members) -> dict[str, Float[Array, "k d"]]:
        return self.multinomial.summarize(x, members)

    def estimate(self, statistics: dict[str, Array], method: Method) -> tuple[ComplementScores, Faults]:
        counts = _of_other_classes(statistics["counts"])
        prior = Dirichlet(broadcast_prior(self.multinomial.alpha, counts.shape, "alpha", "classes by columns"))
        probabilities, absent = point_estimate(prior, counts, method)
        unseen = (probabilities == 0) | absent[:, None]
        weights = -jnp.log(jnp.where(unseen, 1, probabilities))
        if self.normalise:
            weights = divide(weights, weights.sum(1, keepdims=True))
        message = "Column {column} of {x} never occurs outside class {label}, so its weight is infinite. Raise alpha."
        return ComplementScores(weights), {message: unseen}


def _of_other_classes(counts: Float[Array, "k d"]) -> Float[Array, "k d"]:
    # Subtracting a class from the total would cancel where that class holds nearly everything.
    def earlier(rows: Array) -> Array:
        return jnp.pad(rows[:-1].cumsum(0), ((1, 0), (0, 0)))

    return earlier(counts) + earlier(counts[::-1])[::-1]

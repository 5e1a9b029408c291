"""The mixture family. Its summary is the inner family's, with each row shared among the components of its class.

Rows go to the nearest k-means centre at first, and then by their responsibilities, as EM proceeds.
"""

import operator
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray, PyTree
from numpy.typing import ArrayLike

from jgen._families.contract import Density, Family, Input, Method, by_part, changed
from jgen._families.mixture.density import MixtureDensity
from jgen._families.mixture.prior import for_components
from jgen._families.mixture.proportions import proportions_and_faults
from jgen._families.mixture.sharing import by_nearest_centre, by_responsibility
from jgen._families.mixture.start import Start, k_means
from jgen._families.mixture.statistics import ComponentSums
from jgen._numerics.checks import non_negative
from jgen._numerics.learned import Learned
from jgen._numerics.members import Members
from jgen._numerics.statistics import as_totals, as_values
from jgen._numerics.wide import Wide, widen
from jgen._registry import register

Statistics = dict[str, Any]
"""The `"start"` that the components came from, their `"sums"`, and each class's `"log_likelihood"` in an E-step."""

_SAMPLE_ROWS_EACH, _FEWEST_SAMPLE_ROWS, _MOST_SAMPLE_ROWS = 384, 2**12, 2**15


@register("jgen.Mixture")
class Mixture(Family[Statistics, MixtureDensity]):
    """Several components of `family` in each class. `fit` starts them by k-means on a sample, and then runs EM.

    `model.density.proportions` [k, m] are their shares, and class c m + j of `model.density.components` is
    component j of class c. A component that empties or collapses gets a share of 0.

    Arguments:

    - `family`: the family of each component, with its prior. A tied covariance is shared by all of them. Left out,
      the `strength` of a full Gaussian is 16, and that of a diagonal or spherical one 4.
    - `components`: m, the most in a class.
    - `rows_per_component`: a class gets no more than one component for each so many rows.
    - `seed`: of k-means.
    - `max_steps`: the most steps of EM. With 0, each row stays with its nearest centre.
    - `tolerance`: EM stops once a step changes the log-likelihood by less than this for each row.

    >>> import jgen
    >>> x, y = [[0], [1], [2], [20], [21], [22], [9], [10], [11], [12]], [0] * 6 + [1] * 4
    >>> jgen.fit(Mixture(jgen.Gaussian("tied"), 2), x, y).predict([[3], [8], [19]]).tolist()
    [0, 1, 0]
    """

    family: Family
    rows_per_component: Float[Array, ""]
    tolerance: Float[Array, ""]
    seed: Array
    start: Start | None = eqx.field(repr=False)
    guide: MixtureDensity | None = eqx.field(repr=False)
    components: int = eqx.field(static=True)
    max_steps: int = eqx.field(static=True)

    def __init__(
        self,
        family: Family,
        components: int,
        *,
        rows_per_component: "ArrayLike" = 0,
        seed: int = 0,
        max_steps: int = 100,
        tolerance: "ArrayLike" = 1e-3,
    ) -> None:
        if not isinstance(family, Family):
            raise TypeError('Mixture takes a family and a number of components, as in Mixture(Gaussian("full"), 3).')
        for name, value, least in (("components", components, 1), ("max_steps", max_steps, 0), ("seed", seed, 0)):
            if not isinstance(value, int | np.integer) or not least <= value < 2**31:
                raise ValueError(f"{name} must be a whole number from {least} to 2³¹ − 1, not {value!r}.")
        self.family, self.components, self.max_steps = family, operator.index(components), operator.index(max_steps)
        self.rows_per_component = non_negative(rows_per_component, "rows_per_component")
        self.tolerance, self.seed = non_negative(tolerance, "tolerance"), np.array(seed, np.int32)  # type: ignore[assignment]
        self.start = self.guide = None
        if self.rows_per_component.ndim or self.tolerance.ndim:
            raise ValueError("rows_per_component and tolerance must be single numbers.")

    def kind(self) -> str:
        return f"Mixture({self.family.kind()}, {self.components})"

    def cells(self, width: PyTree[int | None], num_classes: int) -> int:
        # The start belongs to all classes, so they cannot be summarized one at a time.
        shared = 1 if self.start is None else self.start.centres.size
        return self.family.cells(width, num_classes * self.components) + shared

    def sample_size(self, num_classes: int) -> int:
        total = num_classes * self.components
        own = min(max(_SAMPLE_ROWS_EACH * total, _FEWEST_SAMPLE_ROWS), max(_MOST_SAMPLE_ROWS, 8 * total))
        return max(own if self.start is None else 0, self.family.sample_size(total))

    def learned(self, x: PyTree, members: Members, key: PRNGKeyArray) -> "Mixture":
        kinds, each = tuple(jax.tree.leaves(self.inputs())), self.rows_per_component.astype(members.weights.dtype)
        start = self.start or k_means(kinds, self.components, self._parts(x), members, each, key, self.seed)
        # Bins and maps are learned to tell the classes apart, not the components.
        return changed(self, start=start, family=self.family.learned(x, members, key))

    def recalled(self, statistics: Statistics) -> "Mixture":
        family = self.family.recalled(statistics["sums"].inner) if self.family.sample_size(1) else self.family
        return changed(self, start=statistics["start"].values, family=family)

    def summarize(self, x: PyTree, members: Members) -> Statistics:
        assert self.start is not None
        if self.guide is None:
            shared, log_likelihood = by_nearest_centre(self.start, self._parts(x), members), 0 * members.count()
        else:
            shared, log_likelihood = by_responsibility(self.guide, x, members)
        sums = ComponentSums(widen(shared.count()), as_totals(self.family.summarize(x, shared)), self.components)
        return {"start": Learned.of(self.start, members.weights), "sums": sums, "log_likelihood": log_likelihood}

    def estimate(self, statistics: Statistics, method: Method) -> tuple[MixtureDensity, PyTree]:
        return self._mixed(statistics, *self._with_prior(statistics).estimate(_inner(statistics), method))

    def estimate_held(self, statistics: Statistics, anchor: Statistics, method: Method) -> tuple[Any, PyTree]:
        estimated = self._with_prior(statistics).estimate_held(_inner(statistics), _inner(anchor), method)
        return self._mixed(statistics, *estimated)

    def _with_prior(self, statistics: Statistics) -> Family:
        return for_components(self.family, statistics["sums"].counts.dtype)

    def _mixed(self, statistics: Statistics, components: Density, faults: PyTree) -> tuple[MixtureDensity, PyTree]:
        proportions, faults = proportions_and_faults(statistics["sums"].counts.value, faults, self.components)
        return MixtureDensity(components, proportions), faults

    def component_steps(self) -> int:
        return self.max_steps if self.components > 1 else 0

    def component_tolerance(self) -> Float[Array, ""]:
        return self.tolerance

    def sharing_by(self, density: MixtureDensity) -> "Mixture":
        return changed(self, guide=density) if self.component_steps() else self

    def component_log_likelihood(self, statistics: Statistics) -> Float[Array, ""]:
        return statistics["log_likelihood"].sum()

    def tokens(self, statistics: Statistics) -> PyTree[Float[Array, " k"] | None]:
        return jax.tree.map(lambda n: n.reshape(-1, self.components).sum(1), self.family.tokens(_inner(statistics)))

    def first_guess(self, observed: Statistics, earlier: Any, counts: Wide, method: Method) -> tuple[Any, PyTree]:
        sums, before = observed["sums"], earlier and earlier["sums"]
        counts = sums.counts if before is None else before.counts.plus(sums.counts)
        inner, faults = self.family.first_guess(sums.inner, before and before.inner, counts, method)
        guess = observed | {"sums": ComponentSums(counts, inner, self.components)}
        return guess, proportions_and_faults(counts.value, faults, self.components)[1]

    def expecting(self, density: MixtureDensity) -> "Mixture":
        guide = self.guide and self.guide.marginal()
        return changed(self, family=self.family.expecting(density.components), guide=guide)

    def after_step(self, density: MixtureDensity, before: MixtureDensity, failed: Bool[Array, " k"]) -> tuple:
        idle = (failed[:, None] | (density.proportions == 0)).ravel()
        components, movement = self.family.after_step(density.components, before.components, idle)
        return replace(density, components=components), movement

    def _parts(self, x: PyTree) -> list[PyTree]:
        return [part for _, part in by_part(self, x)]

    # The rest is the inner family's business.

    def inputs(self) -> PyTree[Input]:
        return self.family.inputs()

    def faults(self, x: PyTree, *, fitting: bool) -> PyTree:
        return self.family.faults(x, fitting=fitting)

    def may_have_faults(self, x: PyTree) -> Bool[Array, ""] | bool:
        return self.family.may_have_faults(x)

    def skips_missing(self) -> PyTree[bool]:
        return self.family.skips_missing()

    def skipping(self) -> "Mixture":
        return changed(self, family=self.family.skipping())

    def largest_codes(self, x: PyTree, weights: Float[Array, " n"] | None) -> PyTree:
        return self.family.largest_codes(x, weights)

    def sized(self, largest: PyTree) -> "Mixture":
        return changed(self, family=self.family.sized(largest))

    def open_settings(self) -> dict[Hashable, Sequence[Any]]:
        return self.family.open_settings()

    def with_settings(self, chosen: dict[Hashable, Any]) -> "Mixture":
        return changed(self, family=self.family.with_settings(chosen))

    def quick(self) -> "Mixture":
        return self if (quick := self.family.quick()) is self.family else changed(self, family=quick)

    def keeps_summary(self, statistics: Statistics) -> bool:
        return self.family.keeps_summary(statistics["sums"].inner)

    def needs_care(self, statistics: Statistics) -> Bool[Array, ""] | bool:
        return self.family.needs_care(_inner(statistics))

    def log_prior(self, density: MixtureDensity, anchor: Statistics, method: Method) -> Float[Array, ""] | float:
        return self._with_prior(anchor).log_prior(density.components, _inner(anchor), method)

    def background(self, statistics: Statistics, method: Method) -> MixtureDensity:
        whole = jnp.ones((1, 1), statistics["sums"].counts.dtype)
        return MixtureDensity(self.family.background(_inner(statistics), method), whole)


def _inner(statistics: Statistics) -> PyTree:
    return as_values(statistics["sums"].inner)

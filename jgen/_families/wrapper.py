"""Families and densities that hand every question to one inside them."""

from collections.abc import Hashable, Sequence
from typing import Any, Self

import jax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from jgen._families.contract import Density, Family, Input, LeftOut, Method, changed
from jgen._numerics.members import Members
from jgen._numerics.wide import Wide
from jgen._registry import register


@register("jgen.WrappedDensity")
class WrappedDensity(Density):
    """Offers whatever `density` does, its parameters included. A subclass overrides what it changes.

    Arguments:

    - `density`: the density inside.

    >>> class Tempered(WrappedDensity):
    ...     def log_likelihood(self, x, *, relative=False):
    ...         return self.density.log_likelihood(x, relative=relative) / 2
    """

    density: Density

    def __getattr__(self, name: str) -> Any:
        if name == "density" or name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.density, name)

    def log_likelihood(self, x: PyTree, *, relative: bool = False) -> Float[Array, "n k"]:
        return self.density.log_likelihood(x, relative=relative)

    def sample(self, key: PRNGKeyArray, labels: Int[Array, " n"]) -> PyTree:
        return self.density.sample(key, labels)

    def sample_of_lengths(self, key: PRNGKeyArray, labels: Int[Array, " n"], lengths: PyTree, longest: int) -> PyTree:
        if not jax.tree.leaves(lengths):
            return self.sample(key, labels)
        return self.density.sample_of_lengths(key, labels, lengths, longest)

    def marginal(self) -> Density:
        return changed(self, density=self.density.marginal())

    def impute(self, x: PyTree, probabilities: Float[Array, "n k"]) -> PyTree:
        return self.density.impute(x, probabilities)

    def can_impute(self) -> PyTree[bool]:
        return self.density.can_impute()

    def squared_distances(self, x: PyTree) -> Float[Array, "n k"]:
        return self.density.squared_distances(x)


@register("jgen.Wrapper")
class Wrapper(Family[PyTree, WrappedDensity]):
    """Offers whatever `family` does. A subclass overrides what it changes, and `wrap` to change the density.

    Arguments:

    - `family`: the family inside.

    >>> import jgen
    >>> class Positive(Wrapper):
    ...     def faults(self, x, *, fitting):
    ...         return self.family.faults(x, fitting=fitting) | {"it must be positive": x == 0}
    >>> Positive(jgen.Poisson()).inputs().name
    'COUNTS'
    """

    family: Family

    def wrap(self, density: Density) -> WrappedDensity:
        """This family's density, given that of the one inside."""
        return WrappedDensity(density)

    def inside(self, statistics: PyTree) -> PyTree:
        """The statistics of the family inside, given this one's."""
        return statistics

    def faults(self, x: PyTree, *, fitting: bool) -> PyTree:
        return self.family.faults(x, fitting=fitting)

    def inputs(self) -> PyTree[Input]:
        return self.family.inputs()

    def skips_missing(self) -> PyTree[bool]:
        return self.family.skips_missing()

    def summarize(self, x: PyTree, members: Members) -> PyTree:
        return self.family.summarize(x, members)

    def estimate(self, statistics: PyTree, method: Method) -> tuple[WrappedDensity, PyTree]:
        density, faults = self.family.estimate(self.inside(statistics), method)
        return self.wrap(density), faults

    def kind(self) -> str:
        return f"{type(self).__name__}({self.family.kind()})"

    def cells(self, width: PyTree[int | None], num_classes: int) -> int:
        return self.family.cells(width, num_classes)

    def keeps_summary(self, statistics: PyTree) -> bool:
        return self.family.keeps_summary(self.inside(statistics))

    def posterior(self, statistics: PyTree) -> PyTree:
        return self.family.posterior(self.inside(statistics))

    def log_evidence(self, statistics: PyTree) -> Float[Array, ""]:
        return self.family.log_evidence(self.inside(statistics))

    def leave_out(self, density: WrappedDensity, statistics: PyTree, method: Method, rows: LeftOut) -> Array:
        # Another density would score the rows differently from the formula inside.
        if type(density) is not WrappedDensity:
            return super().leave_out(density, statistics, method, rows)
        return self.family.leave_out(density.density, self.inside(statistics), method, rows)

    def background(self, statistics: PyTree, method: Method) -> WrappedDensity:
        return self.wrap(self.family.background(self.inside(statistics), method))

    def tokens(self, statistics: PyTree) -> PyTree[Float[Array, " k"] | None]:
        return self.family.tokens(self.inside(statistics))

    def largest_codes(self, x: PyTree, weights: Float[Array, " n"] | None) -> PyTree:
        return self.family.largest_codes(x, weights)

    def sized(self, largest: PyTree) -> Self:
        return changed(self, family=self.family.sized(largest))

    def sample_size(self, num_classes: int) -> int:
        return self.family.sample_size(num_classes)

    def learned(self, x: PyTree, members: Members, key: PRNGKeyArray) -> Self:
        return changed(self, family=self.family.learned(x, members, key))

    def recalled(self, statistics: PyTree) -> Self:
        return changed(self, family=self.family.recalled(self.inside(statistics)))

    def open_settings(self) -> dict[Hashable, Sequence[Any]]:
        return self.family.open_settings()

    def with_settings(self, chosen: dict[Hashable, Any]) -> Self:
        return changed(self, family=self.family.with_settings(chosen))

    def quick(self) -> Self:
        return self if (quick := self.family.quick()) is self.family else changed(self, family=quick)

    def needs_care(self, statistics: PyTree) -> Bool[Array, ""] | bool:
        return self.family.needs_care(self.inside(statistics))

    def estimate_held(self, statistics: PyTree, anchor: PyTree, method: Method) -> tuple[WrappedDensity, PyTree]:
        density, faults = self.family.estimate_held(self.inside(statistics), self.inside(anchor), method)
        return self.wrap(density), faults

    def log_prior(self, density: WrappedDensity, anchor: PyTree, method: Method) -> Float[Array, ""] | float:
        return self.family.log_prior(density.density, self.inside(anchor), method)

    def component_steps(self) -> int:
        return self.family.component_steps()

    def component_tolerance(self) -> Float[Array, ""] | float:
        return self.family.component_tolerance()

    def sharing_by(self, density: WrappedDensity) -> Self:
        return changed(self, family=self.family.sharing_by(density.density))

    def component_log_likelihood(self, statistics: PyTree) -> Float[Array, ""] | float:
        return self.family.component_log_likelihood(self.inside(statistics))

    def skipping(self) -> Family:
        return changed(self, family=self.family.skipping())

    def first_guess(self, observed: PyTree, earlier: PyTree, counts: Wide, method: Method) -> tuple[PyTree, PyTree]:
        return self.family.first_guess(observed, earlier, counts, method)

    def expecting(self, density: WrappedDensity) -> Family:
        return changed(self, family=self.family.expecting(density.density))

    def after_step(self, density: WrappedDensity, before: WrappedDensity, failed: Bool[Array, " k"]) -> tuple:
        inside, movement = self.family.after_step(density.density, before.density, failed)
        return self.wrap(inside), movement

"""What a family must provide to be fitted, merged, streamed, sharded and combined."""

import abc
import enum
from typing import Any, Literal, Self

import equinox as eqx
import jax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, Shaped

from jgen._numerics.members import Members
from jgen._numerics.pickling import Picklable

Method = Literal["ml", "map", "mean", "predictive"]

NEEDS_CARE = "{x} has columns too nearly dependent for float32, and this device has no float64. Fit on a CPU or GPU."
"""The fault by which a `quick` family asks for the careful one. Users see it only where that has no more digits."""


class Input(enum.Enum):
    """How a family wants its rows. Every kind arrives as floats of the working precision."""

    NUMBERS = "a dense matrix"
    MEASUREMENTS = "a dense matrix, as a `Wide` where rounding would lose digits"
    CODES = "a dense matrix whose column maxima size the family"
    COUNTS = "a dense matrix, or `Tiles` of a sparse one"
    ADDENDS = "like COUNTS, but a sparse cell may be split over several entries"
    FEATURES = "MEASUREMENTS if dense, ADDENDS if sparse"
    SEQUENCES = "a matrix padded with −1, or `Tiles` of unequal sequences"


class Density(Picklable):
    """A fitted p(x | class)."""

    @abc.abstractmethod
    def log_likelihood(self, x: Any, *, relative: bool = False) -> Float[Array, "n k"]:
        """log p(x | class). If `relative`, any term that all classes share may be left out."""

    def sample(self, key: PRNGKeyArray, labels: Int[Array, " n"]) -> Shaped[Array, "n d"]:
        """One row from each label's class."""
        raise NotImplementedError(f"{type(self).__name__} does not define sample(key, labels).")


class DensityGivenLength(Density):
    """A density that says nothing about how many tokens a row has."""

    @abc.abstractmethod
    def sample_of_lengths(
        self, key: PRNGKeyArray, labels: Int[Array, " n"], lengths: Int[Array, " n"], longest: int
    ) -> Shaped[Array, "n width"]:
        """One row from each label's class. Sequences are padded to `longest`."""


class Reader(eqx.Module):
    """Says what form rows must have, and which values they may hold."""

    @abc.abstractmethod
    def faults(self, x: Any, *, fitting: bool) -> Any:
        """For each way an entry can be invalid, a message and a mask of the entries."""

    def may_have_faults(self, x: Any) -> Bool[Array, ""] | bool:
        """A quick test of a whole block. Where it is false, `faults` is skipped."""
        return True

    def inputs(self) -> Any:
        """The `Input` that this takes, or a dict of them."""
        return Input.NUMBERS


class Family(Reader):
    """A kind of class-conditional distribution, with its prior."""

    @abc.abstractmethod
    def summarize(self, x: Any, members: Members) -> Any:
        """Sufficient statistics of a block: a tree of arrays that add up, with the class axis first."""

    @abc.abstractmethod
    def estimate(self, statistics: Any, method: Method) -> tuple[Density, Any]:
        """The density, and `Faults` with masks [k] or [k, d] of the estimates that do not exist.

        Messages may use `{label}`, `{column}` and `{x}`. The density should be finite regardless.
        """

    def cells(self, width: Any, num_classes: int) -> int:
        """Roughly how many numbers a summary holds. This sets the size of a block."""
        return num_classes * width

    def sized(self, maxima: Any) -> Self:
        """The family with any open sizes set from the column maxima of its `Input.CODES`."""
        return self

    def quick(self) -> Self:
        """A family that is tried first: quicker, and as good unless it `needs_care` or its estimate says so."""
        return self

    def needs_care(self, statistics: Any) -> Bool[Array, ""] | bool:
        """Whether statistics from the `quick` family must be taken again."""
        return False

    def estimate_held(self, statistics: Any, anchor: Any, method: Method) -> tuple[Density, Any]:
        """`estimate`, but a prior that is tuned to the data is tuned to the statistics `anchor`. EM needs it fixed."""
        return self.estimate(statistics, method)

    def log_prior(self, density: Any, anchor: Any, method: Method) -> Float[Array, ""] | float:
        """What `estimate_held` maximises besides the log-likelihood, up to a constant. It is part of EM's objective."""
        return 0.0

    def posterior(self, statistics: Any) -> Any:
        """The posterior over each class's parameters."""
        raise NotImplementedError(f"{type(self).__name__} does not define a posterior.")

    def log_evidence(self, statistics: Any) -> Float[Array, ""]:
        """log p(rows | labels), with the parameters integrated out."""
        raise NotImplementedError(f"{type(self).__name__} does not define its evidence.")


def inputs_of(reader: Reader) -> Any:
    """`reader.inputs()`, without the pytree that Equinox builds for a bound method: a fifth of a small call."""
    return type(reader).inputs(reader)


def by_part(reader: Reader, *trees: Any) -> list[tuple[Any, ...]]:
    """For each input of `reader`: its keys, then the matching subtree of each of `trees`."""
    structure: Any
    paths, structure = jax.tree.flatten_with_path(reader.inputs())
    keys = [tuple(entry.key for entry in path) for path, _ in paths]
    return list(zip(keys, *map(structure.flatten_up_to, trees), strict=True))

"""What a family must provide, and what it may. Code above this package knows families only through these classes."""

import abc
import enum
from collections.abc import Hashable, Sequence
from typing import Any, Generic, Literal, NamedTuple, Self, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from jgen._numerics.members import Members
from jgen._numerics.padding import Size, resized
from jgen._numerics.statistics import merge_trees
from jgen._numerics.wide import Wide
from jgen._registry import pickled, plain_attribute

Method = Literal["ml", "map", "mean", "predictive"]
Keys = tuple[str, ...]
"""The way to one input through the dicts of a `Product`."""
Widths = tuple[tuple[Keys, int | None], ...]
"""Each input's keys and its number of columns. Sequences have none."""

NEEDS_CARE = "{x} has columns too nearly dependent for float32, and this device has no float64. Fit on a CPU or GPU."
"""The fault by which a `quick` family asks for the careful one. Users see it only where that has no more digits."""
_NO_DISTANCES = "Only a Gaussian model has Mahalanobis distances. Use log_density."


class Input(enum.Enum):
    """How a family wants its rows. Every kind arrives as floats of the working precision.

    >>> Input.COUNTS.value
    'a dense matrix, or `Tiles` of a sparse one'
    """

    NUMBERS = "a dense matrix"
    MEASUREMENTS = "a dense matrix, as a `Wide` where rounding would lose digits"
    CODES = "a dense matrix whose largest codes size the family"
    COUNTS = "a dense matrix, or `Tiles` of a sparse one"
    ADDENDS = "like COUNTS, but a sparse cell may be split over several entries"
    FEATURES = "MEASUREMENTS if dense, COUNTS if sparse"
    SEQUENCES = "a matrix padded with −1, or `Tiles` of unequal sequences"


class LeftOut(NamedTuple):
    """Training rows, each of which is to be scored by the fit without it.

    Arguments:

    - `x`, `labels`, `weights`: the rows, and the class and weight of each.
    - `weighted`: false if all weights are 1 or 0.

    >>> LeftOut(None, jnp.array([1]), jnp.ones(1), False).in_own_class(jnp.array([7.0]), 2).tolist()
    [[0.0, 7.0]]
    """

    x: PyTree
    labels: Int[Array, " n"]
    weights: Float[Array, " n"]
    weighted: bool

    def in_own_class(self, values: Float[Array, " n"], num_classes: int) -> Float[Array, "n k"]:
        """Each row's value in the column of its class, and 0 in the others."""
        return jnp.where(jax.nn.one_hot(self.labels, num_classes, dtype=bool), values[:, None], 0)


class Density(eqx.Module):
    """A fitted p(x | class), whose fields are its parameters. Only `log_likelihood` is required.

    In its methods `x` is a block of rows, and `labels` [n] the class of each row to draw with the random `key`.

    >>> class Flat(Density):
    ...     def log_likelihood(self, x, *, relative=False):
    ...         return jnp.zeros((len(x), 2))
    """

    __reduce__ = pickled
    __getattribute__ = plain_attribute

    @abc.abstractmethod
    def log_likelihood(self, x: PyTree, *, relative: bool = False) -> Float[Array, "n k"]:
        """log p(x | class). If `relative`, any term that all classes share may be left out."""

    def sample(self, key: PRNGKeyArray, labels: Int[Array, " n"]) -> PyTree:
        """One row from each label's class."""
        raise NotImplementedError(f"{type(self).__name__} does not define sample(key, labels).")

    def sample_of_lengths(self, key: PRNGKeyArray, labels: Int[Array, " n"], lengths: PyTree, longest: int) -> PyTree:
        """`sample`, for a family that counts `tokens`: rows of `lengths` [n] tokens, padded to `longest`."""
        return self.sample(key, labels)

    def marginal(self) -> "Density":
        """A density that also scores rows with missing cells, if this one gives NaN for them."""
        return self

    def take_classes(self, classes: Int[Array, " m"]) -> "Density | None":
        """The density of these classes alone, if it scores rows more cheaply. A mixture's EM then uses it."""
        return None

    def impute(self, x: PyTree, probabilities: Float[Array, "n k"]) -> PyTree:
        """In each missing cell, its mean given the rest of its row, whose classes have these `probabilities`."""
        return None

    def can_impute(self) -> PyTree[bool]:
        """For each input, whether `impute` fills it."""
        return type(self).impute is not Density.impute

    def squared_distances(self, x: PyTree) -> Float[Array, "n k"]:
        """How far each row lies from each class."""
        raise AttributeError(_NO_DISTANCES)


class Reader(eqx.Module):
    """Says what form rows must have, and which values they may hold."""

    __getattribute__ = plain_attribute

    @abc.abstractmethod
    def faults(self, x: PyTree, *, fitting: bool) -> PyTree:
        """For each way in which an entry of `x` can be invalid, a requirement and a mask of those that break it."""

    def may_have_faults(self, x: PyTree) -> Bool[Array, ""] | bool:
        """A quick test of a whole block. Where it is false, `faults` is skipped."""
        return True

    def inputs(self) -> PyTree[Input]:
        """The `Input` that this takes, or a dict of them."""
        return Input.NUMBERS

    def skips_missing(self) -> PyTree[bool]:
        """For each input, false if its missing cells need EM."""
        return True


Statistics = TypeVar("Statistics")
Fitted = TypeVar("Fitted", bound=Density)


class Family(Reader, Generic[Statistics, Fitted]):
    """A kind of class-conditional distribution, whose fields are its settings and its prior.

    `faults`, `summarize` and `estimate` are required. Every other method is a capability that it may offer.
    In them `statistics` are what `summarize` gave for all the rows, `density` is what `estimate` made of
    them, and `method` is `"ml"`, `"map"`, `"mean"` or `"predictive"`. The manual has a whole example.

    >>> import jgen
    >>> isinstance(jgen.Poisson(), Family), jgen.Poisson().inputs().name
    (True, 'COUNTS')
    """

    __reduce__ = pickled

    @abc.abstractmethod
    def summarize(self, x: PyTree, members: Members) -> Statistics:
        """Sufficient statistics of a block: a tree of arrays that add up, with the class axis first."""

    @abc.abstractmethod
    def estimate(self, statistics: Statistics, method: Method) -> tuple[Fitted, PyTree]:
        """The density, and a message and a mask [k] or [k, d] for each way in which an estimate may not exist.

        Messages may use `{label}`, `{column}` and `{x}`. The density should be finite regardless.
        """

    def kind(self) -> str:
        """Families of one kind can use each other's summaries."""
        return type(self).__name__

    def cells(self, width: PyTree[int | None], num_classes: int) -> int:
        """Roughly how many numbers the summary of `width` columns holds. This sets the size of a block."""
        return num_classes * width

    def keeps_summary(self, statistics: Statistics) -> bool:
        """Whether a fitted model should hold these statistics. Only their shapes may be read."""
        return True

    def posterior(self, statistics: Statistics) -> PyTree:
        """The posterior over each class's parameters."""
        raise NotImplementedError(f"{type(self).__name__} does not define a posterior.")

    def log_evidence(self, statistics: Statistics) -> Float[Array, ""]:
        """log p(rows | labels), with the parameters integrated out."""
        raise NotImplementedError(f"{type(self).__name__} does not define its evidence.")

    def leave_out(self, density: Fitted, statistics: Statistics, method: Method, rows: LeftOut) -> Float[Array, "n k"]:
        """log p(row | class) under the fit without that row, up to a constant in each row.

        NaN asks for a real refit: the formula would lose its digits, or the estimate might not exist.
        """
        raise ValueError(f"{type(self).__name__} has no closed form for leaving a row out. Use cross_validate.")

    def background(self, statistics: Statistics, method: Method) -> Fitted:
        """The density of one class that holds all the rows, for relative distances."""
        raise AttributeError(_NO_DISTANCES)

    def tokens(self, statistics: Statistics) -> PyTree[Float[Array, " k"] | None]:
        """How many tokens each class has shown, if the density leaves open how many a row has."""
        return None

    # Growth, for `Input.CODES`.

    def largest_codes(self, x: PyTree, weights: Float[Array, " n"] | None) -> PyTree:
        """NumPy arrays that size the family for all of `x`. Batches combine by their maximum."""
        return None

    def sized(self, largest: PyTree) -> Self:
        """The family with its open sizes set from the `largest` codes."""
        return self

    # Learning from a sample of the rows, before any are summarized.

    def sample_size(self, num_classes: int) -> int:
        """How many rows `learned` should see, or 0 if there is nothing left to learn."""
        return 0

    def learned(self, x: PyTree, members: Members, key: PRNGKeyArray) -> Self:
        """The family with whatever it takes from the data fixed, from a random sample `x` of all the rows."""
        return self

    def recalled(self, statistics: Statistics) -> Self:
        """The family with what it has yet to learn taken from `statistics`, which keep it as a `Learned`."""
        return self

    # Settings that `fit_calibrated` chooses from held-out scores. None of them changes the summary.

    def open_settings(self) -> dict[Hashable, Sequence[Any]]:
        """The values to try for each setting that the user has left open. The search starts from the first."""
        return {}

    def with_settings(self, chosen: dict[Hashable, Any]) -> Self:
        """The family with a value for each of its `open_settings`. Other values should not recompile."""
        return self

    # Padding, so that one program serves many sizes. Its `Density` and each `Statistic` must then define `axes()`.

    def elastic(self, method: Method) -> PyTree[bool]:
        """For each input, whether more columns of zeros, and classes without rows, can be cut off again at any step."""
        return False

    def padded(self, statistics: Statistics, size: PyTree[Size]) -> Statistics:
        """Statistics of a larger `size`, whose estimate is that of these, once it is cut back."""
        return resized(statistics, size)

    # A quicker version, for ordinary rows.

    def quick(self) -> Self:
        """A family that is tried first, and is as good unless it `needs_care` or its estimate says so."""
        return self

    def needs_care(self, statistics: Statistics) -> Bool[Array, ""] | bool:
        """Whether statistics from the `quick` family must be taken again."""
        return False

    def shows_faults(self, density: Fitted) -> bool:
        """Whether any invalid entry makes a `relative` score non-finite, so that screening the scores is enough."""
        return False

    # EM's objective, for a family with a prior.

    def estimate_held(self, statistics: Statistics, anchor: Statistics, method: Method) -> tuple[Fitted, PyTree]:
        """`estimate`, but a prior that is tuned to the data is tuned to the statistics `anchor`."""
        return self.estimate(statistics, method)

    def log_prior(self, density: Fitted, anchor: Statistics, method: Method) -> Float[Array, ""] | float:
        """What `estimate_held` maximises besides the log-likelihood, up to a constant."""
        return 0.0

    # EM over components, which no label names.

    def component_steps(self) -> int:
        """The most steps of EM that `fit` should take to share the rows among components. 0 means none."""
        return 0

    def component_tolerance(self) -> Float[Array, ""] | float:
        """EM stops once a step changes the log-likelihood by less than this for each row."""
        return float("inf")

    def sharing_by(self, density: Fitted) -> Self:
        """The E-step: the family that shares each row among its components as `density` does."""
        return self

    def component_log_likelihood(self, statistics: Statistics) -> Float[Array, ""] | float:
        """The log-likelihood of the rows that such a family has summarized, under that density."""
        return 0.0

    # EM over missing cells, for a family that does not skip them.

    def skipping(self) -> "Family":
        """A family that summarizes the observed cells in one pass."""
        return self

    def first_guess(self, observed: PyTree, earlier: PyTree, counts: Wide, method: Method) -> tuple[PyTree, PyTree]:
        """Where EM starts, and its faults: from the totals of `skipping`, and of any `earlier` complete rows."""
        return observed if earlier is None else merge_trees(earlier, observed), {}

    def expecting(self, density: Fitted) -> "Family":
        """The E-step: a family whose summary is that of the complete rows, as `density` expects it."""
        return self

    def after_step(self, density: Fitted, before: Fitted, failed: Bool[Array, " k"]) -> tuple[Fitted, Array | float]:
        """The density to go on from, though the `failed` classes have no estimate, and how far it has moved."""
        return density, 0.0


Module = TypeVar("Module", bound=eqx.Module)


def changed(module: Module, **fields: object) -> Module:
    """`dataclasses.replace`, for a module whose constructor takes other arguments than its fields."""
    copy = object.__new__(type(module))
    vars(copy).update(vars(module), **fields)
    return copy


def offers(family: Family, capability: str) -> bool:
    """For `elastic` and `shows_faults`. No subclass inherits them, as it may have changed what made them true."""
    return capability in vars(type(family))


def elastic_of(family: Family, method: Method) -> PyTree[bool]:
    return family.elastic(method) if offers(family, "elastic") else False


def elastic_inputs(family: Family, method: Method) -> frozenset[Keys]:
    if isinstance(answer := elastic_of(family, method), bool):
        return frozenset([()] if answer else [])
    paths = jax.tree.flatten_with_path(answer)[0]
    return frozenset(tuple(entry.key for entry in path) for path, is_elastic in paths if is_elastic)


def by_part(reader: Reader, *trees: PyTree) -> list[tuple[Any, ...]]:
    """For each input of `reader`: its keys, then the matching subtree of each of `trees`."""
    structure: Any
    paths, structure = jax.tree.flatten_with_path(reader.inputs())
    keys = [tuple(entry.key for entry in path) for path, _ in paths]
    return list(zip(keys, *map(structure.flatten_up_to, trees), strict=True))


def part_at(tree: PyTree, keys: Keys) -> Any:
    for key in keys:
        tree = tree[key]
    return tree

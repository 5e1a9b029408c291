"""The models that a table can be given, and which of them suit it."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import get_args

from jgen._families.contract import Method
from jgen._families.gaussian.family import Covariance
from jgen._families.product import Product
from jgen._numerics.errors import DataError
from jgen._registry import register
from jgen._tables.cells import Kind
from jgen._tables.encoder import Encoder
from jgen._tables.kinds import Reading, with_fallbacks

MODELS = ("auto", "lda", "qda", "naive-bayes", "logistic", "markov")
CHAINS: tuple[Kind, ...] = ("sequence", "tokens")

_COVARIANCES: dict[str, Covariance] = {"lda": "tied", "qda": "full"}
# In numbers. A fit holds several copies of a summary, at 16 bytes a number.
_MODEST_CELLS, _MOST_CELLS = 2**22, 2**26
_FEW_NUMBERS = 8
_UNUSED = {"auto": ("method", "alpha", "order", "l2"), "logistic": ("method", "alpha", "seed")}


@register("jgen.tables.ModelOptions")
@dataclass(frozen=True)
class ModelOptions:
    """A model's name and settings. `prior` holds the entries of `--prior`."""

    name: str
    method: Method = "mean"
    alpha: float = 1.0
    order: int = 1
    l2: float = 1.0
    prior: tuple[str, ...] = ()
    seed: int = 0

    def __post_init__(self) -> None:
        object.__setattr__(self, "prior", tuple(self.prior))
        for what, value, choices in ("model", self.name, MODELS), ("method", self.method, get_args(Method)):
            if value not in choices:
                raise ValueError(f"The {what} must be one of {', '.join(choices)}, not {value!r}.")

    @property
    def covariance(self) -> Covariance:
        return _COVARIANCES.get(self.name, "diag")

    def unused(self) -> list[str]:
        """The settings that were given, though this model has no use for them."""
        names = _UNUSED.get(self.name, ("l2", "seed"))
        return [name for name in names if getattr(self, name) != getattr(ModelOptions, name)]

    def family(self, encoder: Encoder, num_classes: int) -> Product:
        family = encoder.family(self.covariance, self.alpha)
        if (cells := family.cells(encoder.widths, num_classes)) > _MOST_CELLS:
            raise ValueError(
                f"{self.name} would need {cells:,} numbers for this table, and the limit is {_MOST_CELLS:,}. "
                "Choose a smaller model or a lower order, or ignore the columns that have the most values."
            )
        return family

    def usable(self, readings: Mapping[str, Reading]) -> dict[str, Reading]:
        """`readings`, without the columns that this model cannot use."""
        readings = dict(readings)
        if self.name == "markov":
            if not any(reading.kind in CHAINS for reading in readings.values()):
                readings = with_fallbacks(readings)
            readings = _without(readings, ("number", "count", "category", "date", "text"), "not a sequence")
            if all(reading.kind == "ignore" for reading in readings.values()):
                raise DataError("markov needs a column of sequences. Name one with --sequence or --tokens.")
        if self.name == "logistic":
            readings = _without(readings, CHAINS, "logistic regression takes no sequences")
        numbers = {name: reading for name, reading in readings.items() if reading.numeric}
        has_dates = any(reading.kind == "date" for reading in readings.values())
        if self.name in _COVARIANCES and not (numbers or has_dates):
            raise DataError(f"{self.name} needs a column of numbers. Use --model naive-bayes, or --number COLUMN.")
        if self.name == "lda":
            # A variance that all classes share cannot collapse in one, so two-valued columns keep their correlations.
            readings |= {name: reading._replace(kind="number", fixed=True) for name, reading in numbers.items()}
        return readings


def suitable(readings: Mapping[str, Reading], num_classes: int) -> list[str]:
    """The models that apply, besides auto. The first is the default where a setting rules out auto.

    That is qda where it is affordable, as its prior shrinks it to lda unless the data say otherwise. A mixed
    table with few numbers has few correlations to gain, and gets naive Bayes, which merges despite missing cells.
    Constant columns have no say, and two-valued ones count as categories.
    """
    used = [reading for reading in readings.values() if reading.kind != "ignore"]
    varying = [reading for reading in used if not reading.constant]
    kinds = Counter[Kind]("category" if reading.two_valued else reading.kind for reading in varying)
    numbers, only_chains = kinds["number"], bool(kinds) and kinds.keys() <= {*CHAINS}
    width = sum(reading.numeric for reading in used)
    applies = {
        "qda": numbers > 1 and num_classes * width**2 <= _MODEST_CELLS,
        "lda": sum(reading.numeric for reading in varying) > 1 and width**2 <= _MODEST_CELLS,
        "naive-bayes": not only_chains,
        "logistic": not only_chains,
        "markov": only_chains or any(kinds[kind] for kind in CHAINS),
    }
    names = [name for name in applies if applies[name]]
    mixed = numbers < 2 or (len(kinds) > 1 and numbers <= _FEW_NUMBERS)
    return sorted(names, key=lambda name: not (mixed and name == "naive-bayes"))


def _without(readings: dict[str, Reading], kinds: tuple[Kind, ...], reason: str) -> dict[str, Reading]:
    return {name: Reading("ignore", reason) if reading.kind in kinds else reading for name, reading in readings.items()}

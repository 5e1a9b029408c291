"""The experts for some data, from the kinds of its parts and its sizes alone."""

from typing import NamedTuple

from jgen import maps
from jgen._auto.parts import Part
from jgen._auto.shrunk import Shrunk
from jgen._families.bernoulli import Bernoulli
from jgen._families.contract import Family, Keys
from jgen._families.focused import Focused
from jgen._families.gaussian import Gaussian
from jgen._families.mapped import Mapped
from jgen._families.markov import Markov
from jgen._families.mixture import Mixture
from jgen._families.multinomial import Multinomial
from jgen._families.product import Product
from jgen._families.tree_augmented import TreeAugmented
from jgen.maps._ramps import Ramps
from jgen.maps._standardised import Standardised

# No expert's summary may hold more numbers, since a fit keeps ten of them.
_MOST_CELLS = 2**23
_MANY_COLUMNS, _MOST_CORRELATED = 256, 2048
_LANDMARKS, _MOST_RAMPS, _MOST_RAMP_FEATURES = 512, 10, 1024
_RAMP_HEIGHT, _NARROW, _WIDE, _FLOOR = 1.4, 1.25, 1.75, 0.05
_STRENGTHS = 64.0, 0.25, 1.0, 4.0, 16.0, 256.0, 1024.0, 4096.0, 16384.0
_ROWS_PER_COMPONENT, _MOST_COMPONENTS = 40, 8
_CLASS_STRENGTHS, _TAILS, _RIDGE = (16.0, 1.0, 4.0, 64.0, 256.0, 1024.0), (5.0, 2.0, 20.0, 100.0), 1e-4
_BINS, _MOST_ORDER = 6, 3
_FEW_ROWS, _MANY_ROWS = 2**10, 2**14


class Sizes(NamedTuple):
    """How many rows and classes there are, and the rows of the largest class."""

    rows: int
    classes: int
    largest_class: int


def experts_for(parts: dict[Keys, Part], sizes: Sizes, seed: int) -> dict[str, Family]:
    """Each expert by its name. Where held-out rows cannot choose among them, the first is kept."""
    experts = {}
    for keys, part in parts.items():
        for name, family in _of_one_part(part, sizes, seed).items():
            named = f"{name} of {keys[0]}" if keys and keys[0] != part.kind else name
            experts[named] = Product({keys[0]: family}) if keys else family
    table = {keys: part for keys, part in parts.items() if not part.sparse and part.kind != "sequences"}
    return experts | _tree(table, sizes) | _kernels(table, sizes, seed) if table else experts


def _joined(table: dict[Keys, Part], of_numbers: maps.Map, of_categories: maps.Map) -> maps.Map:
    each = {keys: of_categories if part.kind == "categories" else of_numbers for keys, part in table.items()}
    return each[()] if () in each else maps.Joined({keys[0]: map for keys, map in each.items()})


def _kernels(table: dict[Keys, Part], sizes: Sizes, seed: int) -> dict[str, Family]:
    """Linear discriminants of kernel features: one that follows thresholds, and one for smooth boundaries."""
    numbers = sum(part.columns for part in table.values() if part.kind != "categories")
    ramps = min(_MOST_RAMPS, _MOST_RAMP_FEATURES // max(1, numbers)) if numbers <= _MANY_COLUMNS else 0

    def kernel(ramps: int, height: float, bandwidth: float, floor: float, seed: int) -> Family:
        features = _joined(table, maps.Chain(maps.NormalScores(), Ramps(ramps, height)), maps.OneHot())
        discriminant = Shrunk(Gaussian("tied", strength=1, target="spherical"), strength=_STRENGTHS)
        landmarks = maps.Landmarks(_LANDMARKS, bandwidth=bandwidth, seed=seed)
        return Mapped(maps.Chain(features, landmarks), Focused(discriminant, floor))

    experts = {"kernel": kernel(ramps, _RAMP_HEIGHT, _NARROW, 1, seed)}
    if sizes.rows >= _FEW_ROWS and numbers <= _MANY_COLUMNS:
        # Ramps of no height let it share the first one's compiled programs, which pays unless rows are many.
        experts["boundary kernel"] = kernel(ramps if sizes.rows <= _MANY_ROWS else 0, 0, _WIDE, _FLOOR, seed ^ 1)
    return experts


def _tree(table: dict[Keys, Part], sizes: Sizes) -> dict[str, Family]:
    if sum(part.columns for part in table.values()) > _MANY_COLUMNS:
        return {}
    return {"tree-augmented": Mapped(_joined(table, maps.Bins(_BINS), maps.Codes()), TreeAugmented())}


def _of_one_part(part: Part, sizes: Sizes, seed: int) -> dict[str, Family]:
    if part.kind == "sequences":
        orders = [
            order for order in range(1, _MOST_ORDER + 1) if sizes.classes * part.symbols ** (order + 1) <= _MOST_CELLS
        ]
        return {f"Markov order {order}": Markov(part.symbols, order) for order in [0, *orders]}
    if part.sparse:
        return {"Bernoulli": Bernoulli()} | ({} if part.negative else {"multinomial": Multinomial()})
    if part.kind == "categories":
        return {}
    counts: dict[str, Family] = {"multinomial": Multinomial()} if part.kind == "counts" else {}
    return counts | _gaussians(part, sizes, seed)


def _gaussians(part: Part, sizes: Sizes, seed: int) -> dict[str, Family]:
    affordable = _MOST_CELLS // (sizes.classes * max(1, part.columns) ** 2)
    family: Family
    if part.columns > _MOST_CORRELATED:
        name, family = "Student-t naive Bayes", Gaussian("diag")
    elif part.columns > _MANY_COLUMNS or not affordable:
        name, family = "low-rank", Gaussian("low-rank")
    else:
        components = min(_MOST_COMPONENTS, affordable, max(1, sizes.largest_class // _ROWS_PER_COMPONENT))
        each = Shrunk(
            Gaussian("full", strength=1, tail_dof=1, ridge=_RIDGE), strength=_CLASS_STRENGTHS, tail_dof=_TAILS
        )
        name = "mixture"
        family = Mixture(each, components, rows_per_component=_ROWS_PER_COMPONENT, seed=seed, max_steps=0)
    return {name: Mapped(Standardised(), family) if part.missing or name == "mixture" else family}

"""The experts for some data, from the kinds of its parts and its sizes alone."""

from typing import NamedTuple

from jgen import maps
from jgen._auto.densified import Densified
from jgen._auto.parts import Part
from jgen._auto.shrunk import Shrunk
from jgen._families.bernoulli import Bernoulli
from jgen._families.categorical import Categorical
from jgen._families.contract import Family, Keys
from jgen._families.focused import Focused
from jgen._families.gaussian import Gaussian
from jgen._families.mapped import Mapped
from jgen._families.markov import Markov
from jgen._families.mixture import Mixture
from jgen._families.multinomial import Multinomial
from jgen._families.product import Product
from jgen._families.tree_augmented import TreeAugmented
from jgen._numerics.platform.sizes import round_up
from jgen.maps._ramps import Ramps
from jgen.maps._standardised import Standardised

# The numbers that an expert's summary may hold, since a fit keeps ten of them.
_MOST_CELLS = 2**23
_FEW_ROWS, _MANY_ROWS, _MANY_COLUMNS, _MOST_CORRELATED = 2**10, 2**14, 256, 2048

_FEWEST_LANDMARKS, _MOST_LANDMARKS = 512, 2048
_MOST_RAMPS, _MOST_RAMP_FEATURES, _RAMP_HEIGHT = 10, 1024, 1.4
_NARROW, _WIDE, _FLOOR = 1.25, 1.75, 0.05
_KERNEL_STRENGTHS = 64.0, 0.25, 1.0, 4.0, 16.0, 256.0, 1024.0, 4096.0, 16384.0

_ROWS_PER_COMPONENT, _MOST_COMPONENTS, _RIDGE = 40, 8, 1e-4
_COMPONENT_STRENGTHS, _TAILS = (16.0, 1.0, 4.0, 64.0, 256.0, 1024.0), (5.0, 2.0, 20.0, 100.0)

_BINS, _FEW_LEVELS, _TREE_LEVELS, _KERNEL_LEVELS, _MOST_ORDER = 6, 8, 32, 64, 3


class Sizes(NamedTuple):
    """How many rows and classes there are, and the rows of the largest class."""

    rows: int
    classes: int
    largest_class: int


def experts_for(parts: dict[Keys, Part], sizes: Sizes, seed: int) -> dict[str, Family]:
    """Each expert by its name. Where held-out rows cannot choose among them, the first is kept."""
    table = {keys: part for keys, part in parts.items() if _is_tabular(part)}
    jointly = _tree(table, sizes) | _kernels(table, sizes, seed) if table else {}
    experts: dict[str, Family] = {}
    for keys, part in parts.items():
        for name, family in _of_one_part(part, sizes, "tree-augmented" in jointly, seed).items():
            named = f"{name} of {keys[0]}" if keys and keys[0] != part.kind else name
            experts[named] = Product({keys[0]: family}) if keys else family
    sparse = any(part.sparse for part in table.values())
    return experts | {name: Densified(family) if sparse else family for name, family in jointly.items()}


def _is_tabular(part: Part) -> bool:
    return part.kind != "sequences" and (not part.sparse or part.width <= _MANY_COLUMNS)


def _joined(table: dict[Keys, Part], of_numbers: maps.Map, of_categories: maps.Map) -> maps.Map:
    each = {keys: of_categories if part.kind == "categories" else of_numbers for keys, part in table.items()}
    return each[()] if () in each else maps.Joined({keys[0]: map for keys, map in each.items()})


def _kernels(table: dict[Keys, Part], sizes: Sizes, seed: int) -> dict[str, Family]:
    """Linear discriminants of kernel features: one that follows thresholds, and one for smooth boundaries."""
    numbers = sum(part.columns for part in table.values() if part.kind != "categories")
    # With many rows, the time goes to the distances among these features.
    room = _MOST_RAMP_FEATURES if sizes.rows <= _MANY_ROWS else _MOST_RAMP_FEATURES // 4
    ramps = min(_MOST_RAMPS, room // max(1, numbers)) if numbers <= _MANY_COLUMNS else 0
    count = min(max(_FEWEST_LANDMARKS, round_up(sizes.classes)), _MOST_LANDMARKS)

    def kernel(ramps: int, height: float, bandwidth: float, floor: float, seed: int) -> Family:
        features = _joined(table, maps.Chain(maps.NormalScores(), Ramps(ramps, height)), maps.OneHot(_KERNEL_LEVELS))
        discriminant = Shrunk(Gaussian("tied", strength=1, target="spherical"), strength=_KERNEL_STRENGTHS)
        landmarks = maps.Landmarks(count, bandwidth=bandwidth, seed=seed)
        return Mapped(maps.Chain(features, landmarks), Focused(discriminant, floor))

    experts = {"kernel": kernel(ramps, _RAMP_HEIGHT, _NARROW, 1, seed)}
    if sizes.rows >= _FEW_ROWS and numbers <= _MANY_COLUMNS:
        # Ramps of no height let it share the first one's compiled programs, which pays unless rows are many.
        experts["boundary kernel"] = kernel(ramps if sizes.rows <= _MANY_ROWS else 0, 0, _WIDE, _FLOOR, seed ^ 1)
    return experts


def _tree(table: dict[Keys, Part], sizes: Sizes) -> dict[str, Family]:
    columns = sum(part.columns for part in table.values())
    affordable = [n for n in (_TREE_LEVELS, _FEW_LEVELS) if sizes.classes * columns * n * n <= _MOST_CELLS]
    if columns > _MANY_COLUMNS or not affordable:
        return {}
    codes = _joined(table, maps.Bins(_BINS), maps.Codes())
    return {"tree-augmented": Mapped(codes, TreeAugmented(most_levels=affordable[0]))}


def _of_one_part(part: Part, sizes: Sizes, has_tree: bool, seed: int) -> dict[str, Family]:
    if part.kind == "sequences":
        orders = [n for n in range(1, _MOST_ORDER + 1) if sizes.classes * part.symbols ** (n + 1) <= _MOST_CELLS]
        return {f"Markov order {order}": Markov(part.symbols, order) for order in [0, *orders]}
    if part.kind == "categories":
        # The other experts see only a column's commonest levels.
        needed = part.symbols > _KERNEL_LEVELS or not has_tree
        affordable = sizes.classes * part.columns * part.symbols <= _MOST_CELLS
        return {"naive Bayes": Categorical()} if needed and affordable else {}
    counts: dict[str, Family] = {"multinomial": Multinomial()} if part.kind == "counts" and not part.negative else {}
    return counts | ({"Bernoulli": Bernoulli()} if part.sparse else _gaussian(part, sizes, seed))


def _gaussian(part: Part, sizes: Sizes, seed: int) -> dict[str, Family]:
    """The richest model of how the columns vary together that their number allows."""
    affordable = _MOST_CELLS // (sizes.classes * max(1, part.columns) ** 2)
    if affordable and part.columns <= _MANY_COLUMNS:
        each = Gaussian("full", strength=1, tail_dof=1, ridge=_RIDGE)
        mixture = Mixture(
            Shrunk(each, strength=_COMPONENT_STRENGTHS, tail_dof=_TAILS),
            min(_MOST_COMPONENTS, affordable, max(1, sizes.largest_class // _ROWS_PER_COMPONENT)),
            rows_per_component=_ROWS_PER_COMPONENT,
            seed=seed,
            max_steps=0,
        )
        return {"mixture": Mapped(Standardised(), mixture)}
    if part.columns > _MOST_CORRELATED:
        return {"diagonal": Gaussian("diag")}
    name, family = "low-rank", Gaussian("low-rank")
    if family.cells(part.columns, sizes.classes) > 4 * _MOST_CELLS:
        name, family = "tied", Gaussian("tied")
    # The columns of an embedding share a unit, which is worth keeping unless that would take EM.
    return {name: Mapped(Standardised(), family) if part.missing else family}

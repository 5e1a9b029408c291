"""Imports point down the layers, and the core needs none of the extras."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parent.parent / "jgen"
EDGES = ["_auto", "_migration", "_tables", "_files", "_api", "plot", "sklearn", "_cli"]
LAYERS = [
    "_registry",
    "_numerics",
    "_programs",
    "conjugate",
    "_families",
    "maps",
    "_migration.statistics",
    "_data.storage",
    "_data.block",
    "_data.rows",
    "_data",
    "_prediction",
    "_generative",
    "_logistic.steps",
    "_logistic",
    "_calibration",
    *EDGES,
]
OUTSIDE = {"__init__.py", "__main__.py"}
MODULES = [path for path in sorted(PACKAGE.rglob("*.py")) if path.relative_to(PACKAGE).as_posix() not in OUTSIDE]


def layer_of(name):
    return next((layer for layer in LAYERS if f"{name}.".startswith(f"jgen.{layer}.")), None)


def own_layer(path):
    return layer_of(".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts))


def imported(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def imported_layers(path):
    return (layer_of(name) or "_api" for name in imported(path) if name.partition(".")[0] == "jgen")


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_down(layer):
    paths = [path for path in MODULES if own_layer(path) == layer]
    assert paths
    above = set(LAYERS[LAYERS.index(layer) + 1 :])
    assert {str(path): found for path in paths if (found := above & set(imported_layers(path)))} == {}


def test_every_module_is_in_a_layer():
    assert [path for path in MODULES if own_layer(path) is None] == []


def test_the_core_imports_no_extra():
    program = "import sys; from jgen import *; print(*sorted({name.split('.')[0] for name in sys.modules}))"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    assert "optax" in loaded
    assert {"duckdb", "matplotlib", "narwhals", "pandas", "sklearn", "typer"}.isdisjoint(loaded)


def test_a_closed_form_fit_imports_only_what_it_needs():
    program = "import sys, jgen; jgen.fit(jgen.Multinomial(), [[2, 0], [0, 6]], [0, 1]); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    assert "jgen._generative.fit" in loaded
    assert {"optax", "scipy.sparse", "scipy.linalg", "tqdm", "jgen._calibration"}.isdisjoint(loaded)


FAMILY_FOLDERS = [path for path in (PACKAGE / "_families").iterdir() if (path / "family.py").exists()]
CONCRETE = {
    node.name
    for folder in FAMILY_FOLDERS
    for path in folder.glob("*.py")
    for node in ast.parse(path.read_text()).body
    if isinstance(node, ast.ClassDef)
}


def types_tested(source):
    """The concrete types that `source` compares something with."""
    for node in ast.walk(ast.parse(source)):
        is_test = isinstance(node, ast.Call) and getattr(node.func, "id", None) in ("isinstance", "issubclass")
        if is_test or isinstance(node, ast.Compare | ast.MatchClass):
            # Narwhals has a `Categorical` too.
            yield from CONCRETE & set(re.findall(r"(?<!nw\.)\b\w+", ast.unparse(node)))


def test_only_an_edge_imports_from_a_family_and_none_asks_for_its_type():
    assert {"Gaussian", "TiedDensity", "Product", "LevelCounts"} <= CONCRETE
    assert len(list(types_tested("isinstance(f, Gaussian | jgen.Markov) or type(f) is Product"))) == 3
    above = [path for path in MODULES if LAYERS.index(own_layer(path)) > LAYERS.index("maps")]
    above = [path for path in above if "_migration" not in path.parts]
    folders = tuple(f"jgen._families.{folder.name}" for folder in FAMILY_FOLDERS)
    core = [path for path in above if own_layer(path) not in EDGES]
    assert [(path, name) for path in core for name in imported(path) if name.startswith(folders)] == []
    assert [(path, name) for path in above for name in types_tested(path.read_text())] == []


def test_only_the_platform_folder_asks_which_device_runs():
    asking = {path.parent.name for path in MODULES if re.search("platform_dependent|default_backend", path.read_text())}
    assert asking == {"platform"}

"""Imports point down the layers, and the core needs none of the extras."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parent.parent / "jgen"
LAYERS = [
    "_core",
    "conjugate",
    "_families",
    "_classifiers",
    "_driver.storage",
    "_driver.rows",
    "_driver.data",
    "_driver.prediction",
    "_driver.models",
    "_driver.fitting",
    "_driver.logistic",
    "_driver.validation",
    "_driver.streaming",
    "_tables",
    "_files",
    "_api",
    "plot",
    "sklearn",
    "_cli",
]
OUTSIDE = {"__init__.py", "__main__.py", "_driver/__init__.py"}
MODULES = [path for path in sorted(PACKAGE.rglob("*.py")) if path.relative_to(PACKAGE).as_posix() not in OUTSIDE]


def layer_of(name):
    return next((layer for layer in LAYERS if f"{name}.".startswith(f"jgen.{layer}.")), None)


def own_layer(path):
    return layer_of(".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts))


def imported_layers(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        else:
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        yield from (layer_of(name) or "_api" for name in names if name.partition(".")[0] == "jgen")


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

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
    "_driver",
    "_tables",
    "_files",
    "_api",
    "plot",
    "sklearn",
    "_cli",
]
MODULES = [path for path in sorted(PACKAGE.rglob("*.py")) if path.parent != PACKAGE or path.stem == "_api"]


def imported_layers(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        else:
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        for package, _, rest in (name.partition(".") for name in names):
            if package == "jgen":
                first = rest.partition(".")[0]
                yield first if first in LAYERS else "_api"


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_down(layer):
    paths = [path for path in MODULES if path.relative_to(PACKAGE).parts[0].removesuffix(".py") == layer]
    assert paths
    above = set(LAYERS[LAYERS.index(layer) + 1 :])
    assert {str(path): found for path in paths if (found := above & set(imported_layers(path)))} == {}


def test_every_module_is_in_a_layer():
    assert {path.relative_to(PACKAGE).parts[0].removesuffix(".py") for path in MODULES} == set(LAYERS)


def test_the_core_imports_no_extra():
    program = "import sys; from jgen import *; print(*sorted({name.split('.')[0] for name in sys.modules}))"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    assert "optax" in loaded
    assert {"duckdb", "matplotlib", "narwhals", "pandas", "sklearn", "typer"}.isdisjoint(loaded)

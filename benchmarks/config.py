"""Rows of a benchmark, read from TOML."""

import importlib
import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benchmarks.case import Case, Figures


@dataclass(frozen=True)
class Row:
    """`target` is the least ratio of the peer's time to ours. `seconds` is what the repeats may take."""

    name: str
    kind: str
    target: float | None = None
    seconds: float = 3.0
    parameters: dict[str, Any] = field(default_factory=dict)

    def build(self) -> Case | Figures:
        return importlib.import_module(f"benchmarks.workloads.{self.kind}").build(**self.parameters)


@dataclass(frozen=True)
class Config:
    name: str
    title: str
    rows: list[Row]
    description: str = ""
    needs_accelerator: bool = False


def load(path: Path, toy: bool) -> Config:
    document = tomllib.loads(path.read_text(encoding="utf-8"))
    shared = document.pop("defaults", {})
    rows = [_row([shared, table, part], toy) for table in document.pop("row") for part in table.get("each", [{}])]
    if len({row.name for row in rows}) < len(rows):
        raise ValueError(f"{path} gives two rows the same name.")
    return Config(name=path.stem, rows=rows, **document)


def _row(layers: list[dict[str, Any]], toy: bool) -> Row:
    """Later layers override earlier ones, and their names are joined."""
    small = [{"seconds": 0}, *(layer.get("toy", {}) for layer in layers)] if toy else []
    keys = {key: value for layer in layers + small for key, value in layer.items()}
    own = {key: keys[key] for key in ("kind", "target", "seconds") if key in keys}
    parameters = {key: value for key, value in keys.items() if key not in {*own, "name", "each", "toy"}}
    return Row(": ".join(layer["name"] for layer in layers if "name" in layer), **own, parameters=parameters)

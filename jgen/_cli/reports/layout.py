"""Tables and figures, as text or as JSON."""

import json
import math
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from jgen._cli.text import printable, shortened

MOST_LINES = 40


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]], most: int | None = MOST_LINES) -> None:
    """A heading that starts with > is right-aligned. `Text` keeps brackets from being read as markup."""
    table, rows = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False), list(rows)
    for heading in headings:
        title = Text(printable(heading.removeprefix(">")))
        table.add_column(title, justify="right" if heading.startswith(">") else "left", overflow="fold")
    for row in rows[:most]:
        table.add_row(*(Text(printable(shortened(cell, 200))) for cell in row))
    if most is not None and len(rows) > most:
        table.add_row(f"and {len(rows) - most:,} more")
    console = Console(width=None if sys.stdout.isatty() else 200)
    with console.capture() as captured:
        console.print(table)
    print("", *map(str.rstrip, captured.get().splitlines()), sep="\n")


def print_json(content: dict[str, Any]) -> None:
    print(json.dumps(_with_nulls(content)))


def figure(value: float, form: str, error: float = math.nan) -> str:
    """A dash where there is none."""
    if math.isnan(value):
        return "-"
    return f"{value:{form}}" + ("" if math.isnan(error) else f" ± {error:{form}}")


def amount(weight: float) -> str:
    """A number of rows, or their total weight."""
    return f"{weight:,.0f}" if weight == int(weight) or weight >= 1000 else f"{weight:.4g}"


def _with_nulls(content: Any) -> Any:
    if isinstance(content, dict):
        return {key: _with_nulls(value) for key, value in content.items()}
    if isinstance(content, list):
        return list(map(_with_nulls, content))
    return None if isinstance(content, float) and not math.isfinite(content) else content

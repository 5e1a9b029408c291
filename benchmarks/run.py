"""A config's rows, run in order and saved after each."""

import gc
import json
import re
import sys
import time
import traceback
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import jax

from benchmarks import machine, tables
from benchmarks.case import Case, Figures, Skip
from benchmarks.config import Config, Row
from benchmarks.measure import Result, measure, with_figures
from jgen._programs import forget_programs


@dataclass
class Runner:
    """`deadline` is on the clock of `time.monotonic`: no row starts after it."""

    out: Path
    toy: bool
    command: str
    deadline: float = float("inf")

    def __post_init__(self) -> None:
        self.out.mkdir(parents=True, exist_ok=True)
        self.ceilings = machine.measure_ceilings(self.toy)
        self.machine = machine.describe(self.ceilings)

    def run(self, config: Config, only: Sequence[str] = ()) -> list[Result]:
        """With `only`, the rows whose names hold one of those strings replace their earlier results."""
        chosen = [row for row in config.rows if not only or any(part in row.name for part in only)]
        if not chosen:
            return []
        path = self.out / f"{config.name}.json"
        results: dict[str, Result] = {row.name: {"name": row.name, "skipped": "not reached"} for row in chosen}
        results |= self._earlier(path) if only and path.exists() else {}
        document: dict[str, Any] = {"title": config.title, "description": config.description, "toy": self.toy}
        for row in chosen:
            start = time.monotonic()
            results[row.name] = {"name": row.name, "command": self.command, "parameters": row.parameters}
            results[row.name] |= self._attempt(row)
            document |= {"machine": self.machine, "rows": [results[r.name] for r in config.rows if r.name in results]}
            path.write_text(json.dumps(document, indent=1) + "\n", encoding="utf-8")
            print(f"{tables.progress(results[row.name])} [{time.monotonic() - start:.0f} s]", file=sys.stderr)
        print(tables.section(document), flush=True)
        if find_spec("matplotlib"):
            from benchmarks import chart

            chart.save_ratios(document["rows"], config.title, document["machine"], path.with_suffix(".png"))
        return [results[row.name] for row in chosen]

    def _earlier(self, path: Path) -> dict[str, Result]:
        document = json.loads(path.read_text(encoding="utf-8"))
        same = all(document["machine"][key] == self.machine[key] for key in ("hardware", "device", "versions"))
        if not same or document["toy"] != self.toy:
            raise SystemExit(f"{path} is of another machine, size or set of versions. Run all rows, or change --out.")
        return {result["name"]: result for result in document["rows"]}

    def _attempt(self, row: Row) -> Result:
        try:
            if time.monotonic() > self.deadline:
                raise Skip("out of time")
            with warnings.catch_warnings():
                # The peers' answers are checked, which says more than their warnings.
                warnings.filterwarnings("ignore", module="sklearn")
                return self._measure(row)
        except Skip as reason:
            return {"skipped": str(reason)}
        except Exception as error:  # One broken row must not cost the others their results.
            traceback.print_exc()
            return {"failed": f"{type(error).__name__}: {error!s:.300}"}

    def _measure(self, row: Row) -> Result:
        built = row.build()
        if isinstance(built, Case) and not self.toy:
            jax.clear_caches()
            forget_programs()
            gc.collect()
        result, figures = measure(row, built, self.ceilings) if isinstance(built, Case) else ({}, built)
        return result if figures is None else with_figures(result, figures) | self._plot(row, figures)

    def _plot(self, row: Row, figures: Figures) -> Result:
        if figures.draw is None or not find_spec("matplotlib"):
            return {}
        from benchmarks import chart

        name = re.sub(r"\W+", "-", row.name.lower()).strip("-") + ".png"
        chart.save(figures.draw, self.out / name)
        return {"plot": name}


def is_sound(result: Result) -> bool:
    """A missed target is a finding. A wrong answer or an exception is a fault."""
    return "failed" not in result and result.get("correct", True)

"""Results as Markdown, padded so that it also reads in a terminal."""

from collections.abc import Sequence
from typing import Any

from benchmarks.measure import Result

_COMMON_SIDES = ("jgen", "jgen.sklearn", "default prior", "on device", "NumPy")


def number(value: Any) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def verdict(result: Result) -> str:
    if not result["correct"]:
        return "FAILED CHECK"
    if result["met"] is None:
        return ""
    short = result.get("short")
    return "met" if result["met"] else "MISSED" + (f" ({', '.join(short)})" if short else "")


def progress(result: Result) -> str:
    ratios = [f"{name} {number(ratio)}×" for name, ratio in result.get("ratios", {}).items()]
    return f"{result['name']}: {_absence(result) or ', '.join([*ratios, verdict(result) or 'done'])}"


def section(document: dict[str, Any]) -> str:
    rows = document["rows"]
    timed = [row for row in rows if "seconds" in row]
    parts = [
        f"## {document['title']}" + (" (toy size: the times mean nothing)" if document["toy"] else ""),
        document["description"].strip(),
        _machine(document["machine"]),
        table([_judgement(row) for row in timed]),
        table([_times(row) for row in timed]),
        table([_figures(row) for row in rows if "figures" in row]),
        "\n".join(f"- {row['name']}: {note}" for row in rows for note in _notes(row)),
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def _machine(machine: dict[str, Any]) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    slowed = f" {' and '.join(machine['slow_blas'])} slowed the peers." if machine["slow_blas"] else ""
    return (
        f"{machine['hardware']}; JAX device: {machine['device']}. Copy bandwidth "
        f"{number(machine['bandwidth'] / 1e9)} GB/s, matrix rate {number(machine['matrix_rate'] / 1e9)} GFLOP/s.\n"
        f"{versions}.{slowed}"
    )


def _judgement(result: Result) -> dict[str, str]:
    ratios = {name: f"{number(ratio)}×" for name, ratio in result["ratios"].items()}
    return {
        "Ratio to the peer": result["name"],
        **{name: ratios.get(name, "") for name in _COMMON_SIDES[:3]},
        **{name: ratios.get(name, "") for name in result["ours"]},
        "Target": "" if result["target"] is None else f"{number(result['target'])}×",
        "Result": verdict(result),
        "Error": "" if result["error"] is None else f"{result['error']:.0e}",
        "Peer": result["peer"] or "none",
    }


def _times(result: Result) -> dict[str, str]:
    times = {name: number(1e3 * seconds) for name, seconds in result["seconds"].items()}
    trials = [trial["seconds"] for name, trial in result["trials"].items() if name.startswith("scikit-learn")]
    if trials:
        is_peer = result["peer"].startswith("scikit-learn")
        times["scikit-learn"] = times["peer"] if is_peer else number(1e3 * min(trials))
    # Such a row reports its child's memory among its figures.
    in_subprocess = any("peak MB" in name for name in result.get("figures", {}))
    return {
        "Milliseconds": result["name"],
        **dict.fromkeys((*_COMMON_SIDES, "scikit-learn", "peer", "limit"), ""),
        **times,
        "first call": number(1e3 * result["cold_seconds"]),
        "peak MB": "" if result["peak_mb"] is None or in_subprocess else f"{result['peak_mb']:,.0f}",
    }


def _figures(result: Result) -> dict[str, str]:
    measured = "; ".join(f"{name}: {number(value)}" for name, value in result["figures"].items())
    return {"Row": result["name"], "Measured": measured, "Target": result["goal"], "Result": verdict(result)}


def _absence(result: Result) -> str:
    return "".join(f"{key}: {' '.join(result[key].split())}" for key in ("skipped", "failed") if key in result)


def _notes(result: Result) -> list[str]:
    notes = [_absence(result)] if _absence(result) else []
    if result.get("peer_agrees") is False:
        notes.append("no peer reached the same answer, so the fastest stands in.")
    notes += [f"{name} is off by {result['errors'][name]:.1e}." for name in result.get("inexact", [])]
    trials = result.get("trials", {})
    notes += [
        f"{name} is faster than the peer, at {trial['seconds'] * 1e3:,.0f} ms, but off by {trial['error']:.1e}."
        for name, trial in trials.items()
        if trial["seconds"] < trials[result["peer"]]["seconds"]
    ]
    if untimed := result.get("untimed_peers"):
        reasons = (f"{name} ({reason.partition(':')[0]})" for name, reason in untimed.items())
        notes.append(f"not timed: {', '.join(reasons)}.")
    return notes


def table(rows: Sequence[dict[str, str]]) -> str:
    """Columns that no row fills are left out."""
    names = [name for name in dict.fromkeys(name for row in rows for name in row) if any(r.get(name) for r in rows)]
    lines = [names, *([row.get(name, "").replace("|", r"\|") for name in names] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines) if rows else ""

"""One row, measured: the peer chosen, the answers checked, the sides timed and the targets judged."""

import statistics
from dataclasses import replace
from typing import Any, NamedTuple

import jax

from benchmarks import memory
from benchmarks.case import Case, Figures, Side
from benchmarks.config import Row
from benchmarks.machine import Ceilings
from benchmarks.timing import interleaved, timed

Result = dict[str, Any]

# Below this, a peer's first call is mostly its warming up.
_QUICK_TRIAL = 0.3
# A peer this far behind the best cannot catch up on one thread.
_HOPELESS = 2.0
_MODEL_COPIES = 3


class Trial(NamedTuple):
    side: Side
    seconds: float
    answer: Any
    error: float


def measure(row: Row, case: Case, ceilings: Ceilings) -> tuple[Result, Figures | None]:
    first = [_first_call(side) for side in (*case.ours, *case.beside)]
    expected = first[0].answer if case.reference is None else case.reference
    trials, untimed = _try_peers(case, expected, row.seconds)
    peer = trials[0] if trials else None
    if case.reference is None and peer is not None:
        expected = peer.answer

    sides = [trial.side for trial in first] + ([replace(peer.side, name="peer")] if peer else [])
    samples = interleaved(sides, row.seconds, {"peer": peer.seconds} if peer else {})
    seconds = {name: statistics.median(times) for name, times in samples.items()}
    if case.bytes_moved or case.flops:
        seconds["limit"] = ceilings.limit(case.bytes_moved, case.flops)

    errors = {trial.side.name: case.error(trial.answer, expected) for trial in first if trial.side.answer}
    ours = [side.name for side in case.ours]
    error = max(errors[name] for name in ours)
    compared = case.reference is not None or peer is not None
    ratios = {name: seconds["peer"] / seconds[name] for name in samples if name != "peer"} if peer else {}
    targets = _targets(row, case)
    peak, model_mb = _memory(case.ours[0]) if seconds[ours[0]] <= max(1, row.seconds) else (None, 0)
    short = [name for name, target in targets.items() if peer and ratios[name] < target]
    short += ["memory"] if peak and peak > case.most_mb + _MODEL_COPIES * model_mb else []
    result = {
        "ours": ours,
        "peer": peer.side.name if peer else None,
        "peer_agrees": peer.error <= case.peer_tolerance if peer else None,
        "seconds": seconds,
        "ratios": ratios,
        "target": row.target,
        "short": short,
        "met": not short if short or (peer and targets) else None,
        "cold_seconds": first[0].seconds,
        "peak_mb": peak,
        "error": error if compared else None,
        "correct": error <= case.tolerance,
        "errors": errors,
        "inexact": [name for name, own in errors.items() if own > case.tolerance],
        "samples": samples,
        "trials": {trial.side.name: {"seconds": trial.seconds, "error": trial.error} for trial in trials},
        "untimed_peers": untimed,
    }
    return result, case.figures(seconds) if case.figures else None


def with_figures(result: Result, figures: Figures) -> Result:
    verdicts = [verdict for verdict in (result.get("met"), figures.met) if verdict is not None]
    return result | {
        "figures": {name: value if isinstance(value, str) else float(value) for name, value in figures.values.items()},
        "goal": figures.goal,
        "met": all(verdicts) if verdicts else None,
        "correct": result.get("correct", True) and bool(figures.correct),
    }


def _first_call(side: Side) -> Trial:
    side.prepare()
    seconds, result = timed(side)
    return Trial(side, seconds, side.answer(result) if side.answer else None, 0.0)


def _try_peers(case: Case, expected: Any, seconds: float) -> tuple[list[Trial], dict[str, str]]:
    """A trial of each peer while the time lasts, best first, and the reason for each peer that has none."""
    trials: list[Trial] = []
    untimed = {}

    def attempt(side: Side) -> None:
        trial = _first_call(side)
        best = min(trial.seconds, timed(side)[0]) if trial.seconds < _QUICK_TRIAL else trial.seconds
        trials.append(trial._replace(seconds=best, error=case.error(trial.answer, expected)))

    def out_of_time() -> bool:
        return sum(trial.seconds for trial in trials) > 2 * max(seconds, _QUICK_TRIAL)

    for side in case.peers:
        agreeing = {_library(trial.side) for trial in trials if trial.error <= case.peer_tolerance}
        if _library(side) in agreeing and out_of_time():
            untimed[side.name] = "out of time"
            continue
        try:
            attempt(side)
        except Exception as error:  # A peer may refuse the data in any way it likes.
            untimed[side.name] = f"{type(error).__name__}: {error!s:.200}"
    if case.peers and not trials and case.reference is None:
        raise RuntimeError(f"No peer ran, so nothing checks the answer: {untimed}")

    ranked = _ranked(trials, case) if case.threaded else []
    for trial in ranked:
        if trial is ranked[0] or (trial.seconds < _HOPELESS * ranked[0].seconds and not out_of_time()):
            attempt(replace(trial.side, name=f"{trial.side.name}, 1 thread", threads=1, prepare=lambda: None))
    return _ranked(trials, case), untimed


def _ranked(trials: list[Trial], case: Case) -> list[Trial]:
    """A peer that passes the check we are held to comes before one that only comes close."""
    bound = case.peer_tolerance if case.objective else case.tolerance
    return sorted(trials, key=lambda trial: (trial.error > case.peer_tolerance, trial.error > bound, trial.seconds))


def _library(side: Side) -> str:
    return side.name.split()[0]


def _targets(row: Row, case: Case) -> dict[str, float]:
    if row.target is None:
        return {}
    own = {side.name: min(side.target, row.target) for side in case.beside if side.target is not None}
    return {side.name: row.target for side in case.ours} | own


def _memory(side: Side) -> tuple[float | None, float]:
    """The peak beyond the result, and the result's size if it is a model, in MB."""
    if not memory.can_measure() or jax.default_backend() != "cpu":
        return None, 0
    peak, result = memory.peak_mb(side.run)
    size = sum(getattr(leaf, "nbytes", 0) for leaf in jax.tree.leaves(result)) / 1e6
    return max(0.0, peak - size), 0 if hasattr(result, "nbytes") else size

"""One row, measured: the peer chosen, the answers checked, the sides timed and the targets judged."""

import statistics
import time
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


class Trial(NamedTuple):
    side: Side
    seconds: float
    answer: Any
    error: float


def measure(row: Row, case: Case, ceilings: Ceilings) -> tuple[Result, Figures | None]:
    first = [_first_call(side) for side in (*case.ours, *case.beside)]
    expected = first[0].answer if case.reference is None else case.reference
    trials, untimed = _try_peers(case, expected, row.seconds)
    peer = min(trials, key=lambda trial: (trial.error > case.peer_tolerance, trial.seconds), default=None)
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
    result = {
        "ours": ours,
        "peer": peer.side.name if peer else None,
        "peer_agrees": peer.error <= case.peer_tolerance if peer else None,
        "seconds": seconds,
        "ratios": ratios,
        "target": row.target,
        "short": [name for name, target in targets.items() if peer and ratios[name] < target],
        "cold_seconds": first[0].seconds,
        "peak_mb": _peak_beyond_output(case.ours[0]) if seconds[ours[0]] <= max(1, row.seconds) else None,
        "error": error if compared else None,
        "correct": error <= case.tolerance,
        "errors": errors,
        "samples": samples,
        "trials": {trial.side.name: {"seconds": trial.seconds, "error": trial.error} for trial in trials},
        "untimed_peers": untimed,
    }
    result["met"] = not result["short"] if peer and targets else None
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
    seconds, result = timed(side)
    return Trial(side, seconds, side.answer(result) if side.answer else None, 0.0)


def _try_peers(case: Case, expected: Any, seconds: float) -> tuple[list[Trial], dict[str, str]]:
    """A trial of each peer while the time lasts, and the reason for each peer that has none."""
    trials: list[Trial] = []
    untimed = {}
    end = time.perf_counter() + 2 * max(seconds, 1)

    def attempt(side: Side) -> Trial:
        trial = _first_call(side)
        best = min(trial.seconds, timed(side)[0]) if trial.seconds < _QUICK_TRIAL else trial.seconds
        trials.append(trial._replace(seconds=best, error=case.error(trial.answer, expected)))
        return trials[-1]

    for side in case.peers:
        agreeing = [trial.seconds for trial in trials if trial.error <= case.peer_tolerance]
        if agreeing and time.perf_counter() > end:
            untimed[side.name] = "out of time"
            continue
        try:
            trial = attempt(side)
        except Exception as error:  # A peer may refuse the data in any way it likes.
            untimed[side.name] = f"{type(error).__name__}: {error!s:.200}"
            continue
        hopeful = trial.error <= case.peer_tolerance and trial.seconds <= _HOPELESS * min([trial.seconds, *agreeing])
        if case.threaded and side.threads is None and hopeful:
            attempt(replace(side, name=f"{side.name}, 1 thread", threads=1))
    if case.peers and not trials and case.reference is None:
        raise RuntimeError(f"No peer ran, so nothing checks the answer: {untimed}")
    return trials, untimed


def _targets(row: Row, case: Case) -> dict[str, float]:
    if row.target is None:
        return {}
    own = {side.name: min(side.target, row.target) for side in case.beside if side.target is not None}
    return {side.name: row.target for side in case.ours} | own


def _peak_beyond_output(side: Side) -> float | None:
    if not memory.can_measure() or jax.default_backend() != "cpu":
        return None
    peak, result = memory.peak_mb(side.run)
    return max(0.0, peak - getattr(result, "nbytes", 0) / 1e6)

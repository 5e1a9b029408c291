"""Clocks: one call, and interleaved repeats."""

import time
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import jax
from threadpoolctl import threadpool_limits

from benchmarks.case import Side

_SHORTEST_SAMPLE = 0.01
_FEWEST_ROUNDS, _MOST_ROUNDS = 3, 15
_NAP, _MOST_NAPS = 0.01, 30


def settle() -> None:
    """Wait until the process is idle: BLAS and XLA threads spin after a call, on the next side's cores."""
    for _ in range(_MOST_NAPS):
        used = time.process_time()
        time.sleep(_NAP)
        if time.process_time() - used < _NAP / 10:
            return


def timed(side: Side, calls: int = 1) -> tuple[float, Any]:
    """The seconds that a call takes, and its result."""
    with threadpool_limits(side.threads) if side.threads else nullcontext():
        settle()
        start = time.perf_counter()
        for _ in range(calls):
            result = jax.block_until_ready(side.run())
        return (time.perf_counter() - start) / calls, result


def interleaved(sides: Sequence[Side], seconds: float, trials: dict[str, float] | None = None) -> dict[str, list]:
    """Samples of each side's time, taken in turns for about `seconds`. The sides must be warm.

    A side sits out once it has had half of `seconds`, so a slow peer runs less often. `trials` are
    times already taken: one that is itself that long stands as the side's only sample.
    """
    slow = {name: [trial] for name, trial in (trials or {}).items() if trial > seconds / 2}
    samples = {side.name: slow.get(side.name, []) for side in sides}
    end = time.perf_counter() + seconds
    for turn in range(_MOST_ROUNDS):
        if turn >= _FEWEST_ROUNDS and time.perf_counter() > end:
            break
        for side in sides:
            own = samples[side.name]
            if sum(own) <= seconds / 2:
                own.append(_sample(side, repeat=seconds > 0))
    return samples


def _sample(side: Side, repeat: bool) -> float:
    """A very short call would mostly measure the core waking up, so it is timed in a burst."""
    first = timed(side)[0]
    return timed(side, int(2 * _SHORTEST_SAMPLE / first))[0] if repeat and first < _SHORTEST_SAMPLE else first

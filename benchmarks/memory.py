"""Peak resident memory, of a call or of a command. Linux only."""

import ctypes
import json
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax

# A child inherits its parent's peak, so a small launcher stands between this process and the command.
_LAUNCHER = """
import json, resource, subprocess, sys, time
start = time.perf_counter()
done = subprocess.run(sys.argv[1:], stdout=subprocess.PIPE, text=True)
seconds = time.perf_counter() - start
print(json.dumps([seconds, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e6, done.stdout]))
sys.exit(done.returncode)
"""


class Finished(NamedTuple):
    seconds: float
    peak_mb: float
    stdout: str


def run_command(command: Sequence[Any], env: Mapping[str, str] | None = None) -> Finished:
    """Run a command that must succeed."""
    launcher = [sys.executable, "-S", "-c", _LAUNCHER, *map(str, command)]
    done = subprocess.run(launcher, env=env, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{' '.join(map(str, command)):.200} failed: {done.stderr[-1000:]}")
    return Finished(*json.loads(done.stdout))


def peak_mb(run: Callable[[], Any]) -> tuple[float, Any]:
    """How far a call raises this process's resident memory, and its result."""
    # Freed pages that the allocator still holds would be reused unseen.
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = status_mb("VmRSS")
    result = jax.block_until_ready(run())
    return max(0.0, status_mb("VmHWM") - before), result


def can_measure() -> bool:
    return Path("/proc/self/clear_refs").exists() and hasattr(ctypes.CDLL(None), "malloc_trim")


def status_mb(field: str) -> float:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) * 1024 / 1e6

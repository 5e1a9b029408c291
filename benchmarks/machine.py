"""What the benchmark ran on, and the most that it can do."""

import os
import platform
import re
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.case import Side
from benchmarks.timing import timed

_PACKAGES = re.compile(r"jgen|jax|jaxlib|numpy|scipy|scikit.learn(.intelex)?|pomegranate|torch|cupy.*|pandas|duckdb")
_SLOW_BLAS = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")


class Ceilings(NamedTuple):
    """Bytes read plus bytes written a second in a copy, and float32 operations a second in a matrix product."""

    bandwidth: float
    matrix_rate: float

    def limit(self, bytes_moved: float, flops: float) -> float:
        return max(bytes_moved / self.bandwidth, flops / self.matrix_rate)


def restart_without_slow_blas() -> None:
    """These variables slow NumPy, and so the peers. OpenBLAS reads them only as it loads."""
    if found := [name for name in _SLOW_BLAS if name in os.environ]:
        print(f"Restarting without {' and '.join(found)}, which would slow the peers.", file=sys.stderr, flush=True)
        os.execve(sys.executable, sys.orig_argv, {k: v for k, v in os.environ.items() if k not in found})


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def describe(ceilings: Ceilings) -> dict[str, Any]:
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    installed = {found.name: found.version for found in metadata.distributions() if _PACKAGES.fullmatch(found.name)}
    return {
        "hardware": f"{model[1] if model else platform.machine()}, {cores()} cores, {platform.system()}",
        "platform": jax.default_backend(),
        "device": jax.devices()[0].device_kind,
        "versions": {"Python": platform.python_version(), **dict(sorted(installed.items()))},
        "slow_blas": [name for name in _SLOW_BLAS if name in os.environ],
        **ceilings._asdict(),
    }


def measure_ceilings(toy: bool) -> Ceilings:
    on_cpu = jax.default_backend() == "cpu"
    cells, size = (2**16, 64) if toy else (2**26, 2048) if on_cpu else (2**28, 8192)
    matrix = np.random.default_rng(0).random((size, size), np.float32)
    resident, product = jnp.asarray(matrix), jax.jit(lambda a: jnp.matmul(a, a, precision="highest"))
    product_seconds = _best(lambda: product(resident))
    if on_cpu:
        product_seconds = min(product_seconds, _best(lambda: matrix @ matrix))
    return Ceilings(8 * cells / (_host_copy if on_cpu else _device_copy)(cells), 2 * size**3 / product_seconds)


def _host_copy(cells: int) -> float:
    sources, targets = (np.array_split(np.ones(cells, np.float32), cores()) for _ in range(2))
    with ThreadPoolExecutor(cores()) as pool:
        return _best(lambda: list(pool.map(np.copyto, targets, sources)))


def _device_copy(cells: int) -> float:
    # Several copies in flight hide the cost of launching one.
    source, copy, copies = jnp.ones(cells, jnp.float32), jax.jit(jnp.negative), 4
    return _best(lambda: [copy(source) for _ in range(copies)]) / copies


def _best(run: Callable[[], Any]) -> float:
    return min(timed(Side("ceiling", run))[0] for _ in range(5))

"""Many fits and predictions of random shapes and families in one process, whose memory must stay flat."""

import ctypes
import os
import tempfile
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

import jgen
from benchmarks import memory
from benchmarks.case import Figures, Skip

_FAMILIES = (
    jgen.Gaussian("tied"),
    jgen.Gaussian("full"),
    jgen.Gaussian("diag"),
    jgen.Gaussian("spherical"),
    jgen.Multinomial(),
    jgen.Bernoulli(threshold=2),
    jgen.Poisson(),
    jgen.Categorical(),
    None,
)
_PARTS = 10


def build(**sizes: Any) -> Figures:
    """With a program cache on disk, as users have, from which freed programs come back."""
    if not memory.can_measure():
        raise Skip("memory is measured on Linux only")
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, JGEN_CACHE=folder):
        return _soak(**sizes)


def _soak(fits: int, rows: list[int], columns: list[int], classes: list[int]) -> Figures:
    """Each size is drawn from a range, ends included."""
    rng, megabytes, maps, sound = np.random.default_rng(0), [], [], True
    for number in range(1, fits + 1):
        n, d, k = (rng.integers(least, most + 1) for least, most in (rows, columns, classes))
        y = np.arange(n) % k
        x = rng.poisson(rng.uniform(1, 4, (k, d))[y]).astype(np.float32)
        family = _FAMILIES[rng.integers(len(_FAMILIES))]
        model = jgen.fit_logistic(x, y)[0] if family is None else jgen.fit(family, x, y)
        sound &= bool(np.allclose(np.asarray(model.predict_proba(x)).sum(1), 1, atol=1e-5))
        if number % (fits // _PARTS or 1) == 0:
            ctypes.CDLL(None).malloc_trim(0)
            megabytes.append(memory.status_mb("VmRSS"))
            maps.append(Path("/proc/self/maps").read_bytes().count(b"\n"))
    half = len(maps) // 2
    values: dict[str, float | str] = {
        "MB, most in the first half": max(megabytes[:half]),
        "MB in the second": max(megabytes[half:]),
        "maps, first half": max(maps[:half]),
        "maps, second": max(maps[half:]),
    }
    flat = all(max(series[half:]) <= 1.1 * max(series[:half]) for series in (megabytes, maps))
    return Figures(values, "under 10% more in the second half", flat, sound)

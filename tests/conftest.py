import os
from pathlib import Path

import hypothesis
import jax
import jaxlib
import numpy as np
import pandas as pd
import pytest
import threadpoolctl

# Idle BLAS threads spin, on the cores of the other test workers.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
threadpoolctl.threadpool_limits(1, "blas")

# Tests patch jgen and count compilations. Those of the cache turn it on themselves.
os.environ["JGEN_CACHE"] = "off"

jax.config.update("jax_num_cpu_devices", 4)
jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_numpy_dtype_promotion", "strict")

hypothesis.settings.register_profile(
    "jgen",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=8,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("jgen")


def pytest_addoption(parser):
    parser.addoption("--optimized", action="store_true", help="compile as users do, which takes much longer")


def pytest_configure(config):
    """Compiling takes nearly all of the suite's time, so by default XLA spends less effort on it."""
    if not config.getoption("optimized"):
        flags = ["--xla_backend_optimization_level=0", "--xla_cpu_parallel_codegen_split_count=1"]
        if jaxlib.__version__.startswith("0.10."):
            flags.append("--xla_cpu_use_fusion_emitters=false")
        else:
            flags.append("--xla_backend_extra_options=xla_cpu_disable_new_fusion_emitters=true")
        os.environ["XLA_FLAGS"] = " ".join([*flags, os.environ.get("XLA_FLAGS", "")])


@pytest.fixture(params=[np.float32, pytest.param(np.float64, marks=pytest.mark.exhaustive)], ids=["float32", "float64"])
def dtype(request):
    """Runs a test in each precision, with x64 on for float64 alone."""
    with jax.enable_x64(request.param is np.float64):
        yield request.param


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture(scope="session")
def data_folder():
    if "JGEN_DATA" not in os.environ:
        pytest.skip("JGEN_DATA does not name the folder of reference data")
    return Path(os.environ["JGEN_DATA"])


@pytest.fixture(scope="session")
def table(data_folder):
    """Reads a reference data set by name. Only an empty cell is missing."""
    return lambda name: pd.read_csv(data_folder / f"{name}.csv", keep_default_na=False, na_values=[""])


@pytest.fixture
def compilations():
    """A list that gains an entry each time XLA compiles a program."""
    seen = []

    def listen(event, duration, **details):
        if event == "/jax/core/compile/backend_compile_duration":
            seen.append(details.get("fun_name"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield seen
    jax.monitoring.unregister_event_duration_listener(listen)

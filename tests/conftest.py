import os
from pathlib import Path

import hypothesis
import jax
import numpy as np
import pandas as pd
import pytest
import threadpoolctl

# Idle BLAS threads spin, on the cores of the other test workers.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
threadpoolctl.threadpool_limits(1, "blas")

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


@pytest.fixture(params=[np.float32, np.float64], ids=["float32", "float64"])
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

import os
import pickle
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from tests.scale.cases import assert_identical, assert_moments
from tests.scale.host import job_rows

pytestmark = pytest.mark.exhaustive

X, Y, CODES = job_rows()


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hosts")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    # The two processes must talk directly, and on the CPU.
    env = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    options = {"cwd": Path(__file__).parents[2], "env": env | {"JAX_PLATFORMS": "cpu"}}
    command = [sys.executable, "-m", "tests.scale.host"]
    hosts = [subprocess.Popen([*command, str(number), str(port), folder], **options) for number in range(2)]
    try:
        assert [host.wait(300) for host in hosts] == [0, 0]
    finally:
        for host in hosts:
            host.kill()
    return [pickle.loads((folder / f"{number}.pickle").read_bytes()) for number in range(2)]


@pytest.mark.parametrize("name", ["stream", "sharded"])
def test_every_host_gets_the_summary_of_all_rows(results, name):
    assert_identical(results[0][name], results[1][name])
    assert_moments(results[0][name], X, Y)


def test_hosts_may_see_different_classes_and_levels(results):
    assert_identical(results[0]["codes"], results[1]["codes"])
    np.testing.assert_array_equal(results[0]["codes"].statistics.counts.value, np.eye(3)[Y].T @ np.eye(4)[CODES[:, 0]])


@pytest.mark.parametrize("name", ["logistic", "sharded logistic"])
def test_every_host_gets_the_same_logistic_model(results, name):
    assert_identical(results[0][name], results[1][name])
    reference = LogisticRegression(solver="newton-cholesky", tol=1e-10).fit(X.astype(np.float64) - 50, Y)
    np.testing.assert_allclose(results[0][name], reference.coef_, atol=1e-4)


def test_hosts_resume_together_from_checkpoints_of_different_steps(results):
    for own in results:
        assert_identical(own["resumed"], own["logistic"])


def test_a_fault_on_one_host_raises_on_all(results):
    assert "failed on process 1" in results[0]["bad batch"]
    assert "In batch 0: x holds inf in row 163, column 2" in results[1]["bad batch"]
    for own in results:
        assert "x holds inf in row 333, column 2" in own["bad shard"]
        assert f"y is 2 in row {np.argmax(Y == 2)}" in own["bad label"]
        assert "processes 0 and 1 differ" in own["other columns"]

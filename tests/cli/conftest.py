import io
import os
import subprocess
import sysconfig
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

from jgen._cli import run


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def table(self):
        assert self.status == 0, self.err
        return pd.read_csv(io.StringIO(self.out), dtype={"prediction": str}, keep_default_na=False)

    @property
    def probabilities(self):
        return self.table.drop(columns="prediction").to_numpy()


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs a command in this process, in an empty folder. Arguments after the first may hold spaces."""
    monkeypatch.chdir(tmp_path)

    def call(words, *more, status=0):
        result = Result(run([*words.split(), *map(str, more)]), *capsys.readouterr())
        assert result.status == status, result.err
        return result

    return call


@pytest.fixture(scope="session")
def command():
    return Path(sysconfig.get_path("scripts"), "jgen")


@pytest.fixture
def installed(command, tmp_path):
    """Runs the installed command in the same folder as `cli`, with a compilation cache of its own."""
    env = {name: value for name, value in os.environ.items() if "CACHE" not in name}
    env["XDG_CACHE_HOME"] = str(tmp_path / "cache")

    def call(words, *more):
        done = subprocess.run([command, *words.split(), *more], cwd=tmp_path, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return Result(done.returncode, done.stdout, done.stderr)

    return call


@pytest.fixture(scope="session")
def mixed():
    """Every kind of column, sorted by class. Each class has levels, words and symbols that the others lack."""
    random = np.random.default_rng(0)
    y = np.repeat([2, 0, 1], 30)

    def drawn(choices, label, count):
        return random.choice(choices[label : label + 3], count)

    return pd.DataFrame(
        {
            "id": np.arange(90),
            "size": random.normal(y),
            "weight": random.normal(-y),
            "visits": random.poisson(1 + y),
            "colour": [drawn(["red", "green", "blue", "grey", "black"], own, 1)[0] for own in y],
            "note": [" ".join(drawn(["zoo", "ant", "yak", "bee", "cow"], own, 6)) for own in y],
            "code": ["".join(drawn(list("zaybc"), own, 5)) for own in y],
            "kind": np.array(["a", "b", "c"])[y],
        }
    )


@pytest.fixture
def pairs(cli):
    """Writes pairs.csv: 0, 1, 2 in one class and 4, 5, 6 in another. Fits pairs.jgen to it."""

    def fit(low="low", high="high", column="x"):
        pd.DataFrame({column: [0, 1, 2, 4, 5, 6], "y": [low] * 3 + [high] * 3}).to_csv("pairs.csv", index=False)
        return cli("fit pairs.csv --label y --method ml -o pairs.jgen")

    return fit

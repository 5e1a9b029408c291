"""Each failure gives one line and a non-zero status, and leaves an existing file as it was."""

import errno
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import jgen
from jgen._data import storage

FIT = "fit pairs.csv --label y --method ml -o pairs.jgen"


def files():
    return {path.name: path.read_bytes() for path in Path().iterdir()}


@pytest.fixture
def refused(cli, pairs):
    pairs()

    def check(words, message, status=1):
        before = files()
        result = cli(words, status=status)
        assert message in result.err
        assert (result.out, result.err.count("\n")) == ("", 1)
        assert files() == before

    return check


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("fit absent.csv --label y -o pairs.jgen", "absent.csv: No such file"),
        ("fit pairs.csv --label z -o pairs.jgen", "Its columns are 'x', 'y'"),
        ("fit pairs.csv --label y -o pairs.csv", "is an input"),
        ("fit pairs.csv --label y -o absent/a.jgen", "absent: No such folder"),
        ("fit pairs.jgen --label y -o a.jgen", "is not CSV"),
        (f"{FIT} --ignore z", "no column 'z'"),
        (f"{FIT} --ignore x", "No column is left"),
        (f"{FIT} --text x --category x", "given to both"),
        (f"{FIT} --model forest", "must be one of auto, lda"),
        (f"{FIT} --model markov", "--sequence"),
        (f"{FIT} --model lda --category x", "needs a column of numbers"),
        (f"{FIT} --model logistic", "--method does not apply"),
        (f"{FIT} --sequence x --order 9", "the limit is"),
        ("predict absent.jgen pairs.csv", "absent.jgen: No such file"),
        ("predict pairs.csv pairs.jgen", "not a jgen file"),
        ("predict pairs.jgen sklearn:iris", "no column 'x'"),
        ("predict pairs.jgen pairs.csv -o pairs.jgen", "is an input"),
        ("predict pairs.jgen pairs.csv --prior mid=0.5", "names 'mid', but the classes are 'high', 'low'"),
        ("predict pairs.jgen pairs.csv --prior low=0.5 --prior high=0.7", "add up to 1.2"),
        ("predict pairs.jgen pairs.csv --cost low", "--cost takes TRUE=COST"),
        ("predict pairs.jgen pairs.csv --threshold 20", "between 0 and 1"),
        ("predict pairs.jgen pairs.csv --threshold 0.2 --cost low=2", "Pass one of them"),
        ("predict pairs.jgen pairs.csv --coverage 0.9", "--held-out"),
        ("evaluate pairs.jgen pairs.csv --weights x", "cannot be the weights"),
        ("evaluate pairs.jgen pairs.csv --plot pairs.csv", "--plot takes"),
        ("compare pairs.csv --label y --folds 7", "there are 6"),
        ("merge pairs.jgen ./pairs.jgen -o a.jgen", "count twice"),
    ],
)
def test_bad_command(refused, words, message):
    refused(words, message)


def test_bad_data(refused):
    Path("pairs.csv").write_text("x,y\n1,a\n1,a\n2,b\n3,b\n")
    refused(FIT, "class 'a' is singular in column 'x'")
    Path("pairs.csv").write_text("x,y\n" + "".join(f"0.5,{i}\n" for i in range(100)))
    refused(FIT, "looks like a measurement or an identifier")
    Path("pairs.csv").write_text("x\n1\nbig\n")
    Path("out.csv").write_text("earlier predictions")
    refused("predict pairs.jgen pairs.csv -o out.csv", "'big' in row 2")


@pytest.mark.parametrize(
    ("options", "message"),
    [("--category x", "'x' is number in pairs.jgen but category in b.jgen"), ("--alpha 2", "--alpha is 1.0")],
)
def test_models_that_cannot_merge(cli, refused, options, message):
    cli(f"fit pairs.csv --label y --method ml -o b.jgen {options}")
    refused("merge pairs.jgen b.jgen -o pairs.jgen", message)


def test_bad_model_files(cli, refused, monkeypatch):
    Path("short.jgen").write_bytes(Path("pairs.jgen").read_bytes()[:-9])
    refused("show short.jgen", "truncated")
    jgen.save("bare.jgen", jgen.load("pairs.jgen").model)
    refused("show bare.jgen", "no column names")
    with monkeypatch.context() as patch:
        patch.setattr(storage, "VERSIONS", (1,))
        refused("show pairs.jgen", "Upgrade jgen")


@pytest.mark.parametrize(
    ("error", "message", "status"),
    [
        (OSError(errno.ENOSPC, "No space left"), "pairs.jgen: No space left", 1),
        (KeyboardInterrupt(), "Interrupted", 130),
    ],
)
def test_trouble_while_saving(refused, monkeypatch, error, message, status):
    def fail(descriptor):
        raise error

    monkeypatch.setattr(os, "fsync", fail)
    refused(FIT, message, status)


def test_ctrl_c_in_mid_file(pairs, command):
    pairs()
    Path("long.csv").write_text("x\n" + "1.5\n" * 1_000_000)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    # A shell's background job would hand down an ignored SIGINT; a handler is not handed down.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with subprocess.Popen([command, "predict", "pairs.jgen", "long.csv"], **pipes) as process:
        signal.signal(signal.SIGINT, previous)
        assert process.stdout.readline().startswith("prediction")
        process.send_signal(signal.SIGINT)
        assert process.communicate()[1] == "jgen: Interrupted.\n"
    assert process.returncode == 130


def test_help_imports_nothing_slow():
    done = subprocess.run([sys.executable, "-X", "importtime", "-m", "jgen", "--help"], capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "compare" in done.stdout
    assert "typer" in imported
    assert imported.isdisjoint({"jax", "numpy", "duckdb", "matplotlib", "rich"})


@pytest.mark.parametrize("words", [FIT, "predict pairs.jgen pairs.csv"])
def test_a_call_imports_only_what_it_needs(pairs, words):
    pairs()
    program = "import atexit, sys; atexit.register(lambda: print(*sys.modules)); from jgen._cli import main; main()"
    done = subprocess.run([sys.executable, "-c", program, *words.split()], capture_output=True, text=True, check=True)
    imported = set(done.stdout.splitlines()[-1].split())
    assert "duckdb" in imported
    unused = (
        "sklearn matplotlib pandas polars narwhals optax python_calamine xlsxwriter dateutil.parser pyarrow.parquet"
    )
    assert imported.isdisjoint([*unused.split(), "scipy.special", "scipy.stats", "scipy.linalg", "jgen._auto"])


def test_a_missing_extra_names_its_command():
    program = "import sys; sys.modules['typer'] = None; from jgen._cli import run; sys.exit(run(['--help']))"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr.endswith('pip install ".[cli]"\n')

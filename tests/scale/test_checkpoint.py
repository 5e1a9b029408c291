import itertools
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import optax
import pytest

import jgen
from jgen._data import storage
from tests.scale.cases import CLASSES, assert_identical, assert_moments, batches_of, gaussian_rows

TIED = jgen.Gaussian("tied")
X, Y = gaussian_rows(150_000)

KILLED = """
import os, sys, jax, jgen
from tests.scale.cases import gaussian_rows

jax.config.update("jax_num_cpu_devices", 4)

def source():
    yield from [gaussian_rows(150_000)] * 4
    os._exit(9)

jgen.summarize_stream(jgen.Gaussian("tied"), source(), num_classes=3, checkpoint=sys.argv[1], checkpoint_seconds=0)
"""


def summarize(batches, path, family=TIED, num_classes=CLASSES):
    return jgen.summarize_stream(family, batches, num_classes=num_classes, checkpoint=path)


def failing_after(count, batches):
    yield from itertools.islice(batches, count)
    raise OSError("The disk has gone.")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "fit.checkpoint"


@pytest.fixture
def interrupted(path):
    with pytest.raises(OSError, match="disk has gone"):
        summarize(failing_after(12, batches_of([9_000], X, Y)), path)
    return path


def test_a_killed_run_resumes_to_the_same_summary(path):
    run = subprocess.run([sys.executable, "-c", KILLED, path], cwd=Path(__file__).parents[2], check=False)
    assert run.returncode == 9
    assert storage.read(path)[1]["position"]["rows"] > 0
    assert_identical(summarize([(X, Y)] * 5, path), summarize([(X, Y)] * 5, None))


def test_resuming_uses_the_saved_totals(interrupted):
    arrays, header = storage.read(interrupted)
    assert header["position"]["rows"] == 65_536
    assert_identical(
        summarize(batches_of([1234], X, Y), shutil.copy(interrupted, f"{interrupted}2")), summarize([(X, Y)], None)
    )
    storage.write(interrupted, arrays | {"0": arrays["0"] + 1000}, header)
    np.testing.assert_array_equal(summarize([(X, Y)], interrupted).counts, np.bincount(Y) + 1000)


def test_a_bad_batch_can_be_left_out_on_resuming(path):
    bad = np.concatenate([X[:80_000], X[:1] * np.inf]), Y[:80_001]
    with pytest.raises(jgen.BatchError, match="batch 1"):
        summarize([(X[:70_000], Y[:70_000]), bad], path)
    assert storage.read(path)[1]["position"]["rows"] == 65_536
    assert_moments(summarize([(X, Y)], path), X, Y)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"family": jgen.Gaussian("full")}, "family"),
        ({"num_classes": 4}, "num classes"),
        ({"batches": [(np.where(np.arange(len(X))[:, None] == 40_000, 0, X), Y)]}, "data"),
        ({"batches": [(X[:, :3], Y)]}, "columns"),
        ({"batches": [(X[:100], Y[:100])]}, "blocks"),
        ({"batches": []}, "no rows"),
    ],
)
def test_another_job_is_refused_and_the_file_kept(interrupted, change, reason):
    before = interrupted.read_bytes()
    with pytest.raises(ValueError, match=f"different job: .*{reason}"):
        summarize(**{"batches": [(X, Y)], "path": interrupted} | change)
    assert interrupted.read_bytes() == before


def test_other_files_are_refused(interrupted):
    arrays, header = storage.read(interrupted)
    with pytest.raises(ValueError, match="differs in task"):
        jgen.fit_logistic_stream([(X, Y)], num_classes=CLASSES, checkpoint=interrupted)
    for change, message in ({"checkpoint_version": 2}, "not a version 1"), ({"kind": "model"}, "not a checkpoint"):
        storage.write(interrupted, arrays, header | change)
        with pytest.raises(ValueError, match=message):
            summarize([(X, Y)], interrupted)
    interrupted.write_text("width,height\n1,2\n")
    with pytest.raises(ValueError, match="not a jgen file"):
        summarize([(X, Y)], interrupted)
    assert interrupted.read_text() == "width,height\n1,2\n"


@pytest.mark.filterwarnings("ignore::jgen.ConvergenceWarning")
@pytest.mark.parametrize("options", [{}, {"optimizer": optax.adam(0.01), "batch_size": 100, "max_steps": 5}])
def test_logistic_regression_resumes_to_the_same_model(path, options):
    passes = []

    def fit(last_pass, checkpoint, x=X[:400], **more):
        def source():
            passes.append(None)
            if len(passes) > last_pass:
                raise KeyboardInterrupt
            return [(x, Y[:400])]

        passes.clear()
        return jgen.fit_logistic_stream(source, num_classes=CLASSES, checkpoint=checkpoint, **options, **more)

    whole, needed = fit(99, None), len(passes)
    with pytest.raises(KeyboardInterrupt):
        fit(4, path)
    assert_identical(fit(99, path), whole)
    assert len(passes) < needed
    for change, reason in ({"l2": 2}, "penalty"), ({"x": X[400:800]}, "data"):
        with pytest.raises(ValueError, match=f"differs in {reason}"):
            fit(99, path, **change)


@pytest.mark.parametrize("seconds", [0, 60], ids=["later", "last"])
@pytest.mark.parametrize("logistic", [False, True], ids=["summary", "logistic"])
def test_a_checkpoint_that_can_no_longer_be_written_costs_only_a_warning(tmp_path, monkeypatch, logistic, seconds):
    folder, write = tmp_path / "folder", storage.write

    def run(**options):
        if logistic:
            return jgen.fit_logistic_stream([(X[:400], Y[:400])], num_classes=CLASSES, **options)
        return jgen.summarize_stream(TIED, batches_of([9_000], X, Y), num_classes=CLASSES, **options)

    def write_and_remove(*arguments):
        write(*arguments)
        shutil.rmtree(folder)

    with pytest.raises(FileNotFoundError):
        run(checkpoint=folder / "fit")
    folder.mkdir()
    monkeypatch.setattr(storage, "write", write_and_remove)
    with pytest.warns(RuntimeWarning, match="checkpoint could not be updated.*folder") as warned:
        found = run(checkpoint=folder / "fit", checkpoint_seconds=seconds)
    assert len(warned) == 1
    assert_identical(found, run())


@pytest.mark.filterwarnings("ignore::jgen.ConvergenceWarning")
@pytest.mark.parametrize("solver", ["lbfgs", "optax"])
def test_checkpoints_of_version_0_2_resume(path, solver):
    """Each was written by a fit of these rows with `max_steps=5`, and so holds the state after four steps."""
    i = np.arange(120)
    x = np.stack([7 * i % 11, 5 * i % 13], 1).astype(np.float32)
    y = (7 * i % 11 + 5 * i % 13 // 2 + 3 * i % 7) // 8
    options, passes = {"optimizer": optax.adam(0.1), "max_steps": 8} if solver == "optax" else {}, []

    def source():
        passes.append(None)
        return [(x, y)]

    whole, needed = jgen.fit_logistic_stream(source, num_classes=3, **options)[0], len(passes)
    shutil.copy(Path(__file__).parent / "version1" / f"{solver}.checkpoint", path)
    passes.clear()
    resumed, _ = jgen.fit_logistic_stream(source, num_classes=3, checkpoint=path, **options)
    assert len(passes) < needed
    if solver == "lbfgs":
        np.testing.assert_allclose(resumed.predict_proba(x), whole.predict_proba(x), atol=1e-4)
    else:
        # Adam's first step follows the sign of rounding noise, so these are what 0.2.0 itself made of the file.
        expected = [[0.97492, 0.02506, 2e-05], [0.02702, 0.85919, 0.11379], [0.04095, 0.88488, 0.07416]]
        np.testing.assert_allclose(resumed.predict_proba(x[:3]), expected, atol=1e-4)

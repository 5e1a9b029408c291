"""Compiled programs: the cache on disk, each way in which it must miss, and the bound in memory."""

import gc
import os
import shutil
import stat
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jgen
from jgen._numerics.statistics import all_finite
from jgen._programs import disk, identity, program, recent

programs = sys.modules["jgen._programs.program"]

COUNTS, LABELS = np.array([[2, 0], [0, 6]], np.float32), np.array([0, 1])
PROBABILITIES = [[0.75, 0.25], [0.125, 0.875]]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.delenv("JGEN_CACHE")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tmp_path / "jgen"


@pytest.fixture
def compiles(monkeypatch, compilations):
    """How many programs some work compiles, when there are none in memory."""

    def count(work):
        monkeypatch.setattr(programs, "_kept", recent.Recent())
        compilations.clear()
        work()
        return len(compilations)

    return count


def check():
    """One of jgen's own functions, which compiles in no time."""
    assert program(all_finite)(np.ones(3, np.float32))


def fit(family=None):
    model = jgen.fit(family or jgen.Multinomial(), COUNTS, LABELS)
    np.testing.assert_allclose(model.density.probabilities, PROBABILITIES, rtol=1e-6)


def test_a_stored_program_is_neither_traced_nor_compiled_and_is_private(folder, compiles, monkeypatch):
    settings = dict(jax.config.values)
    assert compiles(fit) == 2
    monkeypatch.setattr(jgen.Multinomial, "estimate", None)
    assert compiles(fit) == 0
    assert [stat.S_IMODE(path.stat().st_mode) for path in (folder, *folder.iterdir())] == [0o700, 0o600, 0o600]
    assert jax.config.values == settings


def test_the_variable_moves_the_cache_or_turns_it_off(folder, compiles, monkeypatch):
    monkeypatch.setenv("JGEN_CACHE", "off")
    assert [compiles(check), compiles(check)] == [1, 1]
    monkeypatch.setenv("JGEN_CACHE", str(folder.parent / "elsewhere"))
    assert [compiles(check), compiles(check)] == [1, 0]
    assert [path.name for path in folder.parent.iterdir()] == ["elsewhere"]


def test_no_name_or_value_of_the_users_is_stored(folder, compiles):
    x = {"salary of staff": COUNTS * np.float32(1234.5678)}
    assert compiles(lambda: jgen.fit(jgen.Product({"salary of staff": jgen.Multinomial()}), x, LABELS))
    stored = b"".join(path.read_bytes() for path in folder.iterdir())
    assert stored
    assert not any(secret in stored for secret in (b"salary", x["salary of staff"][0, 0].tobytes(), b"test_programs"))


CHANGES = {
    "JAX": lambda patch: patch.setattr(jax, "__version__", "0.0.1"),
    "processor": lambda patch: patch.setattr(identity, "_processor", lambda: ["another"]),
    "XLA flag": lambda patch: patch.setenv("XLA_FLAGS", "--xla_cpu_enable_fast_math=true"),
    "source edited since the import": lambda patch: patch.setattr(identity, "_STAMPS", []),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_another_installation_misses(change, folder, compiles, monkeypatch):
    monkeypatch.setattr(identity, "_installation", identity._installation.__wrapped__)
    assert [compiles(check), compiles(check)] == [1, 0]
    change(monkeypatch)
    assert compiles(check) == 1


CONTEXTS = {
    "x64": lambda: jax.enable_x64(True),
    "matrix precision": lambda: jax.default_matmul_precision("bfloat16"),
    "device": lambda: jax.default_device(jax.devices("cpu")[1]),
}


@pytest.mark.parametrize("context", CONTEXTS.values(), ids=CONTEXTS)
def test_another_setting_misses(context, folder, compiles):
    assert compiles(check) == 1
    with context():
        assert [compiles(check), compiles(check)] == [1, 0]


def test_a_users_family_or_map_is_never_served_from_the_disk(folder, compiles):
    def doubled(row):
        return 2 * row

    def tripled(row):
        return 3 * row

    tripled.__qualname__ = doubled.__qualname__

    def total(family):
        return float(jax.tree.leaves(jgen.summarize(family, COUNTS, LABELS).statistics)[0].sum())

    compiles(lambda: None)
    assert [total(jgen.Mapped(each, jgen.Multinomial())) for each in (doubled, tripled)] == [16, 24]

    class Own(jgen.Multinomial):
        pass

    Own.__module__, Own.__qualname__ = jgen.Multinomial.__module__, "Multinomial"
    assert [compiles(fit), compiles(lambda: fit(Own())), compiles(lambda: fit(Own()))] == [2, 2, 2]


DAMAGE = {
    "cut short": lambda path: path.write_bytes(path.read_bytes()[:-99]),
    "a byte changed": lambda path: path.write_bytes(path.read_bytes()[:-1] + bytes([path.read_bytes()[-1] ^ 1])),
    "writable by others": lambda path: path.chmod(0o666),
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_entry_is_compiled_again_and_mended(damage, folder, compiles):
    compiles(check)
    damage(*folder.iterdir())
    assert [compiles(check), compiles(check)] == [1, 0]


def test_an_entry_that_jax_refuses_is_compiled_again(folder, compiles, monkeypatch):
    compiles(check)
    monkeypatch.setattr("jgen._programs.serialization.load", None)
    assert compiles(check) == 1


def test_a_folder_that_cannot_be_made_costs_only_time(folder, compiles):
    folder.write_text("in the way")
    assert [compiles(check), compiles(check)] == [1, 1]


def test_the_folder_keeps_the_entries_last_used_and_other_files(folder, monkeypatch):
    monkeypatch.setattr(disk, "MOST_BYTES", 2500)
    folder.mkdir()
    (folder / "notes.txt").write_bytes(bytes(9000))
    for age, name in enumerate([b"read again", b"unused"]):
        disk.write(name, bytes(1000))
        os.utime(disk._path(name), (age, age))
    disk.read(b"read again")
    disk.write(b"new", bytes(1000))
    assert [disk.read(name) for name in (b"read again", b"unused", b"new")] == [bytes(1000), None, bytes(1000)]
    assert (folder / "notes.txt").exists()


def test_threads_share_one_compilation(folder, compiles):
    with ThreadPoolExecutor(4) as pool:
        assert compiles(lambda: list(pool.map(lambda _: check(), range(8)))) == 1


SCRIPT = """
import jax, jgen
compiled = []
jax.monitoring.register_event_duration_secs_listener(lambda name, *_, **__: compiled.append("backend_comp" in name))
model = jgen.fit(jgen.Gaussian("tied"), [[0], [1], [2], [4], [5], [6]], [0, 0, 0, 1, 1, 1], method="ml")
print(sum(compiled), round(float(model.density.covariance.tolist()[0][0]), 4))
"""


@pytest.mark.exhaustive
def test_processes_share_programs_until_the_source_is_edited(folder, tmp_path):
    source = shutil.copytree(Path(jgen.__file__).parent, tmp_path / "copy" / "jgen")
    # A program that JAX's own cache served would be stored without its code.
    jax_cache = {"JAX_COMPILATION_CACHE_DIR": str(tmp_path / "jax"), "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}

    def run(**variables):
        command, environment = [sys.executable, "-c", SCRIPT], os.environ | jax_cache | variables
        return subprocess.check_output(command, cwd=source.parent, env=environment, text=True).split()

    assert run(JGEN_CACHE="off") == ["2", "0.6667"]
    with ThreadPoolExecutor(2) as pool:
        assert [found for _, found in pool.map(lambda _: run(), range(2))] == ["0.6667", "0.6667"]
    assert run() == ["0", "0.6667"]
    path = source / "_families/gaussian/estimation.py"
    path.write_text(path.read_text().replace("scatter * divide(1,", "scatter * divide(2,"))
    assert run() == ["2", "1.3333"]


def test_the_least_recently_used_programs_are_freed_and_the_users_are_not(compiles, compilations, monkeypatch):
    monkeypatch.setattr(recent, "MOST_PROGRAMS", 3)
    compiles(lambda: None)
    own, ours = jax.jit(jnp.sin), program(all_finite)
    own(np.ones(2))
    ours(np.ones(1))
    first = weakref.ref(next(iter(programs._kept._entries.values()))[1].compiled)
    for size in (2, 3, 2, 4, 2, 5):
        ours(np.ones(size))
    gc.collect()
    assert first() is None
    compilations.clear()
    own(np.ones(2)), ours(np.ones(2))
    assert compilations == []


def test_programs_are_freed_early_when_memory_maps_run_short(monkeypatch):
    monkeypatch.setattr(recent, "_is_crowded", lambda: True)
    kept = recent.Recent()
    for key in range(200):
        kept.get(key, object)
    assert len(kept._entries) <= recent.FEWEST_PROGRAMS + 8


@pytest.mark.parametrize("model", ["generative", "logistic"])
def test_every_program_that_a_fit_compiles_ahead_is_then_run(model, compiles, monkeypatch):
    x, y = np.random.default_rng(0).normal(size=(200, 7)).astype(np.float32), np.arange(200) % 2
    ran, call = set(), programs.Executable.__call__
    monkeypatch.setattr(programs.Executable, "__call__", lambda self, leaves: ran.add(self) or call(self, leaves))
    work = {"generative": lambda: jgen.fit(jgen.Gaussian("diag"), x, y), "logistic": lambda: jgen.fit_logistic(x, y)}
    compiles(work[model])
    assert {entry for _, entry in programs._kept._entries.values() if isinstance(entry, programs.Executable)} == ran

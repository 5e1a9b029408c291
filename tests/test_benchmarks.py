import json
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.metrics import log_loss

from benchmarks import config, contenders, gpu, measure, memory, reference, report, timing
from benchmarks.__main__ import main
from benchmarks.case import Case, Figures, Side, Skip
from benchmarks.machine import Ceilings
from benchmarks.problem import Problem
from benchmarks.workloads import logistic

pytestmark = pytest.mark.exhaustive


def run(name, folder, *options):
    status = main([str(name), "--toy", "--out", str(folder), *options])
    (path,) = folder.glob("*.json")
    return status, {row["name"]: row for row in json.loads(path.read_text(encoding="utf-8"))["rows"]}


def test_the_gpu_rows_run_and_agree_with_the_reference(tmp_path):
    # The other new models run the same code, and compile for long.
    parts = ["accuracy", "4M", "768", "512", "levels", "states", "low-rank"]
    status, rows = run(gpu.CONFIG, tmp_path, *(f"--only={part}" for part in parts))
    assert [name for name, row in rows.items() if not row.get("correct")] == []
    assert status == 0
    assert all(trial["error"] < 1e-4 for row in rows.values() for trial in row.get("trials", {}).values())


def test_the_gpu_command_starts_no_row_late_and_stops_at_its_limit(tmp_path, capfd):
    assert gpu.main(["--toy", "--out", str(tmp_path), "--minutes", "0"]) == 0
    assert "accuracy: tied: skipped: out of time" in capfd.readouterr().out
    assert gpu.main(["--toy", "--out", str(tmp_path / "stopped")], stop_seconds=0) == 1
    assert "Stopped" in capfd.readouterr().err


def test_the_gpu_rows_refuse_a_cpu_at_full_size(tmp_path, capsys):
    with pytest.raises(SystemExit):
        main([str(gpu.CONFIG), "--out", str(tmp_path)])
    assert "needs an accelerator" in capsys.readouterr().err


def test_the_speed_rows_run_and_agree_with_the_reference(tmp_path, monkeypatch):
    monkeypatch.delenv("JGEN_DATA", raising=False)
    status, rows = run("configs/bench-speed.toml", tmp_path)
    assert "JGEN_DATA" in rows.pop("letter, unscaled: logistic fit")["skipped"]
    assert [name for name, row in rows.items() if not row.get("correct")] == []
    assert status == 0
    assert all(error < 1e-3 for row in rows.values() for error in row.get("errors", {}).values())
    assert rows["1,797 × 64, 10 classes: ten unequal folds"]["met"]


def test_untuned_shapes_run_and_agree_with_the_reference(tmp_path):
    parts = ["99%", "sorted", "Fortran", "frame", "soft", "missing", "predictive: diag", "partial_fit", "2 classes"]
    status, rows = run("configs/bench-shapes.toml", tmp_path, *(f"--only={part}" for part in parts))
    assert [name for name, row in rows.items() if not row.get("correct")] == []
    assert status == 0


def test_letter_is_read_unscaled(table):
    x, y = logistic._letter(20_000)
    np.testing.assert_array_equal(x, table("letter").drop(columns="lettr"))
    np.testing.assert_array_equal(y, table("letter")["lettr"].map(ord) - ord("A"))


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("tied", {}),
        ("full", {}),
        ("diag", {}),
        ("bernoulli", {"form": "weights"}),
        ("multinomial", {"form": "weights"}),
        ("multinomial", {"form": "sparse"}),
        ("categorical", {"levels": 3}),
    ],
)
def test_the_reference_matches_scikit_learn_in_float64(model, options):
    problem = Problem(model, 300, 5, 3, **options)
    fitted = contenders.scikit_learn(problem)[0].fit(problem.x.astype(np.float64), problem.y)
    expected = fitted.predict_proba(problem.queries[problem.checked].astype(np.float64))
    np.testing.assert_allclose(problem.expected, expected, atol=1e-7)
    assert 0.4 < expected.max(1).mean() < 0.99, "the classes must overlap"


def test_the_logistic_objective_counts_one_row_of_weights_for_two_classes():
    x, y = np.array([[0.0], [1], [2]]), np.array([0, 1, 0])
    expected = log_loss(y, 1 / (1 + np.exp(1 - 3 * x[:, 0])), normalize=False) + 3**2 / 2
    assert reference.logistic_objective(x, y, [[3]], [-1]) == pytest.approx(expected)
    assert reference.logistic_objective(x, y, [[0], [3]], [0, -1]) == pytest.approx(expected)


@pytest.fixture
def taking(monkeypatch):
    """Makes sides that take exactly so long on a clock of their own, and logs their calls."""
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(timing, "time", SimpleNamespace(perf_counter=lambda: clock.now))
    monkeypatch.setattr(timing, "settle", lambda: None)

    def side(name, seconds, result=1.0, **options):
        def call():
            clock.now += seconds
            side.calls.append(name)
            return result

        return Side(name, call, **options)

    side.calls = []
    return side


def measured(case, target=2, seconds=100):
    return measure.measure(config.Row("row", "kind", target, seconds), case, Ceilings(10, 100))[0]


def test_the_peer_is_the_fastest_that_reaches_the_same_answer(taking):
    peers = [taking("slow", 8), taking("wrong", 1, result=0.5), Side("broken", lambda: 1 / 0), taking("right", 4)]
    result = measured(Case([taking("jgen", 1)], peers, reference=1.0, threaded=False, bytes_moved=5, flops=25))
    assert (result["peer"], result["ratios"], result["met"]) == ("right", {"jgen": 4}, True)
    assert result["seconds"]["limit"] == 0.5
    assert "ZeroDivisionError" in result["untimed_peers"]["broken"]


def test_each_library_gets_a_trial_when_time_is_short(taking):
    peers = [taking("first a", 9), taking("first b", 1), taking("second", 5)]
    result = measured(Case([taking("jgen", 1)], peers), seconds=1)
    assert list(result["trials"]) == ["second", "second, 1 thread", "first a"]
    assert result["untimed_peers"] == {"first b": "out of time"}


def test_every_side_with_a_target_must_meet_it(taking):
    ours, beside = [taking("jgen", 1), taking("wrapper", 3)], [taking("prior", 4, target=2), taking("NumPy", 9)]
    result = measured(Case(ours, [taking("peer", 9)], beside), target=5)
    assert (result["met"], result["short"]) == (False, ["wrapper"])


@pytest.mark.parametrize(
    ("answer", "objective", "correct"),
    [(1.00005, False, True), (0.9998, False, False), (np.nan, False, False), (0.9, True, True), (1.0002, True, False)],
)
def test_a_row_counts_only_with_the_right_answer(taking, answer, objective, correct):
    case = Case([taking("jgen", 1), taking("wrapper", 1, answer)], [taking("peer", 4)], objective=objective)
    assert measured(case)["correct"] is correct


def test_sides_take_turns_and_a_slow_one_runs_less_often(taking):
    timing.interleaved([taking("quick", 1), taking("slow", 6)], seconds=20)
    assert taking.calls[:6] == ["quick", "slow", "quick", "slow", "quick", "quick"]


@pytest.mark.skipif(not memory.can_measure(), reason="needs Linux with glibc")
def test_peak_memory_is_that_of_the_call_or_command_alone():
    assert 70 < memory.peak_mb(lambda: np.ones(10**7).sum())[0] < 120
    assert 80 < memory.run_command([sys.executable, "-S", "-c", "b'x' * 80_000_000"]).peak_mb < 120


@pytest.fixture
def made_up(tmp_path, monkeypatch, taking):
    """A config whose rows win, lose, err, raise, skip and draw."""

    def fail(error):
        raise error

    builds = {
        "wins": lambda: Case([taking("jgen", 1)], [taking("peer", 4)]),
        "loses": lambda: Case([taking("jgen", 4)], [taking("peer", 1)]),
        "errs": lambda: Case([taking("jgen", 1, result=0.0)], [taking("peer", 4)]),
        "raises": lambda: fail(ValueError("broken")),
        "skips": lambda: fail(Skip("no data")),
        "draws": lambda: Figures({"MB": 7}, "under 8", True, draw=lambda figure: figure.subplots()),
    }
    workload = SimpleNamespace(build=lambda outcome: builds[outcome]())
    monkeypatch.setattr("benchmarks.machine.measure_ceilings", lambda toy: Ceilings(10, 100))
    monkeypatch.setitem(sys.modules, "benchmarks.workloads.made_up", workload)
    path = tmp_path / "bench-speed.toml"
    rows = "".join(f'[[row]]\nname = "{name}"\noutcome = "{name}"\n' for name in builds)
    path.write_text(f'title = "Made up"\n[defaults]\nkind = "made_up"\ntarget = 2\n{rows}')
    return path


def test_rows_can_be_rerun_into_the_same_results(made_up, tmp_path):
    status, before = run(made_up, tmp_path)
    assert status == 1
    status, after = run(made_up, tmp_path, "--only", "loses")
    assert status == 0
    assert list(after) == list(before)
    assert [name for name in after if after[name] != before[name]] == ["loses"]


def test_the_report_shows_losses_and_refuses_toy_results(made_up, tmp_path):
    run(made_up, tmp_path)
    arguments = ["--results", str(tmp_path), "--docs", str(tmp_path / "docs")]
    with pytest.raises(SystemExit):
        report.main(arguments)
    path = made_up.with_suffix(".json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"toy": False}))
    assert report.main(arguments) == 0

    page = " ".join((tmp_path / "docs" / "benchmarks.md").read_text(encoding="utf-8").split())
    assert "| Made up | 6 | 2 | 1 | 1 | 1 | 2 |" in page
    assert "| loses | 0.25× | 2× | MISSED (jgen) |" in page
    assert "| errs | 4× | 2× | FAILED CHECK |" in page
    assert "Nothing has been run or measured on a GPU or a TPU." in page
    assert "(../draws.png)" in page
    assert (tmp_path / "draws.png").exists() and (tmp_path / "docs" / "images" / "speed.png").exists()

"""`evaluate`, `compare` and runs in TOML."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.metrics import confusion_matrix, log_loss
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline

from jgen._tables.cells import code
from jgen._tables.folds import split

CONFIGS = Path(__file__).parents[2] / "configs"


def test_evaluate(cli, pairs):
    pairs("a", "b")
    x, y = np.array([2.0, 2.9, 3.25, 3.25, 4, 2.5]), list("aabab" + "b")
    pd.DataFrame({"truth": y, "x": x}).to_csv("test.csv", index=False)
    found = json.loads(cli("evaluate pairs.jgen test.csv --label truth --json").out)
    p = 1 / (1 + np.exp(-6 * (x - 3)))
    assert found["accuracy"] == 4 / 6
    assert found["log_loss"] == pytest.approx(log_loss(y, p))
    assert found["confusion"] == confusion_matrix(y, np.where(p > 0.5, "b", "a")).tolist()
    assert found["calibration"][1] == pytest.approx(
        {"from": 0.8, "to": 0.9, "rows": 2, "confidence": p[2], "accuracy": 0.5}
    )


def test_a_label_that_the_model_lacks_is_wrong_and_a_missing_one_is_left_out(cli, pairs):
    pairs("b", "c")
    Path("test.csv").write_text("x,y\n-9,b\n-9,a\n9,\n")
    result = cli("evaluate pairs.jgen test.csv --json")
    found = json.loads(result.out)
    assert (found["classes"], found["confusion"]) == (list("abc"), [[0, 1, 0], [0, 1, 0], [0, 0, 0]])
    assert found["log_loss"] == pytest.approx(52 * np.log(2) / 2)
    assert "Left out 1 row" in result.err
    assert "counted as wrong: a" in result.err


def test_folds_are_stratified_across_batches():
    labels = np.random.default_rng(0).choice(list("abc"), 103, p=[0.8, 0.15, 0.05])
    batches = [{"y": code(part.tolist())} for part in np.array_split(labels, 7)]
    folds = [np.concatenate([own for _, own in split(batches, "y", 5, seed)]) for seed in (0, 0, 1)]
    assert np.ptp(pd.crosstab(labels, folds[0]).to_numpy(), axis=1).max() == 1
    assert folds[0].tolist() == folds[1].tolist() != folds[2].tolist()


def test_compare_learns_each_folds_words_from_its_training_rows(cli, mixed):
    table = pd.DataFrame({"note": [f"{note} own{i}" for i, note in enumerate(mixed.note)], "kind": mixed.kind})
    table.to_csv("notes.csv", index=False)
    found = json.loads(cli("compare notes.csv --label kind --model naive-bayes --folds 3 --json --plot c.svg").out)
    ((_, folds),) = split([{"kind": code(table.kind.tolist())}], "kind", 3, 0)
    expected = np.empty((90, 3))
    for held in (folds == fold for fold in range(3)):
        peer = make_pipeline(CountVectorizer(), MultinomialNB()).fit(table.note[~held], table.kind[~held])
        expected[held] = peer.predict_proba(table.note[held])
    assert found["models"][0]["log_loss"] == pytest.approx(log_loss(table.kind, expected))
    assert "naive-bayes" in Path("c.svg").read_text()


@pytest.mark.exhaustive
def test_the_digits_comparison(cli):
    models = [f"--model={name}" for name in ("lda", "qda", "naive-bayes", "logistic")]
    lines = [line.split() for line in cli("compare", CONFIGS / "digits.toml", "--folds", 2, *models).out.splitlines()]
    assert lines[0][0] == "2-fold"
    accuracy = {name: float(percent[:-1]) for name, percent, *_ in filter(lambda words: words[2:3] == ["±"], lines)}
    assert accuracy.keys() == {"lda", "qda", "naive-bayes", "logistic"}
    assert accuracy.pop("naive-bayes") > 80
    assert min(accuracy.values()) > 94


def test_shipped_runs_have_known_keys(cli):
    assert "--label" in cli("fit", CONFIGS / "wine.toml", "--help").out
    assert "--label" in cli("compare", CONFIGS / "breast-cancer.toml", "--help").out


def test_a_run_finds_its_files_beside_it_and_flags_override_it(cli, pairs):
    pairs("a", "b")
    Path("runs").mkdir()
    Path("runs/fit.toml").write_text('data = "../pairs.csv"\nlabel = "x"\nmethod = "ml"\noutput = "a.jgen"')
    cli("fit runs/fit.toml --label y")
    Path("runs/test.toml").write_text('model = "a.jgen"\ndata = ["../pa*.csv"]\njson = true')
    assert json.loads(cli("evaluate runs/test.toml").out)["accuracy"] == 1
    assert cli("evaluate runs/test.toml --no-json").out.startswith("6 rows")


@pytest.mark.parametrize(
    ("line", "message", "status"),
    [
        ("fold = 3", "unknown key 'fold'. Did you mean 'folds'?", 1),
        ("folds = [3]", "folds must be one value", 1),
        ("folds = 2.5", "Invalid value for '--folds'", 2),
        ("folds = ", "not valid TOML", 1),
    ],
)
def test_a_bad_run_is_refused(cli, line, message, status):
    Path("run.toml").write_text(f'data = "sklearn:iris"\nlabel = "target"\n{line}')
    assert message in cli("compare run.toml", status=status).err

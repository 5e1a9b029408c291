"""No column or label changes its meaning with the way that it was written."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.stats import norm
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import jgen
from jgen._cli.advice import for_the_command
from jgen._tables import readers

RELEASED = Path(__file__).parents[1] / "tables" / "release-0.2.0"
RARE_FLAG = pd.DataFrame({"flag": [0] * 999 + [1], "y": ["b"] * 100 + ["a"] * 900})
B_GIVEN_0 = 0.1 * 101 / 102 / (0.1 * 101 / 102 + 0.9 * 900 / 902)


@pytest.fixture
def fit(cli):
    def call(table, options="", name="a"):
        pd.DataFrame(table).to_csv(f"{name}.csv", index=False)
        return cli(f"fit {name}.csv --label y -o {name}.jgen --model naive-bayes {options}")

    return call


def probabilities(table, name="a"):
    return jgen.load(f"{name}.jgen").predict_proba(pd.DataFrame(table))


@pytest.fixture(scope="module")
def measured():
    random = np.random.default_rng(0)
    y = np.arange(200) % 2
    return pd.DataFrame({"u": random.normal(y), "v": random.normal(y), "flag": random.random(200) < 0.1 * y, "y": y})


@pytest.mark.parametrize(
    ("fitted", "tested"),
    [
        (("0", "1"), ("0.0", "1.0")),
        (("False", "True"), (False, True)),
        (("-1", "+1"), (-1, 1)),
        (("é", "o"), ("e\u0301", "o")),
    ],
)
def test_labels_in_another_spelling_are_the_same(cli, pairs, fitted, tested):
    pairs(*fitted)
    pd.DataFrame({"x": [0, 6], "y": tested}).to_parquet("test.parquet")
    found = json.loads(cli("evaluate pairs.jgen test.parquet --json").out)
    assert (set(found["classes"]), found["accuracy"]) == (set(fitted), 1)


def test_parts_that_were_spelled_differently_merge(cli, fit):
    fit({"qualité": [-1, -1, 1], "y": [0, 0, 1]}, "--category qualité", "a")
    fit({"qualite\u0301": [1.0, -1.0], "y": [1.0, 0.0]}, "--category qualité", "b")
    assert "5 rows, 2 classes" in cli("merge a.jgen b.jgen -o c.jgen").out
    joint = np.array([3 / 5 * 4 / 5, 2 / 5 * 1 / 4])
    assert_allclose(probabilities({"qualité": [-1]}, "c"), [joint / joint.sum()])


def test_a_model_remembers_its_units(cli, fit):
    assert "in %" in fit({"x": ["0%", "1%", "2%", "4%", "5%", "6%"], "y": list("aaabbb")}, "--method ml").out
    assert_allclose(probabilities({"x": ["3.25 %"]}), [[0.182426, 0.817574]], atol=1e-6)
    fit({"x": [0, 0.01, 0.02, 0.04, 0.05, 0.06], "y": list("aaabbb")}, "--method ml", "b")
    assert "but it was in '%'" in cli("predict a.jgen b.csv", status=1).err
    assert "'x' is in '%' in a.jgen but without a unit in b.jgen" in cli("merge a.jgen b.jgen -o c", status=1).err


def test_logistic_ignores_units_and_a_few_outliers(fit, measured):
    found = []
    for scale in 1e-4, 1e4:
        table = measured.assign(u=measured.u * scale)
        fit(table, "--model logistic")
        found.append(probabilities(table))
    assert_allclose(*found, atol=1e-7)
    rows = np.arange(200)
    fit(
        {"u": np.where(rows < 4, 999_999 * (2 * measured.y - 1), measured.y + rows / 400), "y": measured.y},
        "--model logistic",
    )
    assert probabilities({"u": [0.25, 1.25]}).diagonal().min() > 0.9


@pytest.mark.parametrize("values", [(0, 1), (0.0, 1.0), (False, True), (-1, 1), (0.5, 100)])
def test_a_two_valued_column_is_a_category(cli, fit, values):
    assert "category" in fit(RARE_FLAG.assign(flag=np.array(values)[RARE_FLAG.flag])).out
    assert cli("predict a.jgen a.csv").table.p_b[0] == pytest.approx(B_GIVEN_0)


def test_the_last_batch_decides_whether_a_column_has_two_values(fit, monkeypatch):
    monkeypatch.setattr(readers, "_MOST_BATCH_ROWS", 250)
    fit(RARE_FLAG)
    assert probabilities({"flag": [0]})[0, 1] == pytest.approx(B_GIVEN_0)
    table = RARE_FLAG.assign(flag=[0, 1] * 499 + [1, 7.5])
    fit(table, "--method ml")
    joint = np.array([len(x) * norm.pdf(0.3, x.mean(), x.std(ddof=0)) for _, x in table.groupby("y").flag])
    assert_allclose(probabilities({"flag": [0.3]}), [joint / joint.sum()])


@pytest.mark.parametrize("model", ["lda", "qda", "logistic"])
@pytest.mark.exhaustive
def test_zeros_and_ones_are_read_as_truth_values_are(fit, measured, model):
    flags = measured.flag.astype("boolean").mask((measured.index == 9) & (model != "lda"))
    found = []
    for table in measured.assign(flag=flags), measured.assign(flag=flags.astype("Int64")):
        assert "EM" not in fit(table, f"--model {model}" + " --method ml" * (model == "lda")).out
        found.append(probabilities(table))
    assert_allclose(*found, atol=1e-7)
    if model == "lda":
        x = measured.drop(columns="y")
        assert_allclose(found[0], LinearDiscriminantAnalysis(solver="lsqr").fit(x, measured.y).predict_proba(x))


@pytest.mark.exhaustive
def test_compare_reads_truth_values_as_zeros_and_ones(cli, measured):
    found = []
    for table in measured, measured.astype({"flag": int}):
        table.to_csv("a.csv", index=False)
        found.append(json.loads(cli("compare a.csv --label y --folds 2 --model lda --model naive-bayes --json").out))
    assert [result["columns"]["flag"] for result in found] == ["category"] * 2
    assert_allclose(*([model["log_loss"] for model in result["models"]] for result in found))


@pytest.mark.parametrize("last", [1, 2], ids=["two values", "three values"])
def test_sites_that_saw_different_values_merge_into_the_pooled_model(cli, fit, last):
    table = pd.DataFrame({"x": [0] * 4 + [0, 1, 1, 1] + [last] * 4, "y": list("aaab" + "aabb" + "abbb")})
    for i, name in enumerate("abc"):
        fit(table[4 * i : 4 * i + 4], name=name)
    cli("merge a.jgen b.jgen c.jgen -o merged.jgen")
    assert ("category" in fit(table).out) == (last == 1)
    assert_allclose(probabilities(table, "merged"), probabilities(table))


def test_a_released_model_merges_with_a_new_one(cli, fit):
    fit(
        {"flag": [0, 0, 0, 1, 0, 1, 1, 1], "note": ["aa"] * 4 + ["bb"] * 4, "y": list("aaaabbbb")},
        "--text note --method ml",
    )
    cli("merge -o c.jgen a.jgen", RELEASED / "flag.jgen")
    assert probabilities({"flag": [0.75], "note": None}, "c")[0, 1] == pytest.approx(1 / (1 + np.exp(-2 / 3)))
    fit({"note": ["कमरा"] * 2, "sign": ["+", "-"], "day": "never", "y": [0, 1]}, "--text note")
    assert "Fit it again" in cli("merge -o c.jgen a.jgen", RELEASED / "words.jgen", status=1).err


def test_a_constant_column_has_no_effect(cli, measured):
    table = measured.drop(columns="flag").assign(Remarks="checked")
    for name, own in ("a", table), ("b", table.drop(columns="Remarks")):
        own.to_csv("a.csv", index=False)
        assert cli(f"fit a.csv --label y --method ml -o {name}.jgen").out.startswith("qda")
    assert_allclose(probabilities(table), probabilities(table, "b"))


def test_look_alikes_are_named(fit):
    notes = fit({"town": ["Leeds", "LEEDS", "York"], "y": ["Adelie", "Adelie", "Adelie."]}).err
    assert "different classes: 'Adelie', 'Adelie.'" in notes
    assert "In 'town', these look alike, but are different levels: 'LEEDS', 'Leeds'" in notes


def test_a_run_in_capitals_in_an_odd_folder(cli, pairs):
    pairs()
    Path("run[1]").mkdir()
    Path("pairs.csv").rename("run[1]/PAIRS.CSV")
    Path("run[1]/RUN.TOML").write_text('model = "../pairs.jgen"\ndata = "*.CSV"')
    assert "accuracy 100.00%" in cli("evaluate run[1]/RUN.TOML").out


def test_advice_names_options(cli):
    Path("a.csv").write_text("x,y\n1,a\n1,a\n2,b\n3,b\n")
    assert "Leave out --method ml" in cli("fit a.csv --label y --method ml -o a.jgen", status=1).err
    assert for_the_command('Leave them out, or use "diag".') == "Leave them out, or use --model naive-bayes."
    assert for_the_command("Allow more steps, or raise l2.") == "Raise --l2."

"""From probabilities to decisions that can be joined to their rows, explained and kept up to date."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from python_calamine import load_workbook
from scipy.special import expit, logit
from scipy.stats import norm

import jgen
from jgen._tables import classifier, readers

IDS = ["007", "1.50", "NA", "", " a ", 'x,"y"\nz', "12345678901234567890", "-5", "=1+1", "+44 20", "@a"]
KINDS = "--label kind --count visits --sequence code --order 2 --model qda"


def read_text(path):
    return pd.read_csv(path, dtype=str, keep_default_na=False)


def test_kept_columns_stay_as_written_and_beside_their_rows(cli, pairs, monkeypatch):
    pairs("a", "b")
    monkeypatch.setattr(readers, "_MOST_BATCH_ROWS", 4)
    monkeypatch.setattr(classifier, "_MOST_OUTPUT_CELLS", 6)
    x = np.linspace(2, 4, len(IDS))
    new = pd.DataFrame({"=Id": IDS, "X": [f"{value:.3f}" for value in x]})
    new[:5].to_csv("new1.csv", index=False)
    new[5:][["X", "=Id"]].to_csv("new2.csv", index=False)
    for name in "out.csv", "out.parquet", "out.xlsx":
        cli(f"predict pairs.jgen new*.csv --keep =Id --keep x -o {name}")
    found = read_text("out.csv")
    assert list(found) == ["'=Id", "x", "prediction", "p_a", "p_b"]
    assert found["'=Id"].tolist() == [*IDS[:-3], "'=1+1", "'+44 20", "'@a"]
    assert found.x.tolist() == new.X.tolist()
    assert_allclose(found.p_b.astype(float), expit(6 * (x - 3)))
    assert pd.read_parquet("out.parquet")["=Id"].fillna("").tolist() == IDS
    header, *rows = load_workbook("out.xlsx").get_sheet_by_index(0, load_merged_cells=False).to_python()
    assert (header[0], [row[0] for row in rows]) == ("=Id", IDS)
    assert_allclose([row[-1] for row in rows], expit(6 * (x - 3)))


def test_parquet_keeps_the_type_of_a_kept_column(cli, pairs):
    pairs()
    pd.DataFrame({"id": [2**62 + 1, 7], "x": [0, 6], "prediction": 0}).to_parquet("new.parquet")
    cli("predict pairs.jgen new.parquet --keep id -o out.parquet")
    assert pd.read_parquet("out.parquet").id.tolist() == [2**62 + 1, 7]
    assert cli("predict pairs.jgen new.parquet --keep id").table.id.tolist() == [2**62 + 1, 7]
    assert "'prediction' of their own" in cli("predict pairs.jgen new.parquet --keep prediction", status=1).err


@pytest.mark.parametrize("model", ["naive-bayes", "logistic"])
@pytest.mark.exhaustive
def test_a_weight_repeats_its_row(cli, mixed, model):
    table = mixed[["size", "colour", "kind"]].assign(n=np.arange(90) % 3)
    table.loc[0, "colour"] = "only in a row of no weight"
    table.to_csv("weighted.csv", index=False)
    table.loc[table.index.repeat(table.n)].drop(columns="n").to_csv("repeated.csv", index=False)
    assert "the weights" in cli(f"fit weighted.csv --label kind --weights n --model {model} -o a.jgen").out
    cli(f"fit repeated.csv --label kind --model {model} -o b.jgen")
    a, b = jgen.load("a.jgen"), jgen.load("b.jgen")
    assert_allclose(a.predict_proba(table), b.predict_proba(table), atol=1e-7)
    assert (a.class_rows, a.class_weights) == ((20,) * 3, b.class_rows)
    if model == "logistic":
        assert_allclose(a.design.errors, b.design.errors, rtol=1e-6)


@pytest.mark.parametrize(("cell", "message"), [("-1", "is -1 in row 2"), ("", "missing in row 2"), ("0", "Every")])
def test_bad_weights_are_refused(cli, cell, message):
    Path("a.csv").write_text(f"x,y,w\n1,a,0\n2,b,{cell}\n")
    assert message in cli("fit a.csv --label y --weights w -o a.jgen", status=1).err


def test_a_prior_shifts_the_log_odds(cli, pairs):
    pairs("a", "b")
    x = np.array([0, 1, 2, 4, 5, 6])
    expected = expit(6 * (x - 3) + logit(0.02))
    assert_allclose(cli("predict pairs.jgen pairs.csv --prior b=2%").table.p_b, expected)
    assert "98.0%" in cli("fit pairs.csv --label y --method ml --prior a=0.98 -o rare.jgen").out
    assert_allclose(jgen.load("rare.jgen").predict_proba(pd.DataFrame({"x": x}))[:, 1], expected)
    assert_allclose(cli("predict rare.jgen pairs.csv --prior uniform").table.p_b, expit(6 * (x - 3)))


@pytest.mark.parametrize(
    ("options", "least"),
    [
        ("", 0.5),
        ("--threshold 0.2", 0.2),
        ("--threshold 0.2 --event a:1", 0.8),
        ("--cost b=9", 0.1),
        ("--cost a:1:b=3 --cost b:a:1=2", 0.6),
    ],
)
def test_a_threshold_or_costs_decide(cli, pairs, options, least):
    pairs("a:1", "b")
    pd.DataFrame({"x": 3 + logit([least - 0.01, least + 0.01]) / 6}).to_csv("new.csv", index=False)
    assert cli(f"predict pairs.jgen new.csv {options}").table.prediction.tolist() == ["a:1", "b"]


def test_reasons_are_each_columns_log_likelihood_ratio(cli, mixed):
    table = mixed[mixed.kind != "c"][["size", "weight", "kind"]].reset_index(drop=True)
    table.to_csv("a.csv", index=False)
    cli("fit a.csv --label kind --model naive-bayes --method ml -o a.jgen")
    x = table[["size", "weight"]].mask((table.index == 0)[:, None] & [True, False])
    x.to_csv("new.csv", index=False)
    found = cli("predict a.jgen new.csv --why 3").table
    a, b = (norm.logpdf(x, own.mean(), own.std(ddof=0)) for _, own in table.groupby("kind")[["size", "weight"]])
    ratios = np.nan_to_num(b - a) * np.where(found.prediction == "b", 1, -1)[:, None]
    first = abs(ratios).argmax(1)
    assert found.why_1.tolist() == x.columns[first].tolist()
    assert_allclose(found.effect_1, ratios[np.arange(60), first])
    assert (found.why_2[0], found.effect_2[0], "why_3" in found) == ("", "", False)


@pytest.mark.exhaustive
def test_a_reason_is_the_change_from_an_empty_cell(cli, mixed):
    mixed.to_csv("all.csv", index=False)
    cli(f"fit all.csv {KINDS} -o all.jgen")
    found, model = cli("predict all.jgen all.csv --why 1").table, jgen.load("all.jgen")
    assert found.why_1.nunique() > 1
    for column, rows in found.groupby("why_1"):
        chosen = rows.index, pd.Index(model.classes).get_indexer(rows.prediction)
        full, without = (model.predict_log_proba(own)[chosen] for own in (mixed, mixed.assign(**{column: None})))
        odds = [own - np.log(-np.expm1(own)) for own in (full, without)]
        sound = full < -1e-9
        assert_allclose(rows.effect_1[sound], (odds[0] - odds[1])[sound], atol=1e-5)


@pytest.mark.exhaustive
def test_new_rows_give_the_model_of_all_the_rows(cli, mixed):
    mixed.to_csv("all.csv", index=False)
    mixed[:30].to_csv("old.csv", index=False)
    mixed[30:].rename(columns=str.upper).to_csv("new.csv", index=False)
    for name in "all", "old":
        cli(f"fit {name}.csv {KINDS} -o {name}.jgen")
    assert "90 rows, 3 classes" in cli("update old.jgen new.csv -o old.jgen").out
    assert_allclose(*(jgen.load(f"{name}.jgen").predict_log_proba(mixed) for name in ("old", "all")), atol=1e-9)
    mixed.assign(size=[np.nan] + [0.5, 1, 2] * 29 + [1, 1]).to_csv("new.csv", index=False)
    assert "--model naive-bayes" in cli("update old.jgen new.csv -o old.jgen", status=1).err


def test_one_new_row_keeps_its_weight_dates_and_flags(cli):
    rows = ["1,17/04/2023,2,a", "0,18/04/2023,1,a", "0,20/05/2023,1,b", "1,21/06/2023,3,b", "1,04/06/2023,5,a"]
    for name, own in ("all", rows), ("old", rows[:-1]), ("new", rows[-1:]):
        Path(f"{name}.csv").write_text("\n".join(["flag,day,n,y", *own]))
    for name in "all", "old":
        cli(f"fit {name}.csv --label y --weights n --model naive-bayes -o {name}.jgen")
    cli("update old.jgen new.csv -o new.jgen")
    assert_allclose(*(cli(f"predict {name}.jgen all.csv").probabilities for name in ("new", "all")))


def test_sets_hold_the_classes_that_held_out_rows_call_for(cli, pairs):
    """Of 19 held-out rows, 90% coverage rests on the second worst. Within class b, it rests on the worst of 9."""
    pairs("a", "b")
    p_b = [0.7, 0.6] + [0.01] * 8 + [0.8] + [0.99] * 8
    pd.DataFrame({"x": 3 + logit(p_b) / 6, "y": ["a"] * 10 + ["b"] * 9}).to_csv("test.csv", index=False)
    pd.DataFrame({"x": 3 + logit([0.39, 0.41, 0.59, 0.61, 0.75, 0.81]) / 6}).to_csv("new.csv", index=False)
    words = "predict pairs.jgen new.csv --held-out test.csv --coverage"
    assert cli(f"{words} 0.9").table["set"].tolist() == ["a", "a|b", "a|b", "b", "b", "b"]
    assert cli(f"{words} 0.9 --by-class").table.set_size.tolist() == [1, 1, 1, 1, 0, 1]
    assert "every set holds 'a', 'b'" in cli(f"{words} 0.99").err

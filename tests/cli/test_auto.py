"""The default model, and the manual's walk-through that uses it."""

import re
import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss

import jgen
from jgen._tables import readers

PAGE = Path(__file__).parents[2] / "docs" / "walk-through.md"


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGE.read_text(), re.DOTALL | re.MULTILINE)


@pytest.fixture
def claims(cli):
    exec(*blocks("python"), made := {})
    return made["claims"]


@pytest.mark.exhaustive
def test_the_walk_through(cli, claims):
    commands = [shlex.split(line)[1:] for block in blocks("sh") for line in block.splitlines()]
    compared, fitted, evaluated, _ = (cli(*words).out for words in commands)
    assert blocks("text")[0] in compared
    losses = dict(re.findall(r"^(auto|class shares) +[\d.]+% ± \S+ +(\S+)", compared, re.MULTILINE))
    assert float(losses["auto"]) < 0.8 * float(losses["class shares"])
    assert all(Path(name).read_bytes().startswith(b"\x89PNG") for name in ("comparison.png", "scores.png"))

    model, test = jgen.load("claims.jgen"), claims[2500:3700]
    assert fitted.startswith("auto")
    assert all(name in fitted and name in cli("show claims.jgen").out for name in model.model.names)
    loss = log_loss(test.Outcome, model.predict_proba(test))
    assert f"log-loss {loss:.4f}" in evaluated
    assert loss < 0.8 * log_loss(test.Outcome, np.tile(model.shares, (len(test), 1)))

    joined = claims.merge(pd.read_csv("inspect.csv", dtype={"Claim ID": str}), on="Claim ID")
    flagged = joined.prediction == "fraud"
    assert (len(joined), flagged.tolist()) == (300, (joined.p_fraud >= 0.1).tolist())
    assert 0.05 < flagged.mean() < 0.2
    assert flagged[joined.Outcome == "fraud"].mean() > 3 * flagged.mean()
    assert set(joined.why_1[flagged]) <= {"Filed", "Amount", "Cover", "Channel"}


@pytest.mark.exhaustive
def test_auto_is_as_good_in_several_batches_as_in_one(cli, claims, monkeypatch):
    def fitted_loss():
        cli("fit past.csv --label outcome --ignore customer -o a.jgen")
        return log_loss(claims.Outcome[2500:3700], jgen.load("a.jgen").predict_proba(claims[2500:3700]))

    whole = fitted_loss()
    monkeypatch.setattr(readers, "_MOST_BATCH_ROWS", 1250)
    assert fitted_loss() == pytest.approx(whole, rel=0.1)


@pytest.mark.parametrize("words", ["merge a.jgen pairs.jgen", "update a.jgen pairs.csv"])
def test_where_auto_cannot_merge_the_option_is_named(cli, pairs, words):
    pairs()
    table = jgen.load("pairs.jgen")
    jgen.save("a.jgen", replace(table, options=replace(table.options, name="auto")))
    assert "Fit with --model naive-bayes" in cli(f"{words} -o b.jgen", status=1).err


def test_a_setting_of_the_textbook_models_asks_for_one(cli, pairs):
    assert pairs().out.startswith("naive-bayes")
    assert "--alpha does not apply to auto" in cli("fit pairs.csv --label y --model AUTO --alpha 2 -o a", status=1).err

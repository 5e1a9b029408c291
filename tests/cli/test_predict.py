"""What `predict` writes, and how names and labels survive."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from jgen._tables import classifier, readers

AT_3_25 = [0.182426, 0.817574]


@pytest.mark.parametrize(
    "labels",
    [("-1", "+1"), ("1", "4294967297"), ("no", "yes"), ("007", "010"), ("9", "10"), ("+", "-"), ('a,"b"', "b")],
)
def test_labels_come_back_as_typed(cli, pairs, labels):
    pairs(*labels)
    Path("new.csv").write_text("x\n3.25\n0\n")
    result = cli("predict pairs.jgen new.csv")
    assert list(result.table) == ["prediction", *(f"p_{label}" for label in labels)]
    assert result.table.prediction.tolist() == list(labels[::-1])
    np.testing.assert_allclose(result.probabilities[0], AT_3_25, atol=1e-6)


def test_one_row_for_each_row_in_order(cli, pairs, monkeypatch):
    pairs("a", "b")
    monkeypatch.setattr(readers, "_MOST_BATCH_ROWS", 6)
    monkeypatch.setattr(classifier, "_MOST_OUTPUT_CELLS", 8)
    x = np.random.default_rng(0).uniform(2, 4, 20)
    x[5] = np.nan
    pd.DataFrame({"other": None, "x": x}).to_csv("new.csv", index=False)
    result = cli("predict pairs.jgen new.csv")
    np.testing.assert_allclose(result.table.p_b, np.nan_to_num(1 / (1 + np.exp(-6 * (x - 3))), nan=0.5))
    assert "missing in 1 row" in result.err
    cli("predict pairs.jgen new.csv -o out.csv")
    assert Path("out.csv").read_text() == result.out


def test_names_and_labels_stay_text(cli, pairs):
    column, formula, markup = "x\"); DROP TABLE t; -- $path {row} '[red]", "=1+1", "[bold]$\\x$\x1b[2J"
    reports = [pairs(formula, markup, column), cli("show pairs.jgen")]
    assert all(column in report.out for report in reports)
    reports.append(cli("evaluate pairs.jgen pairs.csv --plot scores.png"))
    assert all("[bold]$\\x$\\x1b[2J" in report.out and "\x1b" not in report.out for report in reports)
    assert Path("scores.png").read_bytes().startswith(b"\x89PNG")
    assert cli("predict pairs.jgen pairs.csv").table.prediction[0] == "'=1+1"
    cli("predict pairs.jgen pairs.csv -o out.parquet")
    assert pd.read_parquet("out.parquet").prediction.tolist() == [formula] * 3 + [markup] * 3


def test_an_unseen_level_counts_as_missing(cli):
    Path("new.csv").write_text("colour,note\nmauve,bb\n,bb\n")
    result = cli("predict", Path(__file__).with_name("version-1.jgen"), "new.csv")
    np.testing.assert_allclose(result.probabilities, [[6 / 11, 5 / 11]] * 2)
    assert "In 'colour', a level that the model never saw counts as missing: 1 cell." in result.err


def test_npy_columns_must_keep_their_places(cli):
    np.save("x.npy", np.array([[0.0], [1], [2], [4], [5], [6]]))
    np.save("y.npy", [-1, -1, -1, 1, 1, 1])
    cli("fit x.npy --label y.npy --method ml -o a.jgen")
    np.save("new.npy", [[3.25]] * 2)
    np.testing.assert_allclose(cli("predict a.jgen new.npy").probabilities[0], AT_3_25, atol=1e-6)
    assert "accuracy 100.00%" in cli("evaluate a.jgen x.npy --label y.npy").out
    np.save("new.npy", [[1, 3.25]])
    assert "more columns" in cli("predict a.jgen new.npy", status=1).err

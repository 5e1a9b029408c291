"""Fitting and merging give the model that the Python calls give."""

from pathlib import Path

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression

import jgen
from jgen._tables import readers, spool

KINDS = "--label kind --count visits --sequence code --order 2 --model qda"


@pytest.fixture(scope="module")
def expected(mixed):
    x = {
        "numbers": mixed[["size", "weight"]].to_numpy(),
        "counts": mixed[["visits"]].to_numpy(),
        "categories": pd.factorize(mixed.colour, sort=True)[0][:, None],
        "text note": CountVectorizer().fit_transform(mixed.note),
        "sequence code": np.array([["abcyz".index(symbol) for symbol in code] for code in mixed.code]),
    }
    parts = jgen.Gaussian("full"), jgen.Poisson(), jgen.Categorical([5]), jgen.Multinomial(), jgen.Markov(5, 2)
    with jax.enable_x64(True):
        model = jgen.fit(jgen.Product(dict(zip(x, parts, strict=True))), x, pd.factorize(mixed.kind, sort=True)[0])
        return np.asarray(model.predict_log_proba(x))


def test_every_kind_of_column(cli, mixed, expected):
    mixed.to_csv("all.csv", index=False)
    report = [" ".join(line.split()) for line in cli(f"fit all.csv {KINDS} -o all.jgen").out.splitlines()]
    assert {"id left out an identifier", "size number", "note text 5 words", "c 30 33.3%"} <= set(report)
    mixed[mixed.columns[::-1]].drop(columns=["kind", "id"]).to_parquet("new.parquet")
    result = cli("predict all.jgen new.parquet")
    assert list(result.table) == ["prediction", "p_a", "p_b", "p_c"]
    np.testing.assert_allclose(np.log(result.probabilities), expected, atol=1e-9)
    model = jgen.load("all.jgen")
    for frame in mixed, pl.from_pandas(mixed):
        np.testing.assert_allclose(model.predict_log_proba(frame), expected, atol=1e-9)
        assert model.predict(frame).tolist() == result.table.prediction.tolist()

    shown = [line.split() for line in cli("show all.jgen").out.splitlines()]
    between = mixed.groupby("kind")["size"].transform("mean").var() / mixed["size"].var()
    assert f"size {between**0.5:.2f} high in c, low in a".split() in shown
    assert any(line[:2] == ["a", "zoo,"] for line in shown)


def test_classes_and_vocabularies_may_grow_in_mid_file(cli, mixed, expected, monkeypatch):
    monkeypatch.setattr(readers, "_MOST_BATCH_ROWS", 30)
    mixed.to_csv("all.csv", index=False)
    cli(f"fit all.csv {KINDS} -o all.jgen")
    np.testing.assert_allclose(jgen.load("all.jgen").predict_log_proba(mixed), expected, atol=1e-9)


def test_sites_with_different_classes_and_words_merge_into_the_pooled_model(cli, mixed, expected):
    mixed[:30].to_csv("a.csv", index=False)
    mixed[30:][mixed.columns[::-1]].to_csv("b.csv", index=False)
    for site in "ab":
        cli(f"fit {site}.csv {KINDS} -o {site}.jgen")
    assert "90 rows, 3 classes" in cli("merge a.jgen b.jgen -o both.jgen").out
    np.testing.assert_allclose(jgen.load("both.jgen").predict_log_proba(mixed), expected, atol=1e-9)


@pytest.mark.exhaustive
def test_lda_streams_missing_numbers_by_em(cli, mixed, monkeypatch, x64):
    table = mixed[["size", "weight", "kind"]].copy()
    table.loc[50::7, "size"] = np.nan
    table.sample(frac=1, random_state=0).sort_values("size").to_csv("holes.csv", index=False)
    monkeypatch.setattr(readers, "_MOST_BATCH_ROWS", 45)
    assert "90 rows" in cli("fit holes.csv --label kind --model lda -o a.jgen").out
    x = {"numbers": table[["size", "weight"]].to_numpy()}
    model = jgen.fit(jgen.Product({"numbers": jgen.Gaussian("tied")}), x, pd.factorize(table.kind, sort=True)[0])
    np.testing.assert_allclose(jgen.load("a.jgen").predict_proba(table), model.predict_proba(x), atol=1e-7)
    Path("b.jgen").write_bytes(Path("a.jgen").read_bytes())
    assert "--model naive-bayes" in cli("merge a.jgen b.jgen -o c.jgen", status=1).err


@pytest.mark.parametrize(("batch_rows", "with_text"), [(90, True), (45, False)], ids=["sparse", "streamed"])
@pytest.mark.exhaustive
def test_logistic_matches_scikit_learn(cli, mixed, monkeypatch, batch_rows, with_text):
    monkeypatch.setattr(readers, "_MOST_BATCH_ROWS", batch_rows)
    monkeypatch.setattr(spool, "MEMORY_BYTES", 100)
    table = mixed[["size", "colour", "kind", *["note"] * with_text]].copy()
    table.loc[::9, "size"] = np.nan
    table.to_csv("table.csv", index=False)
    cli("fit table.csv --label kind --model logistic --l2 2 -o a.jgen")
    words = [CountVectorizer().fit_transform(mixed.note).toarray()] * with_text
    size = table["size"]
    x = np.column_stack(
        [size.fillna(size.mean()) / size.std(ddof=0), size.isna(), pd.get_dummies(table.colour), *words]
    )
    peer = LogisticRegression(C=0.5, solver="newton-cholesky", tol=1e-12).fit(x, table.kind)
    np.testing.assert_allclose(cli("predict a.jgen table.csv").probabilities, peer.predict_proba(x), atol=1e-6)
    assert ("zoo" if with_text else "low size") in cli("show a.jgen").out.splitlines()[-3]
    Path("b.jgen").write_bytes(Path("a.jgen").read_bytes())
    assert "logistic regression" in cli("merge a.jgen b.jgen -o c.jgen", status=1).err


def test_version_1_file():
    """Fitted to the rows (red, "aa bb") and (red, "aa") of class 007, and (blue, "bb") of class 010."""
    model = jgen.load(Path(__file__).with_name("version-1.jgen"))
    joint = np.array([2 / 3 * 3 / 4 * 2 / 5, 1 / 3 * 1 / 3 * 2 / 3])
    frame = pd.DataFrame({"note": ["bb new"], "colour": ["red"]})
    np.testing.assert_allclose(model.predict_proba(frame), [joint / joint.sum()])
    assert model.predict(frame).tolist() == ["007"]
    with pytest.warns(UserWarning, match="'colour' hold levels that the model never saw"):
        model.predict(frame.assign(colour=7))

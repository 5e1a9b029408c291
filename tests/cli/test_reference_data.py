"""Public data sets through the installed command, against the Python calls and published results."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.feature_extraction.text import CountVectorizer

import jgen

pytestmark = [pytest.mark.exhaustive, pytest.mark.usefixtures("x64")]


def codes(frame):
    return np.column_stack([pd.factorize(frame[name], sort=True)[0] for name in frame])


def check(result, part, family, x, labels, new=None, **options):
    """The command's probabilities are those of `jgen.fit`."""
    if part is not None:
        family, x, new = jgen.Product({part: family}), {part: x}, {part: x if new is None else new}
    model = jgen.fit(family, x, pd.factorize(labels, sort=True)[0], **options)
    np.testing.assert_allclose(result.probabilities, model.predict_proba(x if new is None else new), atol=1e-9)


def confusion(cli, path):
    return json.loads(cli("evaluate a.jgen --json", path).out)["confusion"]


def test_penguins_and_a_second_fit_that_compiles_nothing(cli, installed, table, data_folder):
    path, penguins = data_folder / "penguins.csv", table("penguins")
    assert installed("fit --label species --model naive-bayes -o a.jgen", path).out.startswith("naive-bayes")
    compiled = set(Path("cache/jgen").iterdir())
    installed("fit --label species --model naive-bayes -o a.jgen", path)
    assert compiled == set(Path("cache/jgen").iterdir()) != set()
    family = jgen.Product({"numbers": jgen.Gaussian("diag"), "categories": jgen.Categorical([3, 2])})
    x = {"numbers": penguins.select_dtypes("number").to_numpy(), "categories": codes(penguins[["island", "sex"]])}
    check(installed("predict a.jgen", path), None, family, x, penguins.species)


def test_house_votes(cli, installed, table, data_folder):
    path, votes = data_folder / "house_votes_84.csv", table("house_votes_84")
    installed("fit --label Class --alpha 3 -o a.jgen", path)
    assert confusion(cli, path) == [[237, 30], [12, 156]]
    family = jgen.Categorical([2] * 16, alpha=3)
    check(cli("predict a.jgen", path), "categories", family, codes(votes.drop(columns="Class")), votes.Class)


def test_sms(cli, installed, table):
    sms = table("sms_spam")
    train, test = sms[sms.split == "train"], sms[sms.split == "test"]
    train.to_csv("train.csv", index=False)
    test.to_csv("test.csv", index=False)
    assert "7,456 words" in installed("fit train.csv --label label --ignore split --model naive-bayes -o a.jgen").out
    assert confusion(cli, "test.csv") == [[1205, 5], [11, 174]]
    words = CountVectorizer().fit(train.text)
    x, new = words.transform(train.text), words.transform(test.text)
    check(cli("predict a.jgen test.csv"), "text text", jgen.Multinomial(), x, train.label, new)


def test_surnames(cli, installed, table):
    names = table("surnames").drop_duplicates().reset_index(drop=True)
    train, test = names[names.index % 5 > 0], names[::5]
    train.to_csv("train.csv", index=False)
    test.to_csv("test.csv", index=False)
    assert installed("fit train.csv --label language --model markov -o a.jgen").out.startswith("markov")
    alphabet = "".join(sorted(set("".join(train.surname))))
    x, new = ([[alphabet.find(symbol) for symbol in name] for name in own.surname] for own in (train, test))
    check(cli("predict a.jgen test.csv"), "sequence surname", jgen.Markov(len(alphabet)), x, train.language, new)


def test_letter(cli, installed, table):
    letters = table("letter")
    letters[:15_000].to_csv("train.csv", index=False)
    letters[15_000:].to_csv("test.csv", index=False)
    assert installed("fit train.csv --label lettr --method ml -o a.jgen").out.startswith("qda")
    assert 5000 - np.trace(confusion(cli, "test.csv")) == 612
    x, new = np.split(letters.drop(columns="lettr").to_numpy(float), [15_000])
    result = cli("predict a.jgen test.csv")
    check(result, "numbers", jgen.Gaussian("full"), x, letters.lettr[:15_000], new, method="ml")

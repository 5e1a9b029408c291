"""Files that jgen 0.2.0 wrote open whole, and find their words, levels and labels.

words.jgen and mixed.pickle were fitted to these rows:

    note          sign   day                      y
    कमरा 很好吃    -1.0   2023-04-06 00:00:00      0.0
    कमरा           -1.0   2023-04-06 00:00:00      0.0
    नगरी 太难吃    -1     2023-04-07 02:00:00+02   1.0
    नगरी           +2     2023-04-07 02:00:00+02   1.0

flag.jgen (by `ml`, with a text column) and logistic.jgen have a flag of 0, 0, 0, 1 in class a and 0, 1, 1, 1 in b.
"""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression

import jgen
from jgen._tables.merging import merge_tables

FOLDER = Path(__file__).with_name("release-0.2.0")


def unpickled(name):
    return pickle.loads((FOLDER / name).read_bytes())


@pytest.mark.parametrize("name", ["words.jgen", "mixed.pickle"])
def test_stored_words_and_levels_are_found(name, tmp_path):
    if name == "words.jgen":
        jgen.save(tmp_path / name, jgen.load(FOLDER / name))
    model = jgen.load(tmp_path / name) if name == "words.jgen" else unpickled(name)
    odds = [
        ({"note": "कमरा"}, 3),
        ({"note": "很好吃"}, 2),
        ({"sign": "-1.0"}, 3),
        ({"sign": "-1"}, 1 / 2),
        ({"sign": "2"}, 1 / 2),
        ({"day": "2023-04-06"}, 3),
        ({"day": "2023-04-07 00:00:00+00"}, 1 / 3),
    ]
    probabilities = model.predict_proba(pd.DataFrame([cells for cells, _ in odds]))
    assert_allclose(probabilities[:, 0] / probabilities[:, 1], [ratio for _, ratio in odds])


def test_a_pickle_takes_more_rows():
    row = pd.DataFrame({"note": ["很好吃"], "sign": [None], "day": [None]})
    joint = np.array([3 / 5 * 3 / 8, 2 / 5 * 1 / 7])
    assert_allclose(unpickled("mixed.pickle").partial_fit(row, [0]).predict_proba(row), [joint / joint.sum()])


def test_a_chain_finds_its_separate_accent():
    """Fitted to e with a combining acute in class 0, and to ee in class 1."""
    assert_allclose(unpickled("markov.pickle").predict_proba(["e\u0301"]), [[2 / 3, 1 / 3]])


def test_a_flag_stays_a_number():
    query = pd.DataFrame({"flag": [0.0, 0.75], "note": None})
    log_odds = (query.flag - 0.5) * 0.5 / (3 / 16)
    assert_allclose(jgen.load(FOLDER / "flag.jgen").predict_proba(query)[:, 1], 1 / (1 + np.exp(-log_odds)))
    peer = LogisticRegression(tol=1e-12).fit(np.c_[[0, 0, 0, 1, 0, 1, 1, 1]], list("aaaabbbb"))
    assert_allclose(jgen.load(FOLDER / "logistic.jgen").predict_proba(query), peer.predict_proba(np.c_[query.flag]))


def test_two_released_models_merge_with_all_their_levels():
    model = jgen.load(FOLDER / "words.jgen")
    merged = merge_tables({"a": model, "b": model})
    query = pd.DataFrame({"note": ["很好吃", None, None], "sign": [None, "-1.0", "-1"], "day": None})
    assert (merged.classes, merged.class_rows) == (("0.0", "1.0"), (4, 4))
    assert_allclose(merged.predict_proba(query)[:, 0], [3 / 4, 5 / 6, 1 / 4])

"""MarkovClassifier and MixedNB."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax
from scipy.stats import poisson
from sklearn import naive_bayes
from sklearn.base import clone
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.model_selection import cross_val_score

from jgen.sklearn import MarkovClassifier, MixedNB


def test_short_and_empty_sequences():
    model = MarkovClassifier().fit([[0], [0], [1, 0]], ["a", "a", "b"])
    assert_allclose(model.predict_proba([[0], []]), [[9 / 11, 2 / 11], [2 / 3, 1 / 3]])


@pytest.mark.parametrize(
    ("rows", "query"),
    [
        (["aaa", "abc"], ["ac"]),
        (pd.Series(["aaa", "abc"]), pl.DataFrame({"name": ["ac"]})),
        ([["up", "up", "up"], ["up", "down", "flat"]], [("up", "flat")]),
        (np.array([[0, 0, 0], [0, 1, 2]], np.uint8), [[0, 2]]),
        (np.array([[5, 5, 5, -1], [5, 10, 200, -1]]), np.array([[5, 200, -1]])),
        (["aaa", "abc"], ["acz"]),
    ],
    ids=["strings", "columns", "tokens", "matrix", "padded", "unseen symbol"],
)
def test_all_classes_share_one_alphabet(rows, query):
    assert_allclose(MarkovClassifier().fit(rows, [0, 1]).predict_proba(query), [[4 / 9, 5 / 9]])


@pytest.mark.parametrize("gap", [-1, None, np.nan])
def test_no_step_is_counted_across_a_gap(gap):
    model = MarkovClassifier().fit([[0, gap, 1], [1, 1]], [0, 0])
    assert_allclose(model.transition_prob_, [[[1 / 2, 1 / 2], [1 / 3, 2 / 3]]])


def test_minus_one_can_be_a_symbol():
    model = MarkovClassifier(gap=None).fit([[-1, 1, -1], [1]], [0, 0])
    assert model.symbols_.tolist() == ["-1", "1"]
    assert_allclose(model.transition_prob_, [[[1 / 3, 2 / 3], [2 / 3, 1 / 3]]])


def test_a_given_alphabet():
    model = MarkovClassifier(alphabet="abc").fit(["aab", "b"], [0, 1])
    assert_allclose(model.transition_prob_[0], [[0.4, 0.4, 0.2], [1 / 3] * 3, [1 / 3] * 3])
    assert_allclose(model.initial_prob_, [[0.5, 0.25, 0.25], [0.25, 0.5, 0.25]])
    with pytest.raises(ValueError, match="'z', which is not in alphabet"):
        model.partial_fit(["az"], [0])


@pytest.mark.parametrize("rows", ["ab", [1, 2], [[[0]], [[1]]]])
def test_what_is_not_a_list_of_sequences_is_refused(rows):
    with pytest.raises(ValueError, match="list of sequences"):
        MarkovClassifier().fit(rows, [0, 1])


def test_an_alphabet_grows_from_batch_to_batch():
    rows, labels, model = ["cb", "bba", "zz", "acab"], [0, 1, 1, 0], MarkovClassifier()
    weights = [1, 2, 0, 1]
    for row, label, weight in zip(rows, labels, weights, strict=True):
        model = pickle.loads(pickle.dumps(model.partial_fit([row], [label], [0, 1], [weight])))
    whole = MarkovClassifier().fit(["cb", "bba", "bba", "acab"], [0, 1, 1, 0])
    assert_allclose(model.predict_joint_log_proba(rows), whole.predict_joint_log_proba(rows))


def test_sequences_cross_validate():
    rows = ["abab", "baba", "ababa", "babab", "aabb", "bbaa", "aaabb", "bbbaa"]
    assert cross_val_score(MarkovClassifier(), rows, [0] * 4 + [1] * 4, cv=2).tolist() == [1, 1]


def test_surnames(table):
    names = table("surnames").drop_duplicates().reset_index(drop=True)
    text = names[next(column for column in names if column != "language")]
    test = names.index % 5 == 0
    model = MarkovClassifier(alphabet=set("".join(text))).fit(text[~test], names.language[~test])
    assert (model.predict(text[test]) == names.language[test]).sum() == 2710


COLUMNS = {
    "mass": [1.0, 2.5, 2.0, 4.0, 6.5, 5.0],
    "coat": ["fur", "fur", "scales", "scales", "feathers", "scales"],
    "eggs": [0, 1, 0, 4, 2, 7],
    "note": ["small and furry", "very very furry", "small and cold", "cold and wet", "big and loud", "big and wet"],
}
KINDS, LABELS = {"eggs": "count", "note": "text"}, np.array(["a", "a", "a", "b", "b", "b"])


@pytest.mark.parametrize("library", [pd, pl])
def test_mixed_columns_multiply_their_likelihoods(library):
    frame = library.DataFrame(COLUMNS)
    model = MixedNB(KINDS, alpha=0).fit(frame, LABELS)
    assert model.kinds_ == {"mass": "number", "coat": "category", "eggs": "count", "note": "text"}

    mass, eggs = np.c_[COLUMNS["mass"]], np.c_[COLUMNS["eggs"]]
    coat = np.c_[np.unique(COLUMNS["coat"], return_inverse=True)[1]]
    query = library.DataFrame({name: COLUMNS[name] for name in reversed(COLUMNS)} | {"note": ["and"] * 6})
    words = CountVectorizer().fit(COLUMNS["note"])
    expected = (
        naive_bayes.GaussianNB(var_smoothing=0).fit(mass, LABELS).predict_log_proba(mass)
        + naive_bayes.CategoricalNB(alpha=1e-300).fit(coat, LABELS).predict_log_proba(coat)
        + poisson.logpmf(eggs, [[1 / 3, 13 / 3]])
        + naive_bayes.MultinomialNB(alpha=1e-300)
        .fit(words.transform(COLUMNS["note"]), LABELS)
        .predict_log_proba(words.transform(["and"]))
    )
    assert_allclose(model.predict_proba(query), softmax(expected, 1), atol=1e-12)
    with pytest.raises(ValueError, match="no column 'coat'"):
        model.predict(query[["mass", "eggs", "note"]])


def test_mixed_batches_equal_one_fit():
    frame, model = pd.DataFrame(COLUMNS).drop(columns="note"), MixedNB({"eggs": "count"})
    whole = clone(model).fit(frame, LABELS)
    for start in (0, 3):
        model.partial_fit(frame[start : start + 3], LABELS[start : start + 3], classes=["a", "b"])
    with pytest.raises(ValueError, match=r"'eggs' holds '-1' in row 0"):
        model.partial_fit(frame.assign(eggs=-1, coat="new"), LABELS)
    assert_allclose(model.predict_log_proba(frame), whole.predict_log_proba(frame))
    unknown = pd.DataFrame({"mass": [np.nan], "coat": ["slime"], "eggs": [None]})
    assert_allclose(model.predict_proba(unknown), [[0.5, 0.5]])

    array = MixedNB({2: "count"}).fit(frame.to_numpy(), LABELS)
    assert_allclose(array.predict_log_proba(frame.to_numpy()), whole.predict_log_proba(frame))


def test_an_identifier_is_left_out_with_a_warning():
    frame = pd.DataFrame({"id": np.arange(30), "mass": np.sqrt(np.arange(30))})
    with pytest.warns(UserWarning, match=r"'id' \(an identifier\)"):
        assert MixedNB().fit(frame, np.arange(30) // 10).kinds_ == {"id": "ignore", "mass": "number"}


def test_house_votes(table):
    votes = table("house_votes_84")
    x, y = votes.drop(columns="Class"), votes["Class"]
    assert pd.crosstab(y, MixedNB(alpha=3).fit(x, y).predict(x)).to_numpy().tolist() == [[237, 30], [12, 156]]


@pytest.mark.parametrize(
    ("good", "bad", "query", "expected"),
    [("खाना अच्छा था", "खाना बुरा था", "बुरा", 2 / 3), ("这菜很好吃", "这菜太难吃", "太难吃", 4 / 5)],
)
def test_words_in_other_scripts(good, bad, query, expected):
    model = MixedNB().fit(pd.DataFrame({"note": [good, bad]}), [0, 1])
    assert model.predict_proba(pd.DataFrame({"note": [query]}))[0, 1] == pytest.approx(expected)


def test_an_accent_is_one_symbol_however_it_is_encoded():
    model = MarkovClassifier().fit(["aaa", "abe\u0301"], [0, 1])
    assert_allclose(model.predict_proba(["aé", "ae\u0301"]), [[4 / 9, 5 / 9]] * 2)
    assert len(MarkovClassifier(alphabet="e\u0301").fit(["e\u0301"], [0]).symbols_) == 2


@pytest.mark.parametrize("make", [np.asarray, pd.DataFrame])
def test_flags_are_bernoulli(make):
    y = np.repeat([0, 1], [900, 100])
    x = (np.random.default_rng(0).random((1000, 20)) < 0.002).astype(int)
    x[0] = 1
    assert_allclose(
        MixedNB().fit(make(x), y).predict_proba(make(x)), naive_bayes.BernoulliNB().fit(x, y).predict_proba(x)
    )


def test_a_stream_is_categorical_until_a_third_value_comes():
    x, y, model = np.c_[[0, 0, 1, 0, 2.5, 1]], [0, 1] * 3, MixedNB(alpha=0)
    for start in 0, 2:
        model = pickle.loads(pickle.dumps(model.partial_fit(x[start : start + 2], y[:2], classes=[0, 1])))
    assert model.kinds_ == {"0": "category"}
    assert_allclose(model.predict_proba([[0], [1]]), [[1 / 3, 2 / 3], [1, 0]])
    assert model.partial_fit(x[4:], y[4:]).kinds_ == {"0": "number"}
    assert_allclose(model.predict_proba(x), naive_bayes.GaussianNB(var_smoothing=0).fit(x, y).predict_proba(x))


def test_a_flag_can_be_kept_a_number():
    assert MixedNB({0: "number"}).fit([[0], [1], [1], [0]], [0, 0, 1, 1]).kinds_ == {"0": "number"}


@pytest.mark.parametrize("gap", [pd.NA, pd.NaT, None, np.nan, np.ma.masked])
def test_every_kind_of_gap_in_an_array_is_missing(gap):
    x = np.array([[0, "a"], [1, "a"], [2, "b"], [9, "c"], [4, "a"], [5, "b"], [6, "b"], [9, "c"]], object)
    x = np.ma.array(x) if gap is np.ma.masked else x
    x[3] = x[7] = gap
    model = MixedNB(alpha=0).fit(x, [0] * 4 + [1] * 4)
    joint = np.array([2 * 0.182426, 0.817574])
    assert_allclose(model.predict_proba(np.array([[3.25, "a"]], object)), [joint / joint.sum()], atol=1e-6)
    assert_allclose(model.predict_proba(x[3:4]), [[0.5, 0.5]])


def test_levels_that_look_alike_are_named():
    with pytest.warns(UserWarning, match=r"In 'town', .*\['LEEDS', 'Leeds'\]"):
        MixedNB().fit(pd.DataFrame({"town": ["Leeds", "LEEDS", "York", "York"]}), [0, 0, 1, 1])

"""Results on public data. They are published, or were computed apart from jgen in float64."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_breast_cancer, load_digits, load_wine
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.metrics import confusion_matrix
from sklearn.model_selection import StratifiedKFold

import jgen
from tests.test_gaussian import by_the_evidence

LABELS = {
    "vowel_train": "y",
    "saheart": "chd",
    "smarket": "Direction",
    "pima": "diabetes",
    "satellite": "classes",
    "letter": "lettr",
    "statlog_dna": "Class",
    "ionosphere": "Class",
    "sonar": "Class",
}


def split(frame, label, dtype=np.float64):
    x = pd.get_dummies(frame.drop(columns=label), drop_first=True)
    return x.to_numpy(dtype), np.unique(frame[label], return_inverse=True)[1]


def ml(covariance, x, y, ddof=0):
    return jgen.fit(jgen.Gaussian(covariance, ddof), x, y, method="ml")


def errors(model, x, y):
    return int((np.asarray(model.predict(x)) != y).sum())


def confusion(model, x, y):
    return confusion_matrix(y, np.asarray(model.predict(x))).tolist()


def test_vowel(table, dtype):
    """The Elements of Statistical Learning, Table 4.1."""
    train, test = (split(table(name), "y", dtype) for name in ("vowel_train", "vowel_test"))
    logistic, info = jgen.fit_logistic(*train, l2=0)
    found = [
        (errors(model, *train), errors(model, *test)) for model in (ml("tied", *train), ml("full", *train), logistic)
    ]
    assert found == [(167, 257), (6, 244), (118, 237)]
    assert info.converged
    assert_allclose(info.log_likelihood, -338.4989, atol=2e-4)


def test_saheart(table, dtype):
    """The Elements of Statistical Learning, Table 4.2."""
    frame = table("saheart").assign(famhist=lambda frame: frame.famhist == "Present")
    x = frame[["sbp", "tobacco", "ldl", "famhist", "obesity", "alcohol", "age"]].to_numpy(dtype)
    model, info = jgen.fit_logistic(x, frame.chd.to_numpy(), l2=0, standard_errors=True)
    coefficients, spread = (np.append(part.bias[1], part.weights[1]) for part in (model, info.standard_errors))
    assert_allclose(coefficients, [-4.130, 0.006, 0.080, 0.185, 0.939, -0.035, 0.001, 0.043], atol=5e-4)
    assert_allclose(spread, [0.964, 0.006, 0.026, 0.057, 0.225, 0.029, 0.004, 0.010], atol=5e-4)


def test_smarket(table, dtype):
    """An Introduction to Statistical Learning, the lab of chapter 4."""
    frame = table("smarket")
    train, test = (
        split(frame.loc[rows, ["Lag1", "Lag2", "Direction"]], "Direction", dtype)
        for rows in (frame.Year < 2005, frame.Year == 2005)
    )
    assert confusion(ml("tied", *train), *test) == [[35, 76], [35, 106]]
    assert confusion(jgen.fit_logistic(*train, l2=0)[0], *test) == [[35, 76], [35, 106]]
    assert confusion(ml("full", *train), *test) == [[30, 81], [20, 121]]
    assert confusion(ml("diag", *train), *test) == [[29, 82], [20, 121]]
    assert confusion(ml("diag", *train, ddof=1), *test) == [[28, 83], [20, 121]]
    first_day = [ml(covariance, *train, ddof=1).predict_proba(test[0])[0, 0] for covariance in ("tied", "diag")]
    assert_allclose(first_day, [0.4901792, 0.4873164], atol=2e-7)


def test_pima(table, dtype):
    """R's glm."""
    model, info = jgen.fit_logistic(*split(table("pima"), "diabetes", dtype), l2=0)
    assert_allclose(
        [model.bias[1], model.weights[1, 1]], [-8.4046964, 0.0351637], rtol=2e-6 if dtype is np.float64 else 1e-4
    )
    assert_allclose(-2 * info.log_likelihood, 723.45, atol=5e-3)


@pytest.mark.parametrize(
    ("name", "rows", "expected"),
    [
        ("statlog_dna", 2000, {"tied": (68, 70)}),
        ("satellite", 4435, {"tied": (661, 343), "full": (485, 304)}),
        ("letter", 15000, {"tied": (4403, 1553), "full": (1513, 612)}),
    ],
)
def test_statlog(table, name, rows, expected):
    x, y = split(table(name), LABELS[name], np.float32)
    for covariance, counts in expected.items():
        model = ml(covariance, x[:rows], y[:rows])
        wrong = np.asarray(model.predict(x)) != y
        assert (wrong[:rows].sum(), wrong[rows:].sum()) == counts


@pytest.mark.parametrize(("name", "dropped", "expected"), [("ionosphere", 2, [37, 16, 60]), ("sonar", 0, [20, 0, 56])])
def test_training_errors(table, name, dropped, expected):
    x, y = split(table(name), "Class", np.float32)
    x = x[:, dropped:]
    assert [errors(ml(covariance, x, y), x, y) for covariance in ("tied", "full", "diag")] == expected


@pytest.mark.parametrize("name", ["sonar", "ionosphere"])
def test_separable_data_are_reported(table, name):
    """Sonar is wholly separable. In ionosphere, V1 = 0 occurs in one class only."""
    with pytest.warns(jgen.ConvergenceWarning, match="separable"):
        assert jgen.fit_logistic(*split(table(name), "Class", np.float32), l2=0)[1].separable


def test_house_votes(table):
    """The example of R's e1071."""
    frame = table("house_votes_84")
    y = (frame.pop("Class") == "republican").to_numpy()
    x = np.where(frame.isna(), -1, frame == "y")
    assert confusion(jgen.fit(jgen.Categorical(), x, y, method="ml"), x, y) == [[238, 29], [13, 155]]
    assert confusion(jgen.fit(jgen.Categorical(alpha=3), x, y), x, y) == [[237, 30], [12, 156]]


def test_penguins(table):
    x, y = split(table("penguins")[["bill_length_mm", "flipper_length_mm", "species"]], "species")
    assert_allclose(
        ml("diag", x, y, ddof=1).predict_proba([[50, 195]])[0], [0.0003446, 0.9948681, 0.0047874], atol=2e-7
    )


def test_sms(table):
    frame = table("sms_spam")
    train, y = (frame.split == "train").to_numpy(), (frame.label == "spam").to_numpy()
    x = CountVectorizer().fit(frame.text[train]).transform(frame.text)
    found = [
        confusion(jgen.fit(f, x[train], y[train]), x[~train], y[~train]) for f in (jgen.Multinomial(), jgen.Bernoulli())
    ]
    assert found == [[[1205, 5], [11, 174]], [[1209, 1], [25, 160]]]


def test_preproglucagon(table):
    """The vignette of R's markovchain."""
    bases = np.unique(table("preproglucagon").base, return_inverse=True)[1]
    expected = [[0.3585271, 0.1434109, 0.1666667, 0.3313953], [0.3840304, 0.1558935, 0.0228137, 0.4372624]]
    assert_allclose(jgen.fit(jgen.Markov(4), [bases], [0], method="ml").density.transitions[0, :2], expected, atol=1e-7)


def test_surnames(table):
    frame = table("surnames").drop_duplicates()
    alphabet = {letter: code for code, letter in enumerate(sorted(set("".join(frame.surname))))}
    names = np.array([[alphabet[letter] for letter in name] for name in frame.surname], object)
    y, test = np.unique(frame.language, return_inverse=True)[1], np.arange(len(frame)) % 5 == 0
    model = jgen.fit(jgen.Markov(len(alphabet)), names[~test], y[~test])
    assert (test.sum(), test.sum() - errors(model, names[test], y[test])) == (3603, 2710)


def recipe_scores(x, y, queries):
    """The evidence-tuned prior in float64, with only constant columns dropped and a target that never gives way."""
    varies = np.ptp(x, axis=0) > 0
    x, queries, scores = x[:, varies], queries[:, varies], []
    for label, covariance in enumerate(by_the_evidence(x, y)["full"]):
        n, gaps = np.sum(y == label), queries - x[y == label].mean(0)
        distances = (gaps * np.linalg.solve(covariance, gaps.T).T).sum(1)
        scores.append(np.log(n) - (distances + np.linalg.slogdet(covariance)[1]) / 2)
    return np.transpose(scores)


BUNDLED = {"digits": load_digits, "wine": load_wine, "breast_cancer": load_breast_cancer}


@pytest.mark.parametrize("name", [*LABELS, *BUNDLED])
@pytest.mark.exhaustive
def test_the_default_full_model_is_as_accurate_in_float32_as_the_float64_recipe(request, name):
    x, y = (
        BUNDLED[name](return_X_y=True)
        if name in BUNDLED
        else split(request.getfixturevalue("table")(name), LABELS[name])
    )
    ours = recipe = 0
    for train, test in StratifiedKFold(5, shuffle=True, random_state=0).split(x, y):
        model = jgen.fit(jgen.Gaussian("full"), x[train].astype(np.float32), y[train])
        ours += errors(model, x[test].astype(np.float32), y[test])
        recipe += (recipe_scores(x[train], y[train], x[test]).argmax(1) != y[test]).sum()
    assert ours <= recipe

"""The figures by which a model is judged are those of scikit-learn, statsmodels and the books."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.linalg import eigh
from scipy.special import expit
from sklearn import metrics
from sklearn.datasets import load_iris

import jgen
from jgen._prediction.ranking import Ranking
from jgen._tables import folds, readers
from jgen._tables.cells import code
from jgen._tables.parameters import coefficients


def figures_after(first_word, text):
    return [line.split()[1:] for line in text.splitlines() if line.split()[:1] == [first_word]]


def test_evaluate_with_weights_and_a_threshold(cli, pairs):
    pairs("a", "b")
    random = np.random.default_rng(0)
    rare, w = np.arange(60) < 6, random.integers(1, 4, 60)
    x = random.normal(2.6 + 0.4 * rare, 0.3).round(1)
    y, p = np.where(rare, "b", "a"), expit(6 * (x - 3))
    pd.DataFrame({"x": x, "y": np.char.upper(y), "w": w}).to_csv("test.csv", index=False)
    found = json.loads(cli("evaluate pairs.jgen test.csv --weights w --threshold 0.2 --json --plot a.png").out)
    predicted = np.where(p >= 0.2, "b", "a")
    assert found["auc"] == pytest.approx(metrics.roc_auc_score(rare, x, sample_weight=w))
    assert found["log_loss"] == pytest.approx(metrics.log_loss(y, p, sample_weight=w))
    assert found["confusion"] == metrics.confusion_matrix(y, predicted, sample_weight=w).tolist()
    expected = metrics.precision_recall_fscore_support(y, predicted, sample_weight=w)
    assert_allclose([[own[key] for own in found["by_class"].values()] for key in ("precision", "recall")], expected[:2])
    assert found["standard_errors"]["accuracy"] == pytest.approx(pd.Series(predicted == y).repeat(w).sem())
    (line,) = (own for own in found["event"]["thresholds"] if own["threshold"] == 0.2)
    assert_allclose([line["precision"], line["recall"]], np.array(expected[:2])[:, 1])
    guessed = [found["baseline"][key] for key in ("accuracy", "log_loss", "auc")]
    assert_allclose(guessed, [np.average(~rare, weights=w), np.log(2), 0.5])

    report = cli("evaluate pairs.jgen test.csv --cost b=9").out
    assert "always predict 'b'" in report
    assert figures_after("class", report)[0][-3] == "0.900"


def test_auc_and_delongs_error():
    random = np.random.default_rng(0)
    positive = np.arange(2000) < 100
    scores, exact, bounded = random.normal(positive).round(2), Ranking(10_000), Ranking(200)
    for rows in np.array_split(np.arange(2000), 40):
        for ranking in exact, bounded:
            ranking.add(scores[rows], positive[rows], np.ones(len(rows)))
    wins = (np.sign(scores[positive, None] - scores[~positive]) + 1) / 2
    variance = sum(wins.mean(axis).var(ddof=1) / wins.shape[1 - axis] for axis in (0, 1))
    assert_allclose(exact.area(), [wins.mean(), variance**0.5])
    assert bounded.area()[0] == pytest.approx(wins.mean(), abs=2 / 200)


def test_compare_gives_the_figures_of_its_out_of_fold_predictions(cli, mixed, monkeypatch):
    monkeypatch.setattr(readers, "_MOST_BATCH_ROWS", 45)
    table = mixed[["id", "size", "kind"]].assign(site=np.arange(90) % 9).sample(frac=1, random_state=0)
    table.iloc[[0, 50], 2] = None
    table.to_csv("a.csv", index=False)
    options = "--label kind --model naive-bayes --folds 3 --group site --keep id --keep site -o out.csv --json"
    found, rows = json.loads(cli(f"compare a.csv {options}").out), pd.read_csv("out.csv")
    assert rows[["id", "truth"]].to_numpy().tolist() == table.dropna()[["id", "kind"]].to_numpy().tolist()
    assert table.id.iloc[rows.input_row - 1].tolist() == rows.id.tolist()
    assert rows.groupby("site").fold.nunique().max() == 1
    assert (rows.groupby("fold").site.nunique().tolist(), found["columns"]["site"]) == ([3, 3, 3], "ignore")

    def scores(own):
        p, shares = own.filter(like="p_"), rows.truth[rows.fold != own.name].value_counts(normalize=True)
        return pd.Series(
            {
                "accuracy": (own.truth == own.prediction).mean(),
                "log_loss": metrics.log_loss(own.truth, p),
                "auc": metrics.roc_auc_score(own.truth, p, multi_class="ovr"),
                "recall": (own.prediction[own.truth == "b"] == "b").mean(),
                "guessed": -np.log(shares[own.truth]).sum(),
            }
        )

    by_fold, (model,) = rows.groupby("fold").apply(scores), found["models"]
    assert model["log_loss"] == pytest.approx(metrics.log_loss(rows.truth, rows.filter(like="p_")))
    assert model["auc"] == pytest.approx(by_fold.auc.mean())
    errors = [*map(model["standard_errors"].get, by_fold.columns[:3]), model["by_class"]["b"]["recall_error"]]
    assert_allclose(errors, by_fold.sem()[:4])
    assert found["baseline"]["log_loss"] == pytest.approx(by_fold.guessed.sum() / 88)


def test_groups_stay_whole_and_share_out_a_rare_class(monkeypatch):
    groups = np.repeat(np.arange(40), 5)
    labels = np.where(groups % 10 == 0, "rare", "usual")

    def dealt(groups):
        parts = np.array_split(np.arange(200), 3)
        batches = [{"y": code(labels[rows].tolist()), "g": code(list(map(str, groups[rows])))} for rows in parts]
        found = np.concatenate([own for _, own in folds.split(batches, "y", 4, 0, "g")])
        assert pd.Series(found).groupby(groups).nunique().max() == 1
        return pd.crosstab(labels, found).to_numpy().tolist()

    assert dealt(groups) == [[5] * 4, [45] * 4]
    with pytest.raises(ValueError, match="4 folds need as many groups, but 'g' has 3"):
        dealt(groups % 3)
    monkeypatch.setattr(folds, "_MOST_BALANCED_GROUPS", 2)
    assert min(dealt(groups)[1]) > 0


def test_show_gives_the_published_table_of_heart_disease(cli, data_folder):
    """The Elements of Statistical Learning, Table 4.2."""
    options = "--label chd --model logistic --l2 0 --ignore adiposity --ignore typea -o a.jgen"
    cli(f"fit {options}", data_folder / "saheart.csv")
    report = cli("show a.jgen").out.partition("Term")[2]
    terms = "(Intercept)", "sbp", "tobacco", "ldl", "famhist=Present", "obesity", "alcohol", "age"
    estimates, errors, z, _, ratios = np.array([figures_after(term, report)[0][:5] for term in terms], float).T
    assert_allclose(estimates, [-4.130, 0.006, 0.080, 0.185, 0.939, -0.035, 0.001, 0.043], atol=5e-4)
    assert_allclose(errors, [0.964, 0.006, 0.026, 0.057, 0.225, 0.029, 0.004, 0.010], atol=5e-4)
    assert_allclose([z, ratios], [estimates / errors, np.exp(estimates)], atol=1e-3)


@pytest.mark.exhaustive
def test_coefficients_and_reasons_of_three_classes_match_statsmodels(cli, mixed):
    table = mixed[["size", "kind"]].assign(colour=np.resize(["red", "blue", "green", "red"], 90))
    table.assign(size=table["size"] * 1e3 + 1e6).to_csv("a.csv", index=False)
    cli("fit a.csv --label kind --model logistic --l2 0 -o a.jgen")
    x = sm.add_constant(pd.get_dummies(table.drop(columns="kind"), drop_first=True, dtype=float))
    x["size"] = x["size"] * 1e3 + 1e6
    peer, found = sm.MNLogit(table.kind, x).fit(disp=False), coefficients(jgen.load("a.jgen"))
    assert [term for term, *_ in found["b"]] == ["(Intercept)", "size", "colour=green", "colour=red"]
    for field, expected in ("estimate", peer.params), ("error", peer.bse), ("p_value", peer.pvalues):
        assert_allclose([[getattr(own, field) for own in found[label]] for label in "bc"], expected.T, rtol=1e-4)

    why = cli("predict a.jgen a.csv --why 2").table
    chosen = np.arange(90), pd.Index(list("abc")).get_indexer(why.prediction)
    full, without = (peer.predict(own).to_numpy()[chosen] for own in (x, x.assign(**x.iloc[:, 2:].mean())))
    effects = np.where(why.why_1 == "colour", why.effect_1, why.effect_2)
    assert_allclose(effects, np.log(full / (1 - full) * (1 - without) / without), atol=1e-5)


def test_show_gives_the_means_and_loadings_of_lda(cli):
    """Fisher's directions solve between v = λ within v, where R divides the scatter within by n − k."""
    cli("fit sklearn:iris --label target --model lda --method ml -o a.jgen")
    means, loadings = cli("show a.jgen").out.split("Linear discriminants")
    x, y = load_iris(return_X_y=True)
    centres = pd.DataFrame(x).groupby(y).mean().to_numpy()
    assert_allclose(np.array([own[2:] for own in figures_after("petal", means)[2:]], float), centres.T[2:])
    values, vectors = eigh(np.cov(centres.T), np.cov((x - centres[y]).T, ddof=3))
    found = np.array([own[2:] for own in figures_after("sepal", loadings)[:2]], float)
    assert_allclose(abs(found), abs(vectors[:2, :1:-1]), rtol=1e-5)
    shares = np.array(figures_after("(Proportion", loadings)[0][2:], float)
    assert_allclose(shares, values[:1:-1] / values.sum(), rtol=1e-5)


def test_every_column_of_a_wide_table_can_be_seen(cli):
    table = pd.DataFrame({f"c{i}": list("uvuv") for i in range(60)} | {"y": list("aabb")})
    table.loc[0, "c50"] = None
    table.to_csv("a.csv", index=False)
    fitted, shown = cli("fit a.csv --label y --model naive-bayes -o a.jgen").out, cli("show a.jgen").out
    assert figures_after("c50", fitted)[0][:3] == figures_after("c50", shown)[0][:3] == ["category", "1", "(25.0%)"]
    assert all(figures_after(f"c{i}", shown)[0][0] == "category" for i in range(60))


def test_a_run_takes_tables_and_keys_in_any_case(cli, pairs):
    pairs("a", "b")
    Path("run.toml").write_text('Model = "pairs.jgen"\ndata = "pairs.csv"\ndate_order = "DMY"\n[prior]\nb = 1e-9')
    assert set(cli("predict run.toml").table.prediction) == {"a"}

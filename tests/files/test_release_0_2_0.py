"""Pickles, checkpoints and float32 summaries of release 0.2.0, whose Gaussians and Bernoullis held less."""

import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import naive_bayes

import jgen
from jgen._generative import stream as streaming
from tests.files.released_data import REPEATS, STREAMED, X, Y, batches
from tests.gaussian_reference import reference_log_proba

FOLDER = Path(__file__).parent / "release-0.2.0"
INDEPENDENT = X[:, :3]


def opened(name):
    path = FOLDER / name
    return jgen.load(path) if path.suffix == ".jgen" else pickle.loads(path.read_bytes())


@pytest.mark.parametrize(
    ("name", "covariance"),
    [("lda.pickle", "tied"), ("qda.pickle", "full"), ("model.pickle", "full"), ("dependent.jgen", "full")],
)
def test_a_column_that_followed_others_in_float32_sums_still_does(name, covariance, tmp_path):
    expected = np.exp(reference_log_proba(covariance, INDEPENDENT, Y, INDEPENDENT))
    old = opened(name)
    assert_allclose(old.predict_proba(X), expected, atol=1e-5)
    model = getattr(old, "model_", old)
    jgen.save(tmp_path / "again.jgen", jgen.update(model, X, Y))
    assert_allclose(jgen.load(tmp_path / "again.jgen").predict_proba(X), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "peer"),
    [("gaussian_nb", naive_bayes.GaussianNB(var_smoothing=0)), ("bernoulli_nb", naive_bayes.BernoulliNB(binarize=1))],
)
def test_naive_bayes_goes_on_learning(name, peer):
    old, x = opened(f"{name}.pickle"), X.astype(float)
    assert_allclose(old.predict_proba(x), peer.fit(x, Y).predict_proba(x), atol=1e-5)
    assert_allclose(
        old.partial_fit(x[:50], Y[:50]).predict_proba(x), peer.partial_fit(x[:50], Y[:50]).predict_proba(x), atol=1e-5
    )


def test_a_stream_resumes_from_its_checkpoint(tmp_path, monkeypatch):
    blocks, summarize = [], streaming.with_enough_digits
    monkeypatch.setattr(streaming, "with_enough_digits", lambda *arguments: blocks.append(1) or summarize(*arguments))
    path = shutil.copy(FOLDER / "summary.checkpoint", tmp_path)
    resumed = jgen.summarize_stream(STREAMED, batches(), num_classes=3, checkpoint=path)
    assert len(blocks) < 4, "the whole stream has four blocks"
    assert resumed.counts.tolist() == [200 * REPEATS] * 3
    gaps = X - np.array([X[label == Y].mean(0, float) for label in range(3)])[Y]
    assert_allclose(resumed.statistics["size"].scatter.value, REPEATS * gaps.T @ gaps, atol=5)
    assert jgen.estimate(STREAMED, resumed).density.parts["size"].kept.tolist() == [True, True, True, False]


def test_pickles_of_every_kind_predict_what_they_did():
    """The file maps a name to a model, some rows, and the probabilities that 0.2.0 gave them."""
    stored = opened("with-predictions.pickle")
    assert len(stored) == 16
    for name, (model, rows, expected) in stored.items():
        for each in (model, pickle.loads(pickle.dumps(model))):
            assert_allclose(each.predict_proba(rows), expected, atol=2e-6, err_msg=name)

"""`AutoClassifier`: the edge of `fit_auto`."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import jgen
from jgen.sklearn import AutoClassifier

RNG = np.random.default_rng(0)
Y = np.arange(120) % 2
NAMES = np.array(["ham", "spam"])[Y]


def test_sparse_rows_give_what_fit_auto_gives(x64):
    x = scipy.sparse.csr_array(RNG.poisson(np.where(Y[:, None] == np.arange(6) % 2, 1.5, 0.3)))
    model, core = pickle.loads(pickle.dumps(AutoClassifier(random_state=3).fit(x, NAMES))), jgen.fit_auto(x, Y, seed=3)
    assert_allclose(model.predict_proba(x), core.predict_proba(x))
    assert tuple(model.experts_) == core.names and model.score(x, NAMES) > 0.9
    with pytest.raises(ValueError, match="sparse matrix is read as counts"):
        model.set_params(kinds={0: "number"}).fit(x, NAMES)


@pytest.mark.exhaustive
def test_a_frame_is_read_by_its_kinds_and_matched_by_name():
    colour = RNG.integers(2, size=len(Y))
    frame = pd.DataFrame(
        {"colour": np.array(["red", "blue"])[colour], "size": 6.0 * (colour ^ Y) + RNG.normal(size=120)}
    )
    model = pickle.loads(pickle.dumps(AutoClassifier().fit(frame, NAMES)))
    assert model.kinds_ == {"colour": "category", "size": "number"}
    # Neither column alone says anything of the class.
    assert model.score(frame[["size", "colour"]], NAMES) > 0.95
    assert_allclose(model.predict_proba(frame.assign(colour="green")).sum(1), 1)
    with pytest.raises(ValueError, match="Column 'size' holds 'inf' in row 0"):
        model.predict(frame.assign(size=np.inf))

"""jgen's models, with their defaults. Each gives the test rows' probabilities."""

from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

import jgen
from benchmarks.quality.tasks import Split, parts_of


def auto(split: Split) -> np.ndarray:
    x, x_test = parts_of(split) if isinstance(split.x, pd.DataFrame) else (split.x, split.x_test)
    return np.asarray(jgen.fit_auto(x, split.y, num_classes=split.num_classes).predict_proba(x_test))


def calibrated_qda(split: Split) -> np.ndarray:
    """With naive Bayes on the categories."""
    x, x_test = parts_of(split)
    families: dict[str, Any] = {"numbers": jgen.Gaussian("full"), "categories": jgen.Categorical()}
    family = jgen.Product({name: families[name] for name in x})
    return np.asarray(jgen.fit_calibrated(family, x, split.y, num_classes=split.num_classes).predict_proba(x_test))


def calibrated_low_rank(split: Split) -> np.ndarray:
    return np.asarray(jgen.fit_calibrated(jgen.Gaussian("low-rank"), split.x, split.y).predict_proba(split.x_test))


def naive_bayes(split: Split) -> np.ndarray:
    """The textbook model of words or of letters."""
    if scipy.sparse.issparse(split.x):
        return np.asarray(jgen.fit(jgen.Multinomial(), split.x, split.y).predict_proba(split.x_test))
    family = jgen.Markov(1 + max(map(max, split.x + split.x_test)))
    return np.asarray(jgen.fit(family, split.x, split.y).predict_proba(split.x_test))

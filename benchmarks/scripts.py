"""Whole scripts. `python -m benchmarks.scripts NAME LIBRARY ROWS` times one from after its imports."""

import importlib
import json
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn import calibration, ensemble, feature_selection, model_selection, multiclass, pipeline, preprocessing
from sklearn.feature_extraction.text import TfidfVectorizer

from benchmarks import data

Script = Callable[[], Any]

_MODULES = {
    "LinearDiscriminantAnalysis": "discriminant_analysis",
    "LogisticRegression": "linear_model",
    "GaussianNB": "naive_bayes",
    "CategoricalNB": "naive_bayes",
}
_CHECKED_ROWS = 100


def estimator(library: str, name: str) -> Any:
    if library != "scikit-learn":
        return getattr(importlib.import_module("jgen.sklearn"), name)()
    fastest = {"solver": "lsqr"} if name == "LinearDiscriminantAnalysis" else {}
    return getattr(importlib.import_module(f"sklearn.{_MODULES[name]}"), name)(**fastest)


def probabilities(model: Any, x: np.ndarray, y: np.ndarray) -> Script:
    return lambda: model.fit(x, y).predict_proba(x)[:_CHECKED_ROWS]


def script(name: str, library: str, rows: int) -> Script:
    """Everything is imported, and the data are made, before the script is returned."""
    lda, logistic = estimator(library, "LinearDiscriminantAnalysis"), estimator(library, "LogisticRegression")
    x, y = data.gaussian(rows, *{"tied": (64, 10), "diag": (64, 10), "elimination": (8, 2)}.get(name, (4, 3)))
    match name:
        case "tied" | "small tied":
            return probabilities(lda, x, y)
        case "default prior" if library != "scikit-learn":
            from jgen import Gaussian, fit

            return lambda: np.asarray(fit(Gaussian("tied"), x, y).predict_proba(x))[np.arange(rows), y].mean()
        case "default prior":
            return lambda: lda.fit(x, y).predict_proba(x)[np.arange(rows), y].mean()
        case "diag":
            return probabilities(estimator(library, "GaussianNB"), x, y)
        case "logistic":
            return probabilities(logistic, x, y)
        case "elimination":
            return lambda: feature_selection.RFE(logistic, n_features_to_select=4).fit(x, y).ranking_
        case "text":
            import pandas as pd

            table = pd.read_csv(data.reference_file("sms_spam")).head(rows)
            model = pipeline.make_pipeline(TfidfVectorizer(), logistic)
            return lambda: model_selection.cross_val_score(model, table["text"], table["label"], scoring="neg_log_loss")
        case "levels":
            codes = np.random.default_rng(0).integers(np.arange(2, 102), size=(rows, 100))
            return probabilities(estimator(library, "CategoricalNB"), codes, y)
        case "calibrated":
            # Only this solver's scores are centred, which a sigmoid for each class depends on.
            lda.set_params(solver="svd")
            model = pipeline.make_pipeline(preprocessing.StandardScaler(), calibration.CalibratedClassifierCV(lda))
            return probabilities(model, x, y)
        case "one against one":
            return lambda: multiclass.OneVsOneClassifier(lda).fit(x, y).decision_function(x)[:_CHECKED_ROWS]
        case "bagging":
            return probabilities(ensemble.BaggingClassifier(lda, 20, max_features=0.75, random_state=0), x, y)
        case "two jobs":
            return lambda: model_selection.cross_val_score(lda, x, y, scoring="neg_log_loss", n_jobs=2)
    raise ValueError(f"There is no script named {name!r}.")


if __name__ == "__main__":
    run = script(sys.argv[1], sys.argv[2], int(sys.argv[3]))
    start = time.perf_counter()
    answer = np.asarray(run())
    print(json.dumps([time.perf_counter() - start, answer.tolist()]))

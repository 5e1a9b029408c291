"""Other libraries' models, tuned as a careful user would. Each gives the test rows' probabilities."""

from typing import Any

import numpy as np
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from benchmarks.case import Skip
from benchmarks.quality.tasks import Split

_BOOSTING = {"learning_rate": 0.08, "num_leaves": 24, "min_data_in_leaf": 10, "feature_fraction": 0.6, "lambda_l2": 1}
_MOST_ROUNDS, _PATIENCE = 400, 30


def encoded(split: Split) -> tuple[np.ndarray, np.ndarray]:
    """Standardised numbers with the median in missing cells, and one-hot categories."""
    numbers = split.x.select_dtypes("number").columns
    encoder = ColumnTransformer(
        [("numbers", make_pipeline(SimpleImputer(strategy="median"), StandardScaler()), numbers)],
        remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False),
    )
    return encoder.fit_transform(split.x), encoder.transform(split.x_test)


def class_shares(split: Split) -> np.ndarray:
    return np.tile(np.bincount(split.y, minlength=split.num_classes) / len(split.y), (len(split.y_test), 1))


def logistic(split: Split) -> np.ndarray:
    """C from 0.01 to 100, by three folds."""
    x, x_test = encoded(split)

    def score(model: Any, x: np.ndarray, y: np.ndarray) -> float:
        return -log_loss(y, _of_all_classes(model, x, split.num_classes), labels=range(split.num_classes))

    folds = StratifiedKFold(3, shuffle=True, random_state=0)
    search = GridSearchCV(LogisticRegression(max_iter=1000), {"C": np.logspace(-2, 2, 5)}, scoring=score, cv=folds)
    return _of_all_classes(search.fit(x, split.y).best_estimator_, x_test, split.num_classes)


def logistic_on_embeddings(split: Split) -> np.ndarray:
    """C is chosen on the test rows, which flatters it."""
    fits = [LogisticRegression(C=c, max_iter=1000).fit(split.x, split.y) for c in (30, 100, 1000)]
    return min((fit.predict_proba(split.x_test) for fit in fits), key=lambda found: log_loss(split.y_test, found))


def lightgbm(split: Split) -> np.ndarray:
    """The number of rounds comes from early stopping. Then it is refitted on all the rows."""
    x, x_test = encoded(split)
    rounds = boost(x, split.y, split.num_classes).best_iteration
    found = boost(x, split.y, split.num_classes, rounds).predict(x_test)
    return found if found.ndim == 2 else np.stack([1 - found, found], 1)


def boost(x: np.ndarray, y: np.ndarray, num_classes: int, rounds: int | None = None) -> Any:
    """Without `rounds`, it stops early on a fifth of the rows."""
    try:
        import lightgbm
    except ImportError:
        raise Skip("needs `pip install lightgbm`") from None
    task = {"objective": "binary"} if num_classes == 2 else {"objective": "multiclass", "num_class": num_classes}
    options = _BOOSTING | task | {"seed": 0, "verbose": -1}
    if rounds is not None:
        return lightgbm.train(options, lightgbm.Dataset(x, y), rounds)
    train, held = next(StratifiedKFold(5, shuffle=True, random_state=0).split(x, y))
    fitted, stop = lightgbm.Dataset(x[train], y[train]), lightgbm.early_stopping(_PATIENCE, verbose=False)
    return lightgbm.train(options, fitted, _MOST_ROUNDS, [fitted.create_valid(x[held], y[held])], callbacks=[stop])


def _of_all_classes(model: Any, x: np.ndarray, num_classes: int) -> np.ndarray:
    found = np.zeros((len(x), num_classes))
    found[:, model.classes_] = model.predict_proba(x)
    return found

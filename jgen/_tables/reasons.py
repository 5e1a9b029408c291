"""Why a row got its prediction: how far each column moves the log-odds of the predicted class.

    effect of column j = log-odds(class | row) − log-odds(class | row without j)

A generative model gives the second term exactly, as it does for any missing cell. Logistic regression has no
distribution of the column, which takes its mean in training instead, or for a text no words.
"""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Float, Int

from jgen._prediction.decisions import Scores, log_odds
from jgen._tables.cells import Batch, Cells, Coded
from jgen._tables.classifier import TableClassifier

_ROUNDING = 1e-9


def effects(
    table: TableClassifier, piece: Batch, log_probabilities: Scores, predicted: Int[np.ndarray, " n"]
) -> Float[np.ndarray, "n columns"]:
    """For each of the table's own columns. It is 0 where a column says nothing."""
    without = _marginal(table, piece) if table.design is None else _averaged(table, piece, log_probabilities)
    odds = log_odds(log_probabilities, predicted)
    # Where another column already makes the class certain, both terms are infinite.
    with np.errstate(invalid="ignore"):
        found = np.stack([odds - log_odds(scores, predicted) for scores in without], 1)
    return np.where(abs(found) > _ROUNDING, found, 0)


def _marginal(table: TableClassifier, piece: Batch) -> Iterator[Scores]:
    for features in table.encoder.features.values():
        yield table.log_probabilities(piece | {name: _emptied(piece[name]) for name in features})


def _averaged(table: TableClassifier, piece: Batch, log_probabilities: Scores) -> Iterator[Scores]:
    assert table.design is not None
    x, places = table.design.matrix(table.encoder, piece), table.design.places(table.encoder)
    weights, means = np.asarray(table.model.weights), np.zeros(x.shape[1])
    for name, averages in (
        table.design.averages or {name: [mean] for name, mean in table.design.means.items()}
    ).items():
        means[places[name][: len(averages)]] = averages
    for features in table.encoder.features.values():
        own = np.concatenate([places[name] for name in features])
        yield log_probabilities - (x[:, own] @ weights[:, own].T - weights[:, own] @ means[own])


def _emptied(cells: Cells) -> Cells:
    if not isinstance(cells, Coded):
        return np.full(len(cells), np.nan)
    return Coded([], np.full(len(cells.codes), -1, np.int32), cells.starts)

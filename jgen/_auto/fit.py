"""`fit_auto`: jgen chooses the families, and pools them."""

from __future__ import annotations

from typing import Any

from jaxtyping import PyTree
from numpy.typing import ArrayLike

from jgen._auto.experts import Sizes, experts_for
from jgen._auto.parts import Alphabets, Kind, Kinds, described, kinds_of, reader_of
from jgen._calibration.fit import Stream, fit_pool, refuse_transformation, sample_rows
from jgen._calibration.model import CalibratedClassifier
from jgen._calibration.scoring import class_totals
from jgen._calibration.training import Pass, Training, check_repeatable, stream_pass
from jgen._data.dataset import labelled
from jgen._families.contract import Keys
from jgen._families.mapped.options import whole_number
from jgen._generative.pipeline import checked_options
from jgen._numerics.errors import DataError
from jgen.conjugate import Dirichlet

_FOLDS, _FEWEST_SAMPLE_ROWS = 5, 2**13


def fit_auto(
    x: PyTree,
    y: ArrayLike,
    *,
    kinds: Kinds = None,
    weights: ArrayLike | None = None,
    num_classes: int | None = None,
    class_prior: ArrayLike | Dirichlet | None = None,
    seed: int = 0,
) -> CalibratedClassifier:
    """Choose families from the kinds and sizes of the data, and pool them with `fit_calibrated`.

    The model's `names` and `worth` say which experts it kept, and what each adds.

    Arguments:

    - `x`: a matrix, dense or sparse, a list of sequences, or a dict of such parts. Numbers need no scaling, and NaN is
      a missing cell.
    - `y`: the class of each row, as integers in [0, k), or soft labels [n, k].
    - `kinds`: `"numbers"`, `"categories"` (integer codes), `"counts"` or `"sequences"`, or for a dict `x`, a dict of
      them. A part whose name is one of these is of that kind. Otherwise a sparse matrix is counts, a list of unequal
      rows is sequences, and the rest is numbers.
    - `weights`: how many times each row counts, [n]. A row of weight 0 may hold anything.
    - `num_classes`: k. It is read from `y`.
    - `class_prior`: fixed probabilities [k] or a `Dirichlet`. The default is the class frequencies.
    - `seed`: of the folds, the landmarks and the components.

    >>> x, y = [[0, 0, 0], [0, 0, 0, 0], [0, 1, 0, 1], [1, 0, 1]] * 5, [0, 0, 1, 1] * 5
    >>> fit_auto(x, y).predict([[0, 0], [1, 0, 1, 0]]).tolist()
    [0, 1]
    """
    refuse_transformation()
    found = kinds_of(x, kinds)
    data = labelled(reader_of(x, found), x, y, weights, num_classes)
    return _fit(lambda: [data], found, data.num_classes, class_prior, seed)


def fit_auto_stream(
    batches: Stream,
    *,
    num_classes: int,
    kinds: Kinds = None,
    class_prior: ArrayLike | Dirichlet | None = None,
    seed: int = 0,
    progress: bool = True,
) -> CalibratedClassifier:
    """`fit_auto`, in two passes over batches `(x, y)` or `(x, y, weights)`, and in constant memory.

    Arguments:

    - `batches`: a list or the like, or a function that gives the same batches each time that it is called.
    - `num_classes`, `kinds`, `class_prior`, `seed`: as for `fit_auto`. The first batch settles any other kinds.
    - `progress`: show a bar on a terminal, after two seconds.

    >>> batch = [[0, 0, 0], [0, 0, 0, 0], [0, 1, 0, 1], [1, 0, 1]], [0, 0, 1, 1]
    >>> fit_auto_stream([batch] * 5, num_classes=2).predict([[0, 0], [1, 0, 1, 0]]).tolist()
    [0, 1]
    """
    refuse_transformation()
    check_repeatable(batches)
    first = next(iter(batches() if callable(batches) else batches), None)
    if not isinstance(first, tuple | list) or len(first) not in (2, 3):
        raise DataError("The stream must hold one or more batches, each (x, y) or (x, y, weights).")
    found = kinds_of(first[0], kinds)
    one_pass = stream_pass(reader_of(first[0], found), batches, num_classes, progress)
    return _fit(one_pass, found, num_classes, class_prior, seed)


def _fit(
    one_pass: Pass, kinds: dict[Keys, Kind], num_classes: int, class_prior: Any, seed: int
) -> CalibratedClassifier:
    checked_options("mean", class_prior, num_classes)
    seed, alphabets = whole_number(seed, "seed", 0), Alphabets()
    training = Training(lambda: map(alphabets.noting, one_pass()), sample_rows(num_classes, _FEWEST_SAMPLE_ROWS))
    sample = training.scaled
    totals = class_totals(sample.y, sample.weights, num_classes)
    sizes = Sizes(training.num_weighted, num_classes, int(totals.max() / totals.sum() * training.num_weighted))
    experts = experts_for(described(sample, kinds, alphabets), sizes, seed)
    return fit_pool(experts, training, _FOLDS, "mean", class_prior, seed)

"""`fit_calibrated`: closed-form fits, with their settings and their weights chosen out of fold."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree
from numpy.typing import ArrayLike

from jgen._calibration.inputs import SharedReader, data_for, shared_form
from jgen._calibration.model import CalibratedClassifier
from jgen._calibration.pooling import Pooling
from jgen._calibration.scoring import HeldOut
from jgen._calibration.threads import side_by_side
from jgen._calibration.training import Training, stream_pass
from jgen._data.dataset import Dataset, labelled
from jgen._families.contract import Family, Method
from jgen._generative.incomplete import expected_summary
from jgen._generative.learning import check_family
from jgen._generative.pipeline import checked_options, estimate_checked
from jgen._generative.summary import Summary
from jgen._generative.validation.folded import Folded
from jgen._numerics.checks import transforming
from jgen._prediction.model import Model
from jgen.conjugate import Dirichlet

Families = Family | Sequence[Family] | Mapping[str, Family]
Stream = Iterable[Any] | Callable[[], Iterable[Any]]

_FEWEST_SCORED, _MOST_SCORED, _MOST_SCORES = 2**11, 2**14, 2**22


def fit_calibrated(
    families: Families,
    x: PyTree,
    y: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    num_classes: int | None = None,
    folds: int | ArrayLike = 5,
    method: Method = "mean",
    class_prior: ArrayLike | Dirichlet | None = None,
    seed: int = 0,
) -> CalibratedClassifier:
    """Fit one family or a pool of them, with probabilities that are calibrated out of fold.

    The same held-out scores choose whatever a family leaves open, such as a Gaussian's prior and tails. They come from
    a sample of at most 16,384 rows, and every expert is fitted to all the rows.

    Arguments:

    - `families`: one family, a list, or a dict of them by name. Those that add nothing to the pool are dropped.
    - `x`: the rows, in a form that every family takes. Of a dict, each family takes the keys that it names.
    - `y`: the class of each row, as integers in [0, k), or soft labels [n, k].
    - `weights`: how many times each row counts, [n]. A row of weight 0 may hold anything.
    - `num_classes`: k. It is read from `y`.
    - `folds`: a number of stratified folds, or the fold of each row.
    - `method`: how each expert is estimated: `"ml"`, `"map"`, the posterior `"mean"` or the exact `"predictive"`.
    - `class_prior`: fixed probabilities [k] or a `Dirichlet`. The default is the class frequencies.
    - `seed`: shuffles the rows into folds.

    >>> import jgen
    >>> x, y = [[1]] * 45 + [[0]] * 5 + [[0]] * 45 + [[1]] * 5, [0] * 50 + [1] * 50
    >>> round(float(fit_calibrated(jgen.Bernoulli(), x, y).predict_proba([[1]])[0, 0]), 1)
    0.9
    """
    named = by_name(families)
    data = labelled(_reader(named), x, y, weights, num_classes)
    checked_options(method, class_prior, data.num_classes)
    training = Training(lambda: [data], _sample_size(named, data.num_classes))
    return fit_pool(named, training, folds, method, class_prior, seed)


def fit_calibrated_stream(
    families: Families,
    batches: Stream,
    *,
    num_classes: int,
    folds: int = 5,
    method: Method = "mean",
    class_prior: ArrayLike | Dirichlet | None = None,
    seed: int = 0,
    progress: bool = True,
) -> CalibratedClassifier:
    """`fit_calibrated`, in two passes over batches `(x, y)` or `(x, y, weights)`, and in constant memory.

    Arguments:

    - `families`, `num_classes`, `folds`, `method`, `class_prior`, `seed`: as for `fit_calibrated`.
    - `batches`: a list or the like, or a function that gives the same batches each time that it is called.
    - `progress`: show a bar on a terminal, after two seconds.

    >>> import jgen
    >>> batches = [([[1]] * 5, [0] * 5), ([[0]] * 5, [1] * 5)]
    >>> fit_calibrated_stream(jgen.Bernoulli(), batches, num_classes=2).predict([[1], [0]]).tolist()
    [0, 1]
    """
    named = by_name(families)
    one_pass = stream_pass(_reader(named), batches, num_classes, progress)
    checked_options(method, class_prior, num_classes)
    return fit_pool(named, Training(one_pass, _sample_size(named, num_classes)), folds, method, class_prior, seed)


def fit_pool(
    families: dict[str, Family], training: Training, folds: Any, method: Method, class_prior: Any, seed: int
) -> CalibratedClassifier:
    held_out = HeldOut(training, folds, scored_rows(training.sample.num_classes), seed)

    def tuned(sized_and_rest: tuple[Family, Summary | None]) -> tuple[Callable[[], Model], np.ndarray]:
        family, rest = sized_and_rest
        with training.naming_rows():
            data = data_for(family, training.sample)
            if not held_out.scored:
                whole = expected_summary(data, method, rest)
                family = family.with_settings({name: values[0] for name, values in family.open_settings().items()})
                scores = np.empty((0, data.num_classes), data.dtype)
            else:
                # The user's folds may be groups, whose other rows would give the answers away.
                earlier = None if np.ndim(folds) else rest
                folded = Folded(data, held_out.folds, method, earlier)
                whole = folded.whole if earlier is rest else expected_summary(data, method, rest)
                family, scores = held_out.tuned(family, folded)
        return partial(estimate_checked, family, whole, method, None), scores

    learned = side_by_side(partial(training.learned, method=method), list(families.values()))
    experts, scores = zip(*side_by_side(tuned, training.rest(learned, method)), strict=True)
    makers = dict(zip(families, experts, strict=True))
    model = pooled(makers, held_out.pooling(scores), held_out.counts, training.sample, held_out.sharpening())
    return model if class_prior is None else model.with_class_prior(class_prior)


def pooled(
    experts: Mapping[str, Callable[[], Model]], pooling: Pooling, counts: np.ndarray, data: Dataset, gain: float = 1
) -> CalibratedClassifier:
    """The model of the `experts` that are worth having. The others are never made. `gain` scales the weights."""
    pool, used, worth = pooling.select()
    pool = pool._replace(weights=gain * pool.weights)
    names = tuple(name for name, kept in zip(experts, used, strict=True) if kept)
    with np.errstate(divide="ignore", invalid="ignore"):
        log_prior, log_loss = np.log(counts / counts.sum()), np.divide(pool.loss, pooling.rows)
    weights = pool.weights[used].sum(1)
    blends = pool.weights[used] / np.where(weights > 0, weights, 1)[:, None]
    arrays = {"weights": weights, "blends": blends, "biases": pooling.biases(pool), "log_prior": log_prior}
    arrays |= {"counts": counts, "worth": worth[used], "log_loss": log_loss}
    assert isinstance(data.reader, SharedReader)
    return CalibratedClassifier(
        experts=tuple(experts[name]() for name in names),
        names=names,
        form=data.reader.form,
        columns=data.widths,
        **jax.device_put({name: np.asarray(array, pooling.dtype) for name, array in arrays.items()}),
    )


def scored_rows(num_classes: int) -> int:
    return max(_FEWEST_SCORED, min(_MOST_SCORED, _MOST_SCORES // num_classes))


def sample_rows(num_classes: int, to_learn_from: int) -> int:
    """With two rows of room for each class, every class is in the sample."""
    return max(scored_rows(num_classes), 2 * num_classes, to_learn_from)


def by_name(given: Any, default: Callable[[Any], str] | None = None) -> dict[str, Any]:
    """One item, a list or a dict, as a dict. A name that repeats gets a number."""
    items = list(given.values() if isinstance(given, Mapping) else given if isinstance(given, Sequence) else [given])
    if not items:
        raise ValueError("A pool needs at least one expert.")
    defaults = list(map(default or _family_name, items))
    names = list(map(str, given)) if isinstance(given, Mapping) else defaults
    numbered = [name if names.count(name) == 1 else f"{name} {place}" for place, name in enumerate(names)]
    return dict(zip(numbered, items, strict=True))


def refuse_transformation() -> None:
    if transforming():
        raise ValueError("A calibration cannot be fitted under a JAX transformation. Fit it outside, and pass it in.")


def _family_name(family: Family) -> str:
    check_family(family)
    return family.kind()


def _reader(families: dict[str, Family]) -> SharedReader:
    refuse_transformation()
    return SharedReader((), shared_form(list(families.values())))


def _sample_size(families: dict[str, Family], num_classes: int) -> int:
    return sample_rows(num_classes, max(family.sample_size(num_classes) for family in families.values()))

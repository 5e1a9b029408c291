"""The summary of the rows outside each fold, from one pass over them all."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import accumulate
from typing import Any

import numpy as np
from jaxtyping import Array, Float, Int, PyTree

from jgen._data import diagnosis
from jgen._data.block import Block
from jgen._data.dataset import Dataset
from jgen._data.holes import has_missing
from jgen._data.rows.base import fold, kernel, merge_totals
from jgen._families.contract import Family, Method
from jgen._generative.bayes import BayesRule, ClassPrior
from jgen._generative.incomplete import expected_summary
from jgen._generative.pipeline import check_summary, estimate_checked
from jgen._generative.summary import Summary
from jgen._generative.validation.folds import FoldDealer
from jgen._generative.validation.subsets import Subsets
from jgen._numerics.checks import is_traced, transforming
from jgen._numerics.errors import DataError
from jgen._prediction.evaluation import Output

Folds = dict[Any, Int[np.ndarray, " _"]]
"""The rows of each fold, by its name."""


class Folded:
    """The summary of the `whole` data set, and for each fold that of the `others`. Both include any `earlier` rows."""

    def __init__(self, data: Dataset, folds: Folds, method: Method, earlier: Summary | None = None) -> None:
        self.subsets = Subsets(data, max(map(len, folds.values())), copies=2 * len(folds))
        self.method, self.incomplete = method, not transforming() and bool(has_missing(data))
        if needs_em(data):
            # What EM makes of missing cells or of components depends on the other rows, so no summary can be shared.
            self.whole = expected_summary(data, method, earlier)
            others = [expected_summary(without(data, rows), method, earlier) for rows in folds.values()]
        else:
            parts = [self.subsets.summarize(rows) for rows in folds.values()]
            self.whole, others = fold(parts), list(_complements(parts))
            if earlier is not None:
                self.whole, *others = (merge_totals(earlier, summary) for summary in (self.whole, *others))
        self.others = dict(zip(folds, others, strict=True))
        if not transforming():
            check_summary(self.whole, data)
            if not np.asarray(self.whole.class_weights.high).any():
                raise diagnosis.no_weight()

    def rule(self, family: Family, name: object, class_prior: ClassPrior) -> BayesRule:
        """The fit without the fold of that `name`."""
        try:
            rule = estimate_checked(family, self.others[name], self.method, class_prior).rule
        except DataError as error:
            template = f"There is no fit without fold {{fold}}. {error.template}"
            raise type(error)(template, error.place | {"fold": name}) from None
        return rule.marginal() if self.incomplete else rule

    def blocks(self, output: Output, rule: PyTree, rows: Int[np.ndarray, " n"]) -> list[Float[Array, "_ k"]]:
        """An output of `rule` for `rows`, followed by padding."""
        return list(self.subsets.map(kernel(_output_block, rule, static=(output,)), rows))


def needs_em(data: Dataset) -> bool:
    return not transforming() and bool(data.family.component_steps() or has_missing(data))


def _output_block(output: Callable[..., Any], rule: PyTree, block: Block) -> Float[Array, "n k"]:
    return output(rule, block.x)[0]


def without(data: Dataset, rows: Int[np.ndarray, " n"]) -> Dataset:
    """`data` with no weight on `rows`."""
    weights = np.ones(data.num_rows, bool) if data.weights is None else np.array(data.weights)
    weights[rows] = 0
    return replace(data, weights=weights)


def _complements(parts: list[Summary]) -> Iterator[Summary]:
    """For each part, the merger of the others. Subtracting it from the whole would cancel."""
    after, before = list(accumulate(parts[:0:-1], merge_totals)), parts[0]
    yield after.pop()
    for part in parts[1:-1]:
        yield merge_totals(before, after.pop())
        before = merge_totals(before, part)
    yield before


def read_folds(folds: Any, data: Dataset, seed: int = 0) -> Folds:
    if is_traced(folds) or (np.ndim(folds) == 0 and is_traced(data.y)):
        raise ValueError("Folds must be known before a transformation: pass a NumPy array of each row's fold.")
    folds = np.asarray(folds)
    if folds.ndim == 0:
        if folds.dtype.kind not in "iu" or not 2 <= folds <= data.num_rows:
            raise ValueError(f"folds must be a whole number from 2 to the {data.num_rows} rows, not {folds}.")
        y = np.asarray(data.y)
        # A row of weight 0 may have the label −1.
        labels = 1 + (y.astype(np.intp) if y.ndim == 1 else y.argmax(1))
        folds = FoldDealer(int(folds), seed).deal(labels, range(data.num_classes + 1))
    check_fold_names(folds, data.num_rows)
    names, numbers, sizes = np.unique(folds, return_inverse=True, return_counts=True)
    if len(names) < 2:
        raise DataError("folds puts every row in the same fold, which leaves nothing to fit on.")
    order = np.argsort(numbers.astype(np.min_scalar_type(len(names))), kind="stable")
    return dict(zip(names.tolist(), np.split(order, np.cumsum(sizes)[:-1]), strict=True))


def check_fold_names(folds: np.ndarray, num_rows: int) -> None:
    if folds.shape != (num_rows,):
        raise DataError(f"folds must name a fold for each of the {num_rows} rows, but has shape {folds.shape}.")

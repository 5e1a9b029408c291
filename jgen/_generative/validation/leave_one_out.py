"""`leave_one_out`: the predictions of n fits, from one."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree
from numpy.typing import ArrayLike

from jgen._data.block import Block
from jgen._data.rows.base import kernel, merge_totals
from jgen._families.contract import Family, Method
from jgen._generative.model import Classifier
from jgen._generative.pipeline import checked_options, estimate_checked, training_data
from jgen._generative.summary import Summary
from jgen._generative.validation.held_out import leave_out_block
from jgen._generative.validation.subsets import Subsets, with_whole_cells
from jgen._numerics.checks import is_traced
from jgen._numerics.errors import DataError
from jgen._prediction import outputs
from jgen.conjugate import Dirichlet


def leave_one_out(
    family: Family,
    x: PyTree,
    y: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    num_classes: int | None = None,
    method: Method = "mean",
    class_prior: ArrayLike | Dirichlet | None = None,
) -> Float[Array, "n k"]:
    """Each row's log-probabilities under the model that `fit` gives on all the other rows.

    This is exact for the discrete families under every method, and for Gaussians under `method="ml"`.
    A row leaves with all of its weight.

    Arguments:

    - `family`: the kind of density, with its prior, such as `jgen.Gaussian("tied")`.
    - `x`: the rows, [n, d]. Some families also take sparse rows or a list of sequences, and a `Product` a dict.
    - `y`: the class of each row, as integers in [0, k).
    - `weights`: how many times each row counts, [n]. A row of weight 0 may hold anything.
    - `num_classes`: k. It is read from a concrete `y`, and required under a transformation.
    - `method`: `"ml"`, `"map"`, the posterior `"mean"` or the exact `"predictive"`.
    - `class_prior`: fixed probabilities [k] or a `Dirichlet`. The default is the class frequencies.

    >>> import jgen
    >>> left_out = leave_one_out(jgen.Bernoulli(), [[1], [1], [0], [0]], [0, 0, 1, 1])
    >>> round(float(jnp.exp(left_out[0, 0])), 4)  # 1/3 × 2/3 against 2/3 × 1/4
    0.5714
    """
    data = training_data(family, x, y, weights, num_classes)
    if data.y.ndim == 2:
        raise DataError("leave_one_out needs one class for each row. For soft labels, use cross_validate.")
    class_prior = checked_options(method, class_prior, data.num_classes)
    subsets, every_row = Subsets(with_whole_cells(data, x), data.num_rows, copies=1), np.arange(data.num_rows)
    model = estimate_checked(subsets.family, subsets.summarize(every_row), method, class_prior, data)
    blocks = list(
        subsets.map(kernel(leave_out_block, model.rule, model.summary, class_prior, static=(method,)), every_row)
    )
    if is_traced(blocks[0]):
        return jnp.concatenate(blocks)[: data.num_rows]

    result = np.concatenate(blocks)[: data.num_rows]
    unsure = np.isnan(result[:, 0]) & (True if subsets.weights is None else subsets.weights > 0)
    if unsure.any():
        # Few rows can each carry most of a total, so they share one summary of all the rest.
        rest, rows = subsets.summarize(every_row[~unsure]), every_row[unsure]
        for row in rows:
            result[row] = _refit(subsets, model, merge_totals(rest, subsets.summarize(rows[rows != row])), int(row))
    return jax.device_put(result)


def _refit(subsets: Subsets, model: Classifier, others: Summary, row: int) -> np.ndarray:
    try:
        rule = estimate_checked(subsets.family, others, model.method, model.given_class_prior).rule
    except DataError as error:
        template = f"There is no fit without row {{row}}. {error.template}"
        raise type(error)(template, error.place | {"row": row}) from None
    result = np.asarray(next(subsets.map(kernel(_log_probabilities, rule), np.array([row]))))[0]
    if np.isnan(result).any():
        raise DataError(
            "Row {row} of x is impossible under every class of the fit without it. "
            'For counts and categories, use method="mean" with alpha above 0.',
            {"row": row},
        )
    return result


def _log_probabilities(rule: Any, block: Block) -> Float[Array, "n k"]:
    return outputs.log_probabilities(rule, block.x)[0]

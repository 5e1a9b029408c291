"""`out_of_fold`: each row's log-probabilities under a fit that never saw it."""

from __future__ import annotations

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree
from numpy.typing import ArrayLike

from jgen._families.contract import Family, Method
from jgen._generative.pipeline import checked_options, training_data
from jgen._generative.validation.folded import Folded, read_folds
from jgen._generative.validation.subsets import with_whole_cells
from jgen._numerics.checks import transforming
from jgen._numerics.errors import DataError
from jgen._prediction import outputs
from jgen.conjugate import Dirichlet


def out_of_fold(
    family: Family,
    x: PyTree,
    y: ArrayLike,
    *,
    folds: int | ArrayLike = 5,
    weights: ArrayLike | None = None,
    num_classes: int | None = None,
    method: Method = "mean",
    class_prior: ArrayLike | Dirichlet | None = None,
) -> Float[Array, "n k"]:
    """Each row's log-probabilities under the model of the other folds, in two passes over the rows.

    Arguments:

    - `family`: the kind of density, with its prior, such as `jgen.Gaussian("tied")`.
    - `x`: the rows, [n, d]. Some families also take sparse rows or a list of sequences, and a `Product` a dict.
    - `y`: the class of each row, as integers in [0, k), or soft labels [n, k].
    - `folds`: a number of stratified folds, shuffled the same way every time, or the fold of each row.
    - `weights`: how many times each row counts, [n]. A row of weight 0 may hold anything, and is NaN if invalid.
    - `num_classes`: k. It is read from a concrete `y`, and required under a transformation.
    - `method`: `"ml"`, `"map"`, the posterior `"mean"` or the exact `"predictive"`.
    - `class_prior`: fixed probabilities [k] or a `Dirichlet`. The default is the class frequencies.

    >>> import jgen
    >>> held_out = out_of_fold(jgen.Bernoulli(), [[1], [1], [0], [0]], [0, 0, 1, 1], folds=2)
    >>> round(float(jnp.exp(held_out[0, 0])), 4)  # 2/3 against 1/3
    0.6667
    """
    data = with_whole_cells(training_data(family, x, y, weights, num_classes), x)
    class_prior = checked_options(method, class_prior, data.num_classes)
    members = read_folds(folds, data)
    folded = Folded(data, members, method)
    join = jnp.concatenate if transforming() else np.concatenate
    parts = [
        join(folded.blocks(outputs.log_probabilities, folded.rule(data.family, name, class_prior), rows))[: len(rows)]
        for name, rows in members.items()
    ]
    result = join(parts)[np.argsort(np.concatenate(list(members.values())))]
    if transforming():
        return jnp.asarray(result)
    impossible = np.isnan(result[:, 0]) & (True if data.weights is None else np.asarray(data.weights) > 0)
    if impossible.any():
        raise DataError(
            "Row {row} of x is impossible under every class of the fit without its fold. "
            'For counts and categories, use method="mean" with alpha above 0.',
            {"row": int(impossible.argmax())},
        )
    return jax.device_put(result)

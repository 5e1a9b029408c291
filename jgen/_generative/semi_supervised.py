"""`fit_em`: learning from rows with and without labels. An unlabelled row counts p(k | x) times in class k."""

from __future__ import annotations

import contextlib
import operator
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree
from numpy.typing import ArrayLike

from jgen._data.block import Block, block_dtype, open_block
from jgen._data.dataset import Dataset
from jgen._data.holes import has_missing
from jgen._data.rows.base import Rows, kernel
from jgen._data.rows.placement import fetch
from jgen._data.rows.sources import numbers
from jgen._data.rows.workers import one_blas_thread
from jgen._families.contract import Family, Method
from jgen._generative.bayes import BayesRule
from jgen._generative.components import stand_in
from jgen._generative.em import EMInfo, Goal, quickly_first, run_em
from jgen._generative.incomplete import fill_in, rows_for_em
from jgen._generative.model import Classifier
from jgen._generative.pipeline import check_summary, checked_options, estimate_checked, traceable_rows, training_data
from jgen._generative.summary import Summary, summarize_block, summarize_members
from jgen._numerics.checks import cast_floats, is_traced, non_negative, transforming
from jgen._numerics.control import surely_false
from jgen._numerics.errors import ConvergenceWarning, DataError
from jgen._numerics.members import SoftMembers
from jgen._numerics.special import any_true
from jgen._numerics.wide import Wide, widen
from jgen._programs import program
from jgen.conjugate import Dirichlet

UNLABELLED = -2
"""In a block, −1 already stands for an invalid label."""


def fit_em(
    family: Family,
    x: PyTree,
    y: ArrayLike,
    *,
    unlabelled_weight: ArrayLike = 1.0,
    weights: ArrayLike | None = None,
    num_classes: int | None = None,
    method: Method = "mean",
    class_prior: ArrayLike | Dirichlet | None = None,
    max_steps: int = 200,
    tolerance: ArrayLike = 1e-6,
) -> tuple[Classifier, EMInfo]:
    """Fit by EM to rows of which only some have labels. Returns the model and an `EMInfo`.

    EM starts from the labelled rows. Its objective is the weighted log-likelihood plus the log-prior. A prior that
    is tuned to the data is held fixed meanwhile, and tuned once more for the model that is returned.

    Arguments:

    - `family`: the kind of density, with its prior, such as `jgen.Gaussian("tied")`.
    - `x`: the rows, [n, d]. Some families also take sparse rows or a list of sequences, and a `Product` a dict.
    - `y`: the class of each row, or −1 where it has none.
    - `unlabelled_weight`: how many times each such row counts.
    - `weights`: how many times each row counts, [n]. A row of weight 0 may hold anything.
    - `num_classes`: k. It is read from a concrete `y`, and required under a transformation.
    - `method`: `"ml"`, `"map"`, the posterior `"mean"` or the exact `"predictive"`.
    - `class_prior`: fixed probabilities [k] or a `Dirichlet`. The default is the class frequencies.
    - `max_steps`: the most steps to take.
    - `tolerance`: EM stops once a step changes the objective by less than this for each row.

    >>> import jgen
    >>> x = [[0], [1], [2], [3], [10], [11], [12], [13]]
    >>> model, info = fit_em(jgen.Gaussian("tied"), x, [0, 0, -1, -1, -1, -1, 1, 1])
    >>> model.density.means.tolist(), bool(info.converged)
    ([[1.5], [11.5]], True)
    """
    data = _partly_labelled(family, x, y, weights, num_classes)
    class_prior = checked_options(method, class_prior, data.num_classes)
    scalars = non_negative(unlabelled_weight, "unlabelled_weight"), non_negative(tolerance, "tolerance")
    if any(scalar.ndim for scalar in scalars) or operator.index(max_steps) < 1:
        raise ValueError("unlabelled_weight and tolerance must be single numbers, and max_steps at least 1.")
    goal, incomplete = (
        Goal(data.family, scalars[1], method, max_steps, class_prior),
        not surely_false(has_missing(data)),
    )
    if transforming():
        rows = traceable_rows(data, 2 * data.num_classes)
        summary, info = _run_traced(goal, rows, scalars[0], data.num_classes, incomplete)
        return estimate_checked(family, summary, method, class_prior), info
    ready, tolerant = rows_for_em(data, incomplete, 2 * data.num_classes), replace(data, reader=data.family.skipping())
    options = ready, scalars[0], data.num_classes, incomplete, tolerant
    with one_blas_thread() if incomplete else contextlib.nullcontext():
        summary, info = quickly_first(data.family, lambda tried: _run(replace(goal, family=tried), *options))
    model = estimate_checked(family, summary, method, class_prior)
    if not info.converged:
        message = f"EM has not converged after {info.steps} steps. Raise max_steps."
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return model, replace(info, objective=jax.device_put(np.asarray(info.objective)[: int(info.steps)]))


def _partly_labelled(family: Family, x: PyTree, y: Any, weights: ArrayLike | None, num_classes: int | None) -> Dataset:
    y = numbers(y, "y")
    if y.ndim != 1:
        raise DataError(f"y must hold one label for each row, or −1 where it has none, but its shape is {y.shape}.")
    if is_traced(y):
        data = training_data(family, x, y, weights, num_classes)
        if y.dtype.kind in "if":
            data.y = jnp.where(y == -1, UNLABELLED, jnp.where(y < 0, -1, y))
        return data
    y = fetch(y)
    unlabelled = y == -1
    data = training_data(family, x, np.where(unlabelled, 0, y), weights, num_classes)
    if unlabelled.all():
        raise DataError("Every label is −1, but EM starts from the labelled rows. Label some of each class.")
    data.y = np.where(unlabelled, UNLABELLED, np.asarray(data.y, np.int32))
    return data


@partial(program, static_argnums=(3, 4))
def _run_traced(
    goal: Goal, rows: Callable[[], Rows], unlabelled_weight: Array, num_classes: int, incomplete: bool
) -> tuple[Summary, EMInfo]:
    return _run(goal, rows(), unlabelled_weight, num_classes, incomplete, None)


def _run(
    goal: Goal, rows: Rows, unlabelled_weight: Array, num_classes: int, incomplete: bool, data: Dataset | None
) -> tuple[Summary, EMInfo]:
    """Concrete `data` are searched for the cause of a NaN."""

    def checked(summary: Summary) -> Summary:
        if data is not None:
            check_summary(summary, data)
        return summary

    def labelled_pass(family: Family) -> Summary:
        return checked(rows.reduce(kernel(_summarize_labelled, family, static=(num_classes,))))

    def expect(rule: BayesRule) -> tuple[Summary, Wide]:
        family = stand_in(rule, incomplete) if incomplete else goal.family.sharing_by(rule.density)
        rule = rule.marginal() if incomplete else rule
        return rows.reduce(kernel(_expect, family, rule, unlabelled_weight))

    # The posterior mean gives every row some chance, even where few rows have labels.
    labelled = fill_in(goal.family, labelled_pass, "mean", None) if incomplete else labelled_pass(goal.family)
    anchor = checked(expect(estimate_checked(goal.family, labelled, "mean", goal.class_prior).rule)[0])
    return run_em(replace(goal, anchor=anchor), expect, anchor)


def _summarize_labelled(num_classes: int, family: Family, block: Block) -> Summary:
    return summarize_block(num_classes, family, _weighted(family, block, 0))


def _expect(family: Family, rule: BayesRule, unlabelled_weight: Array, block: Block) -> tuple[Summary, Wide]:
    """The summary with each unlabelled row shared out by `rule`, and the log-likelihood of the block."""
    assert block.y is not None
    num_classes, unlabelled = len(rule.known), block.y == UNLABELLED
    family = cast_floats(family, rule.log_prior.dtype)
    x, members, bad = open_block(family, _weighted(family, block, unlabelled_weight), num_classes)
    labels, scores = members.targets(), rule.log_likelihood(x)
    # A row of no weight may be impossible under every class.
    scores = jnp.where(
        ((members.weights == 0) & ~jnp.isfinite((scores + rule.log_prior[None]).max(1)))[:, None], 0, scores
    )
    joint = scores + rule.log_prior[None]
    # A class prior of 0 for a class that has labelled rows is a constant, and is left out.
    labelled = jnp.where(labels > 0, jnp.where(jnp.isneginf(rule.log_prior)[None], scores, joint), 0).sum(1)
    terms = jnp.where(members.weights == 0, 0, jnp.where(unlabelled, jax.nn.logsumexp(joint, 1), labelled))
    shares = jnp.where(unlabelled[:, None], jax.nn.softmax(joint), labels)
    # A row that is impossible under every class has NaN shares.
    summary = summarize_members(family, x, SoftMembers(members.weights, shares), bad | any_true(jnp.isnan(shares)))
    return summary, widen((members.weights * terms).sum())


def _weighted(family: Family, block: Block, unlabelled_weight: Array | int) -> Block:
    """The block with its unlabelled rows weighted, and in class 0."""
    assert block.y is not None
    unlabelled, dtype = block.y == UNLABELLED, block_dtype(family, block.x)
    factors = jnp.where(unlabelled, jnp.asarray(unlabelled_weight, dtype), 1)
    weights = factors if block.weights is None else factors * block.weights
    return block._replace(y=jnp.where(unlabelled, 0, block.y), weights=weights)

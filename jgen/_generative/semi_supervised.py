"""`fit_em`: learning from rows with and without labels."""

import contextlib
import operator
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jgen._data.dataset import Dataset
from jgen._data.holes import has_missing
from jgen._data.rows.base import Rows, kernel
from jgen._data.rows.placement import fetch
from jgen._data.rows.sources import numbers
from jgen._data.rows.workers import one_blas_thread
from jgen._families.contract import Family, Method
from jgen._generative import missing
from jgen._generative.bayes import BayesRule, ClassPrior
from jgen._generative.incomplete import expecting, rows_for_em, summarize_incomplete
from jgen._generative.model import Classifier
from jgen._generative.pipeline import (
    check_summary,
    checked_options,
    estimate_checked,
    traceable_rows,
    training_data,
)
from jgen._generative.steps import UNLABELLED, expect, maximize, summarize_labelled
from jgen._generative.summary import Summary
from jgen._numerics.checks import is_traced, non_negative, transforming
from jgen._numerics.control import fixed_point, iterate, surely_false
from jgen._numerics.errors import ConvergenceWarning, DataError
from jgen._numerics.wide import Wide

_maximize = jax.jit(maximize, static_argnums=3)


class EMInfo(eqx.Module):
    """`objective` has one value for each step. Under a transformation, the last is repeated up to `max_steps`."""

    converged: Bool[Array, ""]
    steps: Int[Array, ""]
    objective: Float[Array, " steps"]


class _Settings(eqx.Module):
    family: Family
    class_prior: ClassPrior
    unlabelled_weight: Float[Array, ""]
    tolerance: Float[Array, ""]
    num_classes: int = eqx.field(static=True)
    method: Method = eqx.field(static=True)
    max_steps: int = eqx.field(static=True)
    incomplete: bool = eqx.field(static=True)


class _State(NamedTuple):
    """`info` ends with the objective at the estimate of `summary`, whose E-step gave `following`."""

    summary: Summary
    following: Summary
    info: EMInfo
    going: Bool[Array, ""] | np.bool


def fit_em(
    family: Family,
    x: Any,
    y: Any,
    *,
    unlabelled_weight: Any = 1.0,
    weights: Any = None,
    num_classes: int | None = None,
    method: Method = "mean",
    class_prior: Any = None,
    max_steps: int = 200,
    tolerance: Any = 1e-6,
) -> tuple[Classifier, EMInfo]:
    """Fit by EM, where the label −1 means unlabelled. Each such row counts `unlabelled_weight` times.

    EM starts from the labelled rows, and stops once a step changes the objective by less than `tolerance`
    a row. The objective is the weighted log-likelihood plus the log-prior. A prior that is tuned to the
    data is held fixed meanwhile, and tuned once more for the model that is returned.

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
    fixed = data.num_classes, missing.point_method(method), max_steps, not surely_false(has_missing(data))
    settings = _Settings(data.reader, class_prior, *scalars, *fixed)  # type: ignore[arg-type]
    if transforming():
        summary, info = _run_traced(settings, traceable_rows(data, 2 * data.num_classes))
        return estimate_checked(family, summary, method, class_prior), info
    rows = rows_for_em(data, settings.incomplete, 2 * data.num_classes)
    tolerant = replace(data, reader=missing.skipping(settings.family))
    with one_blas_thread() if settings.incomplete else contextlib.nullcontext():
        summary, info = _run_quickly_first(settings, rows, partial(check_summary, data=tolerant))
    model = estimate_checked(family, summary, method, class_prior)
    if not info.converged:
        message = f"EM has not converged after {info.steps} steps. Raise max_steps."
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return model, replace(info, objective=jax.device_put(np.asarray(info.objective)[: int(info.steps)]))


def _partly_labelled(family: Family, x: Any, y: Any, weights: Any, num_classes: int | None) -> Dataset:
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


@jax.jit
def _run_traced(settings: _Settings, rows: Callable[[], Rows]) -> tuple[Summary, EMInfo]:
    return _run(settings, rows(), lambda _: None)


def _run_quickly_first(settings: _Settings, rows: Rows, check: Callable[[Summary], None]) -> tuple[Summary, EMInfo]:
    if (quick := settings.family.quick()) is not settings.family:
        with contextlib.suppress(DataError):
            summary, info = _run(replace(settings, family=quick), rows, check)
            if np.isfinite(info.objective).all():
                return summary, info
    return _run(settings, rows, check)


def _run(settings: _Settings, rows: Rows, check: Callable[[Summary], None]) -> tuple[Summary, EMInfo]:
    family, method, class_prior = settings.family, settings.method, settings.class_prior

    def labelled_pass(stand_in: Family) -> Summary:
        check(summary := rows.reduce(kernel(summarize_labelled, stand_in, static=(settings.num_classes,))))
        return summary

    def e_step(rule: BayesRule) -> tuple[Summary, Wide]:
        stand_in = family
        if settings.incomplete:
            stand_in, rule = expecting(rule), missing.marginalising(rule)
        expected, log_likelihood = rows.reduce(kernel(expect, stand_in, rule, settings.unlabelled_weight))
        return missing.as_summary_of(family, expected), log_likelihood

    def step(summary: Summary, info: EMInfo) -> _State:
        rule, log_prior = _maximize(family, summary, anchor, method, class_prior)
        following, log_likelihood = e_step(rule)
        return _State(summary, following, *_recorded(info, log_likelihood, log_prior, summary, settings.tolerance))

    def solve(summary: Summary) -> tuple[Summary, tuple[Array, ...]]:
        start = _State(summary, summary, no_steps, np.True_)
        end = iterate(lambda last: step(last.following, last.info), lambda last: last.going, start)
        return end.summary, tuple(leaf.astype(summary.dtype) for leaf in jax.tree.leaves(end.info))

    # The posterior mean gives every row some chance, even where few rows have labels.
    labelled = summarize_incomplete(family, labelled_pass) if settings.incomplete else labelled_pass(family)
    anchor = e_step(estimate_checked(family, labelled, "mean", class_prior).rule)[0]
    check(anchor)
    no_steps = EMInfo(np.False_, np.int32(0), np.zeros(settings.max_steps, anchor.dtype))  # type: ignore[arg-type]
    summary, (converged, steps, objective) = fixed_point(lambda own: step(own, no_steps).following, solve, anchor)
    return summary, EMInfo(converged > 0, steps.astype(jnp.int32), objective)


@jax.jit
def _recorded(
    info: EMInfo, log_likelihood: Wide, log_prior: Array, summary: Summary, tolerance: Array
) -> tuple[EMInfo, Bool[Array, ""]]:
    """`info` with one more step, and whether to take another."""
    objective, most = log_likelihood.plus(log_prior).value, len(info.objective)
    rounding = 2 * jnp.finfo(objective.dtype).eps * abs(objective)
    small = tolerance.astype(objective.dtype) * summary.counts.sum() + rounding
    converged = (info.steps > 0) & (abs(objective - info.objective[-1]) <= small) & jnp.isfinite(objective)
    history = jnp.where(jnp.arange(most, dtype=jnp.int32) >= info.steps, objective, info.objective)
    return EMInfo(converged, info.steps + 1, history), ~converged & jnp.isfinite(objective) & (info.steps + 1 < most)

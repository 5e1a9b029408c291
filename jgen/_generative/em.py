"""Expectation-maximisation, for whatever is hidden: cells, labels or components.

E-step:  summary ← E[summarize(complete rows) | what was observed, θ]
M-step:  θ ← estimate(summary)
"""

import contextlib
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jgen._families.contract import Family, Method
from jgen._families.discrete import log_prior_at
from jgen._generative.bayes import BayesRule, ClassPrior, estimate_rule, rule_of
from jgen._generative.summary import Summary
from jgen._numerics.checks import cast_floats, transforming
from jgen._numerics.control import fixed_point, iterate
from jgen._numerics.errors import DataError
from jgen._numerics.statistics import as_values
from jgen._numerics.wide import Wide
from jgen._programs import program
from jgen.conjugate import Dirichlet

Expectation = Callable[[BayesRule], tuple[Summary, Wide | None]]
"""The E-step, which may give the log-likelihood of what was observed too."""


class EMInfo(eqx.Module):
    """How `fit_em` went.

    Arguments:

    - `converged`: whether the last step changed the objective by less than the tolerance.
    - `steps`: how many there were.
    - `objective`: its value at each step. Under a transformation, the last is repeated up to `max_steps`.

    >>> import jgen
    >>> x = [[0], [1], [2], [3], [10], [11], [12], [13]]
    >>> _, info = jgen.fit_em(jgen.Gaussian("tied"), x, [0, 0, -1, -1, -1, -1, 1, 1])
    >>> len(info.objective) == int(info.steps)
    True
    """

    converged: Bool[Array, ""]
    steps: Int[Array, ""]
    objective: Float[Array, " steps"]


class Goal(eqx.Module):
    """What the M-step estimates, and when to stop.

    With an `anchor`, to which the prior stays tuned, EM climbs the log-likelihood plus the log-prior, until that
    gains less than `tolerance` a row. Without one the prior follows the summary, so there is nothing to climb.
    EM then stops once the log-likelihood changes that little or, if the E-step does not give it, once the density
    moves by less than `tolerance`. It records whichever it watches as its objective.
    """

    family: Family
    tolerance: Float[Array, ""] | float
    method: Method = eqx.field(static=True)
    max_steps: int = eqx.field(static=True)
    class_prior: ClassPrior = None
    anchor: Summary | None = None


class _Step(NamedTuple):
    """`rule` is the estimate of `summary`, and `measure` its log-prior or its movement. `info` ends at `judged`."""

    judged: Summary
    summary: Summary
    rule: BayesRule
    measure: Float[Array, ""]
    info: EMInfo
    going: Bool[Array, ""]


def run_em(goal: Goal, expect: Expectation, start: Summary) -> tuple[Summary, EMInfo]:
    """The summary at which EM settles. Its derivative is that of the fixed point."""
    # Each step needs a point estimate.
    goal = replace(goal, method="mean") if goal.method == "predictive" else goal

    def step(last: _Step) -> _Step:
        summary, log_likelihood = expect(last.rule)
        rule, measure = _maximize(goal, summary, last.rule if goal.anchor is None else None)
        if goal.anchor is None:
            counts = 1.0 if log_likelihood is None else summary.class_weights.high
            return _Step(summary, summary, rule, measure, *_recorded(goal, last.info, measure, log_likelihood, counts))
        record = _recorded(goal, last.info, last.measure, log_likelihood, last.summary.class_weights.high)
        return _Step(last.summary, summary, rule, measure, *record)

    def solve(summary: Summary) -> tuple[Summary, list[Array]]:
        rule, measure = _maximize(goal, summary, None)
        end = iterate(
            step, lambda last: last.going, _Step(summary, summary, rule, measure, *_unrecorded(goal, measure))
        )
        return end.judged, [leaf.astype(summary.dtype) for leaf in jax.tree.leaves(end.info)]

    def update(summary: Summary) -> Summary:
        return expect(_maximize(goal, summary, None)[0])[0]

    summary, (converged, steps, objective) = fixed_point(update, solve, start)
    return summary, EMInfo(converged > 0, steps.astype(jnp.int32), objective)


def quickly_first(family: Family, run: Callable[[Family], tuple[Summary, EMInfo]]) -> tuple[Summary, EMInfo]:
    """`run` the quick family, and the careful one only if that fails."""
    if not transforming() and (quick := family.quick()) is not family:
        with contextlib.suppress(DataError):
            summary, info = run(quick)
            if np.isfinite(info.objective).all():
                return summary, info
    return run(family)


@program
def _maximize(goal: Goal, summary: Summary, before: BayesRule | None) -> tuple[BayesRule, Float[Array, ""]]:
    """The M-step, and its log-prior or how far it has moved from `before`. Where it has failed, that is NaN."""
    family, class_prior = cast_floats((goal.family, goal.class_prior), summary.dtype)
    if goal.anchor is not None:
        anchor = as_values(goal.anchor.statistics)
        estimated = family.estimate_held(as_values(summary.statistics), anchor, goal.method)
        rule = rule_of(family, summary, estimated, goal.method, class_prior)[0]
        log_prior = family.log_prior(rule.density, anchor, goal.method)
        if isinstance(class_prior, Dirichlet):
            log_prior += log_prior_at(class_prior, jnp.exp(rule.log_prior), goal.method)
        return rule, jnp.asarray(log_prior, summary.dtype)
    rule, movement = estimate_rule(family, summary, goal.method, class_prior)[0], 0 * summary.counts.sum()
    failed = jnp.isnan(rule.log_prior).any()
    if before is not None:
        density, moved = family.after_step(rule.density, before.density, ~rule.known)
        rule, movement = replace(rule, density=density), movement + moved
        failed &= ~(rule.known & (summary.counts > 0)).any()
    return rule, jnp.where(failed, jnp.nan, movement)


@program
def _unrecorded(goal: Goal, measure: Array) -> tuple[EMInfo, Bool[Array, ""]]:
    """The record before any step, and whether the start has an estimate to take one from."""
    return EMInfo(jnp.array(False), jnp.int32(0), jnp.full(goal.max_steps, 0 * measure)), ~jnp.isnan(measure)


@program
def _recorded(
    goal: Goal, info: EMInfo, measure: Array, log_likelihood: Wide | None, counts: Array | float
) -> tuple[EMInfo, Bool[Array, ""]]:
    """`info` with one more step, and whether to take another."""
    small = jnp.asarray(goal.tolerance, measure.dtype) * jnp.sum(counts).astype(measure.dtype)
    if log_likelihood is None:
        value, converged = measure, measure <= small
    else:
        value = log_likelihood.plus(0 * measure if goal.anchor is None else measure).value
        rounding = 2 * jnp.finfo(value.dtype).eps * abs(value)
        converged = (info.steps > 0) & (abs(value - info.objective[-1]) <= small + rounding) & jnp.isfinite(value)
    history = jnp.where(jnp.arange(goal.max_steps, dtype=jnp.int32) >= info.steps, value, info.objective)
    going = ~converged & (value > -jnp.inf) & (info.steps + 1 < goal.max_steps)
    return EMInfo(converged, info.steps + 1, history), going

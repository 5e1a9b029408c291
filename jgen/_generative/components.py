"""Fitting the components of a mixture by EM. Each step is one pass, in which the last estimate shares out the rows."""

import warnings
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np

from jgen._data.rows.workers import one_blas_thread
from jgen._families.contract import Family, Method
from jgen._generative.bayes import BayesRule
from jgen._generative.em import Goal, quickly_first, run_em
from jgen._generative.learning import recalled
from jgen._generative.merging import merge
from jgen._generative.summary import Summary
from jgen._numerics.checks import transforming
from jgen._numerics.errors import ConvergenceWarning
from jgen._numerics.platform.float64 import precision_of
from jgen._numerics.statistics import as_values
from jgen._numerics.wide import Wide, widen
from jgen._programs import program

OnePass = Callable[[Family], Summary]


def refine_components(
    family: Family, one_pass: OnePass, start: Summary, method: Method, earlier: Summary | None, incomplete: bool
) -> Summary:
    """From `start`, which holds the `earlier` rows too, the summary at which EM settles."""
    if not (steps := family.component_steps()):
        return start

    def expect(rule: BayesRule) -> tuple[Summary, Wide]:
        summary = one_pass(stand_in(rule, incomplete))
        return summary if earlier is None else merge(earlier, summary), _log_likelihood(rule.family, summary)

    family = recalled(family, start)
    with precision_of(start.dtype), one_blas_thread():
        tolerance = family.component_tolerance()
        summary, info = quickly_first(
            family, lambda tried: run_em(Goal(tried, tolerance, method, steps), expect, start)
        )
    if not transforming() and not np.asarray(info.converged) and np.isfinite(info.objective).all() and info.steps:
        message = f"EM has not converged after {steps} steps. Raise the Mixture's max_steps or its tolerance."
        warnings.warn(message, ConvergenceWarning, stacklevel=5)
    return summary


def stand_in(rule: BayesRule, incomplete: bool) -> Family:
    """The family whose summary is the E-step of `rule`, over components and, if `incomplete`, missing cells."""
    return _expecting(rule) if incomplete else rule.family.sharing_by(rule.density)


@program
def _expecting(rule: BayesRule) -> Family:
    return rule.family.sharing_by(rule.density).expecting(rule.density)


@program
def _log_likelihood(family: Family, summary: Summary) -> Wide:
    return widen(jnp.asarray(family.component_log_likelihood(as_values(summary.statistics)), summary.dtype))

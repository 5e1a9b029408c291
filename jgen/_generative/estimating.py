"""Running one estimate, compiled with an effort that suits its size."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jgen._data.diagnosis import FaultPlaces
from jgen._data.rows.workers import one_blas_thread, promptly
from jgen._families.contract import NEEDS_CARE, Family, Method, by_part
from jgen._generative.bayes import BayesRule, ClassPrior, estimate_rule
from jgen._generative.summary import Summary
from jgen._numerics.checks import is_traced, poison, transforming
from jgen._numerics.platform.lapack import is_large_stack
from jgen._numerics.platform.products import MANY_COLUMNS
from jgen._numerics.platform.sizes import compiler_options
from jgen._numerics.wide import unfoldable


def estimate_once(
    family: Family, summary: Summary, method: Method, class_prior: ClassPrior, quick: bool
) -> tuple[BayesRule, Any]:
    """The rule and, if it is concrete and has failed, the first place of each fault."""
    if transforming():
        rule, places = _program(())(family, unfoldable(summary), method, class_prior, quick)
    else:
        arrays = jax.tree.leaves(summary.statistics)
        size = max((array.size for array in arrays), default=0)
        program = _program(compiler_options(size))
        if size >= MANY_COLUMNS**2 and any(map(is_large_stack, arrays)):
            with one_blas_thread():
                rule, places = jax.block_until_ready(program(family, summary, method, class_prior, quick))
        else:
            rule, places = program(family, summary, method, class_prior, quick)
    if is_traced(rule.log_prior):
        # So that a failed fit's parameters and gradients are NaN too.
        return replace(rule, density=poison(rule.density, jnp.isnan(rule.log_prior).any())), None
    return rule, places.unpacked() if np.isnan(promptly(rule.log_prior)).any() else None


def asks_for_care(family: Family, summary: Summary, faults: Any) -> bool:
    """More digits would not mend a summary that an invalid row has spoilt."""
    asked = any(part.get(NEEDS_CARE) for _, part in by_part(family, faults))
    return asked and not np.isnan(summary.class_weights.high).any()


def _estimate(
    family: Family, summary: Summary, method: Method, class_prior: ClassPrior, quick: bool
) -> tuple[BayesRule, FaultPlaces]:
    rule, faults = estimate_rule(family, summary, method, class_prior, quick)
    return rule, FaultPlaces.of(faults)


@cache
def _program(options: tuple[tuple[str, int | bool], ...]) -> Callable[..., tuple[BayesRule, FaultPlaces]]:
    return jax.jit(_estimate, static_argnums=(2, 4), compiler_options=dict(options) or None)

"""Running one estimate, compiled with an effort that suits its size."""

from dataclasses import replace
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import jaxlib
import numpy as np

from jgen._data.diagnosis import FaultPlaces
from jgen._data.rows.workers import one_blas_thread, promptly
from jgen._families.contract import NEEDS_CARE, Family, Method, by_part
from jgen._generative.bayes import BayesRule, ClassPrior, estimate_rule
from jgen._generative.summary import Summary
from jgen._numerics.checks import is_traced, poison, transforming
from jgen._numerics.linalg import is_large_stack
from jgen._numerics.platform.products import MANY_COLUMNS
from jgen._numerics.wide import unfoldable

# In numbers of the summary's largest array. Up to the first, optimised code is no quicker. Up to the second, nor
# is that of the newer code generator in jaxlib 0.10. Each takes about as long again as the rest of the compiler.
_TINY, _SMALL = 2**10, 2**18


def estimate_once(
    family: Family, summary: Summary, method: Method, class_prior: ClassPrior, quick: bool
) -> tuple[BayesRule, Any]:
    """The rule and, if it is concrete and has failed, the first place of each fault."""
    if transforming():
        rule, places = _program(False, False)(family, unfoldable(summary), method, class_prior, quick)
    else:
        arrays = jax.tree.leaves(summary.statistics)
        size = max((array.size for array in arrays), default=0)
        program = _program(size <= _TINY, size <= _SMALL)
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
def _program(tiny: bool, small: bool) -> Any:
    options: dict[str, Any] = {}
    if jax.default_backend() == "cpu":
        options |= {"xla_backend_optimization_level": 0} if tiny else {}
        options |= {"xla_cpu_use_fusion_emitters": False} if small and jaxlib.__version__.startswith("0.10.") else {}
    return jax.jit(_estimate, static_argnums=(2, 4), compiler_options=options or None)

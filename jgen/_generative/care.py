"""Summarizing and estimating quickly where that is enough, and carefully where the rows turn out to need it."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool

from jgen._data.diagnosis import FaultPlaces
from jgen._data.padding import Shape, is_tiny
from jgen._data.rows.base import Kernel, Rows, kernel
from jgen._data.rows.workers import one_blas_thread, promptly
from jgen._families.contract import NEEDS_CARE, Family, Method, by_part, changed
from jgen._generative import padding
from jgen._generative.bayes import BayesRule, ClassPrior, estimate_rule
from jgen._generative.summary import Summary, summarize_block, summarize_block_quickly
from jgen._numerics.checks import is_traced, poison, transforming
from jgen._numerics.control import most_in_batch
from jgen._numerics.growing import at_rounded_sizes, rounded_sizes
from jgen._numerics.platform.lapack import is_large_stack
from jgen._numerics.platform.products import MANY_COLUMNS
from jgen._numerics.statistics import as_values
from jgen._numerics.wide import unfoldable
from jgen._prediction.padding import cut_back
from jgen._programs import prepare, program
from jgen.conjugate import Dirichlet


def summary_kernel(family: Family, num_classes: int, *, quick: bool) -> Kernel:
    return kernel(summarize_block_quickly if quick else summarize_block, family, static=(num_classes,))


def with_enough_digits(family: Family, num_classes: int, reduce: Callable[[Kernel], Summary]) -> Summary:
    """`reduce` runs a kernel over the rows: once, or a second time if the quick summary needs care."""
    if not transforming():
        summary = reduce(summary_kernel(family, num_classes, quick=True))
        if family.quick() is family or not promptly(needs_care(*rounded_sizes((family, padding.padded(summary))))):
            return summary
    return reduce(summary_kernel(family, num_classes, quick=False))


def summarize_traced(family: Family, num_classes: int, rows: Callable[[], Rows]) -> Summary:
    """The same under a transformation."""
    if family.quick() is family:
        return rows().reduce(summary_kernel(family, num_classes, quick=False))
    return _branching(family, num_classes, rows)


@partial(program, static_argnums=1)
def _branching(family: Family, num_classes: int, rows: Callable[[], Rows]) -> Summary:
    summary = rows().reduce(summary_kernel(family, num_classes, quick=True))
    careful = summary_kernel(family, num_classes, quick=False)
    return lax.cond(most_in_batch(needs_care(family, summary)), lambda: rows().reduce(careful), lambda: summary)


@program
def needs_care(family: Family, summary: Summary) -> Bool[Array, ""]:
    """More digits would not mend a summary that an invalid row has spoilt."""
    return family.needs_care(as_values(lax.stop_gradient(summary.statistics))) & jnp.isfinite(summary.counts).all()


def estimate_once(
    family: Family, summary: Summary, method: Method, class_prior: ClassPrior, quick: bool
) -> tuple[BayesRule, Any]:
    """The rule and, if it is concrete and has failed, the first place of each fault."""
    if transforming():
        rule, places = _estimate(family, unfoldable(summary), method, class_prior, quick)
    else:
        arguments, shape = _padded_arguments(family, summary, method, class_prior, quick)
        arrays = jax.tree.leaves(summary.statistics)
        if any(array.size >= MANY_COLUMNS**2 and is_large_stack(array) for array in arrays):
            with one_blas_thread():
                rule, places = jax.block_until_ready(at_rounded_sizes(_estimate, *arguments))
        else:
            rule, places = at_rounded_sizes(_estimate, *arguments)
        rule = rule if shape is None else cut_back(rule, shape)
    if is_traced(rule.log_prior):
        # So that a failed fit's parameters and gradients are NaN too.
        return replace(rule, density=poison(rule.density, jnp.isnan(rule.log_prior).any())), None
    return rule, places.unpacked() if np.isnan(promptly(rule.log_prior)).any() else None


def prepare_estimate(family: Family, blank: Summary, method: Method, class_prior: ClassPrior) -> None:
    """Start to compile the quick estimate of a summary like `blank`."""
    prepare(_estimate, *rounded_sizes(_padded_arguments(family, blank, method, class_prior, True)[0]))


def _padded_arguments(
    family: Family, summary: Summary, method: Method, class_prior: ClassPrior, quick: bool
) -> tuple[tuple[Any, ...], Shape | None]:
    """The arguments of `_estimate`, and the shape to cut its rule back to, if they are padded."""
    if not is_tiny(summary.num_classes, summary.widths) and not isinstance(class_prior, Dirichlet):
        shape = padding.shape_for(family, summary.num_classes, summary.widths, method)
        if shape.elastic and padding.is_plain(summary):
            larger = padding.rounded_up(summary, shape)
            if larger == shape:
                # Nothing is copied, but the family may still change the form of its statistics.
                summary = changed(summary, statistics=family.padded(summary.statistics, shape.sizes))
                return (family, summary, method, class_prior, quick), None
            summary = padding.for_estimate(family, summary, larger)
            return (family, summary, method, padding.padded_prior(class_prior, larger.classes), quick), shape
    return (family, summary, method, class_prior, quick), None


def asks_for_care(family: Family, summary: Summary, faults: Any) -> bool:
    """More digits would not mend a summary that an invalid row has spoilt."""
    asked = any(part.get(NEEDS_CARE) for _, part in by_part(family, faults))
    return asked and not np.isnan(summary.class_weights.high).any()


@partial(program, static_argnums=(2, 4))
def _estimate(
    family: Family, summary: Summary, method: Method, class_prior: ClassPrior, quick: bool
) -> tuple[BayesRule, FaultPlaces]:
    rule, faults = estimate_rule(family, summary, method, class_prior, quick)
    return rule, FaultPlaces.of(faults)

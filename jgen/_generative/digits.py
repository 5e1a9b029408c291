"""Summarizing quickly where that is enough, and carefully where the rows turn out to need it."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool

from jgen._data.rows.base import Kernel, Rows, kernel
from jgen._data.rows.workers import promptly
from jgen._families.contract import Family
from jgen._generative.summary import Summary, summarize_block, summarize_block_quickly
from jgen._numerics.checks import transforming
from jgen._numerics.control import most_in_batch
from jgen._numerics.statistics import as_values


def summary_kernel(family: Family, num_classes: int, *, quick: bool) -> Kernel:
    return kernel(summarize_block_quickly if quick else summarize_block, family, static=(num_classes,))


def with_enough_digits(family: Family, num_classes: int, reduce: Callable[[Kernel], Summary]) -> Summary:
    """`reduce` runs a kernel over the rows: once, or a second time if the quick summary needs care."""
    if not transforming():
        summary = reduce(summary_kernel(family, num_classes, quick=True))
        if type(family).quick(family) is family or not promptly(needs_care(family, summary)):
            return summary
    return reduce(summary_kernel(family, num_classes, quick=False))


def summarize_traced(family: Family, num_classes: int, rows: Callable[[], Rows]) -> Summary:
    """The same under a transformation."""
    if family.quick() is family:
        return rows().reduce(summary_kernel(family, num_classes, quick=False))
    return _branching(family, num_classes, rows)


@partial(jax.jit, static_argnums=1)
def _branching(family: Family, num_classes: int, rows: Callable[[], Rows]) -> Summary:
    summary = rows().reduce(summary_kernel(family, num_classes, quick=True))
    careful = summary_kernel(family, num_classes, quick=False)
    return lax.cond(most_in_batch(needs_care(family, summary)), lambda: rows().reduce(careful), lambda: summary)


@jax.jit
def needs_care(family: Family, summary: Summary) -> Bool[Array, ""]:
    """More digits would not mend a summary that an invalid row has spoilt."""
    return family.needs_care(as_values(lax.stop_gradient(summary.statistics))) & jnp.isfinite(summary.counts).all()

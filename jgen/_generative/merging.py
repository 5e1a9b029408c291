"""`merge`: the summary of all the rows, from those of some. Summaries that cannot merge are refused."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import partial, reduce
from typing import Any, TypeVar

import jax
import numpy as np
from jaxtyping import PyTree

from jgen._data import hosts
from jgen._data.dataset import check_widths
from jgen._data.padding import is_tiny
from jgen._data.rows.base import merge_totals
from jgen._data.streams.checkpoint import checksum
from jgen._generative import padding
from jgen._generative.summary import Summary
from jgen._numerics.checks import transforming
from jgen._numerics.growing import merged_at_rounded_sizes
from jgen._numerics.learned import Learned, learned_in
from jgen._numerics.platform.float64 import precision_of
from jgen._numerics.statistics import Setting, first_conflict, is_node
from jgen._numerics.transfer import placed
from jgen._numerics.wide import Wide, unfoldable

Answer = TypeVar("Answer")

_merge_two = partial(merged_at_rounded_sizes, merge_totals)


def merge(*summaries: Summary, axis_name: Hashable | None = None, across_hosts: bool = False) -> Summary:
    """The summary of all the rows behind `summaries`.

    Arguments:

    - `summaries`: one or more, of one kind of family and the same columns.
    - `axis_name`: also merge over this axis of a `vmap` or `shard_map`.
    - `across_hosts`: every process of a `jax.distributed` job passes its own, and gets the summary of all.

    >>> import jgen
    >>> north, south = (jgen.summarize(jgen.Gaussian("tied"), [[0], [1]], y) for y in ([0, 1], [1, 1]))
    >>> merge(north, south).counts.tolist()
    [1.0, 3.0]
    """
    if not summaries or not all(isinstance(summary, Summary) for summary in summaries):
        raise TypeError("merge takes one or more summaries: merge(a, b), or merge(*summaries).")
    for other in summaries[1:]:
        _check_mergeable(summaries[0], other)
    with precision_of(summaries[0].dtype):
        summaries = unfoldable(summaries) if transforming() else summaries
        padded, cut_back = _padded(with_common_classes(*summaries))
        merged = cut_back(reduce(_merge_two, padded))
        if across_hosts:
            merged = _merge_hosts(merged)
        return merged if axis_name is None else merged.merge_across(axis_name)


def merge_and_ask(question: Callable[[Summary, Summary], Answer], a: Summary, b: Summary) -> tuple[Summary, Answer]:
    """`merge(a, b)`, and a `question` about `b` and the merger, which is asked before their padding is cut off."""
    _check_mergeable(a, b)
    (a, b), cut_back = _padded(with_common_classes(a, b))
    answer = question(b, merged := _merge_two(a, b))
    return cut_back(merged), answer


def _padded(summaries: list[Summary]) -> tuple[list[Summary], Callable[[Summary], Summary]]:
    """The summaries at one rounded size, and what undoes that."""
    if len(summaries) > 1 and not is_tiny(summaries[0].num_classes, summaries[0].widths):
        shape = min(map(padding.own_shape, summaries), key=lambda shape: len(shape.elastic))
        if (larger := padding.rounded_up(summaries[0], shape)) != shape:
            padded = [padding.with_shape(summary, larger) for summary in summaries]
            return padded, lambda summary: placed(padding.with_shape(summary, shape))
    return summaries, lambda summary: summary


def _merge_hosts(summary: Summary) -> Summary:
    if transforming():
        raise ValueError("across_hosts cannot be used under a transformation. Use axis_name, or sharded arrays.")
    hosts.check_same(str((summary.kind, summary.widths)), "family and columns")
    summary = _with_classes(summary, int(hosts.gathered(summary.num_classes).max()))
    summary = replace(summary, statistics=hosts.with_common_sizes(summary.statistics))
    learned = jax.tree.leaves(learned_in(summary.statistics))
    hosts.check_same(str(checksum(map(np.atleast_1d, learned))), "learned family, as from jgen.learn on the same rows")
    hosts.check_same_form(summary)
    hosts.check_same(
        str([np.asarray(setting.most).tolist() for setting in _nodes(summary) if type(setting) is Setting]),
        "thresholds",
    )
    return hosts.merge_hosts(summary)


def with_common_classes(*summaries: Summary) -> list[Summary]:
    num_classes = max(summary.num_classes for summary in summaries)
    return [_with_classes(summary, num_classes) for summary in summaries]


def _with_classes(summary: Summary, num_classes: int) -> Summary:
    """A part's labels may stop short of the last classes."""
    if summary.num_classes == num_classes:
        return summary
    if len((shape := padding.own_shape(summary)).elastic) == len(shape.widths):
        return placed(padding.with_shape(summary, shape._replace(classes=num_classes)))
    classes = np.arange(num_classes)
    return summary.take_classes(np.where(classes < summary.num_classes, classes, -1))  # type: ignore[arg-type]


def check_same_kind(a: Summary, b: Summary) -> None:
    if a.kind != b.kind or a.dtype != b.dtype:
        raise ValueError(f"A summary of a {a.kind} in {a.dtype} cannot merge with one of a {b.kind} in {b.dtype}.")
    check_widths(b.widths, a.widths, "the first summary")


def _check_mergeable(a: Summary, b: Summary) -> None:
    check_same_kind(a, b)
    learned = learned_in(a.statistics), learned_in(b.statistics)
    if len(learned[0]) != len(learned[1]) or not all(map(Learned.allows, *learned)):
        raise ValueError(
            f"These {a.kind} summaries cannot merge, as their bins, maps or components were learned apart. "
            "Learn them once, by family = jgen.learn(family, x, y) or as a fitted model's family, "
            "and make every summary with that."
        )
    nodes = _nodes(a), _nodes(b)
    if list(map(_form, nodes[0])) != list(map(_form, nodes[1])):
        raise ValueError(f"These {a.kind} summaries differ in covariance type, num_states or order, and cannot merge.")
    if not transforming() and (why := first_conflict(a.statistics, b.statistics)):
        raise ValueError(f"These {a.kind} summaries {why}, and cannot merge.")


def _nodes(summary: Summary) -> list[Any]:
    return jax.tree.leaves(summary.statistics, is_leaf=is_node)


def _form(node: PyTree) -> Any:
    return node.shape[1:] if isinstance(node, Wide) else getattr(node, "layout", None)

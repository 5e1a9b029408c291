"""`summarize_stream`: the summary of more rows than fit in memory."""

import contextlib
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import jax

from jgen._data.dataset import Dataset
from jgen._data.hosts import failing_together
from jgen._data.rows.base import Kernel, run_block
from jgen._data.storage import FilePath
from jgen._data.streams.batches import Batches
from jgen._data.streams.checkpoint import Checkpoint, checksum
from jgen._data.streams.one_pass import CheckedPass, block_of
from jgen._families.contract import Family
from jgen._generative import by_class
from jgen._generative.care import with_enough_digits
from jgen._generative.learning import check_family, learn_stream
from jgen._generative.merging import merge
from jgen._generative.pipeline import check_summary
from jgen._generative.summary import Summary
from jgen._numerics.growing import at_rounded_sizes


def summarize_stream(
    family: Family,
    batches: Iterable[Any],
    *,
    num_classes: int,
    checkpoint: FilePath | None = None,
    checkpoint_seconds: float = 60,
    across_hosts: bool = False,
    progress: bool = True,
) -> Summary:
    """The summary of batches `(x, y)` or `(x, y, weights)` of any sizes, in constant memory.

    A bad batch raises a `BatchError` that holds the summary of those before it. A family that learns from a sample
    reads the batches twice, so it needs a list or the like. For an iterator, call `learn_stream` first.

    Arguments:

    - `family`: the kind of density, with its prior, such as `jgen.Gaussian("tied")`.
    - `batches`: any iterable of batches, each holding what `summarize` takes.
    - `num_classes`: k.
    - `checkpoint`: a file, from which the same call on the same stream carries on where an earlier one stopped.
    - `checkpoint_seconds`: how often to write it.
    - `across_hosts`: every process passes its own batches, and gets the summary of all.
    - `progress`: show a bar on a terminal, after two seconds.

    >>> import jgen
    >>> batches = [([[0], [1]], [0, 0]), ([[2], [4], [5], [6]], [0, 1, 1, 1])]
    >>> summarize_stream(jgen.Gaussian("tied"), batches, num_classes=2).counts.tolist()
    [3.0, 3.0]
    """
    check_family(family)
    plan = Batches(family := _learned(family, batches, num_classes, across_hosts), num_classes)

    def summarize(data: Dataset) -> Summary:
        return with_enough_digits(data.family, data.num_classes, partial(at_rounded_sizes, partial(reduce, data)))

    def reduce(data: Dataset, compute: Kernel) -> Summary:
        if plan.workers == 1:
            cells, class_cells = data.summary_cells()
            if by_class.suits(rows := data.on_host(cells), class_cells, cells, data.num_classes):
                return by_class.summarize_by_class(compute, rows, class_cells, data.num_classes)
        return run_block(compute, block_of(data, plan.size))

    with failing_together(across_hosts):
        saved = (
            None if checkpoint is None else Checkpoint(checkpoint, checkpoint_seconds, _job(family, plan), across_hosts)
        )
        with saved or contextlib.nullcontext():
            summary = CheckedPass(plan, summarize, progress, saved is not None).run(batches, saved).total
    summary = merge(summary, across_hosts=across_hosts)
    check_summary(summary, None)
    return summary


def _learned(family: Family, batches: Iterable[Any], num_classes: int, across_hosts: bool) -> Family:
    if not family.sample_size(num_classes):
        return family
    if across_hosts:
        raise ValueError(
            f"{family.kind()} learns from a sample of the rows, and each host would draw another. "
            "Give every host the result of jgen.learn(family, x, y) on the same rows."
        )
    if isinstance(batches, Iterator):
        raise ValueError(
            f"{family.kind()} learns from a sample of all the rows before it summarizes any, but an iterator can be "
            "read only once. Pass a list, or first call family = jgen.learn_stream(family, batches, num_classes=k) on "
            "a second iterator. If there is none, call family = jgen.learn(family, x, y) on some typical rows."
        )
    return learn_stream(family, batches, num_classes=num_classes)


def _job(family: Family, plan: Batches) -> dict[str, Any]:
    return {
        "task": "summarize",
        "family": [family.kind(), *_settings(family)],
        "hyperparameters": checksum(jax.tree.leaves(family)),
        "num_classes": plan.num_classes,
    }


def _settings(family: Family) -> list[str]:
    """Whatever is not an array, such as a covariance type or an order, here and in the families inside."""
    fields = sorted(vars(family).items())
    inside = [
        node
        for node in jax.tree.leaves(dict(fields), lambda node: isinstance(node, Family))
        if isinstance(node, Family)
    ]
    plain = [
        f"{name}={value!r}"
        for name, value in fields
        if isinstance(value, str | int | tuple | None) and name != "is_quick"
        # Older checkpoints do not list an option that is left at its default of None.
        if not (value is None and hasattr(type(family), name))
    ]
    return plain + [setting for part in inside for setting in _settings(part)]

"""`fit_logistic_stream`: logistic regression that reads its rows afresh at every step."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
import optax
from jaxtyping import PRNGKeyArray

from jgen._data import hosts
from jgen._data.dataset import Dataset
from jgen._data.rows.base import Kernel, Rows, merge_totals, run_block
from jgen._data.rows.progress import tracked
from jgen._data.storage import FilePath
from jgen._data.streams.batches import BatchError, Batches, Group
from jgen._data.streams.checkpoint import Checkpoint
from jgen._data.streams.one_pass import CheckedPass, Progress, block_of, count_rows, dataset_of, in_parallel
from jgen._logistic import solvers
from jgen._logistic.fit import LogisticInfo, pose, solve, survey_kernel
from jgen._logistic.model import LogisticClassifier
from jgen._logistic.settings import Settings
from jgen._logistic.steps.problem import Problem, Survey
from jgen._logistic.steps.rule import Features
from jgen._numerics.errors import DataError

BatchSource = Iterable[Any] | Callable[[], Iterable[Any]]


@dataclass
class StreamedRows(Rows):
    """Rows that have passed their checks once. `num_rows` counts this host's."""

    source: BatchSource
    plan: Batches
    num_rows: int
    across_hosts: bool
    show_progress: bool

    def reduce(self, summarize: Kernel) -> Any:
        def work(group: Group) -> Any:
            return run_block(summarize, block_of(dataset_of(group), self.plan.size))

        total = None
        with hosts.failing_together(self.across_hosts):
            for _, part in in_parallel(self.plan, self._groups(self.plan.size), work):
                total = part if total is None else merge_totals(jax.block_until_ready(total), part)
        return hosts.merge_hosts(total) if self.across_hosts else total

    def map(self, compute: Kernel) -> tuple[Any, Any]:
        raise TypeError("A stream has no room for an output for each row. Predict one batch at a time.")

    def fold_batches(self, step: Kernel, carry: Any, batch_size: int, key: PRNGKeyArray) -> Any:
        for number, group in enumerate(self._groups(-(-self.plan.size // batch_size) * batch_size)):
            carry = dataset_of(group).on_host().fold_batches(step, carry, batch_size, jax.random.fold_in(key, number))
        return carry

    def reusable(self) -> "StreamedRows":
        return self

    def _groups(self, size: int) -> Iterator[Group]:
        groups, seen = self.plan.groups(_opened(self.source), size), 0
        for group in tracked(groups, "rows", count_rows, self.num_rows) if self.show_progress else groups:
            seen += count_rows(group)
            yield group
        if seen != self.num_rows:
            raise DataError(
                f"The source gave {self.num_rows:,} rows at first, but {seen:,} in a later pass. "
                "It must start afresh and give the same rows each time."
            )


def fit_logistic_stream(
    source: BatchSource,
    *,
    num_classes: int,
    l2: Any = 1.0,
    l1: Any = 0.0,
    intercept: bool = True,
    optimizer: optax.GradientTransformation | None = None,
    batch_size: int | None = None,
    key: PRNGKeyArray | None = None,
    max_steps: int | None = None,
    tolerance: Any = None,
    standard_errors: bool = False,
    checkpoint: FilePath | None = None,
    checkpoint_seconds: float = 60,
    across_hosts: bool = False,
    progress: bool = True,
) -> tuple[LogisticClassifier, LogisticInfo]:
    """`fit_logistic` in constant memory, on batches `(x, y)` or `(x, y, weights)` of any sizes.

    `source` is read once for each step: it is a re-iterable, or a function that returns a fresh iterator.
    Mini-batches are shuffled only within a block of rows. The last four options are those of `summarize_stream`.

    >>> batches = [([[0], [0], [0]], [0, 0, 1]), ([[1], [1], [1]], [0, 1, 1])]
    >>> model, info = fit_logistic_stream(batches, num_classes=2, l2=0)
    >>> round(float(model.predict_proba([[1]])[0, 1]), 3)
    0.667
    """
    if isinstance(source, Iterator):
        raise TypeError(
            "Logistic regression reads its rows many times, but an iterator runs only once. "
            "Pass a list of batches, or a function that returns a fresh iterator."
        )
    if across_hosts and optimizer is not None:
        raise ValueError("across_hosts needs the default solver. For mini-batches, give fit_logistic sharded arrays.")
    settings = Settings.of(l2, l1, intercept, optimizer, batch_size, key, max_steps, tolerance, standard_errors)
    plan = Batches(Features(), num_classes)
    with hosts.failing_together(across_hosts):
        saved = (
            None
            if checkpoint is None
            else Checkpoint(checkpoint, checkpoint_seconds, _job(settings, plan), across_hosts)
        )
        first = _first_pass(source, plan, settings, progress, saved is not None)
        assert plan.first is not None
        position = {"precision": plan.first.dtype.name, "rows": first.rows, "data": first.checksum}
        if saved is not None and saved.position is not None:
            saved.check(**position)
    survey = first.total
    if across_hosts:
        hosts.check_same_form(survey)
        hosts.check_same(str((_job(settings, plan), max_steps, tolerance, standard_errors)), "options")
        survey = hosts.merge_hosts(survey)
    problem, starts = pose(survey, settings, plan.first)
    rows = StreamedRows(source, plan, first.rows, across_hosts, progress)
    if optimizer is not None and batch_size is None:
        settings = settings._replace(batch_size=plan.size)

    def loop(step: solvers.Step, problem: Problem, state: Any) -> tuple[Problem, Any]:
        steps, (problem, state) = _resumed(saved, (problem, state), across_hosts)
        while np.asarray(state.running):
            # Only states that are still running are kept, so that a later call may allow more steps.
            with hosts.failing_together(across_hosts):
                if saved is not None:
                    saved.keep((problem, state), position | {"steps": steps})
            state, steps = step(problem, state), steps + 1
        return problem, state

    with saved or contextlib.nullcontext():
        return solve(rows, rows, problem, starts, settings, plan.first, loop)


def _opened(source: BatchSource) -> Iterable[Any]:
    return source if isinstance(source, Iterable) else source()


def _first_pass(source: BatchSource, plan: Batches, settings: Settings, progress: bool, checksum: bool) -> Progress:
    def survey(data: Dataset) -> Survey:
        assert plan.first is not None
        return run_block(survey_kernel(plan.first, settings), block_of(data, plan.size))

    try:
        return CheckedPass(plan, survey, progress, checksum).run(_opened(source))
    except BatchError as error:
        error.summary = None
        raise


def _resumed(saved: Checkpoint | None, start: Any, across_hosts: bool) -> tuple[int, Any]:
    """The number of steps taken so far, and the state after them."""
    steps, state = 0, start
    with hosts.failing_together(across_hosts):
        if saved is not None and saved.position is not None:
            steps, state = saved.position["steps"], saved.restore(start)
    if not across_hosts:
        return steps, state
    # Hosts write at different times. A host without a file cannot vouch for its rows, so then all start afresh.
    known, counts = hosts.gathered(state is not start, steps).T
    return (int(counts.max()), hosts.as_on(int(counts.argmax()), state)) if known.all() else (0, start)


def _job(settings: Settings, plan: Batches) -> dict[str, Any]:
    return {
        "task": "logistic",
        "num_classes": plan.num_classes,
        "penalty": [float(settings.l2), float(settings.l1)],
        "intercept": bool(settings.intercept),
        "solver": "lbfgs" if settings.optimizer is None else "optax",
        "batch_size": settings.batch_size and int(settings.batch_size),
        "key": None if settings.key is None else np.asarray(jax.random.key_data(settings.key)).tolist(),
    }

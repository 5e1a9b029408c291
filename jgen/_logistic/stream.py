"""`fit_logistic_stream`: logistic regression that reads its rows afresh at every step."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NoReturn

import jax
import numpy as np
import optax
from jaxtyping import PRNGKeyArray, PyTree
from numpy.typing import ArrayLike

from jgen._data import hosts
from jgen._data.dataset import Dataset
from jgen._data.rows.base import Kernel, Rows, fold, run_block
from jgen._data.rows.progress import tracked
from jgen._data.storage import FilePath
from jgen._data.streams.batches import BatchError, Batches, Group
from jgen._data.streams.checkpoint import Checkpoint
from jgen._data.streams.one_pass import CheckedPass, block_of, count_rows, dataset_of, in_parallel
from jgen._logistic.fit import LogisticInfo, pose, solve, survey_kernel
from jgen._logistic.model import LogisticClassifier
from jgen._logistic.options import LogisticOptions
from jgen._logistic.solvers import SolverState, SolverStep
from jgen._logistic.steps.objective import Tree
from jgen._logistic.steps.problem import DataSurvey, Problem
from jgen._logistic.steps.rule import Features
from jgen._numerics.errors import DataError

BatchSource = Iterable[PyTree[ArrayLike]] | Callable[[], Iterable[PyTree[ArrayLike]]]


@dataclass
class StreamedRows(Rows):
    """Rows that have passed their checks once. `num_rows` counts this host's."""

    source: BatchSource
    plan: Batches
    num_rows: int
    across_hosts: bool
    show_progress: bool

    def reduce(self, summarize: Kernel) -> PyTree:
        def work(group: Group) -> PyTree:
            return run_block(summarize, block_of(dataset_of(group), self.plan.size))

        with hosts.failing_together(self.across_hosts):
            total = fold(part for _, part in in_parallel(self.plan, self._groups(self.plan.size), work))
        return hosts.merge_hosts(total) if self.across_hosts else total

    def map(self, compute: Kernel) -> NoReturn:
        raise TypeError("A stream has no room for an output for each row. Predict one batch at a time.")

    def fold_batches(self, step: Kernel, carry: Tree, batch_size: int, key: PRNGKeyArray) -> Tree:
        for number, group in enumerate(self._groups(-(-self.plan.size // batch_size) * batch_size)):
            carry = dataset_of(group).on_host().fold_batches(step, carry, batch_size, jax.random.fold_in(key, number))
        return carry

    def reusable(self) -> StreamedRows:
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
    l2: ArrayLike = 1.0,
    l1: ArrayLike = 0.0,
    intercept: bool = True,
    optimizer: optax.GradientTransformation | None = None,
    batch_size: int | None = None,
    key: PRNGKeyArray | None = None,
    max_steps: int | None = None,
    tolerance: ArrayLike | None = None,
    standard_errors: bool = False,
    checkpoint: FilePath | None = None,
    checkpoint_seconds: float = 60,
    across_hosts: bool = False,
    progress: bool = True,
) -> tuple[LogisticClassifier, LogisticInfo]:
    """`fit_logistic` in constant memory, on batches that are read afresh for each step.

    Arguments:

    - `source`: batches `(x, y)` or `(x, y, weights)` of any sizes: a re-iterable, or a function that returns a
      fresh iterator. Every pass must give the same rows.
    - `num_classes`: k. Labels are integers in [0, k), or soft labels [n, k].
    - `l2`, `l1`, `intercept`, `optimizer`, `key`, `max_steps`, `tolerance`, `standard_errors`: as in `fit_logistic`.
    - `batch_size`: the rows in each of the optimizer's batches, which are shuffled only within a block of rows.
      The default is a whole block.
    - `checkpoint`: a file for the solver's state. The same call on the same rows carries on from it.
    - `checkpoint_seconds`: the least time between two writes of that file.
    - `across_hosts`: whether every process passes its own batches and gets the fit to all. It needs L-BFGS.
    - `progress`: whether to show the progress of a long pass.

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
    options = LogisticOptions.of(l2, l1, intercept, optimizer, batch_size, key, max_steps, tolerance, standard_errors)
    plan, saved = Batches(Features(), num_classes), None

    def survey_batch(data: Dataset) -> DataSurvey:
        assert plan.first is not None
        return run_block(survey_kernel(plan.first, options), block_of(data, plan.size))

    with hosts.failing_together(across_hosts):
        if checkpoint is not None:
            saved = Checkpoint(checkpoint, checkpoint_seconds, _job(options, plan), across_hosts)
        try:
            first = CheckedPass(plan, survey_batch, progress, saved is not None).run(_opened(source))
        except BatchError as error:
            # What was gathered so far is a survey, which is of no use to the caller.
            error.summary = None
            raise
        assert plan.first is not None
        position = {"precision": plan.first.dtype.name, "rows": first.rows, "data": first.checksum}
        if saved is not None and saved.position is not None:
            saved.check(**position)
    survey = first.total
    if across_hosts:
        hosts.check_same_form(survey)
        hosts.check_same(str((_job(options, plan), max_steps, tolerance, standard_errors)), "options")
        survey = hosts.merge_hosts(survey)
    problem, starts = pose(survey, options, plan.first)
    rows = StreamedRows(source, plan, first.rows, across_hosts, progress)
    if optimizer is not None and batch_size is None:
        options = options._replace(batch_size=plan.size)

    def loop(step: SolverStep, problem: Problem, state: SolverState) -> tuple[Problem, SolverState]:
        steps, (problem, state) = _resumed(saved, (problem, state), across_hosts)
        while np.asarray(state.running):
            # Only states that are still running are kept, so that a later call may allow more steps.
            with hosts.failing_together(across_hosts):
                if saved is not None:
                    saved.keep((problem, state), position | {"steps": steps})
            state, steps = step(problem, state), steps + 1
        return problem, state

    with saved or contextlib.nullcontext():
        return solve(rows, rows, problem, starts, options, plan.first, loop)


def _opened(source: BatchSource) -> Iterable[PyTree[ArrayLike]]:
    return source if isinstance(source, Iterable) else source()


def _resumed(saved: Checkpoint | None, start: Tree, across_hosts: bool) -> tuple[int, Tree]:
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


def _job(options: LogisticOptions, plan: Batches) -> dict[str, object]:
    return {
        "task": "logistic",
        "num_classes": plan.num_classes,
        "penalty": [float(options.l2), float(options.l1)],
        "intercept": bool(options.intercept),
        "solver": "lbfgs" if options.optimizer is None else "optax",
        "batch_size": options.batch_size and int(options.batch_size),
        "key": None if options.key is None else np.asarray(jax.random.key_data(options.key)).tolist(),
    }

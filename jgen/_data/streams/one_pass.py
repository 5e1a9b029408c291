"""One pass over a stream: its blocks are summarized on several threads and merged in order."""

import bisect
import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import PyTree

from jgen._data import diagnosis
from jgen._data.block import Block
from jgen._data.dataset import Dataset, concatenate
from jgen._data.rows.base import fold
from jgen._data.rows.progress import tracked
from jgen._data.rows.workers import in_order
from jgen._data.streams.batches import BatchError, Batches, Group
from jgen._data.streams.checkpoint import Checkpoint, checksum, rows_checksum
from jgen._migration.statistics import downgraded, upgraded
from jgen._numerics.errors import DataError
from jgen._numerics.growing import merged_at_rounded_sizes, rounded_sizes
from jgen._numerics.statistics import all_finite
from jgen._programs import program

_all_finite = program(all_finite)


class Reached(NamedTuple):
    """What the first `blocks` blocks came to."""

    total: PyTree = None
    blocks: int = 0
    rows: int = 0
    checksum: int = 0

    def plus(self, part: PyTree, group: Group, part_checksum: int) -> "Reached":
        total = part if self.total is None else merged_at_rounded_sizes(_merged, self.total, part)
        chained = checksum([np.array(part_checksum, "<u4")], self.checksum)
        return Reached(total, self.blocks + 1, self.rows + count_rows(group), chained)


def _merged(total: PyTree, part: PyTree) -> PyTree:
    return fold([total, part])


def count_rows(group: Group) -> int:
    return sum(piece.data.num_rows for piece in group)


def dataset_of(group: Group) -> Dataset:
    return concatenate([piece.data for piece in group])


def block_of(data: Dataset, size: int) -> Block:
    return data.on_host().stage(slice(None), size)


def in_parallel(plan: Batches, groups: Iterator[Group], work: Callable[[Group], Any]) -> Iterator[tuple[Group, Any]]:
    """Each group with its result. A failure to read comes after the results of all that was read before it."""
    failures: list[Exception] = []

    def until_failure() -> Iterator[Group]:
        try:
            yield from groups
        except Exception as failure:
            failures.append(failure)

    readable = until_failure()
    # Reading the first group settles the number of workers.
    ahead = iter(list(itertools.islice(readable, 1)))
    yield from in_order(lambda group: (group, work(group)), itertools.chain(ahead, readable), plan.workers)
    if failures:
        raise failures.pop()


class CheckedPass(NamedTuple):
    """A first pass, in which the statistics of a block are finite unless it holds a bad row."""

    plan: Batches
    summarize: Callable[[Dataset], Any]
    show_progress: bool
    with_checksum: bool

    def run(self, batches: Iterable[Any], checkpoint: Checkpoint | None = None) -> Reached:
        groups = self.plan.groups(batches)
        if self.show_progress:
            groups = tracked(groups, "rows", count_rows)
        done = Reached() if checkpoint is None or checkpoint.position is None else self._resume(groups, checkpoint)
        # The start of the latest batch, as whole blocks and some pieces. What follows may yet turn out bad.
        settled, pieces = done, Group()
        try:
            for group, (part, finite, part_checksum) in in_parallel(self.plan, groups, self._work):
                sound = len(group) if finite else self._count_sound(group)
                starts = [i for i, piece in enumerate(group[: sound + 1]) if piece.start == 0]
                if starts:
                    settled, pieces = done, group[: starts[-1]]
                    if checkpoint is not None:
                        checkpoint.keep(done.total, self._position(done) | {"scaled": True})
                if not finite:
                    done = settled.plus(self.summarize(dataset_of(pieces)), pieces, 0) if pieces else settled
                    raise _diagnosis(group, sound)
                done = done.plus(part, group, part_checksum)
        except BatchError as error:
            error.summary = done.total
            raise
        if done.total is None:
            raise DataError("The stream has no rows. Has its iterator been used up?")
        return done

    def _work(self, group: Group) -> tuple[Any, bool, int]:
        data = dataset_of(group)
        part = self.summarize(data)
        return part, bool(_all_finite(rounded_sizes(part))), rows_checksum(data) if self.with_checksum else 0

    def _count_sound(self, group: Group) -> int:
        """How many pieces come before the first that spoils the block."""
        return bisect.bisect_left(range(len(group) - 1), True, key=lambda last: not self._work(group[: last + 1])[1])

    def _position(self, done: Reached) -> dict[str, Any]:
        assert self.plan.first is not None
        return {
            "precision": self.plan.first.dtype.name,
            "columns": [width for _, width in self.plan.first.widths],
            "block_size": self.plan.size,
            "blocks": done.blocks,
            "rows": done.rows,
            "data": done.checksum,
        }

    def _resume(self, groups: Iterator[Group], checkpoint: Checkpoint) -> Reached:
        """Read past the blocks that are in the checkpoint, making sure that they are the same."""
        assert checkpoint.position is not None
        done, last = Reached(), Group()
        if not checkpoint.position["blocks"]:
            return done
        for last in itertools.islice(groups, checkpoint.position["blocks"]):
            done = done.plus(None, last, rows_checksum(dataset_of(last)))
        if not last:
            raise checkpoint.refusal("this stream has no rows")
        checkpoint.check(**self._position(done))
        like = self.summarize(dataset_of(last))
        if checkpoint.position.get("scaled"):
            return done._replace(total=checkpoint.restore(like))
        # A checkpoint of 0.2.0.
        old = checkpoint.restore(replace(like, statistics=downgraded(like.statistics)))
        return done._replace(total=replace(old, statistics=upgraded(old.statistics)))


def _diagnosis(group: Group, index: int) -> BatchError:
    piece = group[index]
    try:
        diagnosis.raise_for_entries(piece.data, fitting=True)
    except DataError as error:
        cause = error.reworded(row=piece.start + error.place["row"])
    else:
        cause = diagnosis.overflow(piece.data.dtype)
    return BatchError.of(cause, piece.batch, piece.first_row)

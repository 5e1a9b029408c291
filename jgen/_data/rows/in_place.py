"""Many host rows that a CPU reads where they lie. Each thread takes a long stretch, and loops over its blocks."""

import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree

from jgen._data.block import Block
from jgen._data.rows.base import Kernel, affordable_workers, fold, merge_totals
from jgen._data.rows.host import HostRows
from jgen._data.rows.loops import hoping_first, map_whole, reduce_whole
from jgen._data.rows.progress import tracked
from jgen._data.rows.staging import ALIGNMENT, aligned
from jgen._data.rows.view import View, can_view
from jgen._data.rows.workers import MOST_WORKERS, in_order, shared_devices
from jgen._numerics.platform.sizes import cached_block_rows, on_cpu, round_up
from jgen._programs import meanwhile, on_one_core, prepare, program

# In numbers. Fewer would not repay compiling a loop, and more would leave a large output to copy.
FEWEST_CELLS, _STRETCH_CELLS = 2**21, 2**23


@dataclass
class InPlaceRows(HostRows):
    """Programs are compiled for `length` rows, of which a stretch is a part. Rows that are `chosen` are copied."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.cached = cached_block_rows(self.row_cells, self.fixed_cells)
        most = round_up(max(_STRETCH_CELLS // self.row_cells, 2 * self.cached))
        # A view reaches to the next aligned place, which may be many narrow rows further on.
        self.length = min(most, round_up(max(2, self.num_rows - ALIGNMENT + 1)) // 2)

    def suits(self) -> bool:
        return (
            self.chosen is None
            and self.length > self.cached
            and on_cpu()
            and not shared_devices.get()
            and all(can_view(source, self.dtype) for source in jax.tree.leaves(self.x))
        )

    def reduce(self, summarize: Kernel) -> PyTree:
        def of_stretch(rows: range) -> PyTree:
            with meanwhile(lambda part: prepare(merge_totals, part, part), part=0):
                return hoping_first(partial(reduce_whole, summarize, self._stretch(rows), self.length, self.cached))

        return fold(self._each_stretch(of_stretch)) if self.suits() else super().reduce(summarize)

    def map(self, compute: Kernel, output: np.ndarray | None = None) -> tuple[Any, Any]:
        def write(rows: range) -> bool:
            nonlocal output
            stretch = self._stretch(rows)
            values, failed = hoping_first(partial(run, compute, stretch, self.length, self.cached))
            with allocating:
                output = aligned((self.num_rows, *values.shape[1:]), values.dtype) if output is None else output
            output[rows.start : rows.stop] = np.asarray(values)[slice(*stretch.span)]
            return bool(np.asarray(failed))

        if not self.suits():
            return super().map(compute, output)
        allocating = threading.Lock()
        run = _map_lightly if self.fixed_cells <= 2 * self.row_cells else map_whole
        failures = sum(self._each_stretch(write))
        return output, failures > 0

    def reusable(self) -> HostRows:
        return self if self.suits() else super().reusable()

    def _each_stretch(self, work: Callable[[range], Any]) -> Iterator[Any]:
        """Every worker gets as many stretches, each of whole blocks."""
        count = -(-self.num_rows // (self.length * MOST_WORKERS)) * MOST_WORKERS
        step = -(-self.num_rows // (count * self.cached)) * self.cached
        stretches = [range(self.num_rows)[first : first + step] for first in range(0, self.num_rows, step)]
        workers = affordable_workers(self.cached * self.row_cells + self.fixed_cells)
        return tracked(in_order(work, stretches, workers), "rows", lambda _: step, self.num_rows)

    def _stretch(self, rows: range) -> Block:
        start = min(rows.start, self.num_rows - self.length)
        x = jax.tree.map(lambda source: View.of(source, start, self.length, self.dtype), self.x)
        y, weights = self.labels_and_weights(slice(start, start + self.length), self.length)
        return Block(x, y, weights, np.array([rows.start - start, rows.stop - start], np.int32))  # type: ignore[arg-type]


@partial(program, static_argnums=(2, 3, 4))
@on_one_core
def _map_lightly(compute: Kernel, whole: Block, num_rows: int, size: int, hopeful: bool) -> Any:
    """With two classes, the work on a block is over before another core could help with it."""
    return map_whole(compute, whole, num_rows, size, hopeful)

"""Rows in host memory, cut into blocks that a few threads copy and compute."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, DTypeLike, PRNGKeyArray, PyTree

from jgen._data.block import Block
from jgen._data.rows.base import Kernel, Rows, affordable_workers, fold, map_block, merge_totals, run_block
from jgen._data.rows.progress import tracked
from jgen._data.rows.sources import Selection
from jgen._data.rows.staging import Packed, aligned, is_staged, open_staged, padded
from jgen._data.rows.workers import MOST_WORKERS, in_order, promptly, shared_devices
from jgen._numerics.platform.sizes import block_rows, has_room_for, round_up
from jgen._numerics.transfer import placed
from jgen._programs import meanwhile, prepare, program

_FEWEST_ROWS, _FEW_ROWS = 256, 4096
_RESIDENT = 2**25

_opened = program(open_staged)


@dataclass
class HostRows(Rows):
    """Rows in host memory or mapped from disk. Blocks have few sizes, so programs are reused.

    With `chosen`, only those rows are visited, in that order.
    """

    x: PyTree
    y: np.ndarray | None
    weights: np.ndarray | None
    dtype: np.dtype
    num_rows: int
    row_cells: int
    fixed_cells: int
    chosen: np.ndarray | None = None
    resident: list[Block] | None = None

    def __post_init__(self) -> None:
        share = -(-self.num_rows // (len(shared_devices.get()) or 1))
        fitting = 1 if self.num_rows == 1 else round_up(max(share, _FEWEST_ROWS))
        self._cut(min(fitting, block_rows(self.row_cells, self.fixed_cells)))

    def _cut(self, size: int) -> None:
        self.size, self.starts = size, range(0, self.num_rows, size)
        self.workers = min(len(self.starts), affordable_workers(size * self.row_cells + self.fixed_cells))

    def _each_block(self, work: Callable[[int], Any]) -> Iterator[Any]:
        if len(self.starts) == 1:
            return map(work, self.starts)
        return tracked(in_order(work, self.starts, self.workers), "rows", lambda _: self.size, self.num_rows)

    def stage(self, rows: Selection, size: int) -> Block:
        count = len(range(self.num_rows)[rows] if isinstance(rows, slice) else rows)
        x = jax.tree.map(lambda source: source.stage(rows, size, self.dtype), self.x)
        return Block(x, *self.labels_and_weights(rows, size), np.array([0, count], np.int32))  # type: ignore[arg-type]

    def labels_and_weights(self, rows: Selection, size: int) -> tuple[Any, Any]:
        def column(array: np.ndarray | None, dtype: DTypeLike) -> Any:
            return None if array is None else padded(array[rows], (size, *array.shape[1:]), dtype)

        y = column(self.y, np.int32 if self.y is None or self.y.ndim == 1 else self.dtype)
        return y, column(self.weights, self.dtype)

    def block(self, start: int) -> Block:
        if self.resident is not None:
            return self.resident[start // self.size]
        return self.stage(self._selection(slice(start, start + self.size)), self.size)

    def _selection(self, places: Selection) -> Selection:
        return places if self.chosen is None else self.chosen[places]

    def only(self, rows: np.ndarray) -> "HostRows":
        return replace(self, num_rows=len(rows), chosen=rows, resident=None)

    def reduce(self, summarize: Kernel) -> PyTree:
        def of_block(start: int) -> PyTree:
            with meanwhile(lambda part: prepare(merge_totals, part, part)):
                return run_block(summarize, self.block(start))

        return run_block(summarize, self.block(0)) if len(self.starts) == 1 else fold(self._each_block(of_block))

    def map(self, compute: Kernel, output: np.ndarray | None = None) -> tuple[Any, Any]:
        """Each result goes to its row's own place, in `output` if that is given."""

        def run(start: int) -> tuple[np.ndarray, bool]:
            values, failed = map_block(compute, self.block(start))
            return np.asarray(values)[: self.num_rows - start], bool(np.asarray(failed))

        if len(self.starts) == 1 and self.chosen is None:
            values, flag = map_block(compute, self.block(0))
            failed = bool(promptly(flag))
            return values if self.size == self.num_rows else np.asarray(values)[: self.num_rows], failed
        if self.chosen is None and not shared_devices.get() and has_room_for(self.num_rows * self.row_cells):
            parts = list(self._each_block(lambda start: map_block(compute, self.block(start))))
            values, flag = _joined(parts, self.num_rows)
            return values, bool(flag)
        failed = False
        for start, (values, bad) in zip(self.starts, self._each_block(run), strict=True):
            output = aligned((self.num_rows, *values.shape[1:]), values.dtype) if output is None else output
            output[self._selection(slice(start, start + self.size))], failed = values, failed or bad
        return output, failed

    def fold_batches(self, step: Kernel, carry: PyTree, batch_size: int, key: PRNGKeyArray) -> PyTree:
        order = np.random.default_rng(np.asarray(jax.random.key_data(key))).permutation(self.num_rows)
        for start in range(0, self.num_rows, batch_size):
            batch = self.stage(self._selection(np.sort(order[start : start + batch_size])), batch_size)
            carry = run_block(step, batch, jax.block_until_ready(carry))
        return carry

    def sole_block(self) -> Block | None:
        return self.resident[0] if self.resident is not None and len(self.resident) == 1 else None

    def reusable(self) -> "HostRows":
        if self.num_rows > _FEW_ROWS:
            # Many passes repay an even share for each worker, with little padding.
            workers = len(shared_devices.get()) or MOST_WORKERS
            blocks = -(-len(self.starts) // workers) * workers
            self._cut(
                round_up(max(_FEW_ROWS // 2, -(-self.num_rows // blocks)), bits=4)
                if self.size > _FEW_ROWS
                else self.size
            )
        cells = self.num_rows * sum(source.row_cells for source in jax.tree.leaves(self.x))
        if cells <= _RESIDENT or has_room_for(cells, share=2):
            self.resident = list(in_order(self._made_resident, self.starts, self.workers))
        return self

    def _made_resident(self, start: int) -> Block:
        block = placed(self.block(start))
        # Cutting sparse rows into tiles takes a quarter of a pass.
        packed = any(isinstance(node, Packed) for node in jax.tree.leaves(block.x, is_staged))
        return block._replace(x=_opened(block.x)) if packed and len(self.starts) > 1 else block


@partial(program, static_argnums=1)
def _joined(parts: list[tuple[Array, Array]], num_rows: int) -> tuple[Array, Array]:
    """The outputs of blocks, which stay on an accelerator that has room for them."""
    values, failed = zip(*parts, strict=True)
    return jnp.concatenate(values)[:num_rows], jnp.stack(failed).any()

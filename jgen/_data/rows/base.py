"""A data set that can run a kernel over its blocks, wherever its rows are."""

import abc
from collections.abc import Callable, Hashable
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from jgen._data.block import Block
from jgen._data.rows.staging import open_staged, round_up
from jgen._data.rows.workers import MOST_WORKERS, shared_devices
from jgen._numerics.special import any_true
from jgen._numerics.statistics import merge_trees

Kernel = Callable[..., Any]
"""A function of a `Block`, made by `kernel`."""

# In numbers. A CPU block fits the cache; an accelerator's must hide the cost of launching it.
_CPU_BLOCK, _ACCELERATOR_BLOCK, _LARGEST_BLOCK = 2**20, 2**23, 2**25
# There, even a narrow row brings a one-hot row of classes with it.
_LEAST_ACCELERATOR_ROW = 32
_CPU_IN_FLIGHT, _ACCELERATOR_IN_FLIGHT = 2**25, 2**27
# Work on a block needs room for several copies of it. Flat indices into it must fit in int32.
_BLOCKS_IN_MEMORY, _LARGEST_RESIDENT_BLOCK = 48, 2**30


@jax.tree_util.register_pytree_node_class
class kernel:
    """`function` with its first arguments bound, as a pytree: only `static` ones recompile."""

    def __init__(self, function: Callable[..., Any], *arguments: Any, static: tuple[Any, ...] = ()) -> None:
        self.function, self.static, self.arguments = function, static, arguments

    def __call__(self, *rest: Any) -> Any:
        return self.function(*self.static, *self.arguments, *rest)

    def tree_flatten(self) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
        return self.arguments, (self.function, self.static)

    @classmethod
    def tree_unflatten(cls, fixed: tuple[Any, ...], arguments: tuple[Any, ...]) -> "kernel":
        return cls(fixed[0], *arguments, static=fixed[1])


def block_rows(row_cells: int, fixed_cells: int) -> int:
    """Rows in a block: enough to outweigh the `fixed_cells` that each block reads or writes."""
    usual = _CPU_BLOCK
    if jax.default_backend() != "cpu":
        usual, row_cells = _ACCELERATOR_BLOCK, max(row_cells, _LEAST_ACCELERATOR_ROW)
    cells = max(usual, min(32 * fixed_cells, 2 * _CPU_BLOCK), min(2 * fixed_cells, _LARGEST_BLOCK))
    return max(8, round_up(2 * cells // (3 * max(1, row_cells))))


def resident_block_rows(num_rows: int, row_cells: int, fixed_cells: int) -> int:
    """`block_rows` for rows that need no copying. An accelerator takes equal blocks, as large as it has room for."""
    if not (room := accelerator_cells()):
        return block_rows(row_cells, fixed_cells)
    cells = min(max(room // _BLOCKS_IN_MEMORY, 2 * fixed_cells), _LARGEST_RESIDENT_BLOCK)
    blocks = -(-num_rows * max(row_cells, _LEAST_ACCELERATOR_ROW) // cells)
    return -(-num_rows // blocks)


@cache
def accelerator_cells() -> int:
    """How many float32 numbers JAX may keep on one accelerator, or 0 if that is unknown or there is none."""
    return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", 0) // 4


def affordable_workers(block_cells: int) -> int:
    """How many blocks to work on at once: one a device, or as many as the cores and the memory allow."""
    in_flight = _CPU_IN_FLIGHT if jax.default_backend() == "cpu" else _ACCELERATOR_IN_FLIGHT
    return max(1, len(shared_devices.get()), min(MOST_WORKERS, in_flight // block_cells))


class Rows(abc.ABC):
    """On a mesh, a mini-batch comes in equal `shares` over the named `axes`, which a step must sum over."""

    num_rows: int
    axes: tuple[Hashable, ...] = ()
    shares: int = 1

    @abc.abstractmethod
    def reduce(self, summarize: Kernel) -> Any:
        """The merged statistics of all blocks."""

    @abc.abstractmethod
    def map(self, compute: Kernel) -> tuple[Any, Any]:
        """`compute(x)` gives outputs and a mask of failed rows. Returns all outputs, and whether any failed."""

    @abc.abstractmethod
    def fold_batches(self, step: Kernel, carry: Any, batch_size: int, key: PRNGKeyArray) -> Any:
        """`carry = step(carry, batch)` over one pass of shuffled batches."""

    @abc.abstractmethod
    def reusable(self) -> "Rows":
        """The same rows, made ready for many passes and cut off from gradients."""

    def sole_block(self) -> Block | None:
        """All the rows, if they lie ready in one block that a compiled loop could take."""
        return None


@jax.jit
def run_block(compute: Kernel, block: Block, *before: Any) -> Any:
    return compute(*before, block._replace(x=open_staged(block.x)))


merge_totals = jax.jit(merge_trees)


@jax.jit
def map_block(compute: Kernel, block: Block) -> tuple[Array, Array]:
    values, failed = compute(open_staged(block.x))
    return values, any_true(failed & (jnp.arange(len(failed), dtype=jnp.int32) < block.span[1]))

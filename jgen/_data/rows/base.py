"""A data set that can run a kernel over its blocks, wherever its rows are."""

import abc
from collections.abc import Callable, Hashable, Iterable
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray, PyTree

from jgen._data.block import Block
from jgen._data.rows.staging import open_staged
from jgen._data.rows.workers import MOST_WORKERS, shared_devices
from jgen._numerics.platform.sizes import cells_in_flight
from jgen._numerics.special import any_true
from jgen._numerics.statistics import merge_trees
from jgen._programs import program

Kernel = Callable[..., PyTree]
"""A function of a `Block`, made by `kernel`."""


@jax.tree_util.register_pytree_node_class
class kernel:
    """`function` with its first arguments bound, as a pytree: only `static` ones recompile."""

    def __init__(self, function: Callable[..., Any], *arguments: Any, static: tuple[Any, ...] = ()) -> None:
        self.function, self.static, self.arguments = function, static, arguments

    def __call__(self, *rest: Any) -> PyTree:
        return self.function(*self.static, *self.arguments, *rest)

    def tree_flatten(self) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
        return self.arguments, (self.function, self.static)

    @classmethod
    def tree_unflatten(cls, fixed: tuple[Any, ...], arguments: tuple[Any, ...]) -> "kernel":
        return cls(fixed[0], *arguments, static=fixed[1])


def affordable_workers(block_cells: int) -> int:
    """How many blocks to work on at once: one a device, or as many as the cores and the memory allow."""
    return max(1, len(shared_devices.get()), min(MOST_WORKERS, cells_in_flight() // block_cells))


class Rows(abc.ABC):
    """On a mesh, a mini-batch comes in equal `shares` over the named `axes`, which a step must sum over."""

    num_rows: int
    axes: tuple[Hashable, ...] = ()
    shares: int = 1

    @abc.abstractmethod
    def reduce(self, summarize: Kernel) -> PyTree:
        """The merged statistics of all blocks."""

    @abc.abstractmethod
    def map(self, compute: Kernel) -> tuple[Any, Any]:
        """`compute(x)` gives outputs and a mask of failed rows. Returns all outputs, and whether any failed."""

    @abc.abstractmethod
    def fold_batches(self, step: Kernel, carry: PyTree, batch_size: int, key: PRNGKeyArray) -> PyTree:
        """`carry = step(carry, batch)` over one pass of shuffled batches."""

    @abc.abstractmethod
    def reusable(self) -> "Rows":
        """The same rows, made ready for many passes and cut off from gradients."""

    def sole_block(self) -> Block | None:
        """All the rows, if they lie ready in one block that a compiled loop could take."""
        return None


@program
def run_block(compute: Kernel, block: Block, *before: Any) -> PyTree:
    return compute(*before, block._replace(x=open_staged(block.x)))


merge_totals = program(merge_trees)


def fold(parts: Iterable[PyTree]) -> PyTree:
    """The merged statistics of blocks, in their order. Waiting keeps a quick source from queueing up every block."""
    return reduce(lambda total, part: merge_totals(jax.block_until_ready(total), part), parts)


@program
def map_block(compute: Kernel, block: Block) -> tuple[Array, Array]:
    values, failed = compute(open_staged(block.x))
    return values, any_true(failed & (jnp.arange(len(failed), dtype=jnp.int32) < block.span[1]))
